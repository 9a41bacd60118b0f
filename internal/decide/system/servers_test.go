package system_test

import (
	"net/netip"
	"slices"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
	"github.com/wherry-io/wherry/internal/view"
)

func publishes(v view.View, server netip.AddrPort) bool {
	all, _ := discovery.EndpointSlice.List(v, "default")
	return slices.ContainsFunc(all, func(slice *discoveryv1.EndpointSlice) bool {
		return *slice.Ports[0].Port == int32(server.Port()) &&
			slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.Addresses[0] == server.Addr().String() })
	})
}

func TestTheEndpointsFollowTheServers(t *testing.T) {
	a, b, c := netip.MustParseAddrPort("192.0.2.1:6443"), netip.MustParseAddrPort("192.0.2.2:6443"), netip.MustParseAddrPort("192.0.2.2:7443")
	s := transcript.NewSession(t, func() []plan.Planner { return nil })
	s.Do("apply", "{apiVersion: v1, kind: Namespace, metadata: {name: default}}")
	for _, live := range []map[netip.AddrPort]bool{{a: true}, {a: true, b: true, c: true}, {c: true}, {a: true, b: true}} {
		var servers []netip.AddrPort
		for server := range live {
			servers = append(servers, server)
		}
		writes := func() []plan.Write { return system.Servers(servers).Plan(s.View(), system.ServersKey, s.Now()).Writes }
		for _, write := range writes() {
			if _, err := s.Write(write); err != nil {
				t.Fatal(err)
			}
		}
		if more := writes(); len(more) > 0 {
			t.Errorf("with %v, a second plan still has %d writes", servers, len(more))
		}
		for _, server := range []netip.AddrPort{a, b, c} {
			if got := publishes(s.View(), server); got != live[server] {
				t.Errorf("with %v, %s is published: %t", servers, server, got)
			}
		}
	}
}
