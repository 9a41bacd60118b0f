//go:build linux

package imageregistry

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"cuelabs.dev/go/oci/ociregistry"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/latest"
)

const (
	maxBlob = 32 << 30
	// maxUploads is for each project, so that one cannot keep the others from pushing.
	maxUploads = 256
	// roomCheck is how many bytes an upload writes between two looks at the disk.
	roomCheck = 8 << 20
)

// upload is a blob on its way in. It belongs to one request at a time, which has it from begin or resume until Close.
type upload struct {
	blobs *blobs
	repo  repository
	id    string
	sum   hash.Hash
	size  int64
	// roomUpTo is the size at which the disk is next looked at.
	roomUpTo int64
	// file is nil between requests. blobs.mutex guards setting it, and idleSince.
	file      *os.File
	idleSince time.Time
}

// chunk is one request's hold on an upload. The library still asks for the size after Close.
type chunk struct {
	*upload
	closed bool
	size   int64
}

func (u *upload) path() string { return filepath.Join(u.blobs.partial, u.id) }

func (b *blobs) begin(repo repository) (*chunk, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.dropStale(time.Now())
	begun := 0
	for _, other := range b.uploads {
		if other.repo.namespace == repo.namespace {
			begun++
		}
	}
	if begun >= maxUploads {
		return nil, refusal(ociregistry.ErrTooManyRequests, "the project %s has %d unfinished uploads; one that is given up ends after %s", repo.namespace, begun, pushTime)
	}
	u := &upload{blobs: b, repo: repo, id: rand.Text(), sum: sha256.New()}
	var err error
	if u.file, err = os.OpenFile(u.path(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	b.uploads[u.id] = u
	latest.Wake(b.begun)
	return &chunk{upload: u}, nil
}

// resume takes an offset below 1 for none: the library gives 0 when the client says nothing.
func (b *blobs) resume(repo repository, id string, offset int64) (_ *chunk, err error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	u := b.uploads[id]
	switch {
	case u == nil || u.repo != repo:
		return nil, ociregistry.ErrBlobUploadUnknown
	case u.file != nil:
		return nil, refusal(ociregistry.ErrRangeInvalid, "another request is writing to this upload")
	case offset > 0 && offset != u.size:
		return nil, refusal(ociregistry.ErrRangeInvalid, "the upload has %d bytes, and this part starts at %d", u.size, offset)
	}
	if u.file, err = os.OpenFile(u.path(), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return nil, err
	}
	return &chunk{upload: u, size: u.size}, nil
}

// dropStale needs the mutex held.
func (b *blobs) dropStale(now time.Time) {
	for id, u := range b.uploads {
		if u.file == nil && now.Sub(u.idleSince) >= pushTime {
			delete(b.uploads, id)
			_ = os.Remove(u.path()) // the next start empties the folder
		}
	}
}

// put stores a blob that comes in one piece.
func (b *blobs) put(repo repository, d digest, body io.Reader) (descriptor, error) {
	c, err := b.begin(repo)
	if err != nil {
		return descriptor{}, err
	}
	if _, err := io.Copy(c, body); err != nil {
		return descriptor{}, errors.Join(err, c.Cancel())
	}
	return c.Commit(d)
}

func (c *chunk) ID() string     { return c.id }
func (c *chunk) Size() int64    { return c.size }
func (c *chunk) ChunkSize() int { return 1 }

// Write ends the upload if it fails, so that what cannot be finished takes no room.
func (c *chunk) Write(p []byte) (n int, err error) {
	if err = c.makeRoom(c.size + int64(len(p))); err == nil {
		n, err = c.file.Write(p)
	}
	if err != nil {
		_ = c.Cancel() // the first failure is the one to tell
		return n, err
	}
	c.sum.Write(p)
	c.size += int64(n)
	c.upload.size = c.size
	return n, nil
}

func (u *upload) makeRoom(size int64) error {
	if size > maxBlob {
		return refusal(ociregistry.ErrSizeInvalid, "a layer may have at most %d GiB", maxBlob>>30)
	}
	if size <= u.roomUpTo {
		return nil
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(u.blobs.partial, &disk); err != nil {
		return err
	}
	if free := int64(disk.Bavail) * int64(disk.Bsize); free-roomCheck < u.blobs.spare(int64(disk.Blocks)*int64(disk.Bsize)) {
		full := errors.New("the registry's disk is nearly full, and the rest is kept for the node's pods: delete tags, or make room")
		return ociregistry.NewHTTPError(full, http.StatusInsufficientStorage, nil, nil)
	}
	u.roomUpTo = size + roomCheck
	return nil
}

func (c *chunk) Close() error { return c.release(false) }

func (c *chunk) Cancel() error { return errors.Join(c.release(true), os.RemoveAll(c.path())) }

func (c *chunk) release(over bool) error {
	if c.closed {
		return nil
	}
	c.blobs.mutex.Lock()
	defer c.blobs.mutex.Unlock()
	if over {
		delete(c.blobs.uploads, c.id)
	}
	file := c.file
	c.closed, c.file, c.idleSince = true, nil, time.Now()
	return file.Close()
}

// Commit returns once the blob would survive a power cut. The upload is over, however it ends.
func (c *chunk) Commit(announced digest) (descriptor, error) {
	defer func() { _ = c.Cancel() }() // the file has been moved, or a failure is being told
	if got := digest(fmt.Sprintf("sha256:%x", c.sum.Sum(nil))); got != announced {
		return descriptor{}, refusal(ociregistry.ErrDigestInvalid, "what was uploaded is %s, not %s", got, announced)
	}
	path, err := c.blobs.path(announced)
	if err == nil {
		err = c.file.Sync()
	}
	if err == nil {
		c.blobs.mutex.Lock() // the sweeper may be about to remove an older copy
		err = os.Rename(c.path(), path)
		c.blobs.mutex.Unlock()
	}
	if err == nil {
		err = syncPath(c.blobs.whole)
	}
	if err != nil {
		return descriptor{}, err
	}
	c.blobs.grant(c.repo, announced)
	return descriptor{MediaType: blobType, Digest: announced, Size: c.size}, nil
}
