//go:build linux

package agent

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/survive"
)

const (
	firstRetry   = 10 * time.Millisecond
	slowestRetry = 5 * time.Second
)

// retry is the delay between tries of one thing. Its zero value comes before the first failure.
type retry struct{ delay time.Duration }

// after returns how long to wait. It logs a panic at once, and an error once it has lasted.
func (r *retry) after(ctx context.Context, err error, what string) time.Duration {
	before := r.delay
	r.delay = min(max(2*r.delay, firstRetry), slowestRetry)
	_, isPanic := errors.AsType[*survive.Panic](err)
	if lasts := r.delay == slowestRetry && before < slowestRetry; (lasts || isPanic && before == 0) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Will keep trying to "+what)
	}
	return r.delay
}

// keep runs a part of the agent, and starts it again if it panics.
func (a *agent) keep(ctx context.Context, part func(context.Context)) {
	a.running.Go(func() { survive.Run(ctx, part) })
}

// sleep reports whether ctx is still alive after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// followAPI starts a worker for each pod, and wakes it when the pod or one of its inputs changes.
func (a *agent) followAPI(ctx context.Context) (cancel func()) {
	wakeReaders := func(change plan.Change) {
		a.eachWorker(func(w *worker) {
			if w.reads(change.Key()) {
				latest.Wake(w.wake)
			}
		})
	}
	cancels := []func(){
		a.Source.Subscribe(core.ConfigMap.Resource(), wakeReaders),
		a.Source.Subscribe(core.Secret.Resource(), wakeReaders),
		a.Source.Subscribe(core.Pod.Resource(), func(change plan.Change) {
			pod, gone := change.Latest().(*corev1.Pod), change.New == nil
			if gone || podlife.Finished(pod.Status.Phase) {
				a.offerRoom()
			}
			if podlife.IsStatic(pod) {
				latest.Wake(a.staticsChanged)
				return
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			if w := a.workers[pod.UID]; w != nil {
				w.tell(func(n *news) { n.pod, n.gone = pod, gone })
			} else {
				a.startWorker(ctx, pod, gone)
			}
		}),
	}
	return func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}

// followRuntime has a pod looked at again when something of it stops or goes. What starts, the
// pod's worker has started itself.
func (a *agent) followRuntime(ctx context.Context) {
	lookAtAll := func() { a.eachWorker((*worker).lookAgain) }
	var failures retry
	for {
		stream, err := a.runtime.GetContainerEvents(ctx, &cri.GetEventsRequest{})
		if err == nil {
			// The header says that the runtime is listening. What happened before that is lost.
			_, err = stream.Header()
			lookAtAll()
		}
		for err == nil {
			var event *cri.ContainerEventResponse
			if event, err = stream.Recv(); err != nil {
				break
			}
			failures = retry{}
			if kind := event.ContainerEventType; kind != cri.ContainerEventType_CONTAINER_STOPPED_EVENT && kind != cri.ContainerEventType_CONTAINER_DELETED_EVENT {
				continue
			}
			if uid := event.GetPodSandboxStatus().GetMetadata().GetUid(); uid == "" {
				lookAtAll()
			} else if w := a.worker(types.UID(uid)); w != nil {
				w.lookAgain()
			}
		}
		if !sleep(ctx, failures.after(ctx, err, "follow the container runtime's events")) {
			return
		}
	}
}
