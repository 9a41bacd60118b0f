package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// probeSize is how much a disk must take to count as having room again.
const probeSize = 256 << 10

// file is the store on disk. But for size, only the committer uses it.
type file struct {
	path    string
	handle  *os.File // bolt's, and closed by it
	bolt    *bolt.DB
	summary summary  // of the buckets, as of the last commit that succeeded
	journal *journal // nil while there is none
	commits int      // to the buckets
	touched bool     // whether bbolt has run since its pages were released
	size    atomic.Int64
}

// openFile hands each stored object to found, and then each later change. It writes nothing to a file that exists.
func openFile(path string, found func(prefix string, r *record, deleted bool) *change) (*file, error) {
	handle, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err := createFile(path); err != nil {
			return nil, fmt.Errorf("cannot create the store %s: %w", path, withoutPath(err))
		}
		handle, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	f := &file{path: path, handle: handle}
	if err == nil {
		err = f.load(found)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the store %s: %w", path, withoutPath(err))
	}
	return f, nil
}

// withoutPath leaves the cause of a failed system call, for a message that names the file itself.
func withoutPath(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

func openBolt(handle *os.File) (*bolt.DB, error) {
	return bolt.Open(handle.Name(), 0, &bolt.Options{
		OpenFile:       func(string, int, fs.FileMode) (*os.File, error) { return handle, nil },
		NoFreelistSync: true, // start reads every page anyway
		FreelistType:   bolt.FreelistMapType,
		NoGrowSync:     true, // the commit's own sync covers the length of the file
		NoStatistics:   true,
	})
}

// createFile makes an empty store appear whole or not at all, so that a short file always means damage.
func createFile(path string) error {
	handle, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	err = fillEmpty(handle)
	if err == nil {
		// Unlike a rename, a link cannot replace the store of a process that came first.
		if err = os.Link(handle.Name(), path); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	if err := cmp.Or(err, os.Remove(handle.Name())); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

// fillEmpty closes the handle.
func fillEmpty(handle *os.File) error {
	db, err := openBolt(handle)
	if err != nil {
		return err
	}
	db.NoSync = true // nobody can see the file yet, so one sync at the end will do
	err = db.Update(writeEmpty)
	if err == nil {
		err = db.Sync()
	}
	return cmp.Or(err, db.Close())
}

// load closes the handle if it fails.
func (f *file) load(found func(prefix string, r *record, deleted bool) *change) error {
	err := f.lockAndCheck()
	if err != nil {
		return cmp.Or(err, f.handle.Close())
	}
	if f.bolt, err = openBolt(f.handle); err != nil {
		return err
	}
	err = f.bolt.View(func(tx *bolt.Tx) (err error) {
		if f.summary, err = readAll(tx, func(prefix string, r *record) { found(prefix, r, false) }); err == nil {
			f.journal, err = findJournal(tx)
		}
		return err
	})
	if f.touched = true; err == nil && f.journal != nil {
		err = f.journal.replay(f.handle, f.summary.revision, found)
	}
	if err != nil {
		return cmp.Or(err, f.bolt.Close())
	}
	return nil
}

func (f *file) lockAndCheck() error {
	if err := lock(f.handle); err != nil {
		return err
	}
	if err := f.measure(); err != nil {
		return err
	}
	return checkPages(f.handle, f.size.Load())
}

// measure notes the size of the file. It fails if the file was removed, where a write would be
// lost, or cut short, where bbolt would crash on its memory map.
func (f *file) measure() error {
	size, named, err := sizeOf(f.handle)
	switch {
	case err != nil:
		return err
	case !named:
		return errors.New("the file was removed or replaced while in use")
	case size < f.size.Load():
		return damaged("it was cut short while in use")
	}
	f.size.Store(size)
	return nil
}

func (f *file) update(edit func(*bolt.Tx) error) error {
	f.touched = true
	return f.write(func() error { return f.bolt.Update(edit) })
}

func (f *file) write(durably func() error) error {
	err := f.measure()
	if err == nil {
		err = durably()
	}
	if err == nil {
		err = f.measure()
	}
	if err != nil {
		return fmt.Errorf("cannot write to the store %s: %w", f.path, withoutPath(err))
	}
	return nil
}

// revision is that of the last commit.
func (f *file) revision() uint64 {
	if f.journal == nil || len(f.journal.pending) == 0 {
		return f.summary.revision
	}
	return f.journal.pending[len(f.journal.pending)-1].revision
}

// save returns once the changes would survive a power cut. everything gives the state before them.
func (f *file) save(changes []*change, everything func() []*change) error {
	if f.journal != nil && !f.journal.suspended && f.appendToJournal(changes) {
		return nil
	}
	err := f.saveInBuckets(changes, everything, nil)
	if f.commits++; err == nil && f.journal == nil && f.commits%commitsBeforeJournal == 0 {
		// Without room for a journal, the buckets do all the work.
		_ = f.update(addJournal)
		_ = f.bolt.View(func(tx *bolt.Tx) (err error) {
			f.journal, err = findJournal(tx)
			return err
		})
		f.journal.suspend() // until a commit that surely has it
	}
	return err
}

func (f *file) appendToJournal(changes []*change) (saved bool) {
	j := f.journal
	if !j.uncached {
		f.uncacheJournal()
		j.uncached = true
	}
	frame := j.frame(changes)
	if frame == nil || f.write(func() error {
		if _, err := f.handle.WriteAt(frame, j.start+j.used); err != nil {
			return err
		}
		return f.bolt.Sync()
	}) != nil {
		return false
	}
	j.took(frame, changes...)
	return true
}

// saveInBuckets empties the journal too. also, if not nil, is part of the same transaction.
func (f *file) saveInBuckets(changes []*change, everything func() []*change, also func(*bolt.Tx) error) error {
	next := summary{revision: f.revision() + uint64(len(changes)), total: f.summary.total}
	var pending []*change
	if f.journal.suspend(); f.journal != nil {
		pending = f.journal.pending
	}
	err := f.update(func(tx *bolt.Tx) (err error) {
		meta := tx.Bucket([]byte(metaBucket))
		// A commit that failed only at its last sync is in the file, though not in memory.
		if !bytes.Equal(meta.Get([]byte(summaryKey)), f.summary.encode()) {
			pending = nil
			if next.total, err = rewrite(tx, everything()); err != nil {
				return err
			}
		}
		if next.total, err = writeChanges(tx.Bucket([]byte(objectsBucket)), next.total, slices.Concat(pending, changes)); err != nil {
			return err
		}
		if also != nil {
			err = also(tx)
		}
		return cmp.Or(err, meta.Put([]byte(summaryKey), next.encode()))
	})
	if err != nil {
		return err
	}
	if f.summary = next; f.journal != nil {
		f.journal.used, f.journal.pending, f.journal.suspended = 0, nil, false
	}
	return nil
}

func rewrite(tx *bolt.Tx, all []*change) (total uint64, err error) {
	if err := tx.DeleteBucket([]byte(objectsBucket)); err != nil {
		return 0, err
	}
	objects, err := tx.CreateBucket([]byte(objectsBucket))
	if err != nil {
		return 0, err
	}
	slices.SortFunc(all, func(a, b *change) int { return cmp.Compare(a.revision, b.revision) })
	return writeChanges(objects, 0, all)
}

// probe finds out whether the disk takes writes.
func (f *file) probe() error {
	size := int64(probeSize)
	if f.journal != nil {
		size += 2 * f.journal.used // the next write must first empty it
	}
	err := f.update(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(metaBucket)).Put([]byte(probeKey), make([]byte, size))
	})
	if err != nil {
		return err
	}
	return f.update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Delete([]byte(probeKey)) })
}

func (f *file) close(everything func() []*change) error {
	if f.journal != nil {
		_ = f.saveInBuckets(nil, everything, removeJournal) // on a full disk the journal stays, and is read at the next start
	}
	return f.bolt.Close()
}
