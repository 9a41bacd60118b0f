package workload

import (
	"cmp"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// Leeway returns how many pods a rollout may have above, and lack below, the number wanted.
func Leeway(d *appsv1.Deployment) (surge, unavailable int64) {
	if d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return 0, 0
	}
	limits := ptr.Deref(d.Spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
	return leeway(int(replicas(d.Spec.Replicas)), limits.MaxSurge, limits.MaxUnavailable)
}

func leeway(want int, maxSurge, maxUnavailable *intstr.IntOrString) (surge, unavailable int64) {
	if want == 0 {
		return 0, 0
	}
	surge, unavailable = int64(share(maxSurge, want, true)), int64(share(maxUnavailable, want, false))
	if surge == 0 && unavailable == 0 {
		// Rounding has left no room to move in.
		unavailable = 1
	}
	return surge, min(unavailable, int64(want))
}

// resize also notes the size of the Deployment, by which a later change to that is noticed and shared out.
func (r *rollout) resize(g *generation, size int64) {
	g.Spec.Replicas = new(int32(min(size, math.MaxInt32)))
	g.annotate(desiredKey, r.want)
	g.annotate(maxKey, r.want+r.surge)
}

func sum(sets []*generation, count func(*generation) int64) (total int64) {
	for _, g := range sets {
		total += count(g)
	}
	return total
}

// roll takes one step of a rolling update: up if there is room, and otherwise down.
func (r *rollout) roll() {
	// A set that has not been counted since it was resized may have any number of pods.
	counted := !slices.ContainsFunc(r.sets, func(g *generation) bool { return !g.observed() })
	if r.ensureCurrent(); !counted {
		return
	}
	room := r.want + r.surge - sum(r.sets, func(g *generation) int64 { return max(g.size(), int64(g.Status.Replicas)) })
	if size := min(r.want, r.current.size()+max(0, room)); size != r.current.size() {
		r.resize(r.current, size)
		return
	}
	// New pods that are not available yet are no substitute for old ones, not even for broken old ones.
	spare := sum(r.old(), (*generation).size) + r.current.serving() - (r.want - r.unavailable)
	spareServing := sum(r.sets, (*generation).serving) - (r.want - r.unavailable)
	shrink := func(g *generation, by int64) int64 {
		if by = min(by, spare); by <= 0 {
			return 0
		}
		r.resize(g, g.size()-by)
		spare -= by
		return by
	}
	for _, g := range r.old() {
		shrink(g, g.size()-g.serving())
	}
	for _, g := range r.old() {
		spareServing -= shrink(g, min(g.size(), spareServing))
	}
}

// recreate starts the new pods once every old one has stopped.
func (r *rollout) recreate() {
	stopped := true
	for _, g := range r.old() {
		if g.size() > 0 || !g.observed() || g.Status.Replicas+terminating(g) > 0 {
			stopped = false
		}
		if g.size() > 0 {
			r.resize(g, 0)
		}
	}
	if stopped {
		r.ensureCurrent()
		r.resize(r.current, r.want)
	}
}

func terminating(g *generation) int32 { return ptr.Deref(g.Status.TerminatingReplicas, 0) }

func (r *rollout) active() []*generation {
	return slices.DeleteFunc(slices.Clone(r.sets), func(g *generation) bool { return g.size() == 0 })
}

// rescaled reports whether the number of replicas has changed since a set with pods was last sized.
func (r *rollout) rescaled() bool {
	return slices.ContainsFunc(r.active(), func(g *generation) bool {
		desired, noted := annotated(&g.ReplicaSet, desiredKey)
		return noted && desired != r.want
	})
}

// spread gives the Deployment its size without moving the rollout on.
func (r *rollout) spread() {
	switch active := r.active(); {
	case len(r.sets) == 0:
	case len(active) == 0:
		r.resize(cmp.Or(r.current, r.sets[len(r.sets)-1]), r.want)
	case len(active) == 1:
		r.resize(active[0], r.want)
	case r.current != nil && r.current.size() == r.want && r.current.serving() == r.want:
		for _, g := range active {
			r.resize(g, 0)
		}
		r.resize(r.current, r.want)
	case r.rescaled():
		r.spreadInProportion(active)
	}
}

// spreadInProportion keeps each set's share of the pods, so that scaling does not add to the risk of a rollout.
func (r *rollout) spreadInProportion(active []*generation) {
	total, allowed := sum(active, (*generation).size), r.want+r.surge
	left := allowed - total
	// The largest set takes what rounding leaves over. Among equals the newest grows, and the oldest shrinks.
	if left > 0 {
		slices.Reverse(active)
	}
	slices.SortStableFunc(active, func(a, b *generation) int { return cmp.Compare(b.size(), a.size()) })
	sizes := make([]int64, len(active))
	for i, g := range active {
		before, _ := annotated(&g.ReplicaSet, maxKey)
		if before <= 0 {
			before = total
		}
		change := int64(math.Round(float64(g.size())*float64(allowed)/float64(before))) - g.size()
		change = min(max(change, min(left, 0)), max(left, 0))
		sizes[i], left = g.size()+change, left-change
	}
	for i, g := range active {
		change := max(left, -sizes[i])
		r.resize(g, sizes[i]+change)
		left -= change
	}
}
