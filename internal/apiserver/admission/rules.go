package admission

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/warning"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// accountWait is how long a pod waits for the default account of its namespace to be made.
const accountWait = 2 * time.Second

// Rules runs the built-in rules.
type Rules struct {
	*admission.Handler
	current *Current
	runs    func(controller string) bool
}

func NewRules(current *Current, runs func(controller string) bool) *Rules {
	return &Rules{admission.NewHandler(admission.Create, admission.Update, admission.Delete), current, runs}
}

func (r *Rules) Admit(ctx context.Context, attributes admission.Attributes, _ admission.ObjectInterfaces) error {
	return r.run(ctx, attributes, admit.Mutate)
}

func (r *Rules) Validate(ctx context.Context, attributes admission.Attributes, _ admission.ObjectInterfaces) error {
	return r.run(ctx, attributes, admit.Validate)
}

func (r *Rules) run(ctx context.Context, attributes admission.Attributes, phase func(view.View, admit.Request) admit.Verdict) error {
	request := requestOf(attributes)
	request.Runs, request.User = r.runs, attributes.GetUserInfo()
	verdict := phase(r.current, request)
	if verdict.Confirm {
		r.awaitDefaultAccount(ctx, request, verdict)
		direct := r.current.Direct(ctx)
		if verdict = phase(direct, request); direct.Err() != nil {
			return apierrors.NewInternalError(fmt.Errorf("reading what admission depends on: %w", direct.Err()))
		}
	}
	for _, text := range verdict.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	audit.AddAuditAnnotationsMap(ctx, verdict.Audit)
	return request.Refusal(verdict.Refusals...)
}

func (r *Rules) awaitDefaultAccount(ctx context.Context, request admit.Request, verdict admit.Verdict) {
	account := core.ServiceAccount.Key(request.Namespace, accounts.Default)
	if missing, _ := reason.Find[admit.Missing](verdict.Refusals); missing.Key != account {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, accountWait)
	defer cancel()
	_ = r.current.Until(ctx, func(v view.View) bool { // if it does not come, the rules say so
		_, presence := v.Get(account)
		return presence == view.Found
	})
}

func requestOf(attributes admission.Attributes) admit.Request {
	resource := attributes.GetResource()
	request := admit.Request{
		Resource: view.Resource{
			Kind: attributes.GetKind().GroupKind(), Version: resource.Version, Plural: resource.Resource,
			// A request about a namespace counts as being in it.
			Namespaced: attributes.GetNamespace() != "" && resource.GroupResource() != core.Namespace.Resource().GroupResource(),
		},
		Subresource: attributes.GetSubresource(),
		Suffix:      func() string { return rand.String(5) },
	}
	if request.Resource.Namespaced {
		request.Namespace = attributes.GetNamespace()
	}
	request.Object, _ = attributes.GetObject().(view.Object)
	if attributes.GetOperation() != admission.Create {
		request.Old, _ = attributes.GetOldObject().(view.Object)
	}
	return request
}
