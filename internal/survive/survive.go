// Package survive keeps a panic in one part from ending the process, and with it all the others.
package survive

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/klog/v2"
)

const firstPause, longestPause = 10 * time.Millisecond, time.Minute

// Panic is a panic that was caught.
type Panic struct{ value, stack string }

func (p *Panic) Error() string { return "panic: " + p.value + "\n" + p.stack }

// Brief leaves out the stack, for where users read it.
func (p *Panic) Brief() error {
	return fmt.Errorf("a fault in wherry, of which its log tells more: %s", p.value)
}

// Catch calls f, and returns its panic if it has one.
func Catch(f func()) (caught *Panic) {
	defer func() {
		if value := recover(); value != nil {
			caught = &Panic{fmt.Sprint(value), string(debug.Stack())}
		}
	}()
	f()
	return nil
}

// Call returns f's error, or its panic as one.
func Call(f func() error) (err error) {
	if caught := Catch(func() { err = f() }); caught != nil {
		return caught
	}
	return err
}

// Pause is how long to wait after so many panics in a row.
func Pause(panics int) time.Duration { return min(firstPause<<min(panics-1, 16), longestPause) }

// Run calls part, and again after each panic, which it logs. It returns when part does, or ctx ends.
func Run(ctx context.Context, part func(context.Context)) {
	for panics := 1; ; panics++ {
		began := time.Now()
		caught := Catch(func() { part(ctx) })
		if caught == nil {
			return
		}
		if time.Since(began) > longestPause {
			panics = 1
		}
		klog.FromContext(ctx).Error(caught, "Will start a part again")
		select {
		case <-time.After(Pause(panics)):
		case <-ctx.Done():
			return
		}
	}
}
