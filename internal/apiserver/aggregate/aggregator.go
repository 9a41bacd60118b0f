// Package aggregate passes requests on to the servers that APIServices name, and watches over them.
//
// It takes the place of k8s.io/kube-aggregator's server, which builds all of OpenAPI at start, polls
// every second, and keeps its own copy of every Service. With no such APIService, nothing here runs.
package aggregate

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/extend"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

type Config struct {
	// Source must follow APIServices and reach.Reads.
	Source *live.Source
	// Client writes the status of APIServices.
	Client    *client.Client
	Discovery aggregated.ResourceManager
	Codecs    runtime.NegotiatedSerializer
	// Certificate proves to the servers that it is this one which names the user.
	Certificate *pki.Holder
	// BuiltIn lists the versions that no APIService can take over.
	BuiltIn []schema.GroupVersion
}

// Aggregator holds a backend for each APIService that names a Service.
type Aggregator struct {
	config Config
	// backends is replaced, never changed.
	backends atomic.Pointer[map[schema.GroupVersion]*backend]
	// changed tells that an APIService has changed, or what a backend serves.
	changed signal
	running sync.WaitGroup
}

// signal is a wake-up call that never blocks its sender.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Start needs the source to have listed APIServices. The aggregator runs until ctx ends.
func (a *Aggregator) Start(ctx context.Context, config Config) {
	a.config, a.changed = config, make(signal, 1)
	a.config.Discovery = config.Discovery.WithSource(aggregated.AggregatorSource)
	source := config.Source
	subscriptions := []func(){
		source.Subscribe(apiregistration.APIService.Resource(), func(plan.Change) { a.changed.send() }),
		source.Subscribe(core.Service.Resource(), func(change plan.Change) { a.recheck(change.Key().Namespace, change.Key().Name) }),
		source.Subscribe(discovery.EndpointSlice.Resource(), func(change plan.Change) {
			for _, slice := range change.Versions() {
				a.recheck(slice.GetNamespace(), slice.GetLabels()[discoveryv1.LabelServiceName])
			}
		}),
	}
	a.reconcile(ctx)
	a.running.Go(func() {
		for {
			select {
			case <-a.changed:
				a.reconcile(ctx)
			case <-ctx.Done():
				for _, cancel := range subscriptions {
					cancel()
				}
				return
			}
		}
	})
}

// Wait returns once the aggregator has stopped.
func (a *Aggregator) Wait() { a.running.Wait() }

func (a *Aggregator) current() map[schema.GroupVersion]*backend {
	if backends := a.backends.Load(); backends != nil {
		return *backends
	}
	return nil
}

// serving returns the backends that requests go to, in the order of their names.
func (a *Aggregator) serving() []*backend {
	backends := slices.DeleteFunc(slices.Collect(maps.Values(a.current())), func(b *backend) bool { return b.builtIn })
	slices.SortFunc(backends, func(b, other *backend) int { return strings.Compare(b.api.Name, other.api.Name) })
	return backends
}

// APIs returns the APIServices whose requests are passed on.
func (a *Aggregator) APIs() (apis []*apiregistrationv1.APIService) {
	for _, b := range a.serving() {
		apis = append(apis, b.api)
	}
	return apis
}

func (a *Aggregator) recheck(namespace, name string) {
	for _, b := range a.current() {
		if service := b.api.Spec.Service; service.Namespace == namespace && service.Name == name {
			b.recheck.send()
		}
	}
}

func (a *Aggregator) reconcile(ctx context.Context) {
	apis, _ := apiregistration.APIService.List(a.config.Source, "")
	before, after := a.current(), map[schema.GroupVersion]*backend{}
	for _, api := range apis {
		if api.Spec.Service == nil {
			continue
		}
		version := schema.GroupVersion{Group: api.Spec.Group, Version: api.Spec.Version}
		if after[version] = before[version]; after[version] == nil || !after[version].isFor(api) {
			after[version] = a.newBackend(ctx, version, api)
		}
	}
	a.backends.Store(&after)
	for version, b := range before {
		if after[version] != b {
			b.stop()
		}
		if after[version] == nil {
			a.config.Discovery.RemoveGroupVersion(metav1.GroupVersion(version))
		}
	}
	for version, b := range after {
		// It starts only now that it hears of changes to its Service.
		if before[version] != b {
			a.running.Go(b.run)
		}
	}
	a.publish()
}

func (b *backend) isFor(api *apiregistrationv1.APIService) bool {
	return b.api.UID == api.UID && equality.Semantic.DeepEqual(b.api.Spec, api.Spec)
}

// publish tells discovery and the controllers what the backends serve, and then the APIServices'
// status. So whoever waits for the condition finds the rest in place.
func (a *Aggregator) publish() {
	found := map[*backend]*finding{}
	for _, b := range a.current() {
		found[b] = b.found.Load()
	}
	backends := a.serving()
	// Of the versions that serve a kind, the preferred one is followed.
	slices.SortStableFunc(backends, func(b, other *backend) int { return extend.CompareVersions(b.api, other.api) })
	var stored []view.Resource
	complete := true
	for _, b := range backends {
		listed := apidiscoveryv2.APIVersionDiscovery{Version: b.version.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessStale}
		if f := found[b]; f == nil {
			complete = false
		} else if f.discovered {
			listed.Freshness, listed.Resources = apidiscoveryv2.DiscoveryFreshnessCurrent, f.resources
			stored = append(stored, storedKinds(b.version, f.resources)...)
		}
		a.config.Discovery.AddGroupVersion(b.version.Group, listed)
		a.config.Discovery.SetGroupVersionPriority(metav1.GroupVersion(b.version), int(b.api.Spec.GroupPriorityMinimum), int(b.api.Spec.VersionPriority))
	}
	a.config.Source.FollowAggregated(stored, complete)
	for b, f := range found {
		if f != nil && b.published.Swap(f) != f {
			b.report.send()
		}
	}
}

// storedKinds returns the kinds that garbage collection and the deletion of namespaces can work with.
func storedKinds(version schema.GroupVersion, resources []apidiscoveryv2.APIResourceDiscovery) (stored []view.Resource) {
	for _, r := range resources {
		lacks := func(verb string) bool { return !slices.Contains(r.Verbs, verb) }
		if !slices.ContainsFunc([]string{"list", "watch", "delete", "deletecollection"}, lacks) {
			stored = append(stored, view.Resource{
				Kind: version.WithKind(r.ResponseKind.Kind).GroupKind(), Version: version.Version,
				Plural: r.Resource, Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace,
			})
		}
	}
	return stored
}
