package config

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/latest"
)

// settleTime lets an editor finish: it may empty or move the file before it writes the new one.
const settleTime = 200 * time.Millisecond

// State is how a running wherry stands to its file.
type State struct {
	File string `json:"file"`
	// Node is the settings in force.
	Node Node `json:"-"`
	// Applied has the keys that the last reading changed.
	Applied []string `json:"applied,omitempty"`
	// NeedRestart has the keys in which the file differs from what is in force.
	NeedRestart []string `json:"needRestart,omitempty"`
	// Refused is why the file, as it is now, was not taken.
	Refused string `json:"refused,omitempty"`
}

// Notice is something to tell about a State.
type Notice struct {
	Reason, Message string
	Warning         bool
}

// Notices words the state, for the log and for events.
func (s State) Notices() (notices []Notice) {
	if s.Refused != "" {
		return []Notice{{"ConfigRefused", "The last good settings stay in force, since the file was refused: " + strings.ReplaceAll(s.Refused, "\n", "; "), true}}
	}
	if len(s.Applied) > 0 {
		notices = append(notices, Notice{"ConfigApplied", fmt.Sprintf("Applied %s from %s", strings.Join(s.Applied, ", "), s.File), false})
	}
	if len(s.NeedRestart) > 0 {
		notices = append(notices, Notice{"ConfigNeedsRestart", fmt.Sprintf("A restart is needed to apply %s from %s", strings.Join(s.NeedRestart, ", "), s.File), true})
	}
	return notices
}

// Follower keeps the live settings in step with their file.
type Follower struct {
	State *latest.Value[State]
	// Accept may refuse settings that this machine cannot follow.
	Accept func(Node) error
	// Overridden has the keys for which a flag was given, whose changes count for nothing.
	Overridden []string

	inForce File
}

// NewFollower starts from what was read from an absolute path.
func NewFollower(path string, started File) *Follower {
	return &Follower{State: latest.Of(State{File: path, Node: started.Node}), Accept: func(Node) error { return nil }, inForce: started}
}

// Run reads the file after each change to it, and whenever asked, until ctx ends.
func (f *Follower) Run(ctx context.Context, asked <-chan os.Signal) {
	path := f.State.Get().File
	var events <-chan fsnotify.Event
	var faults <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		klog.ErrorS(err, "The configuration file cannot be watched, and will be read again only on SIGHUP")
	} else {
		defer func() { _ = watcher.Close() }() // nothing was written
		events, faults = watcher.Events, watcher.Errors
	}
	for ctx.Err() == nil {
		steps := stepsTo(path)
		if watcher != nil {
			watchFolders(watcher, steps)
		}
		// The first reading finds an edit that was made during the start.
		f.reload()
		var settled <-chan time.Time
		for waiting := true; waiting; {
			select {
			case event := <-events:
				if slices.Contains(steps, event.Name) {
					settled = time.After(settleTime)
				}
			case <-faults: //nolint:errcheck // whatever it is, events were lost
				settled = time.After(settleTime)
			case <-settled:
				waiting = false
			case <-asked:
				waiting = false
			case <-ctx.Done():
				return
			}
		}
	}
}

// stepsTo returns the entries whose replacement changes what an absolute path leads to: each link on
// the way, and the last entry that exists or the first that does not.
func stepsTo(path string) (steps []string) {
	const mostLinks = 40
	at, rest := "/", strings.Split(path, "/")
	for len(rest) > 0 && len(steps) < mostLinks {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		if target, err := os.Readlink(next); err == nil {
			steps, rest = append(steps, next), append(strings.Split(target, "/"), rest...)
			if filepath.IsAbs(target) {
				at = "/"
			}
			continue
		}
		if at = next; !exists(next) {
			break
		}
	}
	// A watched folder tells of its own going.
	return append(steps, filepath.Dir(at), at)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func watchFolders(watcher *fsnotify.Watcher, steps []string) {
	// The last but one is the folder of the last, and its own folder may be as busy as /tmp.
	var folders []string
	for _, step := range slices.Delete(slices.Clone(steps), len(steps)-2, len(steps)-1) {
		folders = append(folders, filepath.Dir(step))
	}
	for _, folder := range watcher.WatchList() {
		if !slices.Contains(folders, folder) {
			_ = watcher.Remove(folder) // it may be gone
		}
	}
	for _, folder := range folders {
		if err := watcher.Add(folder); err != nil {
			klog.ErrorS(err, "A folder on the way to the configuration file cannot be watched; SIGHUP has the file read again", "folder", folder)
		}
	}
}

func (f *Follower) reload() {
	before := f.State.Get()
	after := f.judge(before.File)
	if len(after.Applied) > 0 || after.Refused != before.Refused || !slices.Equal(after.NeedRestart, before.NeedRestart) {
		f.State.Set(after)
	}
}

// judge takes all of a file's live settings, or none.
func (f *Follower) judge(path string) State {
	state := State{File: path, Node: f.inForce.Node}
	file, err := Read(path)
	if err != nil {
		state.Refused = err.Error()
		return state
	}
	next, was, now := f.inForce, f.inForce.WithDefaults(), file.WithDefaults()
	for _, key := range Keys() {
		switch {
		case key.Section, slices.Contains(f.Overridden, key.Name):
		case !key.isSet(&was) && !key.isSet(&now), reflect.DeepEqual(key.in(&was).Interface(), key.in(&now).Interface()):
		case key.Live:
			key.in(&next).Set(key.in(&file))
			state.Applied = append(state.Applied, key.Name)
		default:
			state.NeedRestart = append(state.NeedRestart, key.Name)
		}
	}
	if len(state.Applied) > 0 {
		if err := f.Accept(next.Node); err != nil {
			return State{File: path, Node: f.inForce.Node, Refused: file.Locate(err).Error()}
		}
	}
	f.inForce, state.Node = next, next.Node
	return state
}
