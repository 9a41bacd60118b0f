package joining

import (
	"context"
	"net/http"
	"sync"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// serveNode leaves the certificate's signature and dates to api.
func (d *Door) serveNode(w http.ResponseWriter, r *http.Request, name string, api http.Handler) {
	d.Source.Follow(core.Node.Resource()) // with some controllers off, nothing else may
	// The request is noted first, so that a deletion either comes before the check or ends it.
	pin := enrol.Pin(peer(r))
	ctx, done := d.open.note(r.Context(), pin)
	defer done()
	if seen, _ := core.Node.Get(d.Source, "", name); enrol.Holds(name, pin, seen) != nil {
		// The view may not show a new node yet.
		if _, err := d.boundNode(ctx, name, pin); err != nil {
			refuse(w, err)
			return
		}
	}
	api.ServeHTTP(w, r.WithContext(ctx))
}

// openRequests are those of joined nodes. A watch on a Secret must not outlast its node.
type openRequests struct {
	mu sync.Mutex
	// pins has the key behind each request, by what ends it.
	pins map[*context.CancelFunc]string
}

func (o *openRequests) note(parent context.Context, pin string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancel(parent)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pins == nil {
		o.pins = map[*context.CancelFunc]string{}
	}
	o.pins[&cancel] = pin
	return ctx, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.pins, &cancel)
		cancel()
	}
}

func (o *openRequests) endRevoked(change plan.Change) {
	revoked := pinOf(change.Old)
	if revoked == "" || revoked == pinOf(change.New) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for cancel, pin := range o.pins {
		if pin == revoked {
			(*cancel)()
		}
	}
}

func pinOf(node view.Object) string {
	if node == nil {
		return ""
	}
	return node.GetAnnotations()[enrol.KeyAnnotation]
}
