// Package nodelife decides what happens to a node that falls silent or unwell, and to its pods.
// Its planners time what they see, so each cluster needs new ones.
package nodelife

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// How long a node's lease usually lasts, and how short and long it can be made.
const LeaseSeconds, ShortestLeaseSeconds, LongestLeaseSeconds = 40, 8, 3600

// firstSilenceLimit is how long a node that has never reported may be silent.
const firstSilenceLimit = time.Minute

// silenceLimit is a quarter more than the node's lease lasts. Only wherry's own nodes mean something by that time.
func silenceLimit(v view.View, node *corev1.Node) time.Duration {
	seconds := int32(LeaseSeconds)
	if lease, _ := coordination.Lease.Get(v, corev1.NamespaceNodeLease, node.Name); lease != nil && mesh.Member(node) {
		seconds = min(ptr.Deref(lease.Spec.LeaseDurationSeconds, seconds), LongestLeaseSeconds)
	}
	return time.Duration(seconds) * time.Second * 5 / 4
}

// Health marks a silent node as unknown, keeps a node's taints in step with its conditions,
// and takes the pods of a node that is not ready out of service.
func Health() plan.Planner {
	h := &health{}
	return plan.Planner{
		Name: "node-controller",
		Reads: []plan.Read{
			core.Node.Read(itselfAndTheUnready),
			coordination.Lease.Read(func(_ view.View, change plan.Change) []view.Key {
				if lease := change.Latest(); lease.GetNamespace() == corev1.NamespaceNodeLease {
					return []view.Key{core.Node.Key("", lease.GetName())}
				}
				return nil
			}),
			core.Pod.Read(nil),
		},
		Writes: []plan.Permit{core.Node.Permit(plan.Update), core.Node.PermitOn("status", plan.Update), core.Pod.PermitOn("status", plan.Update)},
		Plan:   h.plan,
	}
}

// itselfAndTheUnready wakes the others too, since whether a node's pods are evicted depends on how many nodes are well.
func itselfAndTheUnready(v view.View, change plan.Change) []view.Key {
	keys := []view.Key{change.Key()}
	old, existed := change.Old.(*corev1.Node)
	if node, exists := change.New.(*corev1.Node); existed && exists && readiness(old) == readiness(node) {
		return keys
	}
	unready, _ := core.Node.Select(v, unreadyNodes, "")
	for _, node := range unready {
		keys = append(keys, core.Node.KeyOf(node))
	}
	return keys
}

// resumedAnnotation is written to find out whether writes work again.
const resumedAnnotation = "wherry.io/writes-resumed"

type health struct {
	silence stopwatch
	// unwritable has the last heartbeat of each silent node that could not be marked.
	unwritable sync.Map
}

// giveUpOn marks a silent node. If that write fails, as on a full disk, the node's own may have too: it
// then gets its time anew, from when a write that does no harm has worked.
func (h *health) giveUpOn(node *corev1.Node, beat string, now time.Time) (p plan.Plan) {
	key := core.Node.KeyOf(node)
	if last, _ := h.unwritable.Load(key); last == beat {
		next := node.DeepCopy()
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, resumedAnnotation, clock(now))
		p.Write(core.Node.Update(next).Followed(func(_ view.Object, err error) (then plan.Plan) {
			if err == nil {
				h.forget(key)
				then.Wake = []view.Key{key}
			}
			return then
		}))
		return p
	}
	p.Write(core.Node.UpdateStatus(asUnknown(node, now)).Followed(func(_ view.Object, err error) (then plan.Plan) {
		if err != nil && !apierrors.IsConflict(err) {
			h.unwritable.Store(key, beat)
		}
		return then
	}))
	p.Record(core.Node.Normal(node, "NodeNotReady", fmt.Sprintf("Node %s status is now: NodeNotReady", node.Name)))
	// It may be this process that has stood still, with the heartbeat waiting in a watch.
	p.Confirm = true
	return p
}

func (h *health) forget(key view.Key) {
	h.silence.forget(key)
	h.unwritable.Delete(key)
}

