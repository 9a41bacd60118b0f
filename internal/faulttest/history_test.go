//go:build linux && cgo

package faulttest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	"k8s.io/apimachinery/pkg/watch"
)

// What a history can show to be wrong.
var (
	errNotLinear     = errors.New("no order of the requests explains their answers")
	errVersionReused = errors.New("a resource version was used again")
	errWatchSkipped  = errors.New("a watch skipped an event")
	errWatchRepeated = errors.New("a watch repeated an event")
)

type verb int

const (
	get verb = iota
	create
	replace // with the resource version of the value expected
	patch
	remove
)

// call is a request about one object. Each write has a value that no other has, and absent is "".
type call struct {
	verb                  verb
	name, value, expected string
}

type outcome int

const (
	done outcome = iota
	// refused means that the object is not as the verb needs it.
	refused
	// unanswered may or may not have been carried out before the process died.
	unanswered
)

type answer struct {
	outcome outcome
	// value is what a get found.
	value string
}

// step returns the values that an object may have after a request, and none if the answer is impossible.
func step(held string, c call, a answer) []string {
	possible := map[verb]bool{
		get: a.value == held, create: held == "", replace: held == c.expected, patch: held != "", remove: held != "",
	}[c.verb]
	after := c.value
	if c.verb == get {
		after = held
	}
	switch {
	case a.outcome == unanswered && possible:
		return []string{held, after}
	case a.outcome == done && possible:
		return []string{after}
	case a.outcome != done && !possible:
		return []string{held}
	}
	return nil
}

// write is a change, as an answer or an event showed it. A deletion has no value.
type write struct {
	version     uint64
	name, value string
}

type event struct {
	kind watch.EventType
	write
}

// stream is a list and all the events that followed it, however often the watch was resumed.
type stream struct {
	from   uint64
	listed map[string]string
	events []event
}

// history is all that the clients have seen.
type history struct {
	began time.Time

	mu       sync.Mutex
	requests map[string][]porcupine.Operation
	// open are the requests that the running process has not answered.
	open    []porcupine.Operation
	writes  []write
	streams []*stream
}

func newHistory() *history {
	return &history{began: time.Now(), requests: map[string][]porcupine.Operation{}}
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) request(sent int64, c call, a answer) {
	op := porcupine.Operation{Call: sent, Input: c, Output: a, Return: h.now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.outcome == unanswered {
		h.open = append(h.open, op)
	} else {
		h.requests[c.name] = append(h.requests[c.name], op)
	}
}

// processDied ends the time in which the open requests can have taken effect.
func (h *history) processDied() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range h.open {
		op.Return = h.now()
		name := op.Input.(call).name
		h.requests[name] = append(h.requests[name], op)
	}
	h.open = nil
}

func (h *history) saw(w write) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes = append(h.writes, w)
}

func (h *history) add(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streams = append(h.streams, s)
}

// check is for when no client runs any more.
func (h *history) check() error {
	known, reused := h.versions()
	order := slices.Sorted(maps.Keys(known))
	faults := []error{reused, h.linear()}
	for _, s := range h.streams {
		faults = append(faults, s.check(order))
	}
	return errors.Join(faults...)
}

func (h *history) linear() error {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{""} },
		Step: func(held, c, a any) (next []any) {
			for _, value := range step(held.(string), c.(call), a.(answer)) {
				next = append(next, value)
			}
			return next
		},
	}
	for name, requests := range h.requests {
		switch porcupine.CheckOperationsTimeout(model.ToModel(), requests, patience) {
		case porcupine.Illegal:
			return fmt.Errorf("%s: %w", name, errNotLinear)
		case porcupine.Unknown:
			return fmt.Errorf("%s: the search for an order gave up", name)
		}
	}
	return nil
}

// versions returns the writes that anybody has seen. Each has one version, and each version one write.
func (h *history) versions() (byVersion map[uint64]write, reused error) {
	byVersion = map[uint64]write{}
	byValue := map[string]write{}
	for _, w := range h.writes {
		if other, seen := byVersion[w.version]; seen && other != w {
			reused = fmt.Errorf("%w: %v and %v", errVersionReused, other, w)
		}
		if other, seen := byValue[w.value]; seen && other != w && w.value != "" {
			reused = fmt.Errorf("one write has two versions: %v and %v", other, w)
		}
		byVersion[w.version], byValue[w.value] = w, w
	}
	return byVersion, reused
}

// check holds a stream against the versions of all known writes, and against its own past.
func (s *stream) check(versions []uint64) error {
	held, reached := maps.Clone(s.listed), s.from
	for _, e := range s.events {
		next, _ := slices.BinarySearch(versions, reached+1)
		switch {
		case e.version <= reached:
			return fmt.Errorf("%w: %v after version %d", errWatchRepeated, e, reached)
		case versions[next] != e.version:
			return fmt.Errorf("%w: version %d, before %v", errWatchSkipped, versions[next], e)
		case (e.kind == watch.Added) != (held[e.name] == ""):
			return fmt.Errorf("%w: %v follows the value %q", errWatchSkipped, e, held[e.name])
		}
		held[e.name], reached = e.value, e.version
	}
	return nil
}

func (h *history) String() string {
	var requests, acknowledged, cutOff, events int
	for _, ops := range h.requests {
		for _, op := range ops {
			requests++
			if outcome := op.Output.(answer).outcome; outcome == unanswered {
				cutOff++
			} else if outcome == done && op.Input.(call).verb != get {
				acknowledged++
			}
		}
	}
	for _, s := range h.streams {
		events += len(s.events)
	}
	return fmt.Sprintf("%d requests, %d writes acknowledged, %d left unanswered; %d events after %d lists", requests, acknowledged, cutOff, events, len(h.streams))
}
