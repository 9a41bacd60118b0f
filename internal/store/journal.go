package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"hash/crc32"
	"io"

	bolt "go.etcd.io/bbolt"
)

// A bbolt commit takes two syncs and several pages. So a store in use appends commits to a journal, with one sync
// each, and moves them into its buckets when that is full. The journal is one large value in a bucket of its own,
// which bbolt never moves, and so the store stays one file. Closing the store removes it.
//
//	meta     "format"  2, while there is a journal
//	         "mark"    crc32(4) random(8), which begins each frame, and which no object can imitate
//	journal  "frames"  one page, and then frames from the start of the next, each at the start of a block
//
//	frame    mark(8) crc32(4) length(4) firstRevision(8) change...
//	change   deleted(1) length(4) and an entry as in the bucket of objects
const (
	journalFormat = 2

	journalBucket = "journal"
	framesKey     = "frames"
	markKey       = "mark"

	// blockSize keeps frames apart: a power cut may tear the whole of a block that is being written.
	blockSize        = 4096
	journalSize      = 1 << 20
	markSize         = 8
	frameHeaderSize  = markSize + 16
	changeHeaderSize = 5
	// commitsBeforeJournal spares a short run the cost of making one.
	commitsBeforeJournal = 64
)

// journal is the committer's own.
type journal struct {
	mark []byte
	// start is in the file, and used counts from there.
	start, used int64
	// pending are the changes that only the journal has.
	pending []*change
	// suspended is set from a failure until the buckets are known to be right again.
	suspended bool
	uncached  bool
	buffer    []byte
}

func addJournal(tx *bolt.Tx) error {
	frames, err := tx.CreateBucket([]byte(journalBucket))
	if err != nil {
		return err
	}
	if err := frames.Put([]byte(framesKey), make([]byte, journalSize+tx.DB().Info().PageSize)); err != nil {
		return err
	}
	mark := make([]byte, checksumSize+markSize)
	_, _ = rand.Read(mark) // it never fails
	if err := tx.Bucket([]byte(metaBucket)).Put([]byte(markKey), seal([]byte(markKey), mark)); err != nil {
		return err
	}
	return setFormat(tx, journalFormat)
}

func removeJournal(tx *bolt.Tx) error {
	if err := tx.DeleteBucket([]byte(journalBucket)); err != nil {
		return err
	}
	if err := tx.Bucket([]byte(metaBucket)).Delete([]byte(markKey)); err != nil {
		return err
	}
	return setFormat(tx, formatVersion)
}

// findJournal returns nil for a file that has none.
func findJournal(tx *bolt.Tx) (*journal, error) {
	meta, frames, pageSize := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(journalBucket)), tx.DB().Info().PageSize
	mark := meta.Get([]byte(markKey))
	if frames == nil && mark == nil {
		return nil, nil
	}
	if frames == nil || len(mark) != checksumSize+markSize || sealOf(mark) != checksum([]byte(markKey), mark) || len(frames.Get([]byte(framesKey))) != journalSize+pageSize {
		return nil, damaged("its journal is missing")
	}
	return &journal{mark: bytes.Clone(mark[checksumSize:]), start: (int64(frames.Root()) + 1) * int64(pageSize)}, nil
}

func (j *journal) suspend() {
	if j != nil {
		j.suspended = true
	}
}

// frame returns nil for changes that do not fit. It is valid until the next call.
func (j *journal) frame(changes []*change) []byte {
	frame := append(append(j.buffer[:0], j.mark...), make([]byte, 8)...)
	frame = binary.BigEndian.AppendUint64(frame, changes[0].revision)
	for _, c := range changes {
		r, deleted := c.after, byte(0)
		if r == nil {
			r, deleted = &record{key: c.before.key, revision: c.revision}, 1
		}
		size := recordHeaderSize + len(r.key) + len(r.value)
		if j.used+int64(len(frame)+changeHeaderSize+size) > journalSize {
			return nil
		}
		frame = appendRecord(binary.BigEndian.AppendUint32(append(frame, deleted), uint32(size)), c.table.prefix, r)
	}
	binary.BigEndian.PutUint32(frame[markSize+4:], uint32(len(frame)))
	binary.BigEndian.PutUint32(frame[markSize:], crc32.ChecksumIEEE(frame[markSize+4:]))
	// The kernel would have to read a block to change a part of it.
	frame = append(frame, make([]byte, wholeBlocks(len(frame))-len(frame))...)
	if cap(frame) <= journalSize/8 {
		j.buffer = frame
	}
	return frame
}

func wholeBlocks(size int) int { return (size + blockSize - 1) / blockSize * blockSize }

// took notes a frame that is on disk. Of what a change replaces, only its place is needed.
func (j *journal) took(frame []byte, changes ...*change) {
	j.used += int64(wholeBlocks(len(frame)))
	for _, c := range changes {
		kept := &change{table: c.table, revision: c.revision, after: c.after}
		if c.before != nil {
			kept.before = &record{key: c.before.key, revision: c.before.revision}
		}
		j.pending = append(j.pending, kept)
	}
}

// frameAt returns the sound frame at the start of data, if there is one. It may be from an earlier round.
func frameAt(data []byte) (frame []byte, firstRevision uint64) {
	if len(data) < frameHeaderSize {
		return nil, 0
	}
	length := int64(binary.BigEndian.Uint32(data[markSize+4:]))
	if length < frameHeaderSize || length > int64(len(data)) || binary.BigEndian.Uint32(data[markSize:]) != crc32.ChecksumIEEE(data[markSize+4:length]) {
		return nil, 0
	}
	return data[:length], binary.BigEndian.Uint64(data[markSize+8:])
}

// replay hands the changes after a revision to apply. A broken frame at the end
// is a commit that was never answered. One with later frames behind it is damage.
func (j *journal) replay(file io.ReaderAt, revision uint64, apply func(prefix string, r *record, deleted bool) *change) error {
	data := make([]byte, journalSize)
	if _, err := file.ReadAt(data, j.start); err != nil {
		return err
	}
	for {
		frame, first := frameAt(data[j.used:])
		if first != revision+1 || !bytes.HasPrefix(frame, j.mark) {
			break
		}
		var changes []*change
		for body := frame[frameHeaderSize:]; len(body) > 0; {
			if len(body) < changeHeaderSize || int64(binary.BigEndian.Uint32(body[1:])) > int64(len(body)-changeHeaderSize) {
				return damaged("its journal cannot be read")
			}
			end := changeHeaderSize + int(binary.BigEndian.Uint32(body[1:]))
			revision++
			prefix, r, err := decodeRecord(revisionKey(revision), body[changeHeaderSize:end])
			if err != nil {
				return err
			}
			changes, body = append(changes, apply(prefix, r, body[0] != 0)), body[end:]
		}
		j.took(frame, changes...)
	}
	for rest := data[j.used:]; ; rest = rest[1:] {
		at := bytes.Index(rest, j.mark)
		if at < 0 {
			return nil
		}
		rest = rest[at:]
		if _, first := frameAt(rest); first > revision {
			return damaged("a commit is missing from its journal")
		}
	}
}
