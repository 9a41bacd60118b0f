//go:build linux

package serve

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/printable"
)

// Anyone on the network can cause events, so they are bounded.
const (
	linesPerSecond = 10
	linesAtOnce    = 500
	maxFetches     = 2000
)

// journal tells the user what happens, and keeps it for `boot status`.
type journal struct {
	dir   state.Dir
	out   func(string)
	limit *rate.Limiter

	mu       sync.Mutex
	dropped  int
	activity state.Activity
}

func newJournal(dir state.Dir, out func(string)) *journal {
	earlier, _ := dir.Activity() // a history that is damaged starts afresh
	return &journal{dir: dir, out: out, limit: rate.NewLimiter(linesPerSecond, linesAtOnce), activity: state.Activity{Fetches: earlier.Fetches}}
}

func (j *journal) say(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.limit.Allow() {
		j.dropped++
		return
	}
	if j.dropped > 0 {
		j.out(fmt.Sprintf("%d events came too fast to be shown", j.dropped))
	}
	j.dropped = 0
	j.out(brief(fmt.Sprintf(format, args...)))
}

// change saves the activity, if edit reports that it has changed.
func (j *journal) change(edit func(*state.Activity) bool) {
	var err error
	j.mu.Lock()
	if edit(&j.activity) {
		err = j.dir.SetActivity(j.activity)
	}
	j.mu.Unlock()
	if err != nil {
		j.say("warning: cannot record what happens: %v", err)
	}
}

func (j *journal) fetched(f state.Fetch) {
	j.change(func(a *state.Activity) bool {
		same := func(old state.Fetch) bool { return old.Address == f.Address && old.MAC == f.MAC && old.ID == f.ID }
		if at := slices.IndexFunc(a.Fetches, same); at >= 0 && a.Fetches[at].Problem == f.Problem && f.Time.Sub(a.Fetches[at].Time).Abs() < time.Second {
			return false
		}
		// A success also settles an earlier failure that named no file.
		a.Fetches = append(slices.DeleteFunc(a.Fetches, func(old state.Fetch) bool {
			return same(old) || f.Problem == "" && old.Address == f.Address && old.ID == ""
		}), f)
		a.Fetches = a.Fetches[max(0, len(a.Fetches)-maxFetches):]
		return true
	})
}

func (j *journal) checked(b state.Backend) {
	j.change(func(a *state.Activity) bool {
		if at := slices.IndexFunc(a.Backends, func(old state.Backend) bool { return old.Port == b.Port && old.To == b.To }); at >= 0 {
			a.Backends[at] = b
		} else {
			a.Backends = append(a.Backends, b)
		}
		return true
	})
}

// brief makes text that may hold a stranger's bytes short, and safe for a terminal.
func brief(text string) string { return printable.Line(fmt.Sprintf("%.500s", text)) }
