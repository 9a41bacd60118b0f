//go:build linux

package agent

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/pressure"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/reason"
)

const (
	// releaseTime is the longest that an evicted pod gets to give back what it holds, before the next goes.
	releaseTime = 30 * time.Second
	// settleTime is for a file system to count what was deleted as free.
	settleTime = time.Second
	// restFactor times as long as a pod's files took to measure passes before they are measured again, up to longestRest.
	restFactor, longestRest = 50, 2 * time.Minute
)

// guard is what the agent needs to keep the machine from running out of anything.
type guard struct {
	// levelsDue and limitsDue are signalled with each renewal of the lease, so an idle node wakes no more often for them.
	levelsDue, limitsDue chan struct{}
	// changed tells that the conditions have changed.
	changed chan struct{}
	state   atomic.Pointer[pressure.State]
}

func newGuard() *guard {
	g := &guard{levelsDue: make(chan struct{}, 1), limitsDue: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	g.state.Store(&pressure.State{})
	return g
}

func (g *guard) tick() {
	latest.Wake(g.levelsDue)
	latest.Wake(g.limitsDue)
}

func (g *guard) shortOfDisk() bool {
	_, short := (*g.state.Load())[corev1.NodeDiskPressure]
	return short
}

// next reports whether a note came before ctx ended.
func next(ctx context.Context, notes <-chan struct{}) bool {
	select {
	case <-notes:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (a *agent) shortages() []pressure.Shortage {
	return a.terms.Load().pressure.Shortages(readLevels(a.Files.Disk))
}

// watchLevels keeps the pressure conditions true, and evicts one pod at a time while something is short.
func (a *agent) watchLevels(ctx context.Context) {
	for wasShort := false; next(ctx, a.guard.levelsDue); wasShort = a.guard.shortOfDisk() {
		a.trimImages(ctx)
		short := a.shortages()
		// Images go first, and if that is enough the node never stops taking pods.
		if slices.ContainsFunc(short, pressure.Shortage.OfDisk) && a.collectImages(ctx, 0) && sleep(ctx, settleTime) {
			short = a.shortages()
		}
		a.note(ctx, short)
		if !wasShort && a.guard.shortOfDisk() {
			// Finished pods give up their containers next.
			a.eachWorker(func(w *worker) { latest.Wake(w.wake) })
			sleep(ctx, settleTime)
			latest.Wake(a.guard.levelsDue)
		} else if slices.ContainsFunc(short, func(s pressure.Shortage) bool { return a.relieve(ctx, s) }) {
			latest.Wake(a.guard.levelsDue)
		}
	}
}

func (a *agent) note(ctx context.Context, short []pressure.Shortage) {
	before := *a.guard.state.Load()
	after := before.After(short, time.Now())
	if a.guard.state.Store(&after); !slices.Equal(before.Held(), after.Held()) {
		klog.FromContext(ctx).Info("The node's pressure has changed", "conditions", after.Held())
		latest.Wake(a.guard.changed)
	}
}

// evictable lists the pods that the node has taken, and that have neither finished nor been evicted.
func (a *agent) evictable() []*corev1.Pod {
	pods, _ := core.Pod.List(a.Source, "")
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		w := a.worker(pod.UID)
		return w == nil || pod.Status.StartTime == nil || podlife.Finished(pod.Status.Phase) || w.evicted()
	})
}

// relieve evicts a pod if one is fit, and returns once it has let go.
func (a *agent) relieve(ctx context.Context, short pressure.Shortage) (evicted bool) {
	var uses []pressure.Use
	for _, pod := range a.evictable() {
		// What was measured before a failure still ranks the pod.
		use, err := a.measure(ctx, pod, short.Signal())
		if uses = append(uses, use); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "A pod could not be measured", "pod", klog.KObj(pod))
		}
	}
	victim, why := short.Victim(uses)
	if victim == nil || ctx.Err() != nil {
		return false
	}
	a.evict(victim, why)
	for deadline := time.Now().Add(releaseTime); sleep(ctx, settleTime) && time.Now().Before(deadline); {
		if w := a.worker(victim.UID); w == nil || w.released.Load() {
			sleep(ctx, settleTime)
			break
		}
	}
	return true
}

func (a *agent) evict(pod *corev1.Pod, why reason.Reason) {
	if w := a.worker(pod.UID); w != nil {
		w.tell(func(n *news) {
			if n.eviction == nil {
				n.eviction = why
			}
		})
	}
}

func (w *worker) evicted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.news.eviction != nil
}

// watchLimits evicts the pods that have written more than they may. It measures only those with a limit.
func (a *agent) watchLimits(ctx context.Context) {
	var restsUntil map[types.UID]time.Time
	for next(ctx, a.guard.limitsDue) {
		if a.host().IgnoresStorageLimits {
			continue
		}
		resting := map[types.UID]time.Time{}
		for _, pod := range a.evictable() {
			began := time.Now()
			if resting[pod.UID] = restsUntil[pod.UID]; !pressure.LimitsStorage(pod) || began.Before(restsUntil[pod.UID]) {
				continue
			}
			use, err := a.measure(ctx, pod, pressure.Disk)
			rest := min(restFactor*time.Since(began), longestRest)
			if why := pressure.OverStorage(use); why != nil {
				a.evict(pod, why)
			} else if err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "A pod's storage could not be measured", "pod", klog.KObj(pod))
				rest = longestRest
			}
			resting[pod.UID] = began.Add(rest)
		}
		restsUntil = resting
	}
}
