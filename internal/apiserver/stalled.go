package apiserver

import (
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// stallLimit is how long a client may leave a watch unread, once the network's buffers are full.
const stallLimit = 30 * time.Second

// endStalledWatches frees the events that a watch holds for a client that does not read. The library
// would stay in its write for as long as the connection lasts, and never see the watch's own timeout.
func endStalledWatches(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && (strings.Contains(r.URL.RawQuery, "watch=") || strings.Contains(r.URL.Path, "/watch/")) {
			guarded := &stallGuard{ResponseWriter: w}
			defer guarded.release()
			w = responsewriter.WrapForHTTP1Or2(guarded)
		}
		api.ServeHTTP(w, r)
	})
}

// stallGuard has a timer of its own, since with HTTP/2 each change of a deadline is a message to the connection.
type stallGuard struct {
	http.ResponseWriter
	timer *time.Timer

	mu       sync.Mutex
	released bool
}

func (g *stallGuard) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func (g *stallGuard) Write(data []byte) (int, error) {
	defer g.arm().Stop()
	return g.ResponseWriter.Write(data)
}

func (g *stallGuard) Flush() {
	defer g.arm().Stop()
	_ = http.NewResponseController(g.ResponseWriter).Flush() // the next write fails too
}

func (g *stallGuard) arm() *time.Timer {
	if g.timer == nil {
		g.timer = time.AfterFunc(stallLimit, g.interrupt)
	} else {
		g.timer.Reset(stallLimit)
	}
	return g.timer
}

func (g *stallGuard) interrupt() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.released {
		_ = http.NewResponseController(g.ResponseWriter).SetWriteDeadline(time.Unix(1, 0)) // the connection may be gone
	}
}

// release keeps a late timer from a writer that is no longer the handler's.
func (g *stallGuard) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.released = true
}
