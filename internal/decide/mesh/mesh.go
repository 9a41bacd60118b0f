// Package mesh decides how nodes share the pod network: the part that each gets, and the others
// that it exchanges packets with. It goes by what nodes say of themselves in annotations, so a Node
// that a test or another product made is left alone.
package mesh

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

const (
	// NetworkAnnotation is the cluster's pod range, of which the node asks for a part.
	NetworkAnnotation = "wherry.io/pod-network"
	// WishAnnotation is the part that the node used last, and gets again if it is free.
	WishAnnotation = "wherry.io/last-pod-range"
	// AddressAnnotation is the node's end of the tunnel. The addresses in its status may be a cloud controller's.
	AddressAnnotation = "wherry.io/tunnel-address"

	// RangeBits is the size of a node's part.
	RangeBits = 24
)

// FirstRange is the part that a cluster's first node takes without asking.
func FirstRange(network netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(network.Masked().Addr(), max(RangeBits, network.Bits()))
}

// RangeOf returns a node's IPv4 pod range, or the zero value.
func RangeOf(node *corev1.Node) netip.Prefix {
	if node == nil {
		return netip.Prefix{}
	}
	for _, text := range append([]string{node.Spec.PodCIDR}, node.Spec.PodCIDRs...) {
		if part := ipv4Prefix(text); part.IsValid() {
			return part
		}
	}
	return netip.Prefix{}
}

// AddressOf returns a node's end of the tunnel, or the zero value.
func AddressOf(node *corev1.Node) netip.Addr {
	if node == nil {
		return netip.Addr{}
	}
	if address, err := netip.ParseAddr(node.Annotations[AddressAnnotation]); err == nil && address.Is4() && address.IsGlobalUnicast() {
		return address
	}
	return netip.Addr{}
}

// Member reports whether a node is one of wherry's.
func Member(node *corev1.Node) bool { return networkOf(node).IsValid() }

func networkOf(node *corev1.Node) netip.Prefix {
	const widest = 8
	if network := ipv4Prefix(node.Annotations[NetworkAnnotation]); network.Bits() >= widest {
		return network
	}
	return netip.Prefix{}
}

// IsRangeOf reports whether part is one of the equal parts that a network is cut into.
func IsRangeOf(part, network netip.Prefix) bool {
	return part.IsValid() && part == part.Masked() && part.Bits() == FirstRange(network).Bits() && network.Contains(part.Addr())
}

func ipv4Prefix(text string) netip.Prefix {
	if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
		return prefix.Masked()
	}
	return netip.Prefix{}
}
