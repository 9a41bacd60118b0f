// Package latest is a value that changes now and then, for readers that need only the newest.
package latest

import (
	"context"
	"sync"
)

// Value may be shared by goroutines. What it holds must not be changed after Set.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

func Of[T any](value T) *Value[T] { return &Value[T]{value: value, changed: make(chan struct{})} }

func (v *Value[T]) Get() T {
	value, _ := v.Watch()
	return value
}

// Watch returns the value, and a channel that is closed when it is next set.
func (v *Value[T]) Watch() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value, v.changed
}

func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	close(v.changed)
	v.value, v.changed = value, make(chan struct{})
}

// Follow calls use with the value now, and with the newest after each change, until ctx ends.
func (v *Value[T]) Follow(ctx context.Context, use func(T)) {
	for ctx.Err() == nil {
		value, changed := v.Watch()
		use(value)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Wake leaves a token in a channel that has room for one, unless one is there.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