func (h *health) plan(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	node, presence := core.Node.Get(v, "", key.Name)
	if presence != view.Found {
		h.forget(key)
		return p
	}
	limit := silenceLimit(v, node)
	if readiness(node) == "" {
		limit = firstSilenceLimit
	}
	// A node's clock may be wrong, so only the change of its heartbeat counts, and not the time in it.
	beat := heartbeat(v, node)
	heard := h.silence.since(key, beat, now)
	switch deadline := heard.Add(limit); {
	case readiness(node) == corev1.ConditionUnknown:
		p.Because(Silent{Node: node.Name, Since: condition(node, corev1.NodeReady).LastTransitionTime.Time})
	case now.Before(deadline):
		p.AgainAt(deadline)
	default:
		return h.giveUpOn(node, beat, now)
	}

	next := *node
	next.Labels, next.Spec.Taints = withBetaLabels(node.Labels), taintsFor(v, node, now, &p)
	if !maps.Equal(next.Labels, node.Labels) || !sameTaints(next.Spec.Taints, node.Spec.Taints) {
		p.Write(core.Node.Update(&next))
	}
	if unready(node) {
		markUnready(v, node, now, &p)
	}
	return p
}

func condition(node *corev1.Node, conditionType corev1.NodeConditionType) *corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == conditionType }); i >= 0 {
		return &node.Status.Conditions[i]
	}
	return nil
}

// readiness is empty for a node that has not reported yet.
func readiness(node *corev1.Node) corev1.ConditionStatus {
	if ready := condition(node, corev1.NodeReady); ready != nil {
		return ready.Status
	}
	return ""
}

func Ready(node *corev1.Node) bool { return readiness(node) == corev1.ConditionTrue }

func unready(node *corev1.Node) bool {
	return readiness(node) == corev1.ConditionFalse || readiness(node) == corev1.ConditionUnknown
}

// heartbeat is text that changes with every sign of life.
func heartbeat(v view.View, node *corev1.Node) string {
	var renewed, reported int64
	if lease, presence := coordination.Lease.Get(v, corev1.NamespaceNodeLease, node.Name); presence == view.Found && lease.Spec.RenewTime != nil {
		renewed = lease.Spec.RenewTime.UnixMicro()
	}
	if ready := condition(node, corev1.NodeReady); ready != nil {
		reported = ready.LastHeartbeatTime.Unix()
	}
	return fmt.Sprintf("%s %s %d %d", node.UID, readiness(node), renewed, reported)
}

func asUnknown(node *corev1.Node, now time.Time) *corev1.Node {
	node = node.DeepCopy()
	for _, conditionType := range []corev1.NodeConditionType{corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		switch c := condition(node, conditionType); {
		case c == nil:
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
				Type: conditionType, Status: corev1.ConditionUnknown, Reason: "NodeStatusNeverUpdated", Message: "Kubelet never posted node status.",
				LastHeartbeatTime: node.CreationTimestamp, LastTransitionTime: metav1.NewTime(now),
			})
		case c.Status != corev1.ConditionUnknown:
			c.Status, c.Reason, c.Message = corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status."
			c.LastTransitionTime = metav1.NewTime(now)
		}
	}
	return node
}

// withBetaLabels serves the manifests that still select by the old names.
func withBetaLabels(labels map[string]string) map[string]string {
	labels = maps.Clone(labels)
	for _, name := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
		if value, set := labels[name]; set {
			labels["beta."+name] = value
		}
	}
	return labels
}

// markUnready leaves alone a pod that the node has called ready since: the node knows better.
func markUnready(v view.View, node *corev1.Node, now time.Time, p *plan.Plan) {
	lost := condition(node, corev1.NodeReady).LastTransitionTime
	pods, _ := core.Pod.Select(v, core.PodsByNode, node.Name)
	for _, pod := range pods {
		if !core.PodReady(pod) || readiness(node) == corev1.ConditionFalse && lost.Before(&core.PodCondition(&pod.Status, corev1.PodReady).LastTransitionTime) {
			continue
		}
		pod = pod.DeepCopy()
		core.SetPodCondition(&pod.Status, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, ObservedGeneration: pod.Generation}, now)
		p.Write(core.Pod.UpdateStatus(pod))
		p.Record(core.Pod.Warning(pod, "NodeNotReady", "Node is not ready"))
	}
}
