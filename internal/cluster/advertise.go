package cluster

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
)

// advertise chooses where other machines, or else only its own pods, are sent to reach this server.
// A control plane alone on loopback has no such address.
func (a addresses) advertise(host func() netip.Addr) netip.AddrPort {
	address := a.listening.Addr()
	if address.IsUnspecified() && host != nil {
		address = host()
	}
	if address.Is4() && address.IsGlobalUnicast() {
		return netip.AddrPortFrom(address, a.listening.Port())
	}
	return a.forPods
}

// inCluster prefers the bridge's address, which outlasts a change of the host's.
func (a addresses) inCluster(host func() netip.Addr) netip.AddrPort {
	if a.forPods.Addr().IsValid() {
		return a.forPods
	}
	return a.advertise(host)
}

// publishServers keeps the endpoints of the Service default/kubernetes until ctx ends.
func (c *Cluster) publishServers(ctx context.Context, servers ...netip.AddrPort) error {
	if servers = slices.DeleteFunc(servers, func(server netip.AddrPort) bool { return !server.IsValid() }); len(servers) == 0 {
		return nil
	}
	own, err := client.New(c.server.OwnConfig())
	if err != nil {
		return err
	}
	keeper := loop.New(system.Servers(servers), c.server.Source, own)
	keeper.Wake(system.ServersKey)
	keeper.Run(ctx)
	return nil
}

// Stranded counts the joined nodes that have no way to this server, and no other server to go to.
func (c *Cluster) Stranded() (count int) {
	if c.config.Shared != nil || !addressesOf(c.config).listening.Addr().IsLoopback() {
		return 0
	}
	// A start with no node does not wait for the Nodes to be read.
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	_ = c.server.Source.Sync(ctx, core.Node.Resource()) // Nodes that cannot be read are not counted
	nodes, _ := core.Node.List(c.server.Source, "")
	for _, node := range nodes {
		if enrol.Joined(node) {
			count++
		}
	}
	return count
}
