// Package fence enforces NetworkPolicies on a node. The kernel does the work, so they hold while
// wherry is not running. With no policy in the cluster it has no rules, and watches no pods.
package fence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/netpolicy"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/nft"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
)

const retry = time.Second

var policies, pods, namespaces = networking.NetworkPolicy.Resource(), core.Pod.Resource(), core.Namespace.Resource()

type Config struct {
	// Client and Source must see the pods of every node.
	Client   *client.Client
	Source   *live.Source
	NodeName string
	// Network must be up.
	Network network.Config
}

// Fence is one node's enforcement.
type Fence struct {
	Config
	changed chan struct{}

	// mu guards the rest, and is held while the kernel is changed.
	mu        sync.Mutex
	addresses map[types.UID]netip.Addr
	installed *netpolicy.Rules
	// trusted is false while the kernel may have something other than installed.
	trusted bool
	warned  bool
}

func New(c Config) *Fence {
	c.Source.Follow(policies)
	return &Fence{Config: c, changed: make(chan struct{}, 1), addresses: map[types.UID]netip.Addr{}}
}

// Admit returns once the kernel holds a pod to every policy that was stored before the call. The
// pod's containers must not start before.
func (f *Fence) Admit(ctx context.Context, pod *corev1.Pod, address netip.Addr) error {
	stored, err := f.Client.List(ctx, policies, client.Query{Namespace: pod.Namespace, MetadataOnly: true})
	if err != nil {
		return fmt.Errorf("list the pod's network policies: %w", err)
	}
	for _, policy := range stored {
		if err := f.Source.AwaitWrite(ctx, plan.On(plan.Update, policies, policy), policy); err != nil {
			return err
		}
	}
	if inUse, err := f.see(ctx); err != nil || !inUse {
		return errors.Join(err, f.sync(ctx))
	}
	if err := f.Source.AwaitWrite(ctx, plan.On(plan.Update, pods, pod), pod); err != nil {
		return err
	}
	f.mu.Lock()
	maps.DeleteFunc(f.addresses, func(_ types.UID, other netip.Addr) bool { return other == address })
	f.addresses[pod.UID] = address
	f.mu.Unlock()
	return f.sync(ctx)
}

// see returns once the view has all that the rules depend on. Rules left by an earlier run are better than those of half a view.
func (f *Fence) see(ctx context.Context) (inUse bool, err error) {
	if err := f.Source.Sync(ctx, policies); err != nil {
		return false, err
	}
	if all, _ := f.Source.List(policies.Kind, ""); len(all) == 0 {
		return false, nil
	}
	f.Source.Follow(pods, namespaces)
	return true, f.Source.Sync(ctx, pods, namespaces)
}

// Run follows the cluster until ctx ends, and leaves the rules in place.
func (f *Fence) Run(ctx context.Context) error {
	defer f.Source.Subscribe(policies, func(plan.Change) { f.wake() })()
	defer f.Source.Subscribe(namespaces, func(plan.Change) { f.wake() })()
	defer f.Source.Subscribe(pods, func(change plan.Change) {
		if change.Old == nil || change.New == nil || netpolicy.Matters(change.Old.(*corev1.Pod), change.New.(*corev1.Pod)) {
			f.wake()
		}
	})()
	watch, err := nft.NewWatch()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return watch.Run(ctx, f.inspect) })
	for ctx.Err() == nil {
		var again <-chan time.Time
		if err := survive.Call(func() error { return f.sync(ctx) }); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Will try again")
			again = time.After(retry)
		}
		select {
		case <-f.changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return group.Wait()
}

func (f *Fence) wake() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// inspect has the rules put back if something has deleted them.
func (f *Fence) inspect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.installed == nil {
		return
	}
	var exists bool
	err := commit(func(conn *nft.Conn) (err error) {
		exists, err = conn.Table(network.PolicyTable).Exists()
		return err
	})
	if err != nil || !exists {
		f.trusted = false
		f.wake()
	}
}

func (f *Fence) sync(ctx context.Context) error {
	if _, err := f.see(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	rules := netpolicy.Compile(f.Source, netpolicy.Node{Name: f.NodeName, DNS: f.Network.Gateway(), Addresses: f.addresses})
	if _, presence := f.Source.Get(core.Pod.Key("", "")); rules != nil && presence == view.Unknown {
		return nil // the first policy has only just come, and wakes Run
	}
	if rules == nil {
		clear(f.addresses)
	}
	if f.trusted && reflect.DeepEqual(rules, f.installed) {
		return nil
	}
	if !f.trusted || (rules == nil) != (f.installed == nil) {
		f.guardBridge(ctx, rules != nil)
	}
	err := commit(func(conn *nft.Conn) error {
		if table := conn.Table(network.PolicyTable); rules == nil {
			table.Delete()
		} else {
			table.Reset()
			layOut(table, f.Network, rules)
		}
		return nil
	})
	if f.installed, f.trusted = rules, err == nil; err != nil {
		return fmt.Errorf("install the rules for NetworkPolicies: %w", err)
	}
	return nil
}

func (f *Fence) guardBridge(ctx context.Context, wanted bool) {
	err := commit(func(conn *nft.Conn) error {
		if table := conn.BridgeTable(network.PolicyTable); wanted {
			table.Reset()
			layOutBridge(table)
		} else {
			table.Delete()
		}
		return nil
	})
	if err != nil && wanted && !f.warned {
		f.warned = true
		klog.FromContext(ctx).Error(err, "The kernel cannot filter on bridges, so broadcasts and IPv6 between pods pass every NetworkPolicy")
	}
}

func commit(stage func(*nft.Conn) error) error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := stage(conn); err != nil {
		return err
	}
	return conn.Commit()
}
