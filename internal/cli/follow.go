//go:build linux && cgo

package cli

import (
	"context"
	"encoding/json"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/printable"
	"github.com/wherry-io/wherry/internal/service"
)

// newFollower returns nil if there is no file, or it is a pipe, which can be read only once.
func newFollower(path string, started config.File, overridden []string) *config.Follower {
	absolute, _ := filepath.Abs(path) // without one, there is no file below
	if info, err := os.Stat(absolute); err != nil || !info.Mode().IsRegular() || strings.HasPrefix(path, "/dev/fd/") || path == "/dev/stdin" {
		return nil
	}
	follower := config.NewFollower(absolute, started)
	follower.Overridden = overridden
	return follower
}

// giveEdits has a node take the edits that a follower finds and that its machine can follow.
func giveEdits(follower *config.Follower, machine *node.Config) {
	if follower == nil {
		return
	}
	machine.Edited = follower.State
	fixed := *machine
	follower.Accept = func(settings config.Node) error {
		fixed.Settings = settings
		return node.CheckSettings(fixed)
	}
}

// followFile runs a follower, which may be nil, and keeps its state where `wherry status` reads it.
func followFile(ctx context.Context, dir datadir.Dir, follower *config.Follower) (stop func()) {
	_ = os.Remove(dir.ConfigState()) // there is one only after a crash
	hangups := make(chan os.Signal, 1)
	// In a terminal, a hangup means that it was closed, and ends the process.
	if follower != nil && !hasTerminal() || service.Supervised() {
		signal.Notify(hangups, syscall.SIGHUP)
	}
	if follower == nil {
		return func() {}
	}
	record := func(state config.State) {
		text, _ := json.Marshal(state) // strings always can be
		if err := atomicfile.WriteVolatile(dir.ConfigState(), text, 0o600); err != nil {
			klog.ErrorS(err, "The state of the configuration file could not be recorded for `wherry status`")
		}
	}
	record(follower.State.Get())
	stopBoth := inBackground(ctx, func(ctx context.Context) { follower.Run(ctx, hangups) }, func(ctx context.Context) {
		follower.State.Follow(ctx, func(state config.State) {
			for _, notice := range state.Notices() {
				if notice.Warning {
					klog.Warning(notice.Message)
				} else {
					klog.Info(notice.Message)
				}
			}
			record(state)
		})
	})
	return func() {
		stopBoth()
		_ = os.Remove(dir.ConfigState()) // the next start removes it too
	}
}

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}

func inBackground(ctx context.Context, jobs ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, job := range jobs {
		running.Go(func() { job(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// configStatus shows how a running wherry stands to its file.
func configStatus(row printRow, dir datadir.Dir) {
	var state config.State
	if text, err := os.ReadFile(dir.ConfigState()); err != nil || json.Unmarshal(text, &state) != nil {
		return
	}
	switch {
	case state.Refused != "":
		row("Config", "%s is REFUSED, and the last good settings stay in force:", state.File)
		for line := range strings.Lines(state.Refused) {
			row("", "%s", printable.Line(strings.TrimSpace(line)))
		}
	case len(state.NeedRestart) > 0:
		row("Config", "%s, which needs a restart for %s", state.File, strings.Join(state.NeedRestart, ", "))
	default:
		row("Config", "%s, in force", state.File)
	}
}
