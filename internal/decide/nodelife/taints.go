package nodelife

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// A zone's nodes are emptied one at a time, this far apart.
	evictionPace, cautiousPace = 10 * time.Second, 100 * time.Second
	// A zone is troubled when at least troubledNodes, and troubledPercent of all, are not ready.
	troubledNodes, troubledPercent = 3, 55
	// largeZone is the size above which a troubled zone is still emptied, at the cautious pace.
	largeZone = 50

	excludeLabel = "node.kubernetes.io/exclude-disruption"
)

var conditionTaints = []struct {
	condition corev1.NodeConditionType
	status    corev1.ConditionStatus
	key       string
}{
	{corev1.NodeReady, corev1.ConditionFalse, corev1.TaintNodeNotReady},
	{corev1.NodeReady, corev1.ConditionUnknown, corev1.TaintNodeUnreachable},
	{corev1.NodeMemoryPressure, corev1.ConditionTrue, corev1.TaintNodeMemoryPressure},
	{corev1.NodeDiskPressure, corev1.ConditionTrue, corev1.TaintNodeDiskPressure},
	{corev1.NodePIDPressure, corev1.ConditionTrue, corev1.TaintNodePIDPressure},
	{corev1.NodeNetworkUnavailable, corev1.ConditionTrue, corev1.TaintNodeNetworkUnavailable},
}

var unreadyNodes = kind.Index(func(node *corev1.Node) []string {
	if unready(node) {
		return []string{""}
	}
	return nil
})

// taintsFor returns the node's taints with those that follow from its state put right.
func taintsFor(v view.View, node *corev1.Node, now time.Time, p *plan.Plan) []corev1.Taint {
	taints := slices.Clone(node.Spec.Taints)
	set := func(key string, effect corev1.TaintEffect, wanted bool, added time.Time) {
		same := func(t corev1.Taint) bool { return t.Key == key && t.Effect == effect }
		if !wanted {
			taints = slices.DeleteFunc(taints, same)
		} else if !slices.ContainsFunc(taints, same) {
			taints = append(taints, corev1.Taint{Key: key, Effect: effect, TimeAdded: new(metav1.NewTime(added))})
		}
	}
	for _, rule := range conditionTaints {
		c := condition(node, rule.condition)
		set(rule.key, corev1.TaintEffectNoSchedule, c != nil && c.Status == rule.status, now)
	}
	set(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable, now)
	if readiness(node) == "" {
		return taints
	}
	// A node that goes from not ready to unreachable does not give its pods their time again.
	since, evicting := emptiedSince(node)
	evict := unready(node) && mayEmpty(v, node, evicting, now, p)
	set(corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute, evict && readiness(node) == corev1.ConditionFalse, cmp.Or(since, now))
	set(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute, evict && readiness(node) == corev1.ConditionUnknown, cmp.Or(since, now))
	return taints
}

// TaintedUnready reports whether a node has a taint for not being ready or reachable.
func TaintedUnready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, forUnreadiness)
}

func forUnreadiness(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}

func sameTaints(a, b []corev1.Taint) bool {
	return slices.EqualFunc(a, b, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) })
}

// emptiedSince tells whether a node has the taint that evicts its pods for being unready, and since when.
func emptiedSince(node *corev1.Node) (since time.Time, evicting bool) {
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoExecute && forUnreadiness(taint) {
			if taint.TimeAdded != nil {
				since = taint.TimeAdded.Time
			}
			return since, true
		}
	}
	return since, false
}

func zoneOf(node *corev1.Node) [2]string {
	return [...]string{node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone]}
}

// mayEmpty holds evictions back when so many nodes are lost that the fault is more likely the network's.
func mayEmpty(v view.View, node *corev1.Node, evicting bool, now time.Time, p *plan.Plan) bool {
	nodes, complete := core.Node.List(v, "")
	if !complete {
		p.Because(reason.Unseen{Key: core.Node.Key("", "")})
		return evicting
	}
	var counted, well, inZone, lostInZone int
	var lastEmptied time.Time
	var firstWaiting string
	for _, other := range nodes {
		near := zoneOf(other) == zoneOf(node)
		// A time to come is from before the clock was set back, and holds nobody up.
		if since, emptied := emptiedSince(other); near && emptied && since.After(lastEmptied) && since.Sub(now) < evictionPace {
			lastEmptied = since
		} else if near && !emptied && unready(other) {
			firstWaiting = cmp.Or(firstWaiting, other.Name)
		}
		if _, excluded := other.Labels[excludeLabel]; excluded {
			continue
		}
		counted++
		ready := Ready(other)
		if ready {
			well++
		}
		if near {
			inZone++
			if !ready {
				lostInZone++
			}
		}
	}
	pace := evictionPace
	switch troubled := lostInZone < inZone && lostInZone >= troubledNodes && 100*lostInZone >= troubledPercent*inZone; {
	case counted > 0 && well == 0:
		p.Because(EvictionHeld{Lost: counted, Nodes: counted})
		return false
	case evicting:
		return true
	case troubled && inZone <= largeZone:
		p.Because(EvictionHeld{Lost: lostInZone, Nodes: inZone})
		return false
	case troubled:
		pace = cautiousPace
	}
	switch turn := lastEmptied.Add(pace); {
	case now.Before(turn):
		p.AgainAt(turn)
	case firstWaiting != node.Name:
		p.AgainAt(now.Add(pace))
	default:
		return true
	}
	return false
}
