//go:build linux

package imageregistry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/describe"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// pushTime is how long what was uploaded waits for a tag to hold it, and an upload for its next byte.
const pushTime = time.Hour

// blobs is a folder of layers, configurations and manifests, each named by its SHA-256 sum. The API says
// whose they are, so the folder has no index, and a file that is in it is whole.
type blobs struct {
	whole, partial string
	spare          func(capacity int64) int64
	// begun is signalled by each upload, which may be left for the sweeper.
	begun chan struct{}

	mutex   sync.Mutex
	uploads map[string]*upload
	// fresh holds when each blob was sent to a repository whose stream may not hold it yet.
	fresh map[link]time.Time
}

type link struct {
	repo   repository
	digest digest
}

func openBlobs(dir string, spare func(int64) int64) (*blobs, error) {
	b := &blobs{
		whole: filepath.Join(dir, "sha256"), partial: filepath.Join(dir, "uploads"), spare: spare,
		begun: make(chan struct{}, 1), uploads: map[string]*upload{}, fresh: map[link]time.Time{},
	}
	if err := errors.Join(os.RemoveAll(b.partial), os.MkdirAll(b.partial, 0o700), os.MkdirAll(b.whole, 0o700), syncPath(dir), syncPath(filepath.Dir(dir))); err != nil {
		return nil, fmt.Errorf("the registry's folder cannot be used: %w", err)
	}
	return b, nil
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (b *blobs) path(d digest) (string, error) {
	if openshift.ImageDigest(string(d)) != nil {
		return "", fs.ErrNotExist
	}
	return filepath.Join(b.whole, strings.TrimPrefix(string(d), "sha256:")), nil
}

func (b *blobs) open(d digest, offset int64) (_ io.ReadCloser, size int64, _ error) {
	path, err := b.path(d)
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	if size, err = file.Seek(0, io.SeekEnd); err == nil {
		_, err = file.Seek(offset, io.SeekStart)
	}
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, size, nil
}

// document reads what may be a manifest, and just enough of a larger blob for it to be refused as one.
func (b *blobs) document(d string) ([]byte, error) {
	file, _, err := b.open(digest(d), 0)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, describe.MaxDocument+1))
	return data, errors.Join(err, file.Close())
}

// touch keeps a blob from the sweeper for as long as a push may take.
func (b *blobs) touch(d digest) (size int64, _ error) {
	path, err := b.path(d)
	if err != nil {
		return 0, err
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), os.Chtimes(path, time.Time{}, time.Now())
}

func (b *blobs) grant(repo repository, d digest) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.fresh[link{repo, d}] = time.Now()
}

func (b *blobs) isFresh(repo repository, d digest) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return time.Since(b.fresh[link{repo, d}]) < pushTime
}

// sweepUnused sweeps when an Image goes, and when what was too young to go is so no more, until ctx ends.
func (b *blobs) sweepUnused(ctx context.Context, source *live.Source) {
	gone := make(chan struct{}, 1)
	source.Follow(openshift.Image.Resource())
	defer source.Subscribe(openshift.Image.Resource(), func(change plan.Change) {
		if change.New == nil {
			latest.Wake(gone)
		}
	})()
	if source.Sync(ctx, openshift.Image.Resource()) != nil {
		return
	}
	latest.Wake(gone)
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-b.begun:
			if again == nil {
				again = time.After(pushTime)
			}
		case <-again:
			again = nil
			latest.Wake(gone)
		case <-gone:
			waiting, err := b.sweep(source, time.Now())
			if err != nil {
				klog.FromContext(ctx).Error(err, "The image registry could not remove what it no longer needs")
			}
			if again == nil && (waiting || err != nil) {
				again = time.After(pushTime)
			}
		}
	}
}

// sweep removes the blobs that no Image is made of, and the uploads that were given up. It reports whether any may yet go.
func (b *blobs) sweep(v view.View, now time.Time) (waiting bool, _ error) {
	images, complete := openshift.Image.List(v, "")
	files, err := os.ReadDir(b.whole)
	if !complete || err != nil {
		return true, err
	}
	used := map[string]bool{}
	for _, image := range images {
		for _, blob := range streams.BlobsOf(image) {
			used[strings.TrimPrefix(blob, "sha256:")] = true
		}
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	maps.DeleteFunc(b.fresh, func(_ link, sent time.Time) bool { return now.Sub(sent) >= pushTime })
	b.dropStale(now)
	waiting = len(b.fresh)+len(b.uploads) > 0
	for _, file := range files {
		if used[file.Name()] {
			continue
		}
		if info, unread := file.Info(); unread == nil && now.Sub(info.ModTime()) >= pushTime {
			err = errors.Join(err, os.Remove(filepath.Join(b.whole, file.Name())))
		} else {
			waiting = true
		}
	}
	return waiting, err
}
