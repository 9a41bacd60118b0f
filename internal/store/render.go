package store

import (
	"context"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
)

// Rendering takes the items of one list as bytes, in the place of the list's own. Lists come in bursts, as when
// clients reconnect or a script polls, and those after the first then neither decode nor encode what has not changed.
type Rendering struct {
	// Items must not be changed. It stays empty with storage other than this package's.
	Items [][]byte

	render func(runtime.Object) ([]byte, error)
	known  *rendered
}

type renderingKey struct{}

// Rendered returns the context for one list. For each resource, render must always be the same.
func Rendered(ctx context.Context, render func(runtime.Object) ([]byte, error)) (context.Context, *Rendering) {
	r := &Rendering{render: render}
	return context.WithValue(ctx, renderingKey{}, r), r
}

// renderedSlot holds weakly, so that nothing outlasts the first collection after a burst.
type renderedSlot struct {
	mu      sync.Mutex
	current weak.Pointer[rendered]
}

type rendered struct {
	mu    sync.RWMutex
	items map[*record][]byte
}

// renderingOf returns nil for a list that wants objects.
func renderingOf(ctx context.Context, s *resource) *Rendering {
	r, wanted := ctx.Value(renderingKey{}).(*Rendering)
	if !wanted {
		return nil
	}
	stats, _ := s.Stats(ctx)
	s.rendered.mu.Lock()
	defer s.rendered.mu.Unlock()
	// Lists that overlap without end would keep every outdated version.
	if r.known = s.rendered.current.Value(); r.known == nil || int64(r.known.size()) > 2*stats.ObjectCount {
		r.known = &rendered{items: map[*record][]byte{}}
		s.rendered.current = weak.Make(r.known)
	}
	return r
}

func (k *rendered) size() int {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.items)
}

func (r *Rendering) count() int {
	if r == nil {
		return 0
	}
	return len(r.Items)
}

func (r *Rendering) add(ctx context.Context, sel *selector, from *record) error {
	decode := sel.decoder(ctx, from)
	if matched, err := sel.matches(from, decode); !matched || err != nil {
		return err
	}
	r.known.mu.RLock()
	item := r.known.items[from]
	r.known.mu.RUnlock()
	if item == nil {
		obj, err := decode()
		if err == nil {
			item, err = r.render(obj)
		}
		if err != nil {
			return err
		}
		r.known.mu.Lock()
		r.known.items[from] = item
		r.known.mu.Unlock()
	}
	r.Items = append(r.Items, item)
	return nil
}
