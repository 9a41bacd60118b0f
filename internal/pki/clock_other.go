//go:build !linux

package pki

import (
	"context"
	"time"
)

// AwaitWallClock returns when the clock shows a time or ctx ends, and may return sooner.
func AwaitWallClock(ctx context.Context, until time.Time) { awaitAWhile(ctx, until) }
