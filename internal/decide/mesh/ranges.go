package mesh

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// allNodes is the planner's one key: two nodes planned side by side would get the same range.
var allNodes = core.Node.Key("", "")

// Ranges gives each node that asks for one a part of the pod network. It stores nothing: a part is
// free when no Node has it.
func Ranges() plan.Planner {
	return plan.Planner{
		Name: "node-ipam-controller",
		Reads: []plan.Read{core.Node.Read(func(_ view.View, change plan.Change) []view.Key {
			if node, exists := change.New.(*corev1.Node); exists && !waits(node) {
				return nil
			}
			return []view.Key{allNodes}
		})},
		Writes: []plan.Permit{core.Node.Permit(plan.Update)},
		Plan:   planRanges,
	}
}

func waits(node *corev1.Node) bool { return node.Spec.PodCIDR == "" && Member(node) }

func planRanges(v view.View, _ view.Key, _ time.Time) (p plan.Plan) {
	nodes, complete := core.Node.List(v, "")
	if !complete {
		p.Because(reason.Unseen{Key: allNodes})
		return p
	}
	granted, refused := share(nodes)
	for _, grant := range granted {
		node := grant.node.DeepCopy()
		node.Spec.PodCIDR, node.Spec.PodCIDRs = grant.part.String(), []string{grant.part.String()}
		p.Write(core.Node.Update(node))
	}
	for _, refusal := range refused {
		node, _ := core.Node.Get(v, "", refusal.Node)
		p.Because(refusal)
		p.Record(core.Node.Warning(node, "CIDRNotAvailable", refusal.Message()))
	}
	// Another server may have led until a moment ago, and its last grants may not be in the view.
	p.Confirm = len(p.Writes) > 0
	return p
}

// Refusals names the nodes for which no range is left.
func Refusals(v view.View) []RangesExhausted {
	nodes, complete := core.Node.List(v, "")
	if !complete {
		return nil
	}
	_, refused := share(nodes)
	return refused
}

// Taken reports whether a node has any of a range.
func Taken(v view.View, part netip.Prefix) bool {
	nodes, _ := core.Node.List(v, "")
	return slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return RangeOf(node).Overlaps(part) })
}

type grant struct {
	node *corev1.Node
	part netip.Prefix
}

// share serves first the nodes that can have their old range back, and then the others by age.
func share(nodes []*corev1.Node) (granted []grant, refused []RangesExhausted) {
	var taken []netip.Prefix
	var waiting, unserved []*corev1.Node
	for _, node := range nodes {
		if waits(node) {
			waiting = append(waiting, node)
		} else if part := RangeOf(node); part.IsValid() {
			taken = append(taken, part)
		}
	}
	slices.SortFunc(waiting, byAge)
	for _, node := range waiting {
		if wish := ipv4Prefix(node.Annotations[WishAnnotation]); IsRangeOf(wish, networkOf(node)) && !slices.ContainsFunc(taken, wish.Overlaps) {
			granted, taken = append(granted, grant{node, wish}), append(taken, wish)
		} else {
			unserved = append(unserved, node)
		}
	}
	for _, node := range unserved {
		network := networkOf(node)
		if part, found := nextFree(network, taken); found {
			granted, taken = append(granted, grant{node, part}), append(taken, part)
		} else {
			refused = append(refused, RangesExhausted{Node: node.Name, Network: network, Ranges: countRanges(network)})
		}
	}
	return granted, refused
}

func byAge(a, b *corev1.Node) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func countRanges(network netip.Prefix) int { return 1 << (FirstRange(network).Bits() - network.Bits()) }

// nextFree goes on from the highest part in use, and then round. So a gap, to which endpoints may
// still point, is filled late, and so is the first part, which a server's own node would like.
func nextFree(network netip.Prefix, taken []netip.Prefix) (part netip.Prefix, found bool) {
	count, bits := countRanges(network), FirstRange(network).Bits()
	start := binary.BigEndian.Uint32(network.Addr().AsSlice())
	highest := 0
	for _, other := range taken {
		if network.Contains(other.Addr()) {
			highest = max(highest, int((binary.BigEndian.Uint32(other.Addr().AsSlice())-start)>>(32-bits)))
		}
	}
	for step := 1; step <= count; step++ {
		first := start + uint32((highest+step)%count)<<(32-bits)
		part = netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, first))), bits)
		if !slices.ContainsFunc(taken, part.Overlaps) {
			return part, true
		}
	}
	return netip.Prefix{}, false
}

// RangesExhausted is a node for which no part of the pod network is left.
type RangesExhausted struct {
	Node    string
	Network netip.Prefix
	Ranges  int
}

func (RangesExhausted) Code() reason.Code { return "PodRangesExhausted" }

func (r RangesExhausted) Message() string { return r.Explain() }

func (r RangesExhausted) Explain() string {
	room := "one node, and another has it"
	if r.Ranges > 1 {
		room = fmt.Sprintf("%d nodes, and others have it all", r.Ranges)
	}
	return fmt.Sprintf("Node %s gets no addresses for pods: the pod range %s has room for %s.", r.Node, r.Network, room)
}
