//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/agent/podfiles"
	"github.com/wherry-io/wherry/internal/agent/serve"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
)

// worker looks after one pod: it observes, has podlife decide, and acts. Actions run beside it, so
// that a slow pull or hook never keeps it from the next event.
type worker struct {
	agent  *agent
	files  podfiles.Pod
	wake   chan struct{}
	shared atomic.Pointer[serve.Pod]
	// external says that the pod has a volume that is not its own.
	external bool
	// released says that the pod has finished, and that its containers and volumes are gone.
	released atomic.Bool
	// wantsRoom says that the pod asks for a size that it has not been granted.
	wantsRoom atomic.Bool

	mu   sync.Mutex
	news news
	// inputs are the ConfigMaps and Secrets that the pod reads.
	inputs []view.Key

	// The rest is the worker's own.
	memory  *podlife.Memory
	shown   podlife.Shown
	stale   bool
	judged  bool
	refusal reason.Reason
	// granted is nil until the pod is admitted.
	granted *podlife.Size
	cancels map[podlife.Step]context.CancelFunc
	// unsent holds events back while a status is on its way, which is what people wait for.
	unsent   []plan.Event
	unfollow []func()
	// followed counts the pod itself and the ephemeral containers, whose inputs are followed.
	followed int
	// unwatch ends the rotation of each running run's log.
	unwatch map[string]func()
}

// news is what others leave for a worker.
type news struct {
	pod   *corev1.Pod
	gone  bool
	stale bool
	// remount says that the pod's external volumes may have died, or may work now.
	remount bool
	// jumped says that the clock has.
	jumped bool
	ended  []ending
	// eviction stays once it is set.
	eviction reason.Reason
}

type ending struct {
	step    podlife.Step
	outcome podlife.Outcome
}

// startWorker is called under a.mu.
func (a *agent) startWorker(ctx context.Context, pod *corev1.Pod, gone bool) {
	w := &worker{
		agent: a, files: a.Files.Of(pod.UID), wake: make(chan struct{}, 1), news: news{pod: pod, gone: gone, stale: true},
		memory: podlife.NewMemory(), cancels: map[podlife.Step]context.CancelFunc{}, unwatch: map[string]func(){},
		external: hasExternalVolume(pod),
	}
	w.shared.Store(&serve.Pod{Status: &pod.Status, Log: w.files.Log})
	a.workers[pod.UID] = w
	a.running.Go(func() {
		w.run(ctx)
		w.releaseInputs()
		a.dismiss(pod.UID)
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.workers, pod.UID)
		if len(a.statics) > 0 {
			latest.Wake(a.staticsChanged)
		}
	})
}

func (w *worker) reads(key view.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.inputs, key)
}

func (w *worker) served() serve.Pod { return *w.shared.Load() }

func (w *worker) tell(change func(*news)) {
	w.mu.Lock()
	change(&w.news)
	w.mu.Unlock()
	latest.Wake(w.wake)
}

func (w *worker) lookAgain() { w.tell(func(n *news) { n.stale = true }) }

func (w *worker) takeNews() news {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.news
	w.news.stale, w.news.remount, w.news.jumped, w.news.ended = false, false, false, nil
	return taken
}

// followInputs follows those that are new. A pod gets more only with an ephemeral container.
func (w *worker) followInputs(ctx context.Context, pod *corev1.Pod) {
	if w.followed == len(pod.Spec.EphemeralContainers)+1 {
		return
	}
	w.followed = len(pod.Spec.EphemeralContainers) + 1
	ctx, cancel := context.WithCancel(ctx)
	w.unfollow = append(w.unfollow, cancel)
	source := w.agent.Source
	for _, input := range podlife.Inputs(pod) {
		key := input.To
		if w.reads(key) {
			continue
		}
		w.mu.Lock()
		w.inputs = append(w.inputs, key)
		w.mu.Unlock()
		resource := core.ConfigMap.Resource()
		if key.Kind != resource.Kind {
			resource = core.Secret.Resource()
		}
		w.unfollow = append(w.unfollow, source.FollowOne(resource, key.Namespace, key.Name))
		w.agent.running.Go(func() {
			if source.AwaitKnown(ctx, key) == nil {
				latest.Wake(w.wake)
			}
		})
	}
}

