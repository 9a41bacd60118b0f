package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

func TestRestartKeepsTheRevisionAndForgetsHistory(t *testing.T) {
	path := storePath(t)
	db := openAt(t, path)
	p := podsIn(t, db, "/pods")
	old := p.set("ns/a", "")
	p.set("ns/b", "")
	paged := storage.Everything
	paged.Limit = 1
	paged.Continue = p.list(paged).Continue
	p.set("ns/c", "")
	last := p.remove("ns/c")
	check(t, db.Close())

	db = openAt(t, path)
	p = podsIn(t, db, "/pods")
	expectEvents(t, p.watchFrom("", old, storage.Everything), "ERROR 410")
	expectEvents(t, podsIn(t, db, "/empty").watchFrom("", old, storage.Everything), "ERROR 410")
	if err := p.GetList(t.Context(), "/pods", storage.ListOptions{Recursive: true, Predicate: paged}, &example.PodList{}); !apierrors.IsResourceExpired(err) {
		t.Errorf("a paged list from before the restart gives %v", err)
	}
	upToDate := p.watchFrom("", last, storage.Everything)
	p.set("ns/d", "")
	expectEvents(t, upToDate, "ADDED ns/d@6=")

	files, err := os.ReadDir(filepath.Dir(path))
	check(t, err)
	info, err := files[0].Info()
	check(t, err)
	if len(files) != 1 || info.Mode() != 0o600 || info.Size() != db.Size() {
		t.Errorf("got %d files, the first with mode %s and %d bytes; want one private file of %d", len(files), info.Mode(), info.Size(), db.Size())
	}
}

func TestOnlyOneOfManyOpensANewStore(t *testing.T) {
	path := storePath(t)
	opened := make(chan *DB)
	for range 8 {
		go func() {
			db, err := Open(path)
			if err != nil && !errors.Is(err, ErrLocked) {
				t.Error(err)
			}
			opened <- db
		}()
	}
	count := 0
	for range 8 {
		if db := <-opened; db != nil {
			closeAtEnd(t, db)
			count++
		}
	}
	if count != 1 {
		t.Errorf("%d opened the store", count)
	}
}

// sample returns a file with branches, overflow pages and free pages, and the state it holds.
func sample(t testing.TB) (data []byte, state []string) {
	path := storePath(t)
	db := openAt(t, path)
	p := podsIn(t, db, "/pods")
	for i := range 40 {
		p.set(fmt.Sprint("ns/p", i%30), strings.Repeat("x", i*i*4))
	}
	p.remove("ns/p20")
	state = p.state()
	check(t, db.Close())
	data, err := os.ReadFile(path)
	check(t, err)
	return data, state
}

// openAltered requires that a file is left as it is, and either refused or read as the state.
func openAltered(t *testing.T, path string, data []byte, state []string) error {
	t.Helper()
	check(t, os.WriteFile(path, data, 0o600))
	db, refusal := Open(path)
	switch {
	case refusal == nil:
		got := podsIn(t, db, "/pods").state()
		check(t, db.Close())
		if !slices.Equal(got, state) {
			t.Fatal("the file opened with other content")
		}
	case !errors.Is(refusal, ErrDamaged) && !errors.Is(refusal, ErrNewerFormat) || !strings.Contains(refusal.Error(), path):
		t.Fatalf("the error does not name the file and its fault: %v", refusal)
	}
	after, err := os.ReadFile(path)
	check(t, err)
	if !bytes.Equal(after, data) {
		t.Fatal("the file was written to")
	}
	check(t, os.Remove(path))
	return refusal
}

func TestShortOrForeignFileIsRefused(t *testing.T) {
	data, state := sample(t)
	path := storePath(t)
	files := [][]byte{[]byte("kind: Config\n"), make([]byte, len(data)), data[:1], data[:len(data)-1]}
	for size := 0; size < len(data); size += 2048 {
		files = append(files, data[:size])
	}
	for _, file := range files {
		if err := openAltered(t, path, file, state); !errors.Is(err, ErrDamaged) {
			t.Errorf("a file of %d bytes gives %v", len(file), err)
		}
	}
}

