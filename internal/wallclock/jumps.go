// Package wallclock follows the time of day, which Go's timers do not: it jumps when it is set,
// and when the machine wakes from sleep.
package wallclock

import (
	"context"
	"sync"
	"time"
)

// leastJump is less than anything here is timed to.
const leastJump = time.Second

// listeners share one goroutine, which runs only while there are any.
var listeners struct {
	sync.Mutex
	all map[*func()]struct{}
	// stop returns once the goroutine has ended.
	stop func()
}

// OnJump calls notify after each jump of the clock, until cancel is called. notify must not block.
func OnJump(notify func()) (cancel func()) {
	listeners.Lock()
	defer listeners.Unlock()
	if len(listeners.all) == 0 {
		ctx, stop := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { watch(ctx) })
		listeners.all, listeners.stop = map[*func()]struct{}{}, func() { stop(); watching.Wait() }
	}
	listeners.all[&notify] = struct{}{}
	return func() {
		listeners.Lock()
		delete(listeners.all, &notify)
		last, stop := len(listeners.all) == 0, listeners.stop
		listeners.Unlock()
		if last {
			stop()
		}
	}
}

// Jumped tells the listeners of a jump. Tests call it, since they may not set the clock.
func Jumped() {
	listeners.Lock()
	defer listeners.Unlock()
	for notify := range listeners.all {
		(*notify)()
	}
}

func watch(ctx context.Context) {
	for last := time.Now(); ctx.Err() == nil; {
		Await(ctx, last.AddDate(1, 0, 0))
		now := time.Now()
		// Round(0) drops the reading of the clock that never jumps.
		if jumped(now.Round(0).Sub(last.Round(0)), now.Sub(last)) {
			Jumped()
		}
		last = now
	}
}

// jumped compares what the time of day has moved by with the time that has passed.
func jumped(moved, passed time.Duration) bool { return (moved - passed).Abs() >= leastJump }
