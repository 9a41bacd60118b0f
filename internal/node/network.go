//go:build linux

package node

import (
	"context"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/dns"
	"github.com/wherry-io/wherry/internal/fence"
	"github.com/wherry-io/wherry/internal/proxy"
	"github.com/wherry-io/wherry/internal/router"
	"github.com/wherry-io/wherry/internal/source/live"
)

// serveNetwork starts the parts that follow the whole cluster. It returns once Services and names answer, or ctx has ended.
func serveNetwork(ctx context.Context, parts *errgroup.Group, c Config, api *client.Client, source *live.Source) *fence.Fence {
	proxied, named, connected := make(chan struct{}), make(chan struct{}), make(chan struct{})
	parts.Go(func() error { return keepTunnel(ctx, c, source, sync.OnceFunc(func() { close(connected) })) })
	policies := fence.New(fence.Config{Client: api, Source: source, NodeName: c.Name, Network: c.network()})
	parts.Go(func() error {
		return proxy.Run(ctx, proxy.Config{Source: source, NodeName: c.Name, Network: c.network(), Ready: func() { close(proxied) }})
	})
	parts.Go(func() error {
		return dns.Run(ctx, dns.Config{
			Source: source, Address: netip.AddrPortFrom(BridgeAddress(c), records.Port), PodCIDR: c.PodCIDR, ServiceCIDR: c.ServiceCIDR,
			Host: os.DirFS("/"), Domain: c.Domain, ResolvConf: c.Settings.ResolvConf, Ready: func() { close(named) },
		})
	})
	parts.Go(func() error { return policies.Run(ctx) })
	parts.Go(func() error {
		return router.Run(ctx, router.Config{Client: api, Source: source, NodeName: c.Name})
	})
	for _, ready := range []chan struct{}{proxied, named, connected} {
		select {
		case <-ready:
		case <-ctx.Done():
		}
	}
	return policies
}
