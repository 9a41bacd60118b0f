//go:build linux

package node

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/nft"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
)

const tunnelRetry = 2 * time.Second

// keepTunnel has the tunnel follow the Nodes until ctx ends, and leaves it in place. nodes must have
// them all. It calls ready after a first try: a node that cannot reach the others still runs its pods.
func keepTunnel(ctx context.Context, c Config, nodes *live.Source, ready func()) error {
	changed := make(chan struct{}, 1)
	wake := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	defer nodes.Subscribe(core.Node.Resource(), func(change plan.Change) {
		old, _ := change.Old.(*corev1.Node)
		if node, _ := change.New.(*corev1.Node); mesh.Matters(old, node) {
			wake()
		}
	})()
	watch, err := nft.NewWatch()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return watch.Run(ctx, func() {
			if guarded, _ := network.TunnelGuarded(); !guarded { // what cannot be read is put back
				wake()
			}
		})
	})
	group.Go(func() error { return followNodes(ctx, c, nodes, changed, ready) })
	return group.Wait()
}

func followNodes(ctx context.Context, c Config, nodes *live.Source, changed <-chan struct{}, ready func()) error {
	pods := c.network()
	// own outlasts its deletion, so that the rules can still be put back.
	var own *corev1.Node
	for ctx.Err() == nil {
		if stored, _ := core.Node.Get(nodes, "", c.Name); stored != nil {
			own = stored
		}
		if given := mesh.RangeOf(own); given.IsValid() && given != pods.NodeCIDR {
			if err := c.rememberRange(given); err != nil {
				return err
			}
			return ErrRangeMoved
		}
		var again <-chan time.Time
		if address := mesh.AddressOf(own); address.IsValid() {
			if err := network.Connect(pods, address, mesh.Peers(nodes, own, pods.PodCIDR, pods.NodeCIDR)); err != nil {
				klog.FromContext(ctx).Error(err, "Pods may not reach those of other nodes; will try again")
				again = time.After(tunnelRetry)
			}
		}
		ready()
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil
}
