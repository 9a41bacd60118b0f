// Package footprint keeps the server quick while it works and small while it rests.
package footprint

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// headroom is the least that may be allocated between two collections. With Go's own rule, a heap
	// as small as an empty cluster's is collected so often that it takes a third of a burst's time.
	headroom = 40 << 20
	// leastGrowth, in percent, is what a large heap gets. It is half of Go's: the machines are small.
	leastGrowth = 50
	// quiet is how long the server must allocate next to nothing to count as resting.
	quiet = 2 * time.Second
	// nextToNothing is more than a lease renewal or a few probes allocate in that time.
	nextToNothing = 1 << 20
)

// Manage tunes the collector, unless GOGC does, and gives memory back to the system after each burst
// of work. It acts for the rest of the process's life, and has no timer running while that rests.
func Manage() {
	m := &manager{tune: os.Getenv("GOGC") == ""}
	m.timer = time.AfterFunc(quiet, m.trimIfQuiet)
	m.collected()
}

type manager struct {
	tune  bool
	timer *time.Timer

	mu sync.Mutex
	// The bytes allocated in all, when the timer was last set and at the last trim.
	atCheck, atTrim uint64
}

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func allocated() uint64 { return read("/gc/heap/allocs:bytes") }

// collected runs after each collection, by way of an object that the next one finds dead.
func (m *manager) collected() {
	runtime.AddCleanup(new(*byte), (*manager).collected, m)
	if m.tune {
		const smallestHeap = 4 << 20 // Go scales its own minimum by the same percentage
		debug.SetGCPercent(max(leastGrowth, int(100*headroom/max(read("/gc/heap/live:bytes"), smallestHeap))))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.atCheck = allocated(); m.atCheck-m.atTrim > 4*nextToNothing {
		m.timer.Reset(quiet)
	}
}

func (m *manager) trimIfQuiet() {
	m.mu.Lock()
	before := m.atCheck
	m.atCheck = allocated()
	busy := m.atCheck-before > nextToNothing
	if busy {
		m.timer.Reset(quiet)
	} else {
		m.atTrim = m.atCheck
	}
	m.mu.Unlock()
	if !busy {
		// Pools take two collections to empty.
		runtime.GC()
		Trim()
	}
}

// Trim gives back free memory, and the pages of the program.
func Trim() {
	debug.FreeOSMemory()
	unmapProgram()
}
