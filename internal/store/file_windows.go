package store

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// lock lasts until the handle is closed. A lock here keeps others from reading, so it is on a byte
// that no store reaches, and that is not bbolt's.
func lock(handle *os.File) error {
	const now = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(handle.Fd()), now, 0, 1, 0, &windows.Overlapped{OffsetHigh: 1 << 30})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

// sizeOf finds a file named always: one that is open cannot be removed.
func sizeOf(handle *os.File) (size int64, named bool, _ error) {
	info, err := handle.Stat()
	if err != nil {
		return 0, false, err
	}
	return info.Size(), true, nil
}

// syncFolder has nothing to call: Windows does not flush folders.
func syncFolder(string) error { return nil }
