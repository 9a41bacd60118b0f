//go:build unix

package store

import (
	"cmp"
	"errors"
	"os"
	"syscall"
)

// lock lasts until the handle is closed.
func lock(handle *os.File) error {
	err := syscall.Flock(int(handle.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

// sizeOf also tells whether the file still has a name.
func sizeOf(handle *os.File) (size int64, named bool, _ error) {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(handle.Fd()), &stat)
	return stat.Size, stat.Nlink > 0, err
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(folder.Sync(), folder.Close())
}
