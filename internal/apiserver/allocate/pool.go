// Package allocate hands out Services' cluster IPs and node ports.
package allocate

import (
	"context"
	"errors"
	"math/rand/v2"

	"k8s.io/apimachinery/pkg/types"
)

var (
	errTaken = errors.New("already allocated")
	errFull  = errors.New("range is full")
)

// pool is a range of numbers and who last claimed each.
//
// Nothing is ever released, and nothing is stored but the Services themselves. A claim counts while
// its request is in flight or its Service, read from the store, still has the number. So no dry run,
// failure or crash between two steps can leak a number or give one out twice.
type pool struct {
	first, size int
	// reserved is how many numbers at the start are given out last, as users pick theirs from there.
	reserved int
	claims   map[int]claim
	holds    func(ctx context.Context, service types.NamespacedName, number int) bool
}

type claim struct {
	service types.NamespacedName
	// requestDone is nil for a claim that was found in the store.
	requestDone <-chan struct{}
}

func (c claim) inFlight() bool {
	select {
	case <-c.requestDone:
		return false
	default:
		return c.requestDone != nil
	}
}

func (p *pool) contains(number int) bool { return number >= p.first && number < p.first+p.size }

func (p *pool) free(ctx context.Context, number int) bool {
	held, claimed := p.claims[number]
	return !claimed || !held.inFlight() && !p.holds(ctx, held.service, number)
}

// take claims the given number.
func (p *pool) take(ctx context.Context, service types.NamespacedName, number int) error {
	if p.claims[number].service != service && !p.free(ctx, number) {
		return errTaken
	}
	p.claims[number] = claim{service, ctx.Done()}
	return nil
}

// takeAny claims a free number that is not in avoid. It starts at random, so that a number is not soon reused.
func (p *pool) takeAny(ctx context.Context, service types.NamespacedName, avoid map[int]bool) (int, error) {
	for _, band := range [][2]int{{p.first + p.reserved, p.size - p.reserved}, {p.first, p.reserved}} {
		first, size := band[0], band[1]
		start := rand.IntN(max(size, 1))
		for i := range size {
			if number := first + (start+i)%size; !avoid[number] && p.free(ctx, number) {
				p.claims[number] = claim{service, ctx.Done()}
				return number, nil
			}
		}
	}
	return 0, errFull
}
