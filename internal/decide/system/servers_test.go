package system_test

import (
	"net/netip"
	"testing"

	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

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
			if got := system.Publishes(s.View(), server); got != live[server] {
				t.Errorf("with %v, %s is published: %t", servers, server, got)
			}
		}
	}
}
