// Package router serves Ingresses and Routes on the node's ports 80 and 443, which it holds only while there is one to serve.
package router

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
)

// retry is how soon a busy port, which sends no event when it is freed, or a failed write is tried again.
const retry = 2 * time.Second

type Config struct {
	Client   *client.Client
	Source   *live.Source
	NodeName string
}

type router struct {
	Config
	events       *loop.Recorder
	certificates *certificates
	doors        []*door
	// told holds what each object has been warned of, so that a fault that lasts is one event.
	told map[types.UID][]reason.Reason
	// served marks the Ingresses that may show this router's address.
	served map[types.UID]bool
}

// Run serves until ctx ends.
func Run(ctx context.Context, c Config) error {
	waking := []view.Resource{networking.Ingress.Resource(), networking.IngressClass.Resource(), core.Service.Resource(), core.Node.Resource()}
	read := append([]view.Resource{discovery.EndpointSlice.Resource()}, waking...)
	c.Source.Follow(read...)
	if c.Source.Sync(ctx, read...) != nil {
		return nil
	}
	changed := make(chan struct{}, 1)
	for _, resource := range append(waking, openshift.Route.Resource(), core.Secret.Resource()) {
		defer c.Source.Subscribe(resource, func(plan.Change) {
			select {
			case changed <- struct{}{}:
			default:
			}
		})()
	}
	r := &router{Config: c, events: loop.NewRecorder(c.Client, "ingress-controller", c.NodeName), certificates: newCertificates(c.Source)}
	defer r.events.Close()
	defer r.certificates.follow(ctx, nil)
	handler := newHandler(c.Source)
	defer handler.close()
	r.doors = []*door{{port: routes.HTTPPort, handler: handler}, {port: routes.HTTPSPort, handler: handler, certificate: r.certificates.forHello, divert: handler.passThrough}}
	defer r.setDoors(ctx, false)

	for {
		var again <-chan time.Time
		settled := false
		survive.Run(ctx, func(ctx context.Context) { settled = r.sync(ctx) })
		if !settled {
			again = time.After(retry)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

func (r *router) sync(ctx context.Context) (settled bool) {
	chosen := routes.RunsOn(r.Source, r.NodeName)
	// Routes hold keys, so the other nodes may not read them.
	if chosen {
		r.Source.Follow(openshift.Route.Resource())
	} else {
		r.Source.Unfollow(openshift.Route.Resource())
	}
	serving := chosen && routes.InUse(r.Source)
	var secrets []view.Key
	if serving {
		secrets = routes.SecretsInUse(r.Source, "")
	}
	r.certificates.follow(ctx, secrets)
	state := r.setDoors(ctx, serving)
	settled = len(state.Busy) == 0

	before := r.told
	r.told = map[types.UID][]reason.Reason{}
	tell := func(resource view.Resource, obj view.Object, faults []reason.Reason) {
		for _, fault := range faults {
			if serving && !slices.Contains(before[obj.GetUID()], fault) {
				r.events.Record(plan.Event{Resource: resource, About: obj, Warning: true, Reason: string(fault.Code()), Message: fault.Message()})
			}
		}
		if serving {
			r.told[obj.GetUID()] = faults
		}
	}
	ingresses, _ := networking.Ingress.List(r.Source, "")
	servedBefore := r.served
	r.served = map[types.UID]bool{}
	for _, ingress := range ingresses {
		p := routes.Report(r.Source, ingress, state)
		if r.served[ingress.UID] = routes.Served(r.Source, ingress); servedBefore[ingress.UID] && !r.served[ingress.UID] {
			p = routes.Withdraw(r.Source, ingress)
		}
		tell(networking.Ingress.Resource(), ingress, p.Reasons)
		if err := loop.Carry(ctx, r.Client, r.Source, p).Err; err != nil {
			klog.FromContext(ctx).V(1).Info("Will try again", "object", networking.Ingress.KeyOf(ingress).String(), "err", err)
			settled, r.served[ingress.UID] = false, true
		}
	}
	all, _ := openshift.Route.List(r.Source, "")
	for _, route := range all {
		tell(openshift.Route.Resource(), route, routes.Faults(r.Source, route, state))
	}
	return settled
}

func (r *router) setDoors(ctx context.Context, open bool) routes.Router {
	var state routes.Router
	if node, presence := core.Node.Get(r.Source, "", r.NodeName); presence == view.Found {
		state.Address = routes.AddressOf(node)
	}
	for _, d := range r.doors {
		if !open {
			d.close()
		} else if err := d.open(ctx); err != nil {
			state.Busy = append(state.Busy, routes.PortBusy{Port: d.port, Cause: err.Error()})
		} else {
			state.Open++
		}
	}
	return state
}
