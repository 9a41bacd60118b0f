//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/staticpod"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
)

// keeper runs the static pods. Each has a worker under a UID of its own, and in the API a mirror,
// which only shows it: deleting that stops nothing.
type keeper struct {
	*agent
	folder manifests
	wanted map[view.Key]*corev1.Pod
	// inherited are the pods that the runtime had at the start.
	inherited map[types.UID]view.Key
	// unread is what is wrong with the folder, and told every problem that has been told and lasts.
	unread []error
	told   []string
}

// keepStaticPods returns once the pods that the folder now holds have their workers.
func (a *agent) keepStaticPods(ctx context.Context, sandboxes map[types.UID]view.Key) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s (raise the sysctl fs.inotify.max_user_instances): %w", a.Manifests, err)
	}
	k := &keeper{agent: a, inherited: sandboxes, folder: manifests{dir: a.Manifests, node: a.Name, watcher: watcher}}
	edited := make(chan struct{}, 1)
	k.wanted, k.unread = k.folder.read()
	a.running.Go(func() { k.folder.watch(ctx, edited) })
	k.adoptOutdated(ctx)
	keep := func() error { return survive.Call(func() error { return k.keep(ctx) }) }
	failure := keep()
	a.keep(ctx, func(ctx context.Context) {
		for failures := (retry{}); ctx.Err() == nil; failure = keep() {
			var again <-chan time.Time
			if failure != nil {
				again = time.After(failures.after(ctx, failure, "run the static pods"))
			} else {
				failures = retry{}
			}
			select {
			case <-edited:
				k.wanted, k.unread = k.folder.read()
			case <-a.staticsChanged:
			case <-again:
			case <-ctx.Done():
			}
		}
	})
	return nil
}

// adoptOutdated stops the static pods whose files changed or went while no agent ran, and has their successors wait.
func (k *keeper) adoptOutdated(ctx context.Context) {
	for uid, key := range k.inherited {
		old, wanted := staticpod.Outdated(key, uid), k.wanted[key]
		if mirror, _ := core.Pod.Get(k.Source, key.Namespace, key.Name); staticpod.Mirrors(mirror, old) {
			// No hook is taken from a mirror, which others can write.
			old.Spec.TerminationGracePeriodSeconds = mirror.Spec.TerminationGracePeriodSeconds
		} else if wanted == nil {
			continue
		}
		k.mu.Lock()
		if k.workers[uid] == nil && (wanted == nil || wanted.UID != uid) {
			k.statics[key] = old
			k.startWorker(ctx, old, true)
		}
		k.mu.Unlock()
	}
}

// take admits a pod, or says why not yet. Nothing would replace a static pod that was turned away for good.
func (k *keeper) take(ctx context.Context, pod *corev1.Pod) error {
	mirror, _ := core.Pod.Get(k.Source, pod.Namespace, pod.Name)
	_, hasSandbox := k.inherited[pod.UID]
	_, refusal, err := k.admit(ctx, staticpod.Seen(pod, mirror), hasSandbox)
	if refusal == nil {
		return err
	}
	if staticpod.Mirrors(mirror, pod) {
		// It ran before, and its mirror may still say so.
		remove := core.Pod.Delete(mirror)
		remove.DeleteOptions.GracePeriodSeconds = new(int64(0))
		err = k.write(ctx, remove)
	}
	return errors.Join(fmt.Errorf("the static pod %s/%s waits: %s", pod.Namespace, pod.Name, refusal.Message()), err)
}

func (k *keeper) keep(ctx context.Context) error {
	listed, _ := core.Pod.List(k.Source, "")
	listed = slices.DeleteFunc(listed, func(pod *corev1.Pod) bool { return !podlife.IsStatic(pod) })
	var node *corev1.Node
	if len(k.wanted)+len(k.unread) > 0 {
		if err := k.Source.Until(ctx, func(v view.View) bool { node, _ = core.Node.Get(v, "", k.Name); return node != nil }); err != nil {
			return err
		}
	}
	k.retire()
	var failures []error
	for _, mirror := range listed {
		failures = append(failures, k.dropIfStale(ctx, mirror))
	}
	for key, pod := range k.wanted {
		// Its predecessor goes first, with its name and its ports.
		if running := k.static(key); running != nil && (running.UID != pod.UID || k.leaving(running.UID)) {
			continue
		}
		if err := k.take(ctx, pod); err != nil {
			failures = append(failures, err)
			continue
		}
		if mirror, _ := core.Pod.Get(k.Source, pod.Namespace, pod.Name); !staticpod.Mirrors(mirror, pod) {
			err := k.write(ctx, core.Pod.Create(staticpod.Mirror(pod, node)))
			// The view may not yet show the last write of a mirror. When it does, this runs again.
			if behind := apierrors.IsAlreadyExists(err) && (mirror == nil || podlife.IsStatic(mirror)); err != nil && !behind {
				failures = append(failures, fmt.Errorf("the static pod %s/%s has no mirror in the API: %w", pod.Namespace, pod.Name, err))
			}
		}
		k.hand(ctx, pod)
	}
	k.tell(ctx, node, slices.Concat(k.unread, failures))
	return errors.Join(failures...)
}

