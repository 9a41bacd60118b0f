package cluster

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
)

// addresses are the ways to the API.
type addresses struct {
	listening netip.AddrPort
	// local is for clients on this machine.
	local netip.AddrPort
	// forPods has only a port when there is no node.
	forPods netip.AddrPort
}

func addressesOf(config Config) addresses {
	bound := config.Listener.Addr().(*net.TCPAddr).AddrPort()
	a := addresses{listening: netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())}
	a.local, a.forPods = a.listening, netip.AddrPortFrom(netip.Addr{}, bound.Port())
	if a.listening.Addr().IsUnspecified() {
		a.local = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), bound.Port())
	}
	if config.Node != nil {
		a.forPods = netip.AddrPortFrom(config.Node.BridgeAddress, bound.Port())
	}
	return a
}

// hosts are the names and addresses that the API's certificate is good for.
func (a addresses) hosts(serviceCIDR netip.Prefix) []string {
	hosts := []string{
		"localhost", "127.0.0.1", "::1", a.local.Addr().String(), serviceCIDR.Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local",
	}
	if a.forPods.Addr().IsValid() {
		hosts = append(hosts, a.forPods.Addr().String())
	}
	if a.listening.Addr().IsLoopback() {
		return hosts
	}
	// A name or an address that cannot be learnt is only one that clients cannot use.
	if name, err := os.Hostname(); err == nil {
		hosts = append(hosts, name)
	}
	own, _ := net.InterfaceAddrs()
	for _, address := range own {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

// serve opens the API to the network. Until then connections wait, so no client meets a half-made cluster.
func (c *Cluster) serve(a addresses) (err error) {
	if c.Admin, err = c.NewAdmin(); err != nil {
		return err
	}
	identity := c.apiIdentity(a)
	c.run(func(ctx context.Context) error { return c.server.Serve(ctx, c.config.Listener, identity) })

	if !a.forPods.Addr().IsValid() || a.listening.Addr().IsUnspecified() || a.listening == a.forPods {
		return nil
	}
	forPods, err := new(net.ListenConfig).Listen(c.ctx, "tcp", a.forPods.String())
	if err != nil {
		return fmt.Errorf("opening the API to pods: %w", err)
	}
	c.run(func(ctx context.Context) error { return c.server.Serve(ctx, forPods, identity) })
	return nil
}
