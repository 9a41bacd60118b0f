//go:build !linux

package store

// releasePages leaves bbolt's memory map to the kernel.
func (*file) releasePages() {}

func (*file) uncacheJournal() {}
