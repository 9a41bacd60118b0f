// Package admit holds the built-in admission rules. They fill in what a request leaves to the
// cluster, and refuse what the cluster's policy objects forbid. Nothing is refused on Unknown.
package admit

import (
	"cmp"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/node"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/scheduling"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Request is a creation (no Old), an update or a deletion (no Object).
type Request struct {
	Resource    view.Resource
	Subresource string
	Namespace   string
	Object, Old view.Object
	// User is nil for a controller.
	User user.Info
	// Suffix makes up the end of a name.
	Suffix func() string
	// Runs tells whether a controller is on; nil means that all are. No rule leaves work for one that is off.
	Runs func(controller string) bool
}

// Verdict is what the rules say of a request.
type Verdict struct {
	// Refusals come from the first rule that refused.
	Refusals []reason.Reason
	Warnings []string
	// Audit holds annotations for the audit log.
	Audit map[string]string
	// Confirm marks a verdict that rests on not having found something.
	Confirm bool
}

// rule is one step of admission. It may be run again on its own result, and then changes nothing.
type rule struct{ mutate, validate func(*review) }

// rules is in the order of Kubernetes. Quota is no part of it, since that comes after the webhooks.
var rules = []rule{
	{lookUpImages, nil},
	{defaultResources, checkLimitRanges},
	{useAccount, checkAccount},
	{taintNewNode, nil},
	{applyConstraints, checkConstraints},
	{nil, checkPodSecurity},
	{resolvePriority, checkPriorityClass},
	{tolerateLostNodes, nil},
	{placeInNamespace, checkPlacement},
	{defaultStorageClass, nil},
	{protectStorage, nil},
	{nil, checkClaimResize},
	{useRuntimeClass, checkOverhead},
	{defaultIngressClass, nil},
	{labelWithTopology, nil},
}

// Reads lists the kinds that verdicts rest on. Pods are read as well, but only for warnings.
func Reads() []kind.Kind {
	return []kind.Kind{
		core.Namespace, core.LimitRange, core.ServiceAccount, scheduling.PriorityClass,
		storage.StorageClass, node.RuntimeClass, networking.IngressClass, openshift.ImageStream,
	}
}

// Mutate changes the request's object, which has its defaults but may yet be invalid.
func Mutate(v view.View, request Request) Verdict {
	return run(v, request, func(r rule) func(*review) { return r.mutate })
}

// Validate judges an object that is valid, and that nothing will change any more.
func Validate(v view.View, request Request) Verdict {
	return run(v, request, func(r rule) func(*review) { return r.validate })
}

func run(v view.View, request Request, phase func(rule) func(*review)) Verdict {
	r := &review{view: v, Request: request}
	for _, rule := range rules {
		if step := phase(rule); step != nil && len(r.Refusals) == 0 {
			step(r)
		}
	}
	return r.Verdict
}

// Refusal returns the API's answer to a request that is refused for these reasons, or nil if there are none.
func (r Request) Refusal(reasons ...reason.Reason) error {
	if len(reasons) == 0 {
		return nil
	}
	obj := cmp.Or(r.Object, r.Old)
	name := cmp.Or(obj.GetName(), obj.GetGenerateName())
	if invalid, found := reason.Find[SecurityLabelsInvalid](reasons); found {
		return apierrors.NewInvalid(r.Resource.Kind, name, invalid.Faults)
	}
	var causes []error
	for _, refusal := range reasons {
		causes = append(causes, errors.New(refusal.Message()))
	}
	return apierrors.NewForbidden(r.Resource.GroupResource(), name, utilerrors.NewAggregate(causes))
}

// review is a request in hand.
type review struct {
	view view.View
	Request
	Verdict
}

func (r *review) runs(controller string) bool { return r.Runs == nil || r.Runs(controller) }

func (r *review) refuse(refusal reason.Reason) { r.Refusals = append(r.Refusals, refusal) }

// created returns the object if the request creates a T.
func created[T view.Object](r *review) (T, bool) {
	obj, is := r.Object.(T)
	return obj, is && r.Old == nil && r.Subresource == ""
}

// updated returns both versions if the request updates a T through the subresource.
func updated[T view.Object](r *review, subresource string) (obj, old T, ok bool) {
	obj, is := r.Object.(T)
	old, was := r.Old.(T)
	return obj, old, is && was && r.Subresource == subresource
}

// require finds an object that the request names, and refuses the request if there is none.
func require[T view.Object](r *review, k *kind.Of[T], name string) (T, bool) {
	obj, presence := k.Get(r.view, r.Namespace, name)
	if presence == view.Absent {
		r.refuse(Missing{Key: k.Key(r.Namespace, name)})
	}
	r.Confirm = r.Confirm || presence != view.Found
	return obj, presence == view.Found
}
