package wallclock

import (
	"context"
	"time"
)

// awaitAWhile stands in where nothing tells of a step of the clock.
func awaitAWhile(ctx context.Context, until time.Time) {
	select {
	case <-time.After(min(time.Until(until), time.Minute)):
	case <-ctx.Done():
	}
}