// Damage to an unused byte does no harm, so the test is that none goes unnoticed and changes the state.
func TestDamageIsRefusedOrHarmless(t *testing.T) {
	data, state := sample(t)
	path, pageSize := storePath(t), os.Getpagesize()
	random := rand.New(rand.NewPCG(1, 0))
	refused := 0
	try := func(damage func(file []byte)) {
		file := slices.Clone(data)
		damage(file)
		if openAltered(t, path, file, state) != nil {
			refused++
		}
	}
	for page := 0; page < len(data); page += pageSize {
		try(func(file []byte) { clear(file[page:][:pageSize]) })
		try(func(file []byte) { copy(file[page:][8:pageSize], data[random.IntN(len(data)/pageSize)*pageSize+8:]) })
		try(func(file []byte) { file[page+random.IntN(pageSize)] ^= 1 << random.IntN(8) })
		for offset := range 96 {
			try(func(file []byte) { file[page+offset] ^= 1 << random.IntN(8) })
		}
	}
	if refused == 0 {
		t.Error("no damage was refused")
	}
}

func FuzzOpen(f *testing.F) {
	data, state := sample(f)
	f.Add(uint(16), []byte{0})
	f.Add(uint(3*4096+8), []byte{1, 0, 255, 255})
	f.Fuzz(func(t *testing.T, offset uint, damage []byte) {
		file := slices.Clone(data)
		copy(file[offset%uint(len(file)):], damage)
		_ = openAltered(t, storePath(t), file, state) // a refusal is as good as the right state
	})
}

func TestSoundBoltFileWithWrongContentIsRefused(t *testing.T) {
	data, state := sample(t)
	for name, test := range map[string]struct {
		edit func(*bolt.Tx) error
		want error
	}{
		"newer format": {func(tx *bolt.Tx) error {
			return errors.Join(tx.DeleteBucket([]byte(objectsBucket)), tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte("3")))
		}, ErrNewerFormat},
		"another program's": {func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte(metaBucket)) }, ErrDamaged},
		"object missing":    {func(tx *bolt.Tx) error { return tx.Bucket([]byte(objectsBucket)).Delete(revisionKey(41)) }, ErrDamaged},
	} {
		path := storePath(t)
		check(t, os.WriteFile(path, data, 0o600))
		raw, err := bolt.Open(path, 0, nil)
		check(t, err)
		check(t, errors.Join(raw.Update(test.edit), raw.Close()))
		edited, err := os.ReadFile(path)
		check(t, err)
		if err := openAltered(t, path, edited, state); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

// The bytes are spelled out because files in use have them: a change needs another format version.
func TestRecordFormatIsFixed(t *testing.T) {
	key, entry := encodeRecord("/p/", &record{key: "/p/a", value: []byte("v"), revision: 2, expires: 3})
	if got, want := fmt.Sprintf("%x %x", key, entry), "0000000000000002 f7fc4713000000000000000300000003000000042f702f6176"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFileRemovedOrCutWhileInUseFailsWrites(t *testing.T) {
	for want, harm := range map[string]func(string) error{
		"removed":   os.Remove,
		"cut short": func(path string) error { return os.Truncate(path, 3*int64(os.Getpagesize())) },
	} {
		path := storePath(t)
		db := openAt(t, path)
		p := podsIn(t, db, "/pods")
		p.set("ns/a", "")
		before := p.state()
		check(t, harm(path))
		if _, err := p.trySet("ns/b", ""); err == nil || !strings.Contains(err.Error(), want) || db.Healthy() == nil {
			t.Errorf("%s: the write gives %v and health %v", want, err, db.Healthy())
		}
		if got := p.state(); !slices.Equal(got, before) {
			t.Errorf("%s: reads give %q", want, got)
		}
	}
}

// A commit whose last sync fails is reported as failed, and yet is in the file.
func TestFailedCommitThatReachedTheFileIsUndone(t *testing.T) {
	path := storePath(t)
	db := openAt(t, path)
	p := podsIn(t, db, "/pods")
	p.set("ns/a", "")
	a, revision := p.current(p.key("ns/a"))
	behind := &file{handle: db.file.handle, bolt: db.file.bolt, summary: db.file.summary}
	check(t, behind.save([]*change{
		{table: p.table, revision: revision + 1, before: a},
		{table: p.table, revision: revision + 2, after: &record{key: p.key("ns/ghost"), value: a.value, revision: revision + 2}},
	}, nil))
	p.set("ns/b", "")
	check(t, db.Close())

	if got, want := podsIn(t, openAt(t, path), "/pods").state(), []string{"ns/a@2=", "ns/b@3=", "revision 3"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
