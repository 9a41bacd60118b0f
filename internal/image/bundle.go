package image

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/image/describe"
	"github.com/wherry-io/wherry/internal/image/hosts"
)

// Bundle is images on their way from registries into one OCI archive, for a site that reaches none.
// It needs no store, and no root.
type Bundle struct {
	registries hosts.Table
	platform   v1.Platform
	index      []v1.Descriptor
	blobs      []bundledBlob
	listed     map[v1.Hash]bool
}

type bundledBlob struct {
	digest v1.Hash
	size   int64
	// image is the first that needs it.
	image string
	open  opener
}

// NewBundle starts one for machines of a platform.
func NewBundle(platform v1.Platform, registries map[string]config.Registry) (*Bundle, error) {
	table, err := hosts.Read(registries)
	return &Bundle{registries: table, platform: platform, listed: map[v1.Hash]bool{}}, err
}

// Add finds an image at a mirror or its registry. Write fetches its layers, for which ctx must last.
func (b *Bundle) Add(ctx context.Context, normalized string, auth authn.Authenticator) error {
	request := hosts.Request{Name: normalized, Credentials: []authn.Authenticator{auth}, Silence: defaultLimits().silence}
	if err := b.registries.Try(ctx, request, func(from *hosts.Session) error { return b.addFrom(ctx, from, normalized) }); err != nil {
		return printable(fmt.Errorf("cannot pull %s: %w", normalized, err))
	}
	return nil
}

func (b *Bundle) addFrom(ctx context.Context, from *hosts.Session, name string) error {
	topText, err := from.Top(ctx)
	if err != nil {
		return err
	}
	top, err := describe.Parse(topText)
	if err != nil {
		return err
	}
	manifest, manifestText := top, topText
	if top.IsIndex() {
		if manifest, manifestText, err = b.choose(ctx, from, top); err != nil {
			return err
		}
	}
	fetch := func(part v1.Descriptor) opener {
		return func(ctx context.Context) (io.ReadCloser, error) { return from.Blob(ctx, part.Digest.String()) }
	}
	configuration, err := readDocument(ctx, fetch(*manifest.Config), manifest.Config.Digest)
	var built v1.Platform
	if err == nil {
		err = decode(configuration, &built)
	}
	if err != nil {
		return fmt.Errorf("configuration: %w", err)
	}
	if !b.suits(built) {
		return fmt.Errorf("%w: it is built for %s, and the bundle is for %s", errPlatform, built, b.platform)
	}
	// The index goes along, since a name with a digest may stand for it.
	for _, document := range [][]byte{topText, manifestText, configuration} {
		b.list(bundledBlob{digestOf(document), int64(len(document)), name, func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(document)), nil }})
	}
	for _, layer := range manifest.Layers {
		b.list(bundledBlob{layer.Digest, layer.Size, name, fetch(layer)})
	}
	b.index = append(b.index, v1.Descriptor{
		MediaType: top.MediaType, Digest: digestOf(topText), Size: int64(len(topText)), Annotations: map[string]string{containerdName: name, ociName: name},
	})
	return nil
}

// suits is lenient about what an image, or the bundle, leaves unsaid.
func (b *Bundle) suits(p v1.Platform) bool {
	agree := func(a, b string) bool { return a == b || a == "" || b == "" }
	return agree(p.OS, b.platform.OS) && agree(p.Architecture, b.platform.Architecture) && agree(p.Variant, b.platform.Variant)
}

// choose returns the manifest in an index that is for the bundle's platform.
func (b *Bundle) choose(ctx context.Context, from *hosts.Session, index *describe.Manifest) (*describe.Manifest, []byte, error) {
	suitable := slices.DeleteFunc(slices.Clone(index.Manifests), func(d v1.Descriptor) bool { return d.Platform != nil && !b.suits(*d.Platform) })
	if len(suitable) == 0 {
		return nil, nil, fmt.Errorf("%w: it is not built for %s", errPlatform, b.platform)
	}
	best := slices.MinFunc(suitable, func(x, y v1.Descriptor) int { return cmp.Compare(rank(x.Platform), rank(y.Platform)) })
	text, err := from.Manifest(ctx, best.Digest.String())
	if err != nil {
		return nil, nil, err
	}
	manifest, err := describe.Parse(text)
	if err == nil && manifest.IsIndex() {
		err = errors.New("an index within an index cannot be bundled")
	}
	return manifest, text, err
}

func (b *Bundle) list(blob bundledBlob) {
	if !b.listed[blob.digest] {
		b.listed[blob.digest], b.blobs = true, append(b.blobs, blob)
	}
}

// Write fetches each layer once, checks it against its digest, and writes the archive.
func (b *Bundle) Write(ctx context.Context, to io.Writer, progress Progress) error {
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: b.index})
	if err != nil {
		return err
	}
	archive := tar.NewWriter(to)
	put := func(name string, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	}
	layout := []byte(`{"imageLayoutVersion":"1.0.0"}`)
	if err := errors.Join(put("oci-layout", int64(len(layout)), bytes.NewReader(layout)), put("index.json", int64(len(index)), bytes.NewReader(index))); err != nil {
		return err
	}
	counted := &meter{progress: progress}
	for _, blob := range b.blobs {
		counted.total += blob.size
	}
	for _, blob := range b.blobs {
		content, err := blob.open(ctx)
		if err == nil {
			err = put(path.Join("blobs", blob.digest.Algorithm, blob.digest.Hex), blob.size, watch(ctx, content, func(n int64) error {
				counted.advance(n)
				return nil
			}))
			closeQuietly(content)
		}
		if err != nil {
			return printable(fmt.Errorf("a layer of %s: %w", blob.image, err))
		}
	}
	return archive.Close()
}
