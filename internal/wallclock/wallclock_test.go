package wallclock

import (
	"context"
	"testing"
	"time"
)

func TestOnlyAStepOfTheClockIsAJump(t *testing.T) {
	for moved, want := range map[time.Duration]bool{time.Hour: false, time.Hour + time.Millisecond: false, 2 * time.Hour: true, 0: true, -time.Hour: true} {
		if jumped(moved, time.Hour) != want {
			t.Errorf("a clock that moves by %s in an hour: want %t", moved, want)
		}
	}
}

func TestAwaitEndsAtItsTimeOrWithItsContext(t *testing.T) {
	Await(t.Context(), time.Unix(0, 0))
	soon := time.Now().Add(20 * time.Millisecond).Round(0)
	if Await(t.Context(), soon); time.Now().Before(soon) {
		t.Error("it returned early")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if Await(ctx, soon.AddDate(1, 0, 0)); ctx.Err() == nil {
		t.Error("it did not wait")
	}
}
