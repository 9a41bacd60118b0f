// Package fairness is API Priority and Fairness that costs nothing while no request needs it.
//
// The library's controller has informers and tickers. Here it is started by the first request that
// could be made to wait, and stopped when none has come for a while.
package fairness

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/request"
	"k8s.io/client-go/rest"

	flowkinds "github.com/wherry-io/wherry/internal/kinds/flowcontrol"
	"github.com/wherry-io/wherry/internal/view"
)

// restAfter is how long the controller runs on with no request, at least.
const restAfter = time.Minute

// Gate decides when each request may run.
type Gate struct {
	flowcontrol.WatchTracker
	api     *rest.Config
	cluster view.View
	running sync.WaitGroup

	mu         sync.Mutex
	controller *controller // nil at rest
	users      int
	used       bool // since the timer was set
	timer      *time.Timer
	closed     bool
}

var _ flowcontrol.Interface = (*Gate)(nil)

// New returns a gate at rest. api must be in-process, and may do anything. Close the gate.
func New(api *rest.Config, cluster view.View) *Gate {
	return &Gate{WatchTracker: flowcontrol.NewWatchTracker(), api: api, cluster: cluster}
}

// Handle calls execute when the request's turn has come, or not at all if it is refused.
func (g *Gate) Handle(ctx context.Context, digest flowcontrol.RequestDigest,
	classified func(*flowcontrolv1.FlowSchema, *flowcontrolv1.PriorityLevelConfiguration, string),
	estimate func() request.WorkEstimate, queued fairqueuing.QueueNoteFn, execute func(),
) {
	configures := digest.RequestInfo.APIGroup == flowcontrolv1.GroupName
	if configures || !alwaysExempt(digest) {
		if c := g.acquire(); c != nil {
			defer g.release()
			c.await(ctx, configures)
			c.Handle(ctx, digest, classified, estimate, queued, execute)
			return
		}
	}
	classified(&flowcontrolv1.FlowSchema{ObjectMeta: g.exempt(flowkinds.FlowSchema.Resource())},
		&flowcontrolv1.PriorityLevelConfiguration{ObjectMeta: g.exempt(flowkinds.PriorityLevelConfiguration.Resource())}, "")
	execute()
}

// alwaysExempt is true of health checks, and of administrators, whose FlowSchema cannot be changed or outranked.
func alwaysExempt(digest flowcontrol.RequestDigest) bool {
	return slices.Contains(digest.User.GetGroups(), user.SystemPrivilegedGroup) ||
		slices.Contains([]string{"/healthz", "/livez", "/readyz"}, digest.RequestInfo.Path)
}

// exempt names the schema or the level of that name, for the headers of a response.
func (g *Gate) exempt(resource view.Resource) metav1.ObjectMeta {
	named := metav1.ObjectMeta{Name: flowcontrolv1.FlowSchemaNameExempt}
	if stored, presence := g.cluster.Get(resource.Key("", named.Name)); presence == view.Found {
		named.UID = stored.GetUID()
	}
	return named
}

// acquire keeps the controller running until release. It returns nil once the gate is closed.
func (g *Gate) acquire() *controller {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil
	}
	if g.controller == nil {
		g.controller = startController(g.api, &g.running)
		g.timer = time.AfterFunc(restAfter, g.restIfUnused)
	}
	g.users++
	return g.controller
}

func (g *Gate) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users--
	g.used = true
}

func (g *Gate) restIfUnused() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.controller != nil && (g.used || g.users > 0) {
		g.used = false
		g.timer.Reset(restAfter)
		return
	}
	g.rest()
}

// rest is called with mu held.
func (g *Gate) rest() {
	if g.controller != nil {
		g.timer.Stop()
		g.controller.stop()
		g.controller = nil
	}
}

func (g *Gate) Close() {
	g.mu.Lock()
	g.closed = true
	g.rest()
	g.mu.Unlock()
	g.running.Wait()
}

// Install serves the library's dumps of levels, queues and requests.
func (g *Gate) Install(routes *mux.PathRecorderMux) {
	routes.UnlistedHandlePrefix("/debug/api_priority_and_fairness/", http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c := g.acquire()
		if c == nil {
			http.NotFound(w, request)
			return
		}
		defer g.release()
		c.await(request.Context(), false)
		dumps := mux.NewPathRecorderMux("fairness")
		c.Install(dumps)
		dumps.ServeHTTP(w, request)
	}))
}

// GetMaxSeats is how many seats one request may take at a level.
func (g *Gate) GetMaxSeats(level string) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.controller == nil {
		return 0
	}
	return g.controller.GetMaxSeats(level)
}

// The rest of the interface is what the library's controller calls on itself.

func (g *Gate) Run(<-chan struct{}) error  { return nil }
func (g *Gate) SetMaxSeats(string, uint64) {}
func (g *Gate) ForgetPriorityLevel(string) {}
