// Package loop runs a planner against a live cluster. It owns queueing, retries, and waiting for
// its own writes, so that no planner has to.
package loop

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/survive"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/wallclock"
)

const (
	defaultWorkers = 8
	// mostInFlight is enough writes of one plan to share a disk flush well. More would only take memory.
	mostInFlight = 64
	firstRetry   = 5 * time.Millisecond
	slowestRetry = time.Minute
)

// Loop carries out one planner's plans. A key is planned by one worker at a time, and never on a
// view that lacks the writes of its last plan.
type Loop struct {
	// Workers is how many keys are in hand at once. Set it before Run.
	Workers int

	planner plan.Planner
	source  *live.Source
	client  *client.Client
	queue   workqueue.TypedRateLimitingInterface[view.Key]
	// timed holds the keys whose plans wait for a time, which the queue counts down to whatever the clock does.
	timed sync.Map
}

// New returns a loop that reads from source and writes through c. It has source follow the kinds
// that the planner names; one that reads plan.AnyResource, or only metadata, needs Source.FollowEverything called as well.
func New(planner plan.Planner, source *live.Source, c *client.Client) *Loop {
	Follow(planner, source)
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[view.Key](firstRetry, slowestRetry)
	return &Loop{
		Workers: defaultWorkers, planner: planner, source: source, client: c,
		queue: workqueue.NewTypedRateLimitingQueue(retries),
	}
}

// Follow has source follow the kinds that a planner needs whole.
func Follow(planner plan.Planner, source *live.Source) {
	for _, read := range planner.Reads {
		if read.Resource != plan.AnyResource && !read.MetadataOnly {
			source.Follow(read.Resource)
		}
	}
}

// Named lists the kinds that a planner reads by name.
func Named(planner plan.Planner) []view.Resource {
	var resources []view.Resource
	for _, read := range planner.Reads {
		if read.Resource != plan.AnyResource {
			resources = append(resources, read.Resource)
		}
	}
	return resources
}

// Wake has keys planned soon.
func (l *Loop) Wake(keys ...view.Key) {
	for _, key := range keys {
		l.queue.Add(key)
	}
}

func (l *Loop) wakeTimed() {
	for key := range l.timed.Range {
		l.Wake(key.(view.Key))
	}
}

// Run plans until ctx ends.
func (l *Loop) Run(ctx context.Context) {
	defer l.queue.ShutDown()
	if l.source.Sync(ctx, Named(l.planner)...) != nil {
		return
	}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(l.planner.Name))
	for _, read := range l.planner.Reads {
		if read.Wakes != nil {
			cancel := l.source.Subscribe(read.Resource, func(change plan.Change) { l.Wake(read.Wakes(l.source, change)...) })
			defer cancel()
		}
	}
	defer wallclock.OnJump(l.wakeTimed)()
	events := NewRecorder(l.client, l.planner.Name, "")
	defer events.Close()

	// A goroutine for each key in hand, so that a loop with nothing to do holds no stacks.
	var working sync.WaitGroup
	defer working.Wait()
	defer context.AfterFunc(ctx, l.queue.ShutDown)()
	for slots := make(chan struct{}, l.Workers); ; {
		slots <- struct{}{}
		key, stopped := l.queue.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		working.Go(func() {
			l.handle(ctx, key, events)
			<-slots
		})
	}
}

func (l *Loop) handle(ctx context.Context, key view.Key, events *Recorder) {
	defer l.queue.Done(key)
	var result plan.Result
	if caught := survive.Catch(func() {
		result = l.step(ctx, key)
		events.Record(result.Events...)
	}); caught != nil {
		result.Err = caught
	}
	l.Wake(result.Wake...)
	if result.Again.IsZero() {
		l.timed.Delete(key)
	} else {
		l.timed.Store(key, nil)
		l.queue.AddAfter(key, time.Until(result.Again))
	}
	if result.Err == nil {
		l.queue.Forget(key)
		return
	}
	if ctx.Err() == nil && !routine(result.Err) {
		klog.FromContext(ctx).Error(result.Err, "Will try again", "object", key.String())
	}
	l.queue.AddRateLimited(key)
}

// routine reports whether an error only means that the view was a moment behind.
func routine(err error) bool {
	_, unseen := errors.AsType[unseenError](err)
	return unseen || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.HasStatusCause(err, "NamespaceTerminating")
}

// unseenError has a key tried again although no change wakes it: a view that gets to see an empty kind tells nobody.
type unseenError struct{ reason.Unseen }

func (e unseenError) Error() string { return e.Explain() }

func (l *Loop) step(ctx context.Context, key view.Key) (result plan.Result) {
	p := l.planner.Plan(l.show(ctx, l.source), key, time.Now())
	var unread error
	if p.Confirm {
		direct := live.NewDirect(ctx, l.client, l.source)
		p = l.planner.Plan(l.show(ctx, direct), key, time.Now())
		unread = direct.Err()
	}
	result = Carry(ctx, l.client, l.source, p)
	if unseen, found := reason.Find[reason.Unseen](p.Reasons); found && unread == nil {
		unread = unseenError{unseen}
	}
	if result.Err == nil {
		result.Err = unread
	}
	return result
}

// Carry makes a plan's writes through c, and returns once source shows them.
func Carry(ctx context.Context, c *client.Client, source *live.Source, p plan.Plan) plan.Result {
	var made []plan.Write
	var answers []plan.Outcome
	result := plan.Carry(p, func(batch []plan.Write) []plan.Outcome {
		outcomes := make([]plan.Outcome, len(batch))
		var taken atomic.Int64
		write := func() {
			for i := taken.Add(1) - 1; i < int64(len(batch)); i = taken.Add(1) - 1 {
				if caught := survive.Catch(func() { outcomes[i].Written, outcomes[i].Err = c.Write(ctx, batch[i]) }); caught != nil {
					outcomes[i].Err = caught
				}
			}
		}
		var others sync.WaitGroup
		for range min(len(batch), mostInFlight) - 1 {
			others.Go(write)
		}
		write()
		others.Wait()
		made, answers = append(made, batch...), append(answers, outcomes...)
		return outcomes
	})
	for i, w := range slices.Backward(made) {
		if answers[i].Err == nil && source.AwaitWrite(ctx, w, answers[i].Written) != nil {
			break
		}
	}
	return result
}
