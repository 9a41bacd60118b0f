package nodeaccess

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/certificates"
	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/resource"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Write is a creation (no Old), an update, or a deletion (no Object).
type Write struct {
	User            user.Info
	Resource        schema.GroupResource
	Subresource     string
	Namespace, Name string
	Object, Old     view.Object
	May             authz.May
}

// Restrict returns why a write may not be made by a node, whatever its roles. It is nil for other users.
func Restrict(v view.View, w Write) reason.Reason {
	name, isNode := authz.NodeOf(w.User)
	if !isNode {
		return nil
	}
	n := node{name, v}
	if name == "" {
		return Overreach{name, "has no name"}
	}
	switch w.Resource {
	case core.Node.Resource().GroupResource():
		return n.writeNode(w)
	case core.Pod.Resource().GroupResource():
		return n.writePod(w)
	case core.ServiceAccount.Resource().GroupResource():
		if asked, isToken := w.Object.(*authenticationv1.TokenRequest); isToken {
			return n.requestToken(w, &asked.Spec)
		}
	case core.PersistentVolumeClaim.Resource().GroupResource():
		return n.writeClaim(w)
	case core.PersistentVolume.Resource().GroupResource():
		return n.writeVolume(w)
	case coordination.Lease.Resource().GroupResource():
		return n.unless(w.Namespace == corev1.NamespaceNodeLease && w.Name == name, "can only access node lease with the same name as the requesting node")
	case storage.CSINode.Resource().GroupResource():
		return n.unless(w.Name == name, "can only access CSINode with the same name as the requesting node")
	case resource.ResourceSlice.Resource().GroupResource(), certificates.PodCertificateRequest.Resource().GroupResource():
		// A deletion has no body, so Authorize has seen all of it.
		return n.unless(w.Object == nil || nodeOf(w.Object) == name && (w.Old == nil || nodeOf(w.Old) == name),
			"can only write objects with spec.nodeName set to itself")
	case certificates.CertificateSigningRequest.Resource().GroupResource():
		if csr, isRequest := w.Object.(*certificatesv1.CertificateSigningRequest); isRequest && w.Old == nil {
			return n.requestCertificate(csr)
		}
	}
	return nil
}

func (n node) writeNode(w Write) reason.Reason {
	if w.Name != n.name {
		return Overreach{n.name, fmt.Sprintf("is not allowed to modify node %q", w.Name)}
	}
	// By deleting itself and registering anew, a node would shed its taints and labels.
	obj, isNode := w.Object.(*corev1.Node)
	if !isNode {
		return Overreach{n.name, "is not allowed to delete itself"}
	}
	old, exists := w.Old.(*corev1.Node)
	if !exists {
		old = &corev1.Node{Spec: corev1.NodeSpec{Taints: obj.Spec.Taints}, ObjectMeta: metav1.ObjectMeta{OwnerReferences: obj.OwnerReferences}}
	}
	reserved := slices.DeleteFunc(changedKeys(obj.Labels, old.Labels), enrol.MayLabelItself)
	joined := authz.InGroup(w.User, authz.JoinedNodes)
	return cmp.Or(
		n.unless(exists || !joined, "was deleted, and can only join again with a token"),
		n.unless(obj.Annotations[enrol.KeyAnnotation] == old.Annotations[enrol.KeyAnnotation], "is not allowed to modify the annotation "+enrol.KeyAnnotation),
		n.unless(equality.Semantic.DeepEqual(obj.Spec.Taints, old.Spec.Taints), "is not allowed to modify taints"),
		n.unless(equality.Semantic.DeepEqual(obj.OwnerReferences, old.OwnerReferences), "is not allowed to modify ownerReferences"),
		// A finalizer would put off its removal, and a range of its own choosing could be all the others'.
		n.unless(!joined || slices.Equal(obj.Finalizers, old.Finalizers), "is not allowed to modify finalizers"),
		n.unless(!joined || slices.Equal(obj.Spec.PodCIDRs, old.Spec.PodCIDRs), "is not allowed to choose its pod range"),
		n.unless(len(reserved) == 0, "is not allowed to modify labels: "+strings.Join(reserved, ", ")),
	)
}

