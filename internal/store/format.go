package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	bolt "go.etcd.io/bbolt"
)

// The file is a bbolt database of two buckets, and at times a journal. Numbers are big-endian.
//
//	meta     "format"   the format version, in decimal
//	         "summary"  crc32(4) revision(8) total(8)
//	objects  revision(8)  crc32(4) expires(8) prefixLength(4) keyLength(4) key value
//
// Objects are keyed by revision so that a batch lands on neighbouring pages. bbolt has no checksums
// for data: each entry's covers its bbolt key and the rest of its value, and total, the sum of the
// objects' checksums, shows a missing or outdated one.
const (
	formatVersion = 1

	metaBucket    = "meta"
	objectsBucket = "objects"
	formatKey     = "format"
	summaryKey    = "summary"
	probeKey      = "probe" // in meta for a moment; its value means nothing

	checksumSize     = 4
	summarySize      = checksumSize + 16
	recordHeaderSize = checksumSize + 16
)

type summary struct{ revision, total uint64 }

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func checksum(key, entry []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, entry[checksumSize:])
}

func seal(key, entry []byte) []byte {
	binary.BigEndian.PutUint32(entry, checksum(key, entry))
	return entry
}

func sealOf(entry []byte) uint32 { return binary.BigEndian.Uint32(entry) }

func revisionKey(revision uint64) []byte { return binary.BigEndian.AppendUint64(nil, revision) }

func (s summary) encode() []byte {
	entry := make([]byte, checksumSize, summarySize)
	entry = binary.BigEndian.AppendUint64(entry, s.revision)
	return seal([]byte(summaryKey), binary.BigEndian.AppendUint64(entry, s.total))
}

func decodeSummary(entry []byte) (summary, error) {
	if len(entry) != summarySize || sealOf(entry) != checksum([]byte(summaryKey), entry) {
		return summary{}, damaged("its summary fails its checksum")
	}
	return summary{revision: binary.BigEndian.Uint64(entry[4:]), total: binary.BigEndian.Uint64(entry[12:])}, nil
}

func encodeRecord(prefix string, r *record) (key, entry []byte) {
	return revisionKey(r.revision), appendRecord(make([]byte, 0, recordHeaderSize+len(r.key)+len(r.value)), prefix, r)
}

func appendRecord(before []byte, prefix string, r *record) []byte {
	entry := append(before, make([]byte, checksumSize)...)
	entry = binary.BigEndian.AppendUint64(entry, uint64(r.expires))
	entry = binary.BigEndian.AppendUint32(entry, uint32(len(prefix)))
	entry = binary.BigEndian.AppendUint32(entry, uint32(len(r.key)))
	entry = append(append(entry, r.key...), r.value...)
	seal(revisionKey(r.revision), entry[len(before):])
	return entry
}

// decodeRecord copies what it returns.
func decodeRecord(key, entry []byte) (prefix string, r *record, err error) {
	if len(key) != 8 || len(entry) < recordHeaderSize || sealOf(entry) != checksum(key, entry) {
		return "", nil, damaged("an object fails its checksum")
	}
	prefixLength, keyLength := binary.BigEndian.Uint32(entry[12:]), binary.BigEndian.Uint32(entry[16:])
	body := entry[recordHeaderSize:]
	if prefixLength > keyLength || uint64(keyLength) > uint64(len(body)) {
		return "", nil, damaged("an object is shorter than its key")
	}
	r = &record{
		key:      string(body[:keyLength]),
		value:    slices.Clone(body[keyLength:]),
		revision: binary.BigEndian.Uint64(key),
		expires:  int64(binary.BigEndian.Uint64(entry[4:])),
	}
	return r.key[:prefixLength], r, nil
}

func setFormat(tx *bolt.Tx, version int) error {
	return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte(strconv.Itoa(version)))
}

func writeEmpty(tx *bolt.Tx) error {
	meta, err := tx.CreateBucket([]byte(metaBucket))
	if err != nil {
		return err
	}
	if _, err := tx.CreateBucket([]byte(objectsBucket)); err != nil {
		return err
	}
	if err := setFormat(tx, formatVersion); err != nil {
		return err
	}
	return meta.Put([]byte(summaryKey), summary{revision: firstRevision}.encode())
}

// readAll checks the content of a file and hands each object to found.
func readAll(tx *bolt.Tx, found func(prefix string, r *record)) (summary, error) {
	meta := tx.Bucket([]byte(metaBucket))
	if meta == nil {
		return summary{}, damaged("it has no format version")
	}
	switch version, err := strconv.Atoi(string(meta.Get([]byte(formatKey)))); {
	case err != nil || version < 1:
		return summary{}, damaged("it has no format version")
	case version > journalFormat:
		return summary{}, fmt.Errorf("%w: it has format %d and this release reads format %d; upgrade wherry", ErrNewerFormat, version, journalFormat)
	}
	stored, err := decodeSummary(meta.Get([]byte(summaryKey)))
	if err != nil {
		return summary{}, err
	}
	objects := tx.Bucket([]byte(objectsBucket))
	if objects == nil {
		return summary{}, damaged("its objects are missing")
	}
	var total uint64
	err = objects.ForEach(func(key, entry []byte) error {
		prefix, r, err := decodeRecord(key, entry)
		if err != nil {
			return err
		}
		total += uint64(sealOf(entry))
		found(prefix, r)
		return nil
	})
	if err == nil && total != stored.total {
		err = damaged("objects are missing or out of date")
	}
	return stored, err
}

// writeChanges applies changes to the objects, and returns the total that follows.
func writeChanges(objects *bolt.Bucket, total uint64, changes []*change) (uint64, error) {
	objects.FillPercent = 1 // keys only rise, so room left in a page would never be used
	for _, c := range changes {
		if c.before != nil {
			key := revisionKey(c.before.revision)
			entry := objects.Get(key)
			if len(entry) < recordHeaderSize {
				return 0, damaged("%s is missing from it", c.before.key)
			}
			total -= uint64(sealOf(entry))
			if err := objects.Delete(key); err != nil {
				return 0, err
			}
		}
		if c.after != nil {
			key, entry := encodeRecord(c.table.prefix, c.after)
			total += uint64(sealOf(entry))
			if err := objects.Put(key, entry); err != nil {
				return 0, err
			}
		}
	}
	return total, nil
}
