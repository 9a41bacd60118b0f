// Package kinds is the one list of the kinds that wherry serves.
package kinds

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/admissionregistration"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/autoscaling"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/certificates"
	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/events"
	"github.com/wherry-io/wherry/internal/kinds/flowcontrol"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/node"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/policy"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/kinds/resource"
	"github.com/wherry-io/wherry/internal/kinds/scheduling"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/kinds/storagemigration"
	"github.com/wherry-io/wherry/internal/view"
)

// All holds every declared kind.
var All = append([]kind.Kind{
	core.Namespace, core.Node, core.Pod, core.Service, core.Endpoints, core.ConfigMap, core.Secret, core.ServiceAccount, core.Event,
	core.PersistentVolume, core.PersistentVolumeClaim, core.PodTemplate,
	core.ReplicationController, core.LimitRange, core.ResourceQuota,
	apps.Deployment, apps.ReplicaSet, apps.StatefulSet, apps.DaemonSet, apps.ControllerRevision,
	autoscaling.HorizontalPodAutoscaler,
	batch.Job, batch.CronJob,
	certificates.CertificateSigningRequest, certificates.ClusterTrustBundle, certificates.PodCertificateRequest,
	networking.Ingress, networking.IngressClass, networking.NetworkPolicy,
	networking.IPAddress, networking.ServiceCIDR,
	policy.PodDisruptionBudget,
	storage.StorageClass, storage.VolumeAttachment, storage.VolumeAttributesClass,
	storage.CSIDriver, storage.CSINode, storage.CSIStorageCapacity,
	admissionregistration.MutatingWebhookConfiguration, admissionregistration.ValidatingWebhookConfiguration, admissionregistration.MutatingAdmissionPolicy,
	admissionregistration.MutatingAdmissionPolicyBinding, admissionregistration.ValidatingAdmissionPolicy, admissionregistration.ValidatingAdmissionPolicyBinding,
	storagemigration.StorageVersionMigration,
	scheduling.PriorityClass,
	node.RuntimeClass,
	resource.DeviceClass, resource.DeviceTaintRule, resource.ResourceClaim,
	resource.ResourceClaimTemplate, resource.ResourceSlice,
	flowcontrol.FlowSchema, flowcontrol.PriorityLevelConfiguration,
	apiregistration.APIService,
	discovery.EndpointSlice,
	coordination.Lease,
	rbac.Role, rbac.RoleBinding, rbac.ClusterRole, rbac.ClusterRoleBinding,
}, openshift.Stored...)

// Aliases holds the other versions and groups in which some of those kinds are served.
var Aliases = []kind.Alias{autoscaling.HorizontalPodAutoscalerV1, events.Event}

// AliasNamed returns the alias that is served as the given version and kind.
func AliasNamed(name schema.GroupVersionKind) (kind.Alias, bool) {
	for _, alias := range Aliases {
		if alias.Resource().GroupVersionKind() == name {
			return alias, true
		}
	}
	return nil, false
}

var byName = sync.OnceValue(func() map[schema.GroupKind]kind.Kind {
	named := make(map[schema.GroupKind]kind.Kind, len(All))
	for _, k := range All {
		named[k.Resource().Kind] = k
	}
	return named
})

// Named returns the declaration of a kind.
func Named(name schema.GroupKind) (kind.Kind, bool) {
	k, found := byName()[name]
	return k, found
}

// Resources returns where each kind is served.
func Resources() []view.Resource {
	resources := make([]view.Resource, len(All))
	for i, k := range All {
		resources[i] = k.Resource()
	}
	return resources
}

// NewScheme returns a scheme that knows every kind, under its served version, and sets no defaults.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	versions := map[schema.GroupVersion]bool{}
	for _, k := range All {
		version := k.Resource().GroupVersion()
		scheme.AddKnownTypes(version, k.New(), k.NewList())
		if !versions[version] {
			versions[version] = true
			metav1.AddToGroupVersion(scheme, version)
		}
	}
	return scheme
}
