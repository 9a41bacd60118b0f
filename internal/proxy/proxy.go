// Package proxy makes Services answer on a node. The kernel carries the traffic; this package only
// keeps its rules in step with the cluster, so Services go on working while wherry is not running.
package proxy

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/nft"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
)

const firstRetry, slowestRetry = 10 * time.Millisecond, 30 * time.Second

type Config struct {
	// Source is made to follow Services and EndpointSlices.
	Source   *live.Source
	NodeName string
	// Network must be up.
	Network network.Config
	// Ready, if set, is called once the kernel has the rules of every Service.
	Ready func()
}

// Run follows the cluster until ctx ends, and leaves the rules in place. It fails only if the first
// rules cannot be installed; later failures are logged and tried again.
func Run(ctx context.Context, c Config) error {
	services, endpointSlices := core.Service.Resource(), discovery.EndpointSlice.Resource()
	c.Source.Follow(services, endpointSlices)
	// Rules left by an earlier run are better than those of half a view.
	if c.Source.Sync(ctx, services, endpointSlices) != nil {
		return nil
	}
	p := newProxy(c.Source, c.NodeName, c.Network)
	defer p.close()
	defer p.health.close()
	defer c.Source.Subscribe(services, func(change plan.Change) { p.inbox.add(change.Key()) })()
	defer c.Source.Subscribe(endpointSlices, func(change plan.Change) {
		for _, slice := range change.Versions() {
			if key, found := netrules.ServiceOf(slice); found {
				p.inbox.add(key)
			}
		}
	})()
	watch, err := nft.NewWatch()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(klog.NewContext(ctx, klog.FromContext(ctx).WithName("proxy")))
	group.Go(func() error { return watch.Run(ctx, p.inbox.suspect) })
	group.Go(func() error {
		if err := p.sync(ctx); err != nil {
			return err
		}
		if c.Ready != nil {
			c.Ready()
		}
		p.inbox.wake() // for the health ports, of which a busy one must not fail the start
		p.follow(ctx)
		return nil
	})
	return group.Wait()
}

type proxy struct {
	view    view.View
	network network.Config
	inbox   inbox
	wanted  *netrules.Table
	// installed is nil while it is not known what the kernel has.
	installed *ruleset
	health    healthPorts
	// unchecked are the Services that have changed since health was updated.
	unchecked []view.Key
}

func newProxy(v view.View, node string, c network.Config) *proxy {
	wanted := netrules.NewTable(node)
	wanted.NameServer = netip.AddrPortFrom(c.Gateway(), records.Port)
	return &proxy{
		view: v, network: c, wanted: wanted, inbox: inbox{filled: make(chan struct{}, 1)},
		health: healthPorts{view: v, node: node, open: map[view.Key]healthPort{}},
	}
}

func (p *proxy) close() {
	if p.installed != nil {
		p.installed.table.Close()
		p.installed = nil
	}
}

// startOver forgets what the kernel has, and looks at every Service again.
func (p *proxy) startOver() {
	p.close()
	services, _ := core.Service.List(p.view, "")
	for _, service := range services {
		p.inbox.add(core.Service.KeyOf(service))
	}
}

func (p *proxy) follow(ctx context.Context) {
	var retry <-chan time.Time
	for pause := firstRetry; ; {
		select {
		case <-ctx.Done():
			return
		case <-p.inbox.filled:
		case <-retry:
		}
		var err error
		if caught := survive.Catch(func() {
			err = p.sync(ctx)
			err, p.unchecked = errors.Join(err, p.health.update(ctx, p.unchecked)), nil
		}); caught != nil {
			err = caught
			p.startOver()
		}
		if err != nil {
			klog.FromContext(ctx).Error(err, "Will try again", "after", pause)
			retry, pause = time.After(pause), min(2*pause, slowestRetry)
		} else {
			retry, pause = nil, firstRetry
		}
	}
}

// sync brings the kernel up to date with all that has happened, in one transaction.
func (p *proxy) sync(ctx context.Context) error {
	log := klog.FromContext(ctx)
	services, suspected := p.inbox.take()
	p.unchecked = append(p.unchecked, services...)
	changes, notices := p.wanted.Update(p.view, services...)
	for _, notice := range notices {
		if _, routine := notice.Reason.(netrules.NoEndpoints); !routine {
			log.Info(notice.Reason.Explain(), "object", notice.Service.String())
		}
	}
	if suspected || p.installed != nil && p.installed.failed {
		if err := p.inspect(log); err != nil {
			p.inbox.keepSuspicion()
			p.close()
			return err
		}
	}
	if p.installed != nil {
		return p.installed.apply(changes)
	}
	var err error
	if p.installed, err = newRuleset(p.network); err != nil {
		return err
	}
	return p.installed.replace(p.wanted.Afresh())
}

// inspect repairs the pod network's rules, and forgets the installed ones unless they can be trusted.
func (p *proxy) inspect(log klog.Logger) error {
	if err := network.Repair(p.network); err != nil || p.installed == nil {
		return err
	}
	if p.installed.failed {
		p.close()
		return nil
	}
	exists, err := p.installed.table.Exists()
	if err == nil && !exists {
		log.Info("Something deleted the rules for Services; putting them back")
		p.close()
	}
	return err
}

// inbox gathers what happens while a transaction is under way.
type inbox struct {
	filled chan struct{}

	mu        sync.Mutex
	services  map[view.Key]struct{}
	suspected bool
}

func (in *inbox) add(service view.Key) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.services == nil {
		in.services = map[view.Key]struct{}{}
	}
	in.services[service] = struct{}{}
	in.wake()
}

// suspect says that the tables may be gone.
func (in *inbox) suspect() {
	in.keepSuspicion()
	in.wake()
}

func (in *inbox) keepSuspicion() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.suspected = true
}

func (in *inbox) wake() {
	select {
	case in.filled <- struct{}{}:
	default:
	}
}

func (in *inbox) take() (services []view.Key, suspected bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	services, suspected = slices.Collect(maps.Keys(in.services)), in.suspected
	in.services, in.suspected = nil, false
	return services, suspected
}
