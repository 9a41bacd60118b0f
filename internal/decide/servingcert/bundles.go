package servingcert

import (
	"bytes"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/wherry-io/wherry/internal/kinds/admissionregistration"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// BundleName is the ConfigMap that each project has, and BundleEntry where a ConfigMap holds the authority.
	BundleName, BundleEntry = "openshift-service-ca.crt", "service-ca.crt"

	inject = "inject-cabundle"
)

// WantsBundle reports whether an object asks to be given the authority.
func WantsBundle(obj metav1.Object) bool {
	return obj.GetAnnotations()[beta+inject] == "true" || obj.GetAnnotations()[alpha+inject] == "true"
}

// Bundles puts the authority into the objects that ask for it, and into a ConfigMap of each project.
func Bundles(authority []byte) plan.Planner {
	planner := plan.Planner{
		Name: "service-ca-injector", OnDemand: true,
		Reads: []plan.Read{core.Namespace.Read(func(_ view.View, change plan.Change) []view.Key {
			if !openshift.IsProject(change.Latest().(*corev1.Namespace)) {
				return nil
			}
			return []view.Key{core.ConfigMap.Key(change.Key().Name, BundleName)}
		})},
		Writes: []plan.Permit{core.ConfigMap.Permit(plan.Create)},
	}
	resources := map[string]view.Resource{}
	for _, resource := range []view.Resource{
		core.ConfigMap.Resource(), apiregistration.APIService.Resource(),
		admissionregistration.MutatingWebhookConfiguration.Resource(), admissionregistration.ValidatingWebhookConfiguration.Resource(),
	} {
		resources[resource.Kind.Kind] = resource
		planner.Reads = append(planner.Reads, plan.Read{Resource: resource, MetadataOnly: true, Wakes: itselfIfAsking})
		planner.Writes = append(planner.Writes, plan.Permit{Resource: resource, Verbs: []plan.Verb{plan.Update}})
	}
	planner.Plan = func(v view.View, key view.Key, _ time.Time) (p plan.Plan) {
		switch obj, presence := v.Get(key); {
		case presence == view.Found && WantsBundle(obj):
			return planInjection(resources[key.Kind.Kind], obj, authority)
		case presence == view.Absent && key == core.ConfigMap.Key(key.Namespace, BundleName):
			if namespace, presence := core.Namespace.Get(v, "", key.Namespace); presence == view.Found && openshift.IsProject(namespace) && namespace.DeletionTimestamp == nil {
				p.Write(core.ConfigMap.Create(&corev1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Annotations: map[string]string{beta + inject: "true"}},
					Data:       map[string]string{BundleEntry: string(authority)},
				}))
			}
		}
		return p
	}
	return planner
}

func itselfIfAsking(_ view.View, change plan.Change) []view.Key {
	if !WantsBundle(change.Latest()) {
		return nil
	}
	return []view.Key{change.Key()}
}

func planInjection(resource view.Resource, obj view.Object, authority []byte) (p plan.Plan) {
	next, changed := obj.DeepCopyObject().(view.Object), false
	set := func(bundle *[]byte) { *bundle, changed = authority, changed || !bytes.Equal(*bundle, authority) }
	switch next := next.(type) {
	case *corev1.ConfigMap:
		if changed = next.Data[BundleEntry] != string(authority); next.Data == nil {
			next.Data = map[string]string{}
		}
		next.Data[BundleEntry] = string(authority)
	case *apiregistrationv1.APIService:
		set(&next.Spec.CABundle)
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range next.Webhooks {
			set(&next.Webhooks[i].ClientConfig.CABundle)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range next.Webhooks {
			set(&next.Webhooks[i].ClientConfig.CABundle)
		}
	default:
		p.Confirm = true // the view has only its metadata
	}
	if changed {
		write := plan.On(plan.Update, resource, next)
		write.Object = next
		p.Write(write)
	}
	return p
}
