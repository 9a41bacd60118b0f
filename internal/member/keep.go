package member

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/wallclock"
)

const (
	// renewalPause is the least time between two tries.
	renewalPause = time.Second
	// wrongClockPause is how long a new certificate is kept that this machine's clock calls due.
	wrongClockPause = time.Hour
)

// Keep renews the certificates and learns of servers until ctx ends, or fails with ErrRemoved.
func (m *Member) Keep(ctx context.Context, podCIDR netip.Prefix) error {
	api, err := client.New(m.API())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { m.followServers(ctx, api, podCIDR) })

	next, failing := pki.RenewalTime(m.client.Leaf()), false
	for m.awaitRenewal(ctx, next); ctx.Err() == nil; m.awaitRenewal(ctx, next) {
		err := m.Renew(ctx)
		switch {
		case errors.Is(err, ErrRemoved):
			return err
		case err == nil:
			klog.InfoS("The node's certificates are renewed", "until", m.Expires())
			if next = pki.RenewalTime(m.client.Leaf()); time.Until(next) < 0 {
				next = time.Now().Add(wrongClockPause)
			}
		case !failing && ctx.Err() == nil:
			klog.ErrorS(err, "Will keep trying to renew the node's certificates")
		}
		failing = err != nil
		select {
		case <-time.After(renewalPause):
		case <-ctx.Done():
		}
		// Refusals up to here were of the old certificate, or will come again.
		select {
		case <-m.refused:
		default:
		}
		if failing {
			latest.Wake(m.refused)
		}
	}
	return nil
}

// awaitRenewal returns at a time, or at a refusal: the server's clock decides, and the Node may be gone.
func (m *Member) awaitRenewal(ctx context.Context, at time.Time) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		wallclock.Await(ctx, at)
	}()
	select {
	case <-m.refused:
	case <-ctx.Done():
	}
}

func (m *Member) followServers(ctx context.Context, api *client.Client, podCIDR netip.Prefix) {
	source := live.New(api)
	defer source.Close()
	changed := make(chan struct{}, 1)
	defer source.Subscribe(discovery.EndpointSlice.Resource(), func(plan.Change) { latest.Wake(changed) })()
	source.FollowWhere(discovery.EndpointSlice.Resource(), fields.OneTermEqualSelector("metadata.namespace", metav1.NamespaceDefault))
	for {
		select {
		case <-changed:
		case <-m.servers.moved:
			m.saveOrTell() // the kubeconfig names the server in use
		case <-ctx.Done():
			return
		}
		if slices, _ := discovery.EndpointSlice.List(source, metav1.NamespaceDefault); m.remember(enrol.Servers(slices, podCIDR)) {
			m.saveOrTell()
		}
	}
}

// saveOrTell lets a node with a full disk go on. What it has on disk will do for the next start.
func (m *Member) saveOrTell() {
	if err := m.save(); err != nil {
		klog.ErrorS(err, "The node's certificates and servers could not be saved")
	}
}

// AwaitReady returns once the scheduler may send pods to the named node, as far as its health goes.
func (m *Member) AwaitReady(ctx context.Context, name string) error {
	api, err := client.New(m.API())
	if err != nil {
		return err
	}
	source := live.New(api)
	defer source.Close()
	defer source.FollowOne(core.Node.Resource(), "", name)()
	return source.Until(ctx, func(v view.View) bool {
		node, _ := core.Node.Get(v, "", name)
		return node != nil && nodelife.Ready(node) && !nodelife.TaintedUnready(node)
	})
}
