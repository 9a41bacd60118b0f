//go:build unix

package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/wherry-io/wherry/internal/atomicfile"
)

// The lock is a POSIX record lock: the kernel says which process holds it, so a stale wherry.pid
// never gets a stranger signalled, and the processes that keep containers alive do not inherit it.

// ErrInUse means that another process runs a cluster from the folder.
var ErrInUse = errors.New("is in use")

// Lock is the right to run, stop or purge a cluster.
type Lock struct {
	dir  Dir
	file *os.File
}

// Lock takes the folder, or fails at once with ErrInUse.
func (d Dir) Lock() (*Lock, error) {
	file, err := os.OpenFile(d.lock(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, d.explain("write to", err)
	}
	if err = syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err == nil {
		return &Lock{d, file}, nil
	}
	_ = file.Close() // nothing was written
	if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EACCES) {
		return nil, d.explain("lock", err)
	}
	holder := "another wherry"
	if pid, _, _ := d.Holder(); pid > 0 {
		holder = fmt.Sprintf("a running wherry (process %d)", pid)
	}
	return nil, fmt.Errorf("the data folder %s %w by %s", d, ErrInUse, holder)
}

// Holder tells whether another process has the lock. Its pid is 0 if it is in another PID namespace.
// The holder itself must not ask: closing the file would release the lock.
func (d Dir) Holder() (pid int, held bool, err error) {
	file, err := os.Open(d.lock())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, d.explain("read", err)
	}
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	err = errors.Join(syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock), file.Close())
	return max(int(lock.Pid), 0), err == nil && lock.Type != syscall.F_UNLCK, d.explain("read", err)
}

// PublishPID writes wherry.pid, for scripts.
func (l *Lock) PublishPID() error {
	return l.dir.explain("write to", atomicfile.WriteVolatile(l.dir.PID(), fmt.Appendln(nil, os.Getpid()), 0o644))
}

func (l *Lock) Release() {
	_ = os.Remove(l.dir.PID()) // it may never have been written
	_ = l.file.Close()         // nothing was written
}
