//go:build !linux

package wallclock

import (
	"context"
	"time"
)

// Await returns when the clock shows a time or ctx ends, and may return sooner.
func Await(ctx context.Context, until time.Time) { awaitAWhile(ctx, until) }
