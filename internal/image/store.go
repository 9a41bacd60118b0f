// Package image is the node's store of container images, with their layers unpacked for overlayfs.
//
// Any number of processes may use one store. The folder holds:
//
//	index.json   the format version, and every image and layer; replaced whole, and read without a lock
//	l/N          a layer; it is on disk before the index names it
//	holds/NAME   a symbolic link whose target is the ID of the image that NAME uses
//	loaded/SUM   marks an archive that LoadFolder has loaded
//	tmp, trash   layers on their way in and out
//	index.lock   taken to change the index or to add a hold
//	work.lock    shared by loads and pulls; nothing is collected while one runs
package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/wherry-io/wherry/internal/image/hosts"
)

const (
	indexFile = "index.json"
	indexLock = "index.lock"
	workLock  = "work.lock"
	layersDir = "l" // short, since all of an image's layer paths share one page of mount options
	holdsDir  = "holds"
	loadedDir = "loaded"
	tmpDir    = "tmp"
	trashDir  = "trash"
)

// ErrNotFound is wrapped by errors about an image that the store, or a registry, does not have.
var ErrNotFound = hosts.ErrNotFound

// Image is an image that is ready to run.
type Image struct {
	ID      string   // sha256:..., the digest of its configuration
	Tags    []string // docker.io/library/busybox:latest
	Digests []string // docker.io/library/busybox@sha256:...
	Size    int64    // bytes in the files of its layers
	Config  v1.Config
	Pulled  bool     // it came only from registries, so it can be had again
	Layers  []string // folders for overlayfs, lowest first, none twice
}

// Progress is told how many bytes of a load or pull are done. The total is 0 while an archive
// is being read from a stream; the count then starts again, for the layers. Calls do not overlap.
type Progress func(done, total int64)

// Store is safe for concurrent use, and keeps no file open between calls.
type Store struct {
	dir        string
	limits     limits
	registries atomic.Pointer[hosts.Table]
	reached    atomic.Pointer[hosts.Table]
	cached     atomic.Pointer[snapshot]
}

// Open opens the store in dir and sweeps up after processes that died in it.
// The folder is made when the first image arrives.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{dir: dir, limits: defaultLimits()}
	if _, err := s.read(); err != nil {
		return nil, s.explain(err)
	}
	if _, err := os.Stat(s.path(workLock)); err == nil {
		_ = s.collectSoon() // a store that cannot be swept can still be read, and the next change reports why
	}
	return s, nil
}

// Find returns the image with a name, digest or ID; twelve digits of an ID are enough.
// An image that has lost its names is found by its ID for as long as it is held.
func (s *Store) Find(refOrID string) (Image, error) {
	idx, err := s.read()
	if err != nil {
		return Image{}, s.explain(err)
	}
	found, _, err := idx.find(refOrID)
	if err != nil {
		return Image{}, err
	}
	return s.image(idx, found), nil
}

// List returns the images that were loaded or pulled and not since removed or replaced, by ID.
func (s *Store) List() ([]Image, error) {
	idx, err := s.read()
	if err != nil {
		return nil, s.explain(err)
	}
	var images []Image
	for _, r := range idx.Images {
		if len(r.Names) > 0 {
			images = append(images, s.image(idx, r))
		}
	}
	return images, nil
}

// Remove takes a tag off its image. Given a digest it takes off the image's names in that repository,
// and given an ID all of them. Layers go once nothing names or holds them.
func (s *Store) Remove(refOrID string) error {
	if _, err := s.Find(refOrID); err != nil {
		return err
	}
	err := s.update(func(idx *index) error {
		found, name, err := idx.find(refOrID)
		if err != nil {
			return err
		}
		found.forget(name)
		return nil
	})
	if err == nil {
		err = s.collect()
	}
	return s.explain(err)
}

// Hold keeps an image's layers, whatever becomes of its names, until the holder is released.
// A holder has one image. The hold outlives the process, but does not wait for the disk.
func (s *Store) Hold(holder, imageID string) error {
	link, err := s.holdPath(holder)
	if err != nil {
		return err
	}
	if _, err := s.Find(imageID); err != nil {
		return err
	}
	unlock, err := lock(s.path(indexLock), shared)
	if err != nil {
		return s.explain(err)
	}
	defer unlock()
	// Only what is found under the lock is safe from a collection.
	img, err := s.Find(imageID)
	if err != nil {
		return err
	}
	err = os.Symlink(img.ID, link)
	if errors.Is(err, fs.ErrExist) {
		var held string
		if held, err = os.Readlink(link); err == nil && held != img.ID {
			return fmt.Errorf("%s already holds the image %s", holder, held)
		}
	}
	return s.explain(err)
}

// Release ends a hold, if there is one. Only the last holder of an image that has lost its names
// waits for the disk, for one write of the index.
func (s *Store) Release(holder string) error {
	link, err := s.holdPath(holder)
	if err != nil {
		return err
	}
	id, err := os.Readlink(link)
	if err == nil {
		err = os.Remove(link)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return s.explain(err)
	}
	idx, err := s.read()
	if err != nil {
		return s.explain(err)
	}
	if r := idx.byID(id); r != nil && len(r.Names) == 0 {
		return s.explain(s.collectSoon())
	}
	return nil
}

func (s *Store) holdPath(holder string) (string, error) {
	if holder == "" || holder == "." || holder == ".." || strings.Contains(holder, "/") {
		return "", fmt.Errorf("%q cannot hold an image: a holder's name must be fit for a file", holder)
	}
	return s.path(holdsDir, holder), nil
}

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.dir, filepath.Join(parts...))
}

// prepare makes the store's folders.
func (s *Store) prepare() error {
	if _, err := s.read(); err != nil {
		return err
	}
	for _, sub := range []string{layersDir, holdsDir, tmpDir, trashDir} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return fmt.Errorf("cannot keep images in %s: %w", s.dir, err)
		}
	}
	// Layers hold setuid programs and devices, which no other user may reach.
	if err := os.Chmod(s.dir, 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(s.path(indexFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The folder's own name, and its parent's, may be as fresh as the index.
	parent := filepath.Dir(s.dir)
	if err := errors.Join(syncPath(parent), syncPath(filepath.Dir(parent))); err != nil {
		return err
	}
	return s.update(func(*index) error { return nil })
}

// image returns a copy of a record that the caller may change.
func (s *Store) image(idx *index, r *record) Image {
	img := Image{ID: r.ID, Pulled: r.Pulled, Digests: slices.Clone(r.Digests), Config: *r.Config.DeepCopy()}
	for _, name := range r.Names {
		if name != r.ID && !isDigested(name) {
			img.Tags = append(img.Tags, name)
		}
	}
	for _, diffID := range slices.Backward(r.Layers) {
		l := idx.Layers[diffID]
		dir := s.path(layersDir, l.Dir)
		// overlayfs refuses a folder twice, and the upper use hides all of the lower.
		if slices.Contains(img.Layers, dir) {
			continue
		}
		img.Layers = append(img.Layers, dir)
		img.Size += l.Size
		if l.Opaque {
			break
		}
	}
	slices.Reverse(img.Layers)
	return img
}
