//go:build linux && cgo

package monitor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/footprint"
)

// The names under which the binary is run again as a helper. They are what ps shows.
const (
	Name      = "wherry-monitor"
	PauseName = "wherry-pause"
)

// listenerDescriptor is the monitor's socket, which is already listening when it starts.
const listenerDescriptor = 3

// trimDelay is how long after its last request the monitor hands free memory back.
const trimDelay = 500 * time.Millisecond

// startsPerCPU keeps the processors busy while some starts wait for the kernel. More at once would
// only make each later, and leave the monitor with more threads.
const startsPerCPU = 4

// longestTurn keeps starts that hang from holding up the others.
const longestTurn = 2 * time.Second

type server struct {
	trim *time.Timer
	idle chan struct{}
	// turns has an entry for each container being started.
	turns chan struct{}

	mu         sync.Mutex
	containers map[string]*running
	// busy counts connections and containers.
	busy int
}

// Main is the monitor. It returns when it has neither a container nor a client.
func Main() error {
	// Caught, not ignored: containers would inherit that.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGPIPE)
	rename(Name)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // needs CAP_SYS_RESOURCE
	runtime.GOMAXPROCS(min(runtime.NumCPU(), 4))
	logrus.SetLevel(logrus.ErrorLevel)

	if err := closeInherited(); err != nil {
		return err
	}
	socket := os.NewFile(listenerDescriptor, "socket")
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	closeAll(socket)
	s := &server{
		trim:       time.AfterFunc(trimDelay, footprint.Trim),
		idle:       make(chan struct{}, 1),
		turns:      make(chan struct{}, startsPerCPU*runtime.NumCPU()),
		containers: map[string]*running{},
	}
	go s.accept(listener.(*net.UnixListener))
	<-s.idle
	return nil
}

// closeInherited closes what wherry's own caller left open, such as a lock or a pipe, which the
// monitor would otherwise hold for as long as a container runs.
func closeInherited() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > listenerDescriptor {
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				_ = unix.Close(fd) // nothing of ours was written to it
			}
		}
	}
	return err
}

// rename keeps "killall wherry" from reaching a helper.
func rename(name string) {
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // the old name does no other harm
}

func (s *server) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			// Out of descriptors or memory, which is no reason to abandon the containers.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.mu.Lock()
		s.busy++
		s.mu.Unlock()
		go func() {
			defer s.release()
			client := link{conn}
			defer client.close()
			if err := s.serve(client); err != nil {
				_ = send(client, reply{Error: err.Error()}) // the client may be gone
			}
		}()
	}
}

func (s *server) release() {
	s.trim.Reset(trimDelay)
	s.mu.Lock()
	if s.busy--; s.busy == 0 {
		// The lock is kept, so that nothing begins while the process ends.
		s.idle <- struct{}{}
		return
	}
	s.mu.Unlock()
}

func (s *server) serve(client link) error {
	asked, files, err := receive[request](client)
	if err != nil {
		return err
	}
	closeAll(files...)
	if asked.Version != protocolVersion {
		return fmt.Errorf("the container monitor speaks version %d, not %d", protocolVersion, asked.Version)
	}
	switch asked.Operation {
	case opHold:
		if err := send(client, reply{}); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, client)
		return err
	case opStart:
		c := s.hold(asked.Container, func(c *running) {
			s.awaitTurn(c)
			c.launch(asked.JoinPID)
		})
		<-c.settled
		return send(client, reply{State: c.current()})
	case opWatch:
		return watch(client, s.hold(asked.Container, (*running).adopt))
	case opAttach:
		c, err := s.find(asked.Container.ID)
		if err != nil {
			return err
		}
		return c.attach(client, asked.Stdin)
	case opReopenLog:
		c, err := s.find(asked.Container.ID)
		if err == nil {
			err = c.log.reopen()
		}
		if err != nil {
			return err
		}
		return send(client, reply{})
	case opExec:
		return execute(client, asked)
	case opPause:
		process, err := startPause()
		if err != nil {
			return err
		}
		return send(client, reply{State: State{Start: &Start{At: time.Now(), Process: process}}})
	}
	return fmt.Errorf("the container monitor does not know the request %q", asked.Operation)
}

// hold returns the container. If it is not held yet, life takes it from there to its exit.
func (s *server) hold(container Container, life func(*running)) *running {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.containers[container.ID]; c != nil {
		return c
	}
	c := newRunning(container)
	s.containers[c.ID] = c
	s.busy++
	go func() {
		defer s.release()
		life(c)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.containers, c.ID)
	}()
	return c
}

func (s *server) awaitTurn(c *running) {
	s.turns <- struct{}{}
	go func() {
		select {
		case <-c.settled:
		case <-time.After(longestTurn):
		}
		<-s.turns
	}()
}

func (s *server) find(id string) (*running, error) {
	s.mu.Lock()
	c := s.containers[id]
	s.mu.Unlock()
	if c != nil {
		<-c.settled
		if c.current().Exit == nil {
			return c, nil
		}
	}
	return nil, errNotRunning
}

var errNotRunning = errors.New("the container is not running")

// watch sends the container's state once it has started or failed to, and again when it has ended.
func watch(client link, c *running) error {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_, _ = client.Read(make([]byte, 1)) // a watcher says nothing more
	}()
	for _, reached := range []chan struct{}{c.settled, c.ended} {
		select {
		case <-gone:
			return nil
		case <-reached:
		}
		state := c.current()
		if err := send(client, reply{State: state}); err != nil {
			return err
		}
		if state.Exit != nil {
			c.markTold()
			break
		}
	}
	return nil
}
