package backup

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/store"
)

// SnapshotPath is where a running server gives its administrator the objects of its embedded store.
const SnapshotPath = "/wherry/snapshot"

const (
	// maxLine is above the 3 MiB of an object, encrypted and in base64.
	maxLine = 8 << 20
	// maxUnpacked is more than fits in an etcd with its default quota.
	maxUnpacked = 4 << 30
	// maxRevision leaves room for resource versions to go on.
	maxRevision = 1 << 62
)

type summary struct {
	Revision uint64 `json:"revision"`
	Objects  int    `json:"objects"`
}

type object struct {
	Key     string `json:"key"`
	Expires int64  `json:"expires,omitempty"`
	Data    []byte `json:"data"`
}

// WriteSnapshot writes objects, which are in the order of their keys.
func WriteSnapshot(out io.Writer, snapshot store.Snapshot) error {
	encoder := json.NewEncoder(out)
	if err := encoder.Encode(summary{snapshot.Revision, len(snapshot.Objects)}); err != nil {
		return err
	}
	for _, value := range snapshot.Objects {
		if err := encoder.Encode(object{value.Key, value.Expires, value.Data}); err != nil {
			return err
		}
	}
	return nil
}

// ReadSnapshot reads what WriteSnapshot wrote.
func ReadSnapshot(in io.Reader) (store.Snapshot, error) { return newLines(in).snapshot() }

type lines struct {
	scanner *bufio.Scanner
	count   int
	bytes   int64
}

func newLines(in io.Reader) *lines {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, maxLine)
	return &lines{scanner: scanner}
}

// next never quotes a line, which may hold a Secret.
func (l *lines) next(into any) error {
	l.count++
	if !l.scanner.Scan() {
		return l.ended()
	}
	if l.bytes += int64(len(l.scanner.Bytes())); l.bytes > maxUnpacked {
		return fmt.Errorf("it unpacks to more than the limit of %d GiB", maxUnpacked>>30)
	}
	if json.Unmarshal(l.scanner.Bytes(), into) != nil {
		return damaged("its entry %d is unreadable", l.count)
	}
	return nil
}

func (l *lines) ended() error {
	switch err := l.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return damaged("its entry %d is larger than the limit of %d MiB", l.count, maxLine>>20)
	case err != nil:
		return damaged("its entry %d cannot be read (%v)", l.count, err)
	}
	return damaged("objects are missing from its end")
}

func (l *lines) snapshot() (store.Snapshot, error) {
	var said summary
	if err := l.next(&said); err != nil {
		return store.Snapshot{}, err
	}
	if said.Revision > maxRevision || said.Objects < 0 {
		return store.Snapshot{}, damaged("its revision or its count of objects is out of range")
	}
	snapshot, last := store.Snapshot{Revision: said.Revision}, ""
	for range said.Objects {
		var o object
		if err := l.next(&o); err != nil {
			return store.Snapshot{}, err
		}
		prefix, keyed := store.PrefixOf(o.Key)
		switch {
		case !keyed || strings.ContainsRune(o.Key, 0):
			return store.Snapshot{}, damaged("%.200q is not the key of an object", o.Key)
		case o.Key <= last:
			return store.Snapshot{}, damaged("the object %.200q is there twice, or out of order", o.Key)
		case o.Expires < 0 || !isObject(o.Data):
			return store.Snapshot{}, damaged("the object %.200q is unreadable", o.Key)
		}
		snapshot.Objects, last = append(snapshot.Objects, store.Value{Prefix: prefix, Key: o.Key, Data: o.Data, Expires: o.Expires}), o.Key
	}
	if l.count++; l.scanner.Scan() {
		return store.Snapshot{}, damaged("it holds more objects than it counts")
	} else if l.scanner.Err() != nil {
		return store.Snapshot{}, l.ended()
	}
	return snapshot, nil
}

// isObject knows the three forms in which one is stored: encrypted, protobuf and JSON.
func isObject(data []byte) bool {
	if envelope, isProtobuf := bytes.CutPrefix(data, []byte("k8s\x00")); isProtobuf {
		var unknown runtime.Unknown
		return unknown.Unmarshal(envelope) == nil && unknown.Kind != ""
	}
	return bytes.HasPrefix(data, []byte("k8s:enc:")) || bytes.HasPrefix(data, []byte("{")) && json.Valid(data)
}
