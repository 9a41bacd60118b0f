package nodelife

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/disrupt"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// TaintEviction deletes the pods that do not tolerate a NoExecute taint of their node, or no longer do.
func TaintEviction() plan.Planner {
	e := &evictor{}
	return plan.Planner{
		Name: "taint-eviction-controller",
		Reads: []plan.Read{
			core.Node.Read(func(v view.View, change plan.Change) []view.Key {
				if evictingTaints(change.Old) == evictingTaints(change.New) {
					return nil
				}
				return podsOn(v, change.Key().Name)
			}),
			core.Pod.Read(func(v view.View, change plan.Change) []view.Key {
				if pod, isPod := change.Latest().(*corev1.Pod); isPod && pod.Spec.NodeName != "" {
					if node, _ := v.Get(core.Node.Key("", pod.Spec.NodeName)); evictingTaints(node) != "" {
						return []view.Key{change.Key()}
					}
				}
				return nil
			}),
		},
		Writes: []plan.Permit{core.Pod.Permit(plan.Delete), core.Pod.PermitOn("status", plan.Update)},
		Plan:   e.plan,
	}
}

func podsOn(v view.View, node string) (keys []view.Key) {
	pods, _ := core.Pod.Select(v, core.PodsByNode, node)
	for _, pod := range pods {
		keys = append(keys, core.Pod.KeyOf(pod))
	}
	return keys
}

// evictingTaints is text that changes when a node's NoExecute taints do, and is empty when it has none.
func evictingTaints(obj view.Object) string {
	var text strings.Builder
	if node, isNode := obj.(*corev1.Node); isNode {
		for _, taint := range node.Spec.Taints {
			if taint.Effect == corev1.TaintEffectNoExecute {
				fmt.Fprintln(&text, taint.Key, taint.Value, taint.TimeAdded)
			}
		}
	}
	return text.String()
}

type evictor struct{ onBorrowedTime stopwatch }

func (e *evictor) plan(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	var first *Evicting
	pod, presence := core.Pod.Get(v, key.Namespace, key.Name)
	if presence == view.Found && pod.DeletionTimestamp == nil && pod.Spec.NodeName != "" {
		if node, presence := core.Node.Get(v, "", pod.Spec.NodeName); presence == view.Found {
			first = firstEviction(pod, node, now, func() time.Time { return e.onBorrowedTime.since(key, string(pod.UID), now) })
		}
	}
	if first == nil {
		e.onBorrowedTime.forget(key)
		return p
	}
	if p.Because(*first); now.Before(first.At) {
		p.AgainAt(first.At)
		return p
	}
	p.Confirm = true
	if marked, changed := disrupt.Mark(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", now); changed {
		p.Write(core.Pod.UpdateStatus(marked))
	}
	p.Write(core.Pod.Delete(pod))
	p.Record(core.Pod.Normal(pod, "TaintManagerEviction", fmt.Sprintf("Marking for deletion Pod %s/%s", pod.Namespace, pod.Name)))
	return p
}

// firstEviction returns the taint whose toleration ends first, or nil if the pod may stay for ever.
// noticed is when the pod was first seen with such a taint, for taints that do not say when they came, or name a time to come.
func firstEviction(pod *corev1.Pod, node *corev1.Node, now time.Time, noticed func() time.Time) (first *Evicting) {
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectNoExecute {
			continue
		}
		next := Evicting{Node: node.Name, Taint: taint}
		if i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, false) }); i >= 0 {
			seconds := pod.Spec.Tolerations[i].TolerationSeconds
			if seconds == nil || *seconds > math.MaxInt32 {
				continue
			}
			since := noticed()
			if taint.TimeAdded != nil {
				if stated := slices.MaxFunc([]time.Time{taint.TimeAdded.Time, placedAt(pod)}, time.Time.Compare); !stated.After(now) {
					since = stated
				}
			}
			next.Tolerated = time.Duration(max(*seconds, 0)) * time.Second
			next.At = since.Add(next.Tolerated)
		}
		if first == nil || next.At.Before(first.At) {
			first = &next
		}
	}
	return first
}

func placedAt(pod *corev1.Pod) time.Time {
	if scheduled := core.PodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil && scheduled.LastTransitionTime.After(pod.CreationTimestamp.Time) {
		return scheduled.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}
