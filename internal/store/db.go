// Package store keeps a cluster's objects, behind k8s.io/apiserver's storage.Interface.
//
// Every object is in memory, encoded, and reads and watches are served from there. One goroutine
// takes all the writes that are waiting, saves them with one sync, and only then shows
// them to readers. The file is read once, at start.
package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"
)

var (
	// ErrLocked means that another process has the store open.
	ErrLocked = errors.New("another process is using it")
	// ErrDamaged means that the file is cut short, altered, or no store at all. It is left as it is.
	ErrDamaged = errors.New("the file is damaged")
	// ErrNewerFormat means that a later release wrote the file. It is left as it is.
	ErrNewerFormat = errors.New("a newer wherry wrote it")

	errClosed = errors.New("the store is closed")
)

// firstRevision is that of an empty store. In the API, 0 stands for "any".
const firstRevision = 1

// DB holds the objects of all resources, under one revision counter.
type DB struct {
	file     *file // nil in memory mode
	writes   chan *write
	chores   chan func()     // for the committer to do between commits
	open     context.Context // ends with Close
	shutdown func() error
	expiries *btree.BTree[expiry] // the committer's own

	// mu guards the fields below and all tables. It is never held across I/O or decoding.
	mu        sync.RWMutex
	revision  uint64
	started   uint64 // the revision at Open, where history begins
	tables    map[string]*table
	resources uint64 // how many the Decorator has made
	limits    historyLimits
	history   historySize // of all tables
	aged      time.Time   // when old history was last looked for
	failure   error       // why the last commit failed
}

// Open opens the store in a file, and makes the file if there is none. Its folder must exist.
func Open(path string) (*DB, error) {
	db := newDB()
	f, err := openFile(path, db.load)
	if err != nil {
		return nil, err
	}
	db.file = f
	db.start(f.revision())
	return db, nil
}

// load makes a change that the file tells of.
func (db *DB) load(prefix string, r *record, deleted bool) *change {
	c := &change{table: db.table(prefix), revision: r.revision, after: r}
	if c.before = c.table.get(r.key); deleted {
		c.after = nil
	}
	db.replace(c.table, c.before, c.after)
	return c
}

// OpenMemory returns an empty store that lasts until Close.
func OpenMemory() *DB {
	db := newDB()
	db.start(firstRevision)
	return db
}

func newDB() *DB {
	return &DB{
		writes:   make(chan *write),
		chores:   make(chan func()),
		expiries: btree.New(treeDegree, expiry.before),
		tables:   map[string]*table{},
		limits:   historyLimits{historySize{changes: maxHistoryChanges, bytes: maxHistoryBytes}, maxHistoryAge},
	}
}

func (db *DB) start(revision uint64) {
	db.revision, db.started = revision, revision
	for _, t := range db.tables {
		t.floor = revision
	}
	open, cancel := context.WithCancel(context.Background())
	db.open = open
	var committer sync.WaitGroup
	committer.Go(db.commitUntilClosed)
	db.shutdown = sync.OnceValue(func() error {
		cancel()
		committer.Wait()
		if db.file == nil {
			return nil
		}
		return db.file.close(db.everything)
	})
}

// Close finishes the commit under way, ends all watches and releases the file. Later writes fail.
func (db *DB) Close() error { return db.shutdown() }

// Size returns the bytes in the file, or in memory mode those of the stored values.
func (db *DB) Size() int64 {
	if db.file != nil {
		return db.file.size.Load()
	}
	db.mu.RLock()
	defer db.mu.RUnlock()
	var size int64
	for _, t := range db.tables {
		size += t.bytes
	}
	return size
}

// Healthy returns why writes fail, or nil. It clears by itself once the disk takes writes again.
func (db *DB) Healthy() error {
	if db.open.Err() != nil {
		return errClosed
	}
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.failure
}

// table finds or makes the table for a key prefix. The caller holds mu.
func (db *DB) table(prefix string) *table {
	t := db.tables[prefix]
	if t == nil {
		t = newTable(prefix, db.started)
		db.tables[prefix] = t
	}
	return t
}

// replace puts one version of an object in the place of another. Either may be nil.
func (db *DB) replace(t *table, before, after *record) {
	if before != nil {
		t.bytes -= int64(len(before.value))
		if before.expires != 0 {
			db.expiries.Delete(expiry{t, before})
		}
	}
	if after == nil {
		t.records.Delete(before)
		return
	}
	t.records.ReplaceOrInsert(after)
	t.bytes += int64(len(after.value))
	if after.expires != 0 {
		db.expiries.ReplaceOrInsert(expiry{t, after})
	}
}
