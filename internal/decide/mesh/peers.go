package mesh

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

// TunnelPort is the UDP port of VXLAN, on every node.
const TunnelPort = 4789

// Peer is another node: packets for Range go to Address, and the tunnel is open to Address.
type Peer struct {
	Range   netip.Prefix
	Address netip.Addr
}

// Peers returns the nodes that own exchanges packets with, in order of range. One that is not ready
// is among them, since its pods may well be running. Of two that claim a range, the older keeps it.
func Peers(v view.View, own *corev1.Node, network, ownRange netip.Prefix) (peers []Peer) {
	nodes, _ := core.Node.List(v, "")
	slices.SortFunc(nodes, byAge)
	claimed := map[netip.Prefix]bool{ownRange: true}
	for _, node := range nodes {
		peer := Peer{Range: RangeOf(node), Address: AddressOf(node)}
		// An address in the pod network would lead the tunnel into itself.
		reachable := peer.Address.IsValid() && peer.Address != AddressOf(own) && !network.Contains(peer.Address)
		if reachable && node.Name != own.Name && IsRangeOf(peer.Range, network) && !claimed[peer.Range] {
			claimed[peer.Range], peers = true, append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int { return a.Range.Addr().Compare(b.Range.Addr()) })
	return peers
}

// Matters reports whether the change of a node may change anyone's peers. Either version may be nil.
func Matters(old, node *corev1.Node) bool {
	return RangeOf(old) != RangeOf(node) || AddressOf(old) != AddressOf(node)
}
