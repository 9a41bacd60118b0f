package records

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
)

var (
	servicesByAddress = kind.Index(func(service *corev1.Service) []string { return clusterIPs(service) })
	slicesByAddress   = kind.Index(func(slice *discoveryv1.EndpointSlice) (addresses []string) {
		for _, endpoint := range slice.Endpoints {
			addresses = append(addresses, endpoint.Addresses...)
		}
		return addresses
	})
)

// reversed returns the address that a name under in-addr.arpa or ip6.arpa stands for.
func reversed(name string) (address netip.Addr, found bool) {
	backwards := func(name, separator string) string {
		labels := strings.Split(name, ".")
		slices.Reverse(labels)
		return strings.Join(labels, separator)
	}
	if digits, is4 := strings.CutSuffix(name, ".in-addr.arpa."); is4 {
		address, err := netip.ParseAddr(backwards(digits, "."))
		return address, err == nil && address.Is4()
	}
	if nibbles, is6 := strings.CutSuffix(name, ".ip6.arpa."); is6 {
		if bytes, err := hex.DecodeString(backwards(nibbles, "")); err == nil && len(bytes) == 16 {
			return netip.AddrFromSlice(bytes)
		}
	}
	return address, false
}

// pointers prefers the names that people chose to those made from the address.
func (z Zone) pointers(name string, address netip.Addr) (answer Answer) {
	var chosen, made []string
	services, _ := core.Service.Select(z.View, servicesByAddress, address.String())
	for _, service := range services {
		chosen = append(chosen, z.nameOf(core.Service.KeyOf(service)))
	}
	endpointSlices, _ := discovery.EndpointSlice.Select(z.View, slicesByAddress, address.String())
	for _, slice := range endpointSlices {
		service, labelled := netrules.ServiceOf(slice)
		for _, h := range z.endpointHosts(service, slice) {
			switch {
			case !labelled || h.address != address:
			case !strings.HasPrefix(h.name, dashed.Replace(address.String())+"."):
				chosen = append(chosen, h.name)
			case z.inRanges(address):
				made = append(made, h.name)
			}
		}
	}
	if len(chosen) == 0 {
		chosen = made
	}
	for _, target := range chosen {
		answer.Records = append(answer.Records, &dns.PTR{Hdr: header(name, dns.TypePTR), Ptr: target})
	}
	answer.Ours = len(chosen) > 0 || z.inRanges(address)
	return answer
}