func changedKeys(a, b map[string]string) (keys []string) {
	for _, pair := range [][2]map[string]string{{a, b}, {b, a}} {
		for key, value := range pair[0] {
			if other, found := pair[1][key]; !found || other != value {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (n node) writePod(w Write) reason.Reason {
	pod, isPod := w.Object.(*corev1.Pod)
	old, exists := w.Old.(*corev1.Pod)
	switch {
	case w.Subresource == "eviction", w.Subresource == "" && w.Object == nil:
		// Of a pod that is gone, the node is told just that.
		key := core.Pod.Key(w.Namespace, w.Name)
		_, presence := n.view.Get(key)
		return n.unless(w.Name != "" && (presence == view.Absent || n.owns(key) == nil), "can only delete pods with spec.nodeName set to itself")
	case w.Subresource == "" && isPod && !exists:
		return n.createMirror(pod)
	case w.Subresource == "status" && isPod && exists:
		return cmp.Or(
			n.unless(old.Spec.NodeName == n.name, "can only update pod status for pods with spec.nodeName set to itself"),
			n.unless(maps.Equal(pod.Labels, old.Labels), "cannot update labels through pod status"),
			n.unless(equality.Semantic.DeepEqual(pod.Status.ResourceClaimStatuses, old.Status.ResourceClaimStatuses) &&
				equality.Semantic.DeepEqual(pod.Status.ExtendedResourceClaimStatus, old.Status.ExtendedResourceClaimStatus),
				"cannot update resource claim statuses"),
		)
	}
	return Overreach{n.name, "can only create mirror pods, and update the status of its own pods or delete them"}
}

func (n node) createMirror(pod *corev1.Pod) reason.Reason {
	own, _ := core.Node.Get(n.view, "", n.name)
	ownedByNode := len(pod.OwnerReferences) == 1 && own != nil && isControlledBy(pod.OwnerReferences[0], own)
	needsObjects := len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(namedBy(pod), func(key view.Key) bool { return key.Namespace != "" })
	return cmp.Or(
		n.unless(isMirror(pod), fmt.Sprintf("can only create mirror pods, which have the annotation %q", corev1.MirrorPodAnnotationKey)),
		n.unless(pod.Spec.NodeName == n.name, "can only create pods with spec.nodeName set to itself"),
		n.unless(ownedByNode, "can only create pods with a single owner reference set to itself, as controller"),
		n.unless(!needsObjects && len(audiencesOf(pod)) == 0, "can not create pods that reference service accounts, secrets, configmaps or claims"),
	)
}

func isControlledBy(ref metav1.OwnerReference, own *corev1.Node) bool {
	return ref.APIVersion == "v1" && ref.Kind == "Node" && ref.Name == own.Name && ref.UID == own.UID &&
		ptr.Deref(ref.Controller, false) && !ptr.Deref(ref.BlockOwnerDeletion, false)
}

func (n node) requestToken(w Write, asked *authenticationv1.TokenRequestSpec) reason.Reason {
	to := asked.BoundObjectRef
	if to == nil || to.APIVersion != "v1" || to.Kind != "Pod" || to.Name == "" || to.UID == "" {
		return Overreach{n.name, "can only request tokens that are bound to a pod, by name and UID"}
	}
	pod, presence := core.Pod.Get(n.view, w.Namespace, to.Name)
	if presence != view.Found || pod.UID != to.UID || pod.Spec.NodeName != n.name {
		return Overreach{n.name, "can only request tokens for pods with spec.nodeName set to itself"}
	}
	for _, audience := range asked.Audiences {
		if audience == streams.RegistryHost || slices.Contains(audiencesOf(pod), audience) || slices.Contains(n.driverAudiencesOf(pod), audience) {
			continue
		}
		if !w.May(authorizer.AttributesRecord{
			User: w.User, Verb: "request-serviceaccounts-token-audience", ResourceRequest: true, Namespace: w.Namespace, Resource: audience, Name: w.Name,
		}) {
			return Overreach{n.name, fmt.Sprintf("is not authorized to request tokens for audience %q, which the pod does not ask for", audience)}
		}
	}
	return nil
}

func audiencesOf(pod *corev1.Pod) (audiences []string) {
	for _, volume := range pod.Spec.Volumes {
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if token := source.ServiceAccountToken; token != nil {
				audiences = append(audiences, token.Audience)
			}
		}
	}
	return audiences
}

// driverAudiencesOf lists the audiences that the CSI drivers of a pod's volumes want tokens for.
func (n node) driverAudiencesOf(pod *corev1.Pod) (audiences []string) {
	var drivers []string
	for _, volume := range pod.Spec.Volumes {
		if volume.CSI != nil {
			drivers = append(drivers, volume.CSI.Driver)
		}
	}
	for volume := range n.volumesOf(pod) {
		if volume.Spec.CSI != nil {
			drivers = append(drivers, volume.Spec.CSI.Driver)
		}
	}
	for _, name := range drivers {
		if driver, presence := storage.CSIDriver.Get(n.view, "", name); presence == view.Found {
			for _, request := range driver.Spec.TokenRequests {
				audiences = append(audiences, request.Audience)
			}
		}
	}
	return audiences
}

func onlyResized(w Write) bool {
	claim, isClaim := w.Object.(*corev1.PersistentVolumeClaim)
	old, exists := w.Old.(*corev1.PersistentVolumeClaim)
	if !isClaim || !exists {
		return false
	}
	undone := claim.DeepCopy()
	undone.TypeMeta, undone.ResourceVersion, undone.ManagedFields = old.TypeMeta, old.ResourceVersion, old.ManagedFields
	undone.Status.Capacity, undone.Status.Conditions = old.Status.Capacity, old.Status.Conditions
	undone.Status.AllocatedResources, undone.Status.AllocatedResourceStatuses = old.Status.AllocatedResources, old.Status.AllocatedResourceStatuses
	return equality.Semantic.DeepEqual(undone, old)
}

func (n node) requestCertificate(csr *certificatesv1.CertificateSigningRequest) reason.Reason {
	if signer := csr.Spec.SignerName; signer != certificatesv1.KubeAPIServerClientKubeletSignerName && signer != certificatesv1.KubeletServingSignerName {
		return nil
	}
	request, err := certificates.ParseRequest(csr.Spec.Request)
	return n.unless(err == nil && request.Subject.CommonName == authz.NodeUserPrefix+n.name,
		"can only request a node certificate with the common name "+authz.NodeUserPrefix+n.name)
}
