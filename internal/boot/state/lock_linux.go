package state

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const lockFile = "serve.lock"

// Lock makes the caller the folder's one server, until it closes the result.
func (d Dir) Lock() (io.Closer, error) {
	file, err := os.OpenFile(d.join(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err == nil {
		return file, nil
	}
	_ = file.Close() // nothing was written
	if errors.Is(err, unix.EAGAIN) {
		return nil, fmt.Errorf("another wherry boot serve is running from %s", d)
	}
	return nil, fmt.Errorf("cannot lock %s: %w", d, err)
}

// Serving reports whether a server has the lock.
func (d Dir) Serving() bool {
	file, err := os.Open(d.join(lockFile))
	if err != nil {
		return false
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return errors.Join(unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock), file.Close()) == nil && lock.Type != unix.F_UNLCK
}