// retire has the pods stopped whose files have changed or gone, and forgets those that have stopped.
func (k *keeper) retire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, pod := range k.statics {
		if w := k.workers[pod.UID]; w == nil {
			delete(k.statics, key)
		} else if wanted := k.wanted[key]; wanted == nil || wanted.UID != pod.UID {
			w.tell(func(n *news) { n.gone = true })
		}
	}
}

// hand gives a pod's worker the latest of its mirror, and starts it if need be.
func (k *keeper) hand(ctx context.Context, pod *corev1.Pod) {
	mirror, _ := core.Pod.Get(k.Source, pod.Namespace, pod.Name)
	seen := staticpod.Seen(pod, mirror)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.statics[core.Pod.KeyOf(pod)] = pod
	if w := k.workers[pod.UID]; w != nil {
		w.tell(func(n *news) { n.pod = seen })
	} else {
		k.startWorker(ctx, seen, false)
	}
}

// dropIfStale deletes a mirror that shows no pod, or that someone wants gone. While its pod is
// stopping it stays as Terminating, so that Services let go of the pod and its policies hold.
func (k *keeper) dropIfStale(ctx context.Context, mirror *corev1.Pod) error {
	key, remove := core.Pod.KeyOf(mirror), core.Pod.Delete(mirror)
	running, wanted := k.static(key), k.wanted[key]
	switch {
	case running != nil && staticpod.Mirrors(mirror, running) && k.leaving(running.UID):
		if mirror.DeletionTimestamp != nil {
			return nil
		}
	case wanted != nil && staticpod.Mirrors(mirror, wanted) && mirror.DeletionTimestamp == nil:
		return nil
	case mirror.DeletionGracePeriodSeconds != nil && *mirror.DeletionGracePeriodSeconds == 0:
		return nil // a finalizer holds it
	default:
		remove.DeleteOptions.GracePeriodSeconds = new(int64(0))
	}
	if err := k.write(ctx, remove); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the mirror pod %s/%s: %w", mirror.Namespace, mirror.Name, err)
	}
	return nil
}

func (k *keeper) write(ctx context.Context, w plan.Write) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return loop.Carry(ctx, k.Client, k.Source, plan.Plan{Writes: []plan.Write{w}}).Err
}

// tell puts each new problem in the log and in an event of the node.
func (k *keeper) tell(ctx context.Context, node *corev1.Node, problems []error) {
	var lasting []string
	for _, problem := range problems {
		if problem == nil || ctx.Err() != nil {
			continue
		}
		if lasting = append(lasting, problem.Error()); !slices.Contains(k.told, problem.Error()) {
			klog.FromContext(ctx).Error(problem, "A static pod is not as its file says")
			if node != nil {
				k.events.Record(core.Node.Warning(node, "FailedStaticPod", problem.Error()))
			}
		}
	}
	k.told = lasting
}

func (k *keeper) leaving(uid types.UID) bool {
	w := k.worker(uid)
	if w == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.news.gone
}

// static returns the static pod of a name that has a worker, or nil.
func (a *agent) static(key view.Key) *corev1.Pod {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.statics[key]
}

// localUID is the UID under which a pod from the API runs here. What a mirror says of itself is not
// taken on trust, since whoever may create pods could name another's.
func (a *agent) localUID(listed *corev1.Pod) types.UID {
	if pod := a.static(core.Pod.KeyOf(listed)); pod != nil && staticpod.Mirrors(listed, pod) {
		return pod.UID
	}
	return listed.UID
}

// listed returns the task's pod under the UID that it has in the API.
func (t task) listed(pod *corev1.Pod) (*corev1.Pod, error) {
	if !podlife.IsStatic(pod) {
		return pod, nil
	}
	mirror, _ := core.Pod.Get(t.agent.Source, pod.Namespace, pod.Name)
	if !staticpod.Mirrors(mirror, pod) {
		return nil, errors.New("the static pod has no mirror in the API, without which no NetworkPolicy can hold for it")
	}
	listed := *mirror
	listed.ResourceVersion, listed.Status = pod.ResourceVersion, pod.Status
	return &listed, nil
}
