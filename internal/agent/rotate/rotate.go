//go:build linux

// Package rotate keeps container logs to a size.
package rotate

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// soonest is the time to the next look at a log that was quiet or has just been rotated, and may be flooded.
const soonest = 5 * time.Millisecond

// suffix is the time in the name of a rotated file.
const suffix = ".20060102-150405.000"

// Limits say how much of a log is kept.
type Limits struct {
	// Size is the size in bytes past which a log is rotated, and Files the number of files that are kept.
	Size  int64
	Files int
	// Every is the time between two looks at a log that grows slowly.
	Every time.Duration
}

// Rotator watches logs. A quiet one costs nothing, and a busy one a look now and then: each watch
// fires once, and is set again after the look.
type Rotator struct {
	limits atomic.Pointer[Limits]
	fd     int
	events *os.File

	mu    sync.Mutex
	armed map[int32]*log
}

type log struct {
	path    string
	reopen  func(context.Context) error
	watch   int32
	dropped bool
}

// New returns a rotator that starts to work, and is released, by Run.
func New(limits Limits) (*Rotator, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("watch container logs (raise the sysctl fs.inotify.max_user_instances): inotify_init", err)
	}
	r := &Rotator{fd: fd, events: os.NewFile(uintptr(fd), "inotify"), armed: map[int32]*log{}}
	r.SetLimits(limits)
	return r, nil
}

// SetLimits applies to each log when it is next written.
func (r *Rotator) SetLimits(limits Limits) { r.limits.Store(&limits) }

// Watch rotates a log until drop is called. reopen has its writer start a new file at path.
func (r *Rotator) Watch(path string, reopen func(context.Context) error) (drop func(), err error) {
	l := &log{path: path, reopen: reopen}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if l.dropped = true; r.armed[l.watch] == l {
			delete(r.armed, l.watch)
			_, _ = unix.InotifyRmWatch(r.fd, uint32(l.watch)) // it may just have fired
		}
	}, r.arm(l)
}

func (r *Rotator) arm(l *log) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.dropped || r.armed == nil {
		return nil
	}
	watch, err := unix.InotifyAddWatch(r.fd, l.path, unix.IN_MODIFY|unix.IN_ATTRIB|unix.IN_ONESHOT)
	if err != nil {
		return &os.PathError{Op: "watch", Path: l.path, Err: err}
	}
	l.watch = int32(watch)
	r.armed[l.watch] = l
	// What was written while no watch was set makes no event, but a change of time does.
	if info, err := os.Stat(l.path); err == nil && info.Size() >= r.limits.Load().Size {
		return os.Chtimes(l.path, time.Time{}, time.Now())
	}
	return nil
}

// Run rotates until ctx ends.
func (r *Rotator) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.armed = nil
		_ = r.events.Close() // it was only read
	})()
	buffer := make([]byte, 64<<10)
	for pause := soonest; ; {
		looked := time.Now()
		n, err := r.events.Read(buffer)
		if err != nil {
			return
		}
		every := r.limits.Load().Every
		if time.Since(looked) > every {
			pause = soonest
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		pause = min(2*pause, every)
		// Events on a file have no name, and so are all of one size.
		for event := range slices.Chunk(buffer[:n], unix.SizeofInotifyEvent) {
			if l := r.fired(int32(binary.NativeEndian.Uint32(event))); l != nil {
				rotated, err := r.rotate(ctx, l)
				if rotated {
					pause = soonest
				}
				if err := errors.Join(err, r.arm(l)); err != nil && ctx.Err() == nil && !errors.Is(err, os.ErrNotExist) {
					klog.FromContext(ctx).Error(err, "Could not rotate a container's log")
				}
			}
		}
	}
}

func (r *Rotator) fired(watch int32) *log {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.armed[watch]
	delete(r.armed, watch)
	return l
}

func (r *Rotator) rotate(ctx context.Context, l *log) (rotated bool, _ error) {
	info, err := os.Stat(l.path)
	if err != nil || info.Size() < r.limits.Load().Size {
		return false, err
	}
	dir, name := filepath.Split(l.path)
	older, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	older = slices.DeleteFunc(older, func(entry os.DirEntry) bool { return !strings.HasPrefix(entry.Name(), name+".") })
	// The names give the order, whatever the clock does.
	at := time.Now().UTC()
	if len(older) > 0 {
		if last, err := time.Parse(suffix, strings.TrimPrefix(older[len(older)-1].Name(), name)); err == nil && at.Sub(last) < time.Millisecond {
			at = last.Add(time.Millisecond)
		}
	}
	aside := l.path + at.Format(suffix)
	if err := os.Rename(l.path, aside); err != nil {
		return false, err
	}
	if err := l.reopen(context.WithoutCancel(ctx)); err != nil {
		// The writer still has the old file, so that is where the log is.
		return false, errors.Join(err, os.Rename(aside, l.path))
	}
	for _, entry := range older[:max(len(older)-(r.limits.Load().Files-2), 0)] {
		err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
	}
	return true, err
}
