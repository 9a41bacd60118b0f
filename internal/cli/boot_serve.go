//go:build linux

package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/wherry-io/wherry/internal/boot/report"
	"github.com/wherry-io/wherry/internal/boot/serve"
	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/service"
)

func bootServeCommand() *cobra.Command {
	var (
		file  string
		force bool
		// edits are the flags, which are applied after the file.
		edits []func(*site.Site) error
	)
	command := &cobra.Command{
		Use:   "serve --interface NAME [FILE...]",
		Short: "Serve DHCP, DNS, Ignition configs and a balancer on one interface",
		Long: `Serve DHCP, DNS, Ignition configs and a TCP balancer on one interface, until interrupted.

It serves each FILE, and whatever "wherry boot stub" and "wherry boot node" put in the data folder, before or while
it runs. DHCP is on when there is a pool or a reservation. On a terminal, it shows a live table of the machines.`,
		Example: `  sudo wherry boot serve --interface eth1 --pool 192.0.2.100-192.0.2.199
  sudo wherry boot serve --interface eth1 --domain ocp.example.com --reserve 52:54:00:00:00:01=192.0.2.20,bootstrap \
    --record api --record api-int --record '*.apps' --balance 6443=bootstrap --balance 22623=bootstrap
  sudo wherry boot serve --config boot.yaml`,
		RunE: func(command *cobra.Command, configs []string) (err error) {
			settings := site.New()
			if file != "" {
				if settings, err = readBootSite(file); err != nil {
					return err
				}
			}
			for _, edit := range edits {
				if err := edit(settings); err != nil {
					return exitError{2, err}
				}
			}
			return serveBoot(command, settings, configs, force)
		},
	}
	flags := command.Flags()
	flags.StringVar(&file, "config", "", "a `file` of settings, which flags override or add to")
	flags.BoolVar(&force, "force", false, "serve DHCP even beside another DHCP server")
	for _, flag := range site.Flags() {
		declare := flags.Func
		if flag.Switch {
			declare = flags.BoolFunc
		}
		declare(flag.Name, flag.Usage, func(text string) error {
			edits = append(edits, func(s *site.Site) error { return flag.Set(s, text) })
			return nil
		})
	}
	return command
}

func serveBoot(command *cobra.Command, settings *site.Site, configs []string, force bool) error {
	// A mistake in the settings leaves no folder behind.
	_, addresses, err := site.FindInterface(settings.Interface)
	if err == nil {
		_, err = settings.Place(addresses)
	}
	if err != nil {
		return err
	}
	dir, err := bootDir(command, state.Make)
	if err != nil {
		return err
	}
	for _, path := range configs {
		f, err := readIgnition(path)
		if err == nil {
			_, err = dir.Publish(f.name, f.Text, f.source, "")
		}
		if err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	screen := &bootScreen{dir: dir, stale: make(chan struct{}, 1)}
	var showing sync.WaitGroup
	defer showing.Wait()
	defer stop()
	return serve.Run(ctx, serve.Config{Site: settings, Dir: dir, Force: force, Say: screen.say, Ready: func() {
		screen.say("Ready")
		if err := service.Ready(); err != nil {
			screen.say("warning: cannot tell systemd: " + err.Error())
		}
		if term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" {
			showing.Go(func() { screen.follow(ctx) })
		}
	}})
}

// bootScreen prints events. On a terminal, it keeps the table below them.
type bootScreen struct {
	dir   state.Dir
	stale chan struct{}

	mu sync.Mutex
	// table is what is on the screen, with no line that wraps.
	table string
}

// replace prints an event, if there is one, where the table was, and a table after it.
func (s *bootScreen) replace(event, table string) {
	if lines := strings.Count(s.table, "\n"); lines > 0 {
		fmt.Printf("\r\x1b[%dA\x1b[J", lines)
	}
	fmt.Fprint(os.Stderr, event)
	fmt.Print(table)
	s.table = table
}

func (s *bootScreen) say(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replace(time.Now().Format(time.TimeOnly)+" "+line+"\n", s.table)
	select {
	case s.stale <- struct{}{}:
	default:
	}
}

// follow redraws the table after each event, when a stub is made, when the window changes and when a lease ends.
func (s *bootScreen) follow(ctx context.Context) {
	var published <-chan fsnotify.Event
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		defer func() { _ = watcher.Close() }() // it only listened
		_ = watcher.Add(s.dir.FilesDir())      // without it, a new file shows at the next event
		published = watcher.Events
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	for ctx.Err() == nil {
		status, _ := report.Read(s.dir, time.Now()) // `boot status` tells of what is damaged
		width, height, _ := term.GetSize(int(os.Stdout.Fd()))
		s.mu.Lock()
		s.replace("", fitToScreen("\n"+status.String(), width, height))
		s.mu.Unlock()
		soonest := 24 * time.Hour
		for _, m := range status.Machines {
			if left := time.Until(m.Expires) + time.Second; left > 0 {
				soonest = min(soonest, left)
			}
		}
		select {
		case <-ctx.Done():
		case <-s.stale:
		case <-published:
		case <-resized:
		case <-time.After(soonest):
		}
		time.Sleep(100 * time.Millisecond) // a burst is drawn once
	}
}

// fitToScreen cuts text so that the cursor can get back to its start. A size of zero is unknown.
func fitToScreen(text string, width, height int) string {
	if width < 2 || height < 3 {
		width, height = 120, 50
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if len(lines) >= height {
		lines = append(lines[:height-2], "... `wherry boot status` shows the rest")
	}
	var fitted strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&fitted, "%.*s\n", width-1, line)
	}
	return fitted.String()
}
