package streams

import (
	"encoding/json"
	"slices"

	imagev1 "github.com/openshift/api/image/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConfigOf returns the digest of an image's configuration, or "" for an index or an image that was loaded.
func ConfigOf(image *imagev1.Image) string {
	var metadata struct{ ID string }
	if json.Unmarshal(image.DockerImageMetadata.Raw, &metadata) != nil || metadata.ID == image.Name {
		return ""
	}
	return metadata.ID
}

// BlobsOf lists all that a registry keeps for an image, but for the images that it lists.
func BlobsOf(image *imagev1.Image) []string {
	blobs := []string{image.Name}
	if config := ConfigOf(image); config != "" {
		blobs = append(blobs, config)
	}
	for _, layer := range image.DockerImageLayers {
		blobs = append(blobs, layer.Name)
	}
	return blobs
}

// LayersOf lists the images of a stream, and what each is made of. imageNamed returns nil for one that is gone.
func LayersOf(stream *imagev1.ImageStream, imageNamed func(digest string) *imagev1.Image) *imagev1.ImageStreamLayers {
	layers := &imagev1.ImageStreamLayers{
		ObjectMeta: metav1.ObjectMeta{Namespace: stream.Namespace, Name: stream.Name, UID: stream.UID, ResourceVersion: stream.ResourceVersion},
		Blobs:      map[string]imagev1.ImageLayerData{}, Images: map[string]imagev1.ImageBlobReferences{},
	}
	for queue := digestsIn(stream); len(queue) > 0; queue = queue[1:] {
		digest := queue[0]
		if _, done := layers.Images[digest]; done {
			continue
		}
		image := imageNamed(digest)
		if image == nil {
			layers.Images[digest] = imagev1.ImageBlobReferences{ImageMissing: true}
			continue
		}
		references := imagev1.ImageBlobReferences{Manifests: partsOf(image)}
		layers.Blobs[digest] = imagev1.ImageLayerData{MediaType: image.DockerImageManifestMediaType}
		if config := ConfigOf(image); config != "" {
			references.Config, layers.Blobs[config] = &config, imagev1.ImageLayerData{MediaType: "application/octet-stream"}
		}
		for _, layer := range image.DockerImageLayers {
			references.Layers = append(references.Layers, layer.Name)
			layers.Blobs[layer.Name] = imagev1.ImageLayerData{LayerSize: &layer.LayerSize, MediaType: layer.MediaType}
		}
		layers.Images[digest], queue = references, append(queue, references.Manifests...)
	}
	return layers
}

// Holder returns an entry of a stream whose image is, or is made of, a digest, and its tag. One that was pushed comes first.
func Holder(stream *imagev1.ImageStream, layers *imagev1.ImageStreamLayers, digest string) (holder *imagev1.TagEvent, tag string) {
	madeOf := func(image string) bool {
		parts := layers.Images[image]
		return image == digest || parts.Config != nil && *parts.Config == digest || slices.Contains(parts.Layers, digest)
	}
	for event, in := range Events(stream) {
		switch {
		case !InRegistry(event) || !madeOf(event.Image) && !slices.ContainsFunc(layers.Images[event.Image].Manifests, madeOf):
		case Pushed(event):
			return event, in
		case holder == nil:
			holder, tag = event, in
		}
	}
	return holder, tag
}
