package simulate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// One call of Settle makes at most baseWork plans and writes, and workForEach more for each object at the start.
const (
	baseWork    = 200_000
	workForEach = 20
)

// ErrUnsettled means that planners keep each other busy, or were asked for more than is simulated.
var ErrUnsettled = errors.New("the simulated cluster does not settle")

// runner is one planner with its queue.
type runner struct {
	plan.Planner
	view    *declaredView
	queue   []view.Key
	queued  map[view.Key]bool
	timers  map[view.Key]time.Time
	reasons map[view.Key][]reason.Reason
	// lag is nil unless watches are delayed.
	lag *lag
}

func newRunner(planner plan.Planner, v view.View) *runner {
	return &runner{
		Planner: planner, view: newDeclaredView(planner, v), queued: map[view.Key]bool{},
		timers: map[view.Key]time.Time{}, reasons: map[view.Key][]reason.Reason{},
	}
}

func (r *runner) wake(keys ...view.Key) {
	for _, key := range keys {
		if !r.queued[key] {
			r.queued[key] = true
			r.queue = append(r.queue, key)
		}
	}
}

func (c *Cluster) announce(change plan.Change) {
	for _, r := range c.runners {
		if r.lag == nil {
			r.hear(change)
		} else if slices.ContainsFunc(r.Reads, func(read plan.Read) bool { return follows(read, change) }) {
			r.lag.backlog = append(r.lag.backlog, change)
		}
	}
}

func follows(read plan.Read, change plan.Change) bool {
	return read.Resource.Kind == change.Resource.Kind || read.Resource == plan.AnyResource && !expires(change.Resource.Kind)
}

func (r *runner) hear(change plan.Change) {
	for _, read := range r.Reads {
		if read.Wakes != nil && follows(read, change) {
			r.wake(read.Wakes(r.view, change)...)
		}
	}
}

// Advance moves the clock and wakes what has become due, along with every plan that failed. Settle plans them.
func (c *Cluster) Advance(d time.Duration) {
	c.now = c.now.Add(d)
	for _, r := range c.runners {
		var due []view.Key
		for key, at := range r.timers {
			// As in a loop, a clock that is set back has all that waits planned again.
			if !at.After(c.now) || d < 0 {
				due = append(due, key)
				delete(r.timers, key)
			}
		}
		slices.SortFunc(due, view.Key.Compare)
		r.wake(due...)
	}
}

// Settle plans until no key is awake and no change is on its way. No time passes. A write that is refused is no error here:
// its key is planned again after the next Advance. A planner that oversteps what it declares is one.
func (c *Cluster) Settle() error {
	limit := baseWork + workForEach*c.size
	for work := 0; ; {
		r := c.nextRunner()
		if r == nil && c.catchUp() {
			continue
		}
		if r == nil {
			return nil
		}
		// A whole round for one planner lets the wakes that it causes in others coalesce.
		for range len(r.queue) {
			key := c.nextKey(r)
			writes, err := c.step(r, key)
			if err != nil {
				return err
			}
			if work += 1 + writes; work > limit {
				return fmt.Errorf("%w: after %d plans and writes, %s is still at work on %s", ErrUnsettled, limit, r.Name, key)
			}
			if c.Shuffle != nil {
				break
			}
		}
	}
}

// Step plans one key, and reports whether any was awake.
func (c *Cluster) Step() (planned bool, err error) {
	r := c.nextRunner()
	if r == nil {
		return false, nil
	}
	_, err = c.step(r, c.nextKey(r))
	return true, err
}

// nextRunner gives the planners their turns, and returns nil when none has work.
func (c *Cluster) nextRunner() *runner {
	if c.Shuffle != nil && len(c.runners) > 0 {
		c.turn = c.Shuffle.IntN(len(c.runners))
	}
	for range c.runners {
		r := c.runners[c.turn]
		c.turn = (c.turn + 1) % len(c.runners)
		if len(r.queue) > 0 {
			return r
		}
	}
	return nil
}

func (c *Cluster) nextKey(r *runner) view.Key {
	if c.Shuffle != nil {
		i := c.Shuffle.IntN(len(r.queue))
		r.queue[0], r.queue[i] = r.queue[i], r.queue[0]
	}
	key := r.queue[0]
	r.queue = r.queue[1:]
	delete(r.queued, key)
	return key
}

func (c *Cluster) step(r *runner, key view.Key) (writes int, err error) {
	p := r.Plan(r.view, key, c.now)
	if p.Confirm {
		cached := r.view.View
		r.view.View, r.view.direct = c.memory, true
		p = r.Plan(r.view, key, c.now)
		r.view.View, r.view.direct = cached, false
	}
	if r.view.err != nil {
		return 0, r.view.err
	}
	if r.reasons[key] = p.Reasons; len(p.Reasons) == 0 {
		delete(r.reasons, key)
	}
	wrote := map[schema.GroupKind]bool{}
	result := plan.Carry(p, func(batch []plan.Write) []plan.Outcome {
		outcomes := make([]plan.Outcome, len(batch))
		for i, w := range batch {
			if outcomes[i].Err = permitted(r.Planner, w); outcomes[i].Err != nil {
				err = outcomes[i].Err
				continue
			}
			if outcomes[i].Written, outcomes[i].Err = c.write(r.Name, w); outcomes[i].Err == nil {
				wrote[w.Resource.Kind] = true
			}
		}
		writes += len(batch)
		return outcomes
	})
	// The loop waits until its view shows its own writes.
	r.deliver(func(change plan.Change) bool { return wrote[change.Resource.Kind] })
	if c.Observe != nil {
		for _, event := range result.Events {
			c.Observe(Record{Planner: r.Name, Event: &event})
		}
	}
	r.wake(result.Wake...)
	switch at, set := r.timers[key]; {
	case result.Err != nil:
		r.timers[key] = c.now
	case result.Again.IsZero():
	case !result.Again.After(c.now):
		r.wake(key)
	case !set || result.Again.Before(at):
		r.timers[key] = result.Again
	}
	return writes, err
}
