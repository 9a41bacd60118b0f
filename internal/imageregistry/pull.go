//go:build linux

package imageregistry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"slices"

	"cuelabs.dev/go/oci/ociregistry"
	"github.com/distribution/reference"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/describe"
	"github.com/wherry-io/wherry/internal/image/hosts"
	"github.com/wherry-io/wherry/internal/image/pullsecret"
)

const blobType = "application/octet-stream"

type (
	digest     = ociregistry.Digest
	descriptor = ociregistry.Descriptor
)

// registry is what the protocol is served from. What it leaves to Funcs is answered as unsupported.
type registry struct {
	*ociregistry.Funcs
	cluster    cluster
	blobs      *blobs
	registries func() map[string]config.Registry
}

type content struct {
	io.Reader
	io.Closer
	described descriptor
}

func (c content) Descriptor() descriptor { return c.described }

// locate tells whether a repository has a digest: on this disk, or at the source of an imported image. The files are shared
// by all repositories, so being on the disk is not enough: it must have been pushed to this one, or tagged into it.
func (r *registry) locate(ctx context.Context, repo repository, d digest) (local bool, imported *holding, _ error) {
	if r.blobs.isFresh(repo, d) {
		return true, nil, nil
	}
	held, err := r.cluster.holdingOf(ctx, repo, string(d))
	if held != nil && streams.Pushed(held.event) {
		return true, nil, nil
	}
	return false, held, err
}

func (r *registry) find(ctx context.Context, name string, d digest) (repo repository, local bool, imported *holding, err error) {
	if repo, err = r.cluster.permit(ctx, streams.PullVerb, name); err == nil {
		local, imported, err = r.locate(ctx, repo, d)
	}
	return repo, local, imported, err
}

// atSource asks the registry from which an image was imported, with the project's pull secrets.
func (r *registry) atSource(ctx context.Context, repo repository, held *holding, attempt func(*hosts.Session) error) error {
	name, err := reference.ParseDockerRef(held.event.DockerImageReference)
	if err != nil {
		return err
	}
	table, err := hosts.Read(r.registries())
	if err != nil {
		return err
	}
	secrets, err := r.cluster.pullSecrets(ctx, repo)
	if err != nil {
		return err
	}
	request := hosts.Request{Name: name.String(), Credentials: pullsecret.Among(name, secrets), Insecure: held.insecure, Discreet: true, Silence: silence}
	if err := table.Try(ctx, request, attempt); err != nil {
		return refusal(ociregistry.ErrManifestUnknown, "the image was imported from %s, and is not to be had there: %v", name.Name(), err)
	}
	return nil
}

func lost(kind ociregistry.Error, d digest, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return refusal(kind, "%s is no longer on the registry's disk: push the image again", d)
	}
	return err
}

func (r *registry) GetBlob(ctx context.Context, name string, d digest) (ociregistry.BlobReader, error) {
	return r.GetBlobRange(ctx, name, d, 0, -1)
}

func (r *registry) GetBlobRange(ctx context.Context, name string, d digest, from, to int64) (ociregistry.BlobReader, error) {
	repo, local, imported, err := r.find(ctx, name, d)
	var blob io.ReadCloser
	var size int64
	switch {
	case err != nil:
	case local:
		blob, size, err = r.blobs.open(d, from)
		err = lost(ociregistry.ErrBlobUnknown, d, err)
	case imported != nil && !imported.manifest:
		err = r.atSource(ctx, repo, imported, func(source *hosts.Session) (err error) {
			if size, err = source.BlobSize(ctx, string(d)); err == nil {
				blob, err = source.Blob(ctx, string(d))
			}
			return err
		})
		if err == nil {
			_, _ = io.CopyN(io.Discard, blob, from) // the next read meets the same failure
		}
	default:
		err = ociregistry.ErrBlobUnknown
	}
	if err != nil {
		return nil, err
	}
	if to < 0 {
		to = size
	}
	return content{io.LimitReader(blob, to-from), blob, descriptor{MediaType: blobType, Digest: d, Size: size}}, nil
}