func (w *worker) releaseInputs() {
	for _, release := range w.unfollow {
		release()
	}
	w.unfollow = nil
}

func (w *worker) run(ctx context.Context) {
	var failures retry
	for ctx.Err() == nil {
		var decision podlife.Decision
		n := w.takeNews()
		err := survive.Call(func() (err error) {
			decision, err = w.step(ctx, n)
			return err
		})
		if decision.Done {
			return
		}
		var again <-chan time.Time
		if err != nil {
			again = time.After(failures.after(ctx, fmt.Errorf("%v: %w", core.Pod.KeyOf(n.pod), err), "look after a pod"))
		} else if failures = (retry{}); !decision.Again.IsZero() {
			again = time.After(time.Until(decision.Again))
		}
		select {
		case <-w.wake:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (w *worker) step(ctx context.Context, n news) (decision podlife.Decision, err error) {
	if !n.gone && !podlife.Finished(n.pod.Status.Phase) {
		w.followInputs(ctx, n.pod)
	}
	w.stale = w.stale || n.stale
	for _, e := range n.ended {
		w.cancels[e.step]()
		delete(w.cancels, e.step)
		w.unsent = append(w.unsent, w.memory.Ended(n.pod, e.step, e.outcome, time.Now())...)
		w.stale = w.stale || changesRuntime(e.step.Verb)
	}
	if n.jumped {
		w.memory.ClockJumped(time.Now())
	}
	if n.remount {
		w.memory.Remount()
	}
	if w.stale {
		if err := w.observe(ctx, n.pod); err != nil {
			return decision, err
		}
		w.stale = false
		w.watchLogs(ctx)
	}
	if !w.judged && !n.gone {
		if w.granted, w.refusal, err = w.agent.admit(ctx, n.pod, len(w.shown.Sandboxes) > 0); err != nil {
			return decision, err
		}
		w.judged = true
	}
	var pending *podlife.ResizePending
	n.pod, pending = w.sized(n.pod)
	now := time.Now()
	decision = podlife.Decide(podlife.Situation{
		View: w.agent.view(), Host: w.agent.host(), Pod: n.pod, Gone: n.gone, Refusal: w.refusal, Shown: w.shown,
		Pending: pending, Eviction: n.eviction, ShortOfDisk: w.agent.guard.shortOfDisk(),
	}, w.memory, now)
	w.unsent = append(w.unsent, w.memory.Began(n.pod, decision, now)...)
	w.share(decision.Status)
	w.carry(ctx, n.pod, decision)
	if podlife.Finished(decision.Status.Phase) {
		w.releaseInputs()
		w.released.Store(len(w.shown.Sandboxes)+len(w.cancels) == 0)
	}
	if n.gone {
		w.unsent = nil
	} else if !decision.Reporting {
		w.agent.events.Record(w.unsent...)
		w.unsent = nil
	}
	return decision, nil
}

// share shows the node's port the status before the API has it, so that whoever sees it there finds it here.
func (w *worker) share(status corev1.PodStatus) {
	shared := &serve.Pod{Status: &status, Log: w.files.Log}
	for _, sandbox := range w.shown.Sandboxes {
		if sandbox.Ready {
			shared.Sandbox = sandbox.ID
		}
	}
	w.shared.Store(shared)
}

func (w *worker) carry(ctx context.Context, pod *corev1.Pod, decision podlife.Decision) {
	for _, step := range decision.Cancel {
		w.cancels[step]()
	}
	for _, action := range decision.Actions {
		wanted, cancel := context.WithCancel(ctx)
		w.cancels[action.Step] = cancel
		w.agent.running.Go(func() {
			var outcome podlife.Outcome
			if caught := survive.Catch(func() { outcome = task{w.agent, w.files, pod, action}.perform(ctx, wanted) }); caught != nil {
				klog.FromContext(ctx).Error(caught, "Will try an action again", "pod", klog.KObj(pod), "action", action.Verb)
				outcome = panicked(action, caught)
			}
			w.tell(func(n *news) { n.ended = append(n.ended, ending{action.Step, outcome}) })
		})
	}
}
