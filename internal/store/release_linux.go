package store

import "syscall"

// releasePages drops bbolt's memory map from this process's resident memory, where it would be a
// second copy of every object. The pages stay in the kernel's cache.
func (f *file) releasePages() {
	if !f.touched {
		return
	}
	if f.touched = false; f.measure() != nil {
		return // a transaction could fault, and the next commit reports why
	}
	tx, err := f.bolt.Begin(false)
	if err != nil {
		return // there is no map
	}
	// Both failures are harmless: this is advice, and the transaction has changed nothing.
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, f.bolt.Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
	_ = tx.Rollback()
}
