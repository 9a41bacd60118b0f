package image

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/wherry-io/wherry/internal/atomicfile"
)

const formatVersion = 1

// headSize is enough of the index file to include its revision.
const headSize = 64

type index struct {
	Version   int              `json:"version"`
	Revision  string           `json:"revision"`  // random at each write; inode numbers and times repeat
	LastLayer uint64           `json:"lastLayer"` // numbers layer folders, so that no name is used twice
	Images    []*record        `json:"images"`    // by ID
	Layers    map[string]layer `json:"layers"`    // by diff ID
}

type record struct {
	ID string `json:"id"`
	// Names keep the image: its tags, the digests it was asked for by, or its ID if it came with no name.
	Names []string `json:"names,omitempty"`
	// Digests only find it, or an image whose tag has moved on would stay for ever.
	Digests []string  `json:"digests,omitempty"`
	Layers  []string  `json:"layers"`
	Config  v1.Config `json:"config"`
	// Pulled is false once any archive has held the image.
	Pulled bool `json:"pulled,omitempty"`
}

type layer struct {
	Dir    string   `json:"dir"`
	Size   int64    `json:"size"`
	Opaque bool     `json:"opaque,omitempty"` // it hides all below it, which overlayfs cannot mark on a root
	Blobs  []string `json:"blobs,omitempty"`  // digests that were seen to unpack to it
}

type snapshot struct {
	head  [headSize]byte
	index *index
}

// read returns the current index, which the caller must not change. It parses only a revision it has not seen.
func (s *Store) read() (*index, error) {
	f, err := os.Open(s.path(indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return &index{}, nil
	} else if err != nil {
		return nil, err
	}
	defer closeQuietly(f)
	var head [headSize]byte
	if _, err := f.ReadAt(head[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if cached := s.cached.Load(); cached != nil && cached.head == head {
		return cached.index, nil
	}
	var data bytes.Buffer
	if _, err := data.ReadFrom(f); err != nil {
		return nil, err
	}
	idx, err := s.parseIndex(data.Bytes())
	if err != nil {
		return nil, err
	}
	s.cached.Store(&snapshot{head, idx})
	return idx, nil
}

func (s *Store) parseIndex(data []byte) (*index, error) {
	idx := &index{}
	// The version is decoded even when the other fields have changed their types.
	err := json.Unmarshal(data, idx)
	if idx.Version > formatVersion {
		return nil, fmt.Errorf("the images in %s have format %d, and this wherry knows only format %d: use a newer wherry",
			s.dir, idx.Version, formatVersion)
	}
	if err == nil {
		err = idx.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): stop the cluster, delete %s and load the images again",
			s.path(indexFile), err, s.dir)
	}
	return idx, nil
}

func (idx *index) check() error {
	if idx.Version != formatVersion {
		return errors.New("it has no format version")
	}
	for _, r := range idx.Images {
		if r == nil {
			return errors.New("an image is null")
		}
		for _, diffID := range r.Layers {
			if _, err := strconv.ParseUint(idx.Layers[diffID].Dir, 36, 64); err != nil {
				return fmt.Errorf("the layer %q has no folder", diffID)
			}
		}
	}
	return nil
}

// update changes the index, and returns once the change would survive a power cut.
func (s *Store) update(change func(*index) error) error {
	unlock, err := lock(s.path(indexLock), exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	idx, err := s.draft()
	if err != nil {
		return err
	}
	if err := change(idx); err != nil {
		return err
	}
	return s.write(idx)
}

// draft returns a copy of the index to change and write. The caller has the index lock.
func (s *Store) draft() (*index, error) {
	current, err := s.read()
	if err != nil {
		return nil, err
	}
	idx := &index{LastLayer: current.LastLayer, Layers: map[string]layer{}}
	for diffID, l := range current.Layers {
		l.Blobs = slices.Clone(l.Blobs)
		idx.Layers[diffID] = l
	}
	for _, r := range current.Images {
		copied := *r
		copied.Names, copied.Digests = slices.Clone(r.Names), slices.Clone(r.Digests)
		idx.Images = append(idx.Images, &copied)
	}
	return idx, nil
}

func (s *Store) write(idx *index) error {
	idx.Version, idx.Revision = formatVersion, rand.Text()
	data, err := json.Marshal(idx)
	if err != nil {
		return err
	}
	return s.withReserve(int64(len(data)), func() error {
		return atomicfile.Write(s.path(indexFile), data, 0o600)
	})
}

func (idx *index) byID(id string) *record {
	for _, r := range idx.Images {
		if r.ID == id {
			return r
		}
	}
	return nil
}

// find returns an image, and the name or whole ID that it was found by.
func (idx *index) find(refOrID string) (*record, string, error) {
	if r := idx.byID(refOrID); r != nil {
		return r, r.ID, nil
	}
	name, invalid := Normalize(refOrID)
	if invalid == nil {
		for _, r := range idx.Images {
			if slices.Contains(r.Names, name) || len(r.Names) > 0 && slices.Contains(r.Digests, name) {
				return r, name, nil
			}
		}
		// An image that was loaded has no digest, and an image stream pins it as NAME@ID.
		if _, id, pinned := strings.Cut(name, "@"); pinned && idx.byID(id) != nil {
			return idx.byID(id), name, nil
		}
	}
	prefix, isID := idPrefix(refOrID)
	if !isID {
		if invalid != nil {
			return nil, "", invalid
		}
		return nil, "", fmt.Errorf("%w: %s", ErrNotFound, name)
	}
	var found *record
	for _, r := range idx.Images {
		if !strings.HasPrefix(r.ID, prefix) {
			continue
		}
		if found != nil {
			return nil, "", fmt.Errorf("the IDs of several images start with %s: give more digits", refOrID)
		}
		found = r
	}
	if found == nil {
		return nil, "", fmt.Errorf("%w: %s", ErrNotFound, refOrID)
	}
	return found, found.ID, nil
}

// add enters an image whose layers are in the index, and takes its names from any other image.
func (idx *index) add(c *candidate, pulled bool) {
	for _, other := range idx.Images {
		other.Names = slices.DeleteFunc(other.Names, func(name string) bool { return slices.Contains(c.names, name) })
	}
	r := idx.byID(c.id)
	if r == nil {
		r = &record{ID: c.id, Config: c.config, Pulled: true}
		for _, l := range c.layers {
			r.Layers = append(r.Layers, l.diffID.String())
		}
		idx.Images = append(idx.Images, r)
		slices.SortFunc(idx.Images, func(a, b *record) int { return strings.Compare(a.ID, b.ID) })
	}
	r.Pulled = r.Pulled && pulled
	for _, name := range c.names {
		if isDigested(name) {
			r.Digests = union(r.Digests, name)
		}
		if c.manifest != "" {
			r.Digests = union(r.Digests, repository(name)+"@"+c.manifest)
		}
	}
	r.Names = slices.DeleteFunc(union(r.Names, c.names...), func(name string) bool { return name == r.ID })
	if len(r.Names) == 0 {
		r.Names = []string{r.ID}
	}
}

// forget drops what find returned as the image's name, and the digests that no name is left for.
func (r *record) forget(name string) {
	r.Names = slices.DeleteFunc(r.Names, func(other string) bool {
		return name == r.ID || name == other || isDigested(name) && repository(name) == repository(other)
	})
	r.Digests = slices.DeleteFunc(r.Digests, func(digest string) bool {
		return !slices.ContainsFunc(r.Names, func(other string) bool { return repository(digest) == repository(other) })
	})
}

func union(set []string, more ...string) []string {
	set = slices.Concat(set, more)
	slices.Sort(set)
	return slices.Compact(set)
}
