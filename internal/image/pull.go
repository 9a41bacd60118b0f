package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/image/hosts"
)

// ErrDenied is wrapped by errors about a registry that wants credentials, or other ones.
var ErrDenied = hosts.ErrDenied

// Pull fetches an image from a mirror or its registry; auth may be nil. It always asks what the name
// stands for, and downloads only layers that the store lacks and that no other pull is downloading.
func (s *Store) Pull(ctx context.Context, ref string, auth authn.Authenticator, progress Progress) (Image, error) {
	normalized, err := Normalize(ref)
	if err != nil {
		return Image{}, err
	}
	if loaded, err := s.Find(normalized); err == nil && strings.HasSuffix(normalized, "@"+loaded.ID) {
		return loaded, nil // no registry knows an image by its ID
	}
	request := hosts.Request{Name: normalized, Silence: s.limits.silence, Hopeless: func(err error) bool { return isFull(err) || errors.Is(err, errNotRoot) }}
	if auth != nil {
		request.Credentials = []authn.Authenticator{auth}
	}
	var pulled []Image
	err = s.table().Try(ctx, request, func(from *hosts.Session) (err error) {
		pulled, err = s.admit(ctx, progress, func(in *intake) ([]*candidate, error) {
			in.remote = true
			c, err := discover(ctx, from)
			if err != nil {
				return nil, err
			}
			c.names = []string{normalized}
			return []*candidate{c}, nil
		})
		return err
	})
	if err != nil {
		return Image{}, s.explain(fmt.Errorf("cannot pull %s: %w", normalized, err))
	}
	return pulled[0], nil
}

// UseRegistries sets the mirrors and authorities of later pulls. After an error, the earlier ones stay.
func (s *Store) UseRegistries(settings map[string]config.Registry) error {
	registries, err := hosts.Read(settings)
	if err == nil {
		s.registries.Store(&registries)
	}
	return err
}

// CheckRegistries returns the error that UseRegistries would.
func CheckRegistries(settings map[string]config.Registry) error {
	_, err := hosts.Read(settings)
	return err
}

// Reach says how later pulls reach one registry, whatever the settings say of it.
func (s *Store) Reach(name string, host hosts.Host) { s.reached.Store(&hosts.Table{name: host}) }

func (s *Store) table() hosts.Table {
	all := hosts.Table{}
	for _, some := range []*hosts.Table{s.registries.Load(), s.reached.Load()} {
		if some != nil {
			maps.Copy(all, *some)
		}
	}
	return all
}

// DockerCredentials returns what `docker login` stored for an image's registry, or anonymous access.
func DockerCredentials(ctx context.Context, ref string) (authn.Authenticator, error) {
	normalized, err := Normalize(ref)
	if err != nil {
		return nil, err
	}
	target, err := name.ParseReference(normalized)
	if err != nil {
		return nil, err
	}
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, target.Context())
	if err != nil {
		return nil, printable(fmt.Errorf("cannot read the credentials for %s from Docker's configuration: %w", target.Context().Registry, err))
	}
	return auth, nil
}

func discover(ctx context.Context, from *hosts.Session) (*candidate, error) {
	top, err := from.Top(ctx)
	if err != nil {
		return nil, err
	}
	if len(top) > maxDocumentSize {
		return nil, fmt.Errorf("%w: its manifest is larger than %d MiB", errLimit, maxDocumentSize>>20)
	}
	r := &resolver{
		manifest: func(digest v1.Hash) opener {
			return func(ctx context.Context) (io.ReadCloser, error) {
				manifest, err := from.Manifest(ctx, digest.String())
				return io.NopCloser(bytes.NewReader(manifest)), err
			}
		},
		blob: func(digest v1.Hash) opener {
			return func(ctx context.Context) (io.ReadCloser, error) { return from.Blob(ctx, digest.String()) }
		},
	}
	c, err := r.parse(ctx, top, 0)
	if err != nil {
		return nil, err
	}
	c.manifest = digestOf(top).String()
	return c, nil
}
