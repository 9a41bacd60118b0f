//go:build linux

package imageregistry

import (
	"bytes"
	"context"
	"io"

	"cuelabs.dev/go/oci/ociregistry"
	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/describe"
)

func (r *registry) PushBlobChunked(ctx context.Context, name string, _ int) (ociregistry.BlobWriter, error) {
	repo, err := r.cluster.permitPush(ctx, name)
	if err != nil {
		return nil, err
	}
	return r.blobs.begin(repo)
}

func (r *registry) PushBlobChunkedResume(ctx context.Context, name, id string, offset int64, _ int) (ociregistry.BlobWriter, error) {
	repo, err := r.cluster.permit(ctx, streams.PushVerb, name)
	if err != nil {
		return nil, err
	}
	return r.blobs.resume(repo, id, offset)
}

func (r *registry) PushBlob(ctx context.Context, name string, announced descriptor, body io.Reader) (descriptor, error) {
	repo, err := r.cluster.permitPush(ctx, name)
	if err != nil {
		return descriptor{}, err
	}
	return r.blobs.put(repo, announced.Digest, body)
}

func (r *registry) MountBlob(ctx context.Context, from, to string, d digest) (descriptor, error) {
	repo, err := r.cluster.permitPush(ctx, to)
	if err != nil {
		return descriptor{}, err
	}
	found, err := r.ResolveBlob(ctx, from, d)
	if err == nil {
		r.blobs.grant(repo, d)
	}
	return found, err
}

// PushManifest takes an image whose every part the repository has. With a tag, it enters the stream.
func (r *registry) PushManifest(ctx context.Context, name, tag string, data []byte, _ string) (descriptor, error) {
	repo, err := r.cluster.permitPush(ctx, name)
	if err != nil {
		return descriptor{}, err
	}
	manifest, err := describe.Parse(data)
	if err != nil {
		return descriptor{}, refusal(ociregistry.ErrManifestInvalid, "%v", err)
	}
	images, err := r.describe(ctx, repo, manifest)
	if err != nil {
		return descriptor{}, err
	}
	stored, err := r.blobs.put(repo, digest(manifest.Digest), bytes.NewReader(data))
	if err != nil || tag == "" {
		return stored, err
	}
	return stored, r.cluster.record(ctx, repo, tag, images)
}

func (r *registry) describe(ctx context.Context, repo repository, manifest *describe.Manifest) ([]*imagev1.Image, error) {
	content := describe.Content{Manifest: r.blobs.document, Blob: func(d string) (io.ReadCloser, error) {
		blob, _, err := r.blobs.open(digest(d), 0)
		return blob, err
	}}
	if err := r.requireParts(ctx, repo, manifest, content); err != nil {
		return nil, err
	}
	images, err := manifest.Images(streams.Repository(repo.namespace, repo.stream), content)
	if err != nil {
		return nil, refusal(ociregistry.ErrManifestInvalid, "%v", err)
	}
	return images, nil
}

// requireParts looks inside an index's images too: one may have been sent as a blob, and would then open up any layer that it names.
func (r *registry) requireParts(ctx context.Context, repo repository, manifest *describe.Manifest, content describe.Content) error {
	for _, part := range manifest.Parts() {
		d := digest(part.Digest.String())
		local, _, err := r.locate(ctx, repo, d)
		if err != nil {
			return err
		}
		size, err := r.blobs.touch(d)
		if !local || err != nil {
			return refusal(ociregistry.ErrManifestBlobUnknown, "the manifest names %s, which has not been pushed to %s", d, repo)
		} else if size != part.Size {
			return refusal(ociregistry.ErrManifestInvalid, "the manifest gives %s %d bytes, and it has %d", d, part.Size, size)
		}
		if !manifest.IsIndex() {
			continue
		}
		listed, err := content.Part(string(d))
		if err != nil {
			return refusal(ociregistry.ErrManifestInvalid, "%v", err)
		}
		if err := r.requireParts(ctx, repo, listed, content); err != nil {
			return err
		}
	}
	return nil
}

func (r *registry) DeleteTag(context.Context, string, string) error {
	return refusal(ociregistry.ErrUnsupported, "delete the tag from its ImageStream, with: oc tag -d STREAM:TAG")
}

func (r *registry) DeleteManifest(ctx context.Context, name string, _ digest) error {
	return r.DeleteTag(ctx, name, "")
}
