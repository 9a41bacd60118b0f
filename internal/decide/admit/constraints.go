package admit

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

func applyConstraints(r *review) { r.constrain(constrain.Apply) }

func checkConstraints(r *review) { r.constrain(constrain.Check) }

func (r *review) constrain(step func(view.View, constrain.Request) reason.Reason) {
	request := constrain.Request{Creator: r.User}
	var concerned bool
	if request.Pod, concerned = created[*corev1.Pod](r); !concerned {
		request.Pod, request.Running, concerned = updated[*corev1.Pod](r, "ephemeralcontainers")
	}
	if !concerned || isMirror(request.Pod) {
		return
	}
	if request.Namespace, concerned = r.namespace(); !concerned || !constrain.Binds(r.view, request.Namespace) {
		return
	}
	if refusal := step(r.view, request); refusal != nil {
		r.refuse(refusal)
		r.Confirm = true // the grant may be a moment old
	}
}
