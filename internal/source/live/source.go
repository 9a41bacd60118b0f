// Package live is a view that follows a running cluster.
package live

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// Source is a view kept up to date by watches. A kind that is not followed, or not yet listed, is unknown.
// Objects come without their managedFields.
type Source struct {
	view.View
	memory view.Memory
	client *client.Client
	// ctx bounds every watch, including those that are started later.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// delivery orders changes: the view is updated and subscribers are told under it.
	delivery    sync.Mutex
	subscribers []*subscriber
	extensions  extensions

	mu      sync.Mutex
	feeds   map[schema.GroupKind]*feed
	singles map[view.Key]*feed
	// moved is closed when any feed has advanced; nil while nobody waits.
	moved chan struct{}
}

// New returns a source that follows nothing yet. Close it.
func New(c *client.Client) *Source {
	s := &Source{client: c, feeds: map[schema.GroupKind]*feed{}, singles: map[view.Key]*feed{}}
	s.View, s.extensions.unlistable = &s.memory, map[schema.GroupKind]bool{}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.memory.SetResources(kinds.Resources(), false)
	return s
}

// Close ends every watch and waits for them.
func (s *Source) Close() {
	s.cancel()
	s.running.Wait()
}

// Follow watches all objects of some kinds. A kind that is followed already stays as it is.
func (s *Source) Follow(resources ...view.Resource) {
	for _, resource := range resources {
		if resource == client.Definitions {
			s.followDefinitions()
		} else {
			s.follow(&feed{resource: resource})
		}
	}
}

// FollowWhere watches the objects that match a field selector. To this view, no others exist.
func (s *Source) FollowWhere(resource view.Resource, selector fields.Selector) {
	query := client.Query{}
	query.FieldSelector = selector.String()
	s.follow(&feed{resource: resource, query: query})
}

func (s *Source) follow(f *feed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.feeds[f.resource.Kind] == nil {
		s.feeds[f.resource.Kind] = f
		s.memory.SetComplete(f.resource.Kind, false)
		s.start(f)
	}
}

// FollowOne watches a single object until release is called. Callers share the watch.
// When an object that did not exist turns from unknown to absent, there is no change to
// deliver: wait for that with AwaitKnown.
func (s *Source) FollowOne(resource view.Resource, namespace, name string) (release func()) {
	key := resource.Key(namespace, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.feeds[resource.Kind] != nil {
		return func() {}
	}
	f := s.singles[key]
	if f == nil {
		f = &feed{resource: resource, single: &key, query: client.Query{Namespace: key.Namespace}}
		f.query.FieldSelector = fields.OneTermEqualSelector("metadata.name", name).String()
		s.singles[key] = f
		s.start(f)
	}
	f.users++
	return sync.OnceFunc(func() {
		s.delivery.Lock()
		defer s.delivery.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		if f.users--; f.users == 0 {
			delete(s.singles, key)
			f.stop()
			s.memory.SetWatched(key, false)
			s.memory.Remove(key)
		}
	})
}

// Subscribe calls notify for each object of a kind that is in the view, and then for each change,
// until cancel is called. plan.AnyResource subscribes to all kinds. Calls come one at a time, after
// the view has changed. notify may read the view; it must not block, subscribe or release a watch.
func (s *Source) Subscribe(resource view.Resource, notify func(plan.Change)) (cancel func()) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	sub := &subscriber{kind: resource.Kind, notify: notify}
	s.subscribers = append(s.subscribers, sub)
	present := []view.Resource{resource}
	if resource == plan.AnyResource {
		present, _ = s.Resources()
	}
	for _, resource := range present {
		objects, _ := s.List(resource.Kind, "")
		for _, obj := range objects {
			s.tell(sub, plan.Change{Resource: resource, New: obj}, 0)
		}
	}
	return func() {
		s.delivery.Lock()
		defer s.delivery.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other *subscriber) bool { return other == sub })
	}
}

func (s *Source) deliver(change plan.Change) {
	for _, sub := range s.subscribers {
		if sub.kind == change.Resource.Kind || sub.kind == plan.AnyResource.Kind {
			s.tell(sub, change, 0)
		}
	}
}
