package store

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Snapshot is every object of a store at one moment.
type Snapshot struct {
	// Revision is not below the resource version of any of them.
	Revision uint64
	Objects  []Value
}

// Snapshot returns the objects in the order of their keys. Writes wait only while they are gathered, and nothing is copied.
func (db *DB) Snapshot() Snapshot {
	objects := slices.SortedFunc(db.Values(), func(a, b Value) int { return strings.Compare(a.Key, b.Key) })
	db.mu.RLock()
	defer db.mu.RUnlock()
	return Snapshot{db.revision, objects}
}

// PrefixOf returns the /GROUP/RESOURCE/ of an object's key, with /custom before it for a custom resource.
func PrefixOf(key string) (prefix string, valid bool) {
	slashes := 3
	if strings.HasPrefix(key, "/custom/") {
		slashes++
	}
	parts := strings.SplitAfterN(key, "/", slashes+1)
	if len(parts) <= slashes || parts[0] != "/" || slices.Contains(parts[1:], "/") || parts[slashes] == "" {
		return "", false
	}
	return key[:len(key)-len(parts[slashes])], true
}

// RevisionAfterRestore returns a revision above any that a client may hold, given the highest that is known.
// The lost cluster went on after its backup, and the backup may have been restored before. But no store makes a
// change each microsecond, so revisions that start from the time in microseconds stay behind it.
func RevisionAfterRestore(known uint64, now time.Time) uint64 {
	const leap = 1e9
	if clock := uint64(max(now.UnixMicro(), leap)); clock > known {
		return clock
	}
	return known + leap
}

// Write makes a store file that holds the given objects, with revisions above base. It overwrites path, and a crash leaves that damaged.
func Write(path string, objects []Value, base uint64) error {
	all, tables := make([]*change, len(objects)), map[string]*table{}
	for i, object := range objects {
		if tables[object.Prefix] == nil {
			tables[object.Prefix] = &table{prefix: object.Prefix}
		}
		revision := base + uint64(i) + 1
		all[i] = &change{table: tables[object.Prefix], revision: revision, after: &record{key: object.Key, value: object.Data, revision: revision, expires: object.Expires}}
	}
	var db *bolt.DB
	handle, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		db, err = openBolt(handle)
	}
	if err == nil {
		_, err = fill(db, all, base+uint64(len(all)))
		err = cmp.Or(err, db.Close())
	}
	if err != nil {
		_ = os.Remove(path) // the first error is the one to tell
		return fmt.Errorf("cannot write the store %s: %w", path, withoutPath(err))
	}
	return nil
}
