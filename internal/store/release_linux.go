package store

import (
	"syscall"

	"golang.org/x/sys/unix"
)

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

// uncacheJournal has the kernel forget the large pages in which it cached the journal when that was
// written or read whole. A commit of one block would dirty all of such a page.
func (f *file) uncacheJournal() {
	f.releasePages()
	page := int64(f.bolt.Info().PageSize)
	_ = unix.Fadvise(int(f.handle.Fd()), f.journal.start-page, journalSize+2*page, unix.FADV_DONTNEED) // it is advice
}