// ResolveBlob denies the layers of imported images, or a client would leave them out of a push that builds on one.
func (r *registry) ResolveBlob(ctx context.Context, name string, d digest) (descriptor, error) {
	_, local, _, err := r.find(ctx, name, d)
	if err != nil {
		return descriptor{}, err
	}
	if local {
		if size, err := r.blobs.touch(d); !errors.Is(err, fs.ErrNotExist) {
			return descriptor{MediaType: blobType, Digest: d, Size: size}, err
		}
	}
	return descriptor{}, ociregistry.ErrBlobUnknown
}

func (r *registry) GetManifest(ctx context.Context, name string, d digest) (ociregistry.BlobReader, error) {
	repo, local, imported, err := r.find(ctx, name, d)
	var data []byte
	switch {
	case err != nil:
	case local:
		data, err = r.blobs.document(string(d))
		err = lost(ociregistry.ErrManifestUnknown, d, err)
	case imported != nil && imported.manifest:
		err = r.atSource(ctx, repo, imported, func(source *hosts.Session) (err error) {
			data, err = source.Manifest(ctx, string(d))
			return err
		})
	default:
		err = refusal(ociregistry.ErrManifestUnknown, "the ImageStream %s holds no image %s", repo, d)
	}
	if err != nil {
		return nil, err
	}
	manifest, err := describe.Parse(data)
	if err != nil {
		return nil, refusal(ociregistry.ErrManifestUnknown, "%v", err)
	}
	return content{bytes.NewReader(data), io.NopCloser(nil), descriptor{MediaType: string(manifest.MediaType), Digest: d, Size: int64(len(data))}}, nil
}

func (r *registry) GetTag(ctx context.Context, name, tag string) (ociregistry.BlobReader, error) {
	repo, err := r.cluster.permit(ctx, streams.PullVerb, name)
	if err != nil {
		return nil, err
	}
	stream, err := r.cluster.stream(ctx, repo)
	if err != nil {
		return nil, err
	} else if stream == nil {
		return nil, refusal(ociregistry.ErrNameUnknown, "there is no ImageStream %s", repo)
	}
	switch head := streams.Head(stream, tag); {
	case head == nil:
		return nil, refusal(ociregistry.ErrManifestUnknown, "the ImageStream %s has no image for the tag %s", repo, tag)
	case !streams.InRegistry(head):
		return nil, refusal(ociregistry.ErrManifestUnknown, "the tag %s only names the image %s, which was neither pushed nor imported from a registry", tag, head.DockerImageReference)
	default:
		return r.GetManifest(ctx, name, digest(head.Image))
	}
}

func described(manifest ociregistry.BlobReader, err error) (descriptor, error) {
	if err != nil {
		return descriptor{}, err
	}
	return manifest.Descriptor(), manifest.Close()
}

func (r *registry) ResolveManifest(ctx context.Context, name string, d digest) (descriptor, error) {
	return described(r.GetManifest(ctx, name, d))
}

func (r *registry) ResolveTag(ctx context.Context, name, tag string) (descriptor, error) {
	return described(r.GetTag(ctx, name, tag))
}

func (r *registry) Tags(ctx context.Context, name, after string) iter.Seq2[string, error] {
	repo, err := r.cluster.permit(ctx, streams.PullVerb, name)
	if err != nil {
		return ociregistry.ErrorSeq[string](err)
	}
	stream, err := r.cluster.stream(ctx, repo)
	if err != nil {
		return ociregistry.ErrorSeq[string](err)
	} else if stream == nil {
		return ociregistry.ErrorSeq[string](refusal(ociregistry.ErrNameUnknown, "there is no ImageStream %s", repo))
	}
	var tags []string
	for _, history := range stream.Status.Tags {
		if history.Tag > after && len(history.Items) > 0 && streams.InRegistry(&history.Items[0]) {
			tags = append(tags, history.Tag)
		}
	}
	slices.Sort(tags)
	return ociregistry.SliceSeq(tags)
}
