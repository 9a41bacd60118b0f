//go:build linux

package agent

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
)

// admit returns the size that the node grants a pod, or why it turns the pod away. A pod that an
// earlier agent took stays, unless it sets a sysctl that is no longer allowed.
func (a *agent) admit(ctx context.Context, pod *corev1.Pod, hasSandbox bool) (*podlife.Size, reason.Reason, error) {
	a.admission.Lock()
	defer a.admission.Unlock()
	if size, admitted := a.admitted[pod.UID]; admitted {
		return &size, nil, nil
	}
	if refusal := a.terms.Load().settings.AllowedSysctls.Admit(pod); refusal != nil && !podlife.Finished(pod.Status.Phase) {
		return nil, refusal, nil
	}
	if !hasSandbox && pod.Status.StartTime == nil {
		if refusal, err := a.judge(ctx, pod); refusal != nil || err != nil {
			return nil, refusal, err
		}
	}
	size := podlife.Reported(pod)
	a.admitted[pod.UID] = size
	return &size, nil, nil
}

// others lists the pods that hold room on the node, each with the size that it is granted. Only what
// the API shows counts, as it does for the scheduler. It is called under a.admission.
func (a *agent) others(pod *corev1.Pod) (others []*corev1.Pod) {
	listed, _ := core.Pod.List(a.Source, "")
	for _, other := range listed {
		size, admitted := a.admitted[a.localUID(other)]
		switch {
		case podlife.Finished(other.Status.Phase), core.Pod.KeyOf(other) == core.Pod.KeyOf(pod):
		case admitted && !podlife.IsStatic(other):
			others = append(others, size.Of(other))
		case admitted, other.Status.StartTime != nil:
			others = append(others, podlife.Reported(other).Of(other))
		}
	}
	return others
}

func (a *agent) judge(ctx context.Context, pod *corev1.Pod) (reason.Reason, error) {
	if refusal := a.guard.state.Load().Admit(pod); refusal != nil {
		return refusal, nil
	}
	others := a.others(pod)
	if node, _ := core.Node.Get(a.Source, "", a.Name); node != nil && podlife.Admit(pod, node, others) == nil {
		return nil, nil
	}
	// A refusal is for ever, and the scheduler may have seen a newer node than the watch has.
	node, err := a.Client.Get(ctx, core.Node.Resource(), "", a.Name)
	if err != nil {
		return nil, fmt.Errorf("read the node: %w", err)
	}
	return podlife.Admit(pod, node.(*corev1.Node), others), nil
}

func (a *agent) dismiss(uid types.UID) {
	a.admission.Lock()
	defer a.admission.Unlock()
	delete(a.admitted, uid)
}
