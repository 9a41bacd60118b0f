package wallclock

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Await returns when the clock shows a time, when it is set to any other, or when ctx ends.
// Go's timers count neither a step of the clock nor the time that a machine sleeps.
func Await(ctx context.Context, until time.Time) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		awaitAWhile(ctx, until)
		return
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer func() { _ = timer.Close() }() // nothing was written
	// A time of zero would disarm the timer.
	at := unix.ItimerSpec{Value: unix.NsecToTimespec(max(until.UnixNano(), 1))}
	if unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &at, nil) != nil {
		awaitAWhile(ctx, until)
		return
	}
	defer context.AfterFunc(ctx, func() { _ = timer.SetReadDeadline(time.Unix(1, 0)) })()
	_, _ = timer.Read(make([]byte, 8)) // each way for it to end is a reason to return
}
