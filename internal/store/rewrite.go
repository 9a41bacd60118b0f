package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

// Value is an object as it is stored: encoded, then transformed. Data must not be changed.
type Value struct {
	// Prefix is that of its resource, with a slash at both ends. Key begins with it.
	Prefix, Key string
	Data        []byte
	// Expires is in Unix seconds; 0 is never.
	Expires int64
}

// Values yields every object.
func (db *DB) Values() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for _, c := range db.everything() {
			if !yield(Value{c.table.prefix, c.after.key, c.after.value, c.after.expires}) {
				return
			}
		}
	}
}

// Rewrite replaces the file with one that holds the current objects and nothing else: bbolt leaves
// old versions in its free pages. forms gives, by key, new bytes for objects whose content stays the
// same, and so do their revisions. A crash leaves the old file or the new. It is for the time before
// the store is served, since a write after forms was worked out would be undone.
func (db *DB) Rewrite(forms map[string][]byte) error {
	done := make(chan error, 1)
	select {
	case db.chores <- func() { done <- db.rewrite(forms) }:
		return <-done
	case <-db.open.Done():
		return errClosed
	}
}

func (db *DB) rewrite(forms map[string][]byte) error {
	all := db.everything()
	var changed []change
	for _, c := range all {
		if form, found := forms[c.after.key]; found {
			current := c.after
			c.after = &record{key: current.key, value: form, revision: current.revision, expires: current.expires}
			changed = append(changed, change{table: c.table, before: current, after: c.after})
		}
	}
	var unsynced error
	if db.file != nil {
		folder, err := db.file.replace(all, db.revision)
		if err != nil {
			return fmt.Errorf("cannot write the store %s anew, which takes room for a second copy; it is as it was: %w", db.file.path, withoutPath(err))
		}
		unsynced = syncFolder(folder)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for i := range changed {
		db.replace(changed[i].table, changed[i].before, changed[i].after)
	}
	return unsynced
}

// replace moves to a new file, which is locked before it takes the name. It returns the folder of that.
func (f *file) replace(all []*change, revision uint64) (folder string, err error) {
	target, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return "", err
	}
	// Only the holder of the lock comes here, so one name will do, and what a crash left is used up.
	handle, err := os.OpenFile(target+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", err
	}
	next, err := openBolt(handle)
	if err != nil {
		return "", cmp.Or(err, os.Remove(handle.Name()))
	}
	written, err := fill(next, all, revision)
	if err == nil {
		err = os.Rename(handle.Name(), target)
	}
	if err != nil {
		return "", errors.Join(err, next.Close(), os.Remove(handle.Name()))
	}
	_ = f.bolt.Close() // nothing in it is needed any more
	f.handle, f.bolt, f.summary, f.journal = handle, next, written, nil
	f.size.Store(0)
	_ = f.measure() // the next commit measures again, and reports
	return filepath.Dir(target), nil
}

// fill writes a whole store into an empty file.
func fill(db *bolt.DB, all []*change, revision uint64) (summary, error) {
	written := summary{revision: revision}
	err := db.Update(func(tx *bolt.Tx) (err error) {
		if err := writeEmpty(tx); err != nil {
			return err
		}
		if written.total, err = rewrite(tx, all); err != nil {
			return err
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(summaryKey), written.encode())
	})
	return written, err
}
