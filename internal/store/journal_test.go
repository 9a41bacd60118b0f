package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

// crashed returns what a crash would leave of an open store.
func crashed(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func reopened(t *testing.T, data []byte) ([]string, error) {
	path := storePath(t)
	check(t, os.WriteFile(path, data, 0o600))
	db, err := Open(path)
	if err != nil {
		if !bytes.Equal(crashed(t, path), data) {
			t.Error("a file that is refused was written to")
		}
		return nil, err
	}
	state := podsIn(t, db, "/pods").state()
	check(t, db.Close())
	// What the journal had is now in the buckets.
	db = openAt(t, path)
	if again := podsIn(t, db, "/pods").state(); !slices.Equal(again, state) || db.file.journal != nil {
		t.Error("a second start differs, or still has the journal")
	}
	return state, db.Close()
}

func journaling(t *testing.T, path string) (*DB, pods) {
	db := openAt(t, path)
	p := podsIn(t, db, "/pods")
	for i := range commitsBeforeJournal + 2 {
		p.set("ns/first", fmt.Sprint(i))
	}
	if db.file.journal == nil || db.file.journal.used == 0 {
		t.Fatal("the journal is not in use")
	}
	return db, p
}

func TestACrashAfterAnyCommitKeepsIt(t *testing.T) {
	path, random := storePath(t), rand.New(rand.NewPCG(1, 2))
	db, p := journaling(t, path)
	commits := db.file.commits
	for i := range 120 {
		name := fmt.Sprint("ns/p", random.IntN(6))
		if p.set(name, strings.Repeat("x", i+random.IntN(4)*random.IntN(40_000))); random.IntN(4) == 0 {
			p.remove(name)
		}
		if got, err := reopened(t, crashed(t, path)); err != nil || !slices.Equal(got, p.state()) {
			t.Fatalf("after write %d: %v, or other content", i, err)
		}
	}
	if db.file.commits < commits+2 {
		t.Error("the journal never came round")
	}
}

func TestATornLastCommitIsDroppedAndAnEarlierOneIsDamage(t *testing.T) {
	path := storePath(t)
	db, p := journaling(t, path)
	p.set("ns/a", "answered")
	answered, j := p.state(), *db.file.journal
	p.set("ns/b", "under way")
	data := crashed(t, path)
	for at := int64(0); at < db.file.journal.used; at += 7 {
		if frame, _ := frameAt(data[j.start+at/blockSize*blockSize:]); at%blockSize >= int64(len(frame)) {
			continue // nothing is kept between frames
		}
		altered := slices.Clone(data)
		altered[j.start+at] ^= 4
		switch got, err := reopened(t, altered); {
		case at < j.used && !errors.Is(err, ErrDamaged):
			t.Fatalf("damage at %d gives %v", at, err)
		case at >= j.used && !slices.Equal(got, answered):
			t.Fatalf("a tear at %d gives %q, %v", at, got, err)
		}
	}
	altered := slices.Clone(data)
	clear(altered[j.start+j.used/blockSize*blockSize:][:blockSize])
	if got, err := reopened(t, altered); !slices.Equal(got, answered) {
		t.Errorf("a tear of the whole block gives %q, %v", got, err)
	}
	altered = slices.Clone(data)
	for at := 0; at < len(data); at += os.Getpagesize() {
		if found := bytes.Index(data[at:][:os.Getpagesize()], j.mark); found >= 0 && (int64(at) < j.start || int64(at) >= j.start+journalSize) {
			altered[at+found]++
		}
	}
	if _, err := reopened(t, altered); !errors.Is(err, ErrDamaged) {
		t.Errorf("another mark gives %v", err)
	}
}

func FuzzJournal(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 1, 0})
	f.Add(appendRecord([]byte{1, 0, 0, 0, recordHeaderSize + 2}, "/", &record{key: "/a", revision: 1}))
	f.Fuzz(func(t *testing.T, changes []byte) {
		j := journal{mark: []byte("12345678")}
		// The frame is sound, or no search would get past its checksum.
		frame := slices.Concat(j.mark, make([]byte, 4), binary.BigEndian.AppendUint32(nil, uint32(frameHeaderSize+len(changes))), revisionKey(1), changes)
		binary.BigEndian.PutUint32(frame[markSize:], crc32.ChecksumIEEE(frame[markSize+4:]))
		err := j.replay(bytes.NewReader(append(frame, make([]byte, journalSize)...)), 0, func(_ string, r *record, _ bool) *change { return &change{after: r} })
		if err != nil && !errors.Is(err, ErrDamaged) || err == nil && len(changes) > 0 && len(frame) <= journalSize && len(j.pending) == 0 {
			t.Errorf("got %d changes, %v", len(j.pending), err)
		}
	})
}

func TestOnlyAFileWithAJournalNeedsANewerRelease(t *testing.T) {
	format := func(path string) (version string) {
		raw, err := bolt.Open(path, 0, nil)
		check(t, err)
		check(t, errors.Join(raw.View(func(tx *bolt.Tx) error {
			version = string(tx.Bucket([]byte(metaBucket)).Get([]byte(formatKey)))
			return nil
		}), raw.Close()))
		return version
	}
	path, copied := storePath(t), storePath(t)
	db, _ := journaling(t, path)
	check(t, errors.Join(os.WriteFile(copied, crashed(t, path), 0o600), db.Close()))
	if open, closed := format(copied), format(path); open != "2" || closed != "1" {
		t.Errorf("got the format %s while open, and %s once closed", open, closed)
	}
}

func TestAFullDiskLosesNothingOfTheJournal(t *testing.T) {
	folder := smallDisk(t)
	path := filepath.Join(folder, "store.db")
	db, p := journaling(t, path)
	makeRoom := fillDisk(t, folder, 0)
	for i := 0; db.Healthy() == nil; i++ {
		if _, err := p.trySet(fmt.Sprint("ns/p", i), strings.Repeat("x", 100_000)); err == nil && i > journalSize/100_000 {
			t.Fatal("writes never fail")
		}
	}
	state := p.state()
	check(t, db.Close())
	makeRoom()
	if got, err := reopened(t, crashed(t, path)); err != nil || !slices.Equal(got, state) {
		t.Errorf("%v, or other content", err)
	}
}
