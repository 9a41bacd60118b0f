// Package describe makes OpenShift's Image objects of manifests and configurations.
package describe

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/openshift/api/image/docker10"
	imagev1 "github.com/openshift/api/image/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// MaxDocument bounds a manifest, an index and a configuration.
	MaxDocument = 4 << 20
	// maxListed bounds the layers of a manifest, and the manifests of an index.
	maxListed = 256
	// maxMetadata bounds the labels, variables and commands that an Image holds.
	maxMetadata = 256 << 10
)

// Manifest is that of an image, or an index of images if it has no Config.
type Manifest struct {
	Digest    string          `json:"-"`
	MediaType types.MediaType `json:"mediaType"`
	Config    *v1.Descriptor  `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
	Manifests []v1.Descriptor `json:"manifests"`
}

// Parse reads an OCI or Docker schema 2 manifest or index.
func Parse(data []byte) (*Manifest, error) {
	if len(data) > MaxDocument {
		return nil, fmt.Errorf("the manifest is larger than %d MiB", MaxDocument>>20)
	}
	m := &Manifest{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data))}
	if err := json.Unmarshal(data, m); err != nil {
		return nil, fmt.Errorf("the manifest is malformed: %w", err)
	}
	implied := types.OCIManifestSchema1
	if m.IsIndex() {
		implied = types.OCIImageIndex
	}
	m.MediaType = cmp.Or(m.MediaType, implied)
	isIndex := m.IsIndex() && m.Manifests != nil && m.Layers == nil && m.MediaType.IsIndex()
	if isImage := !m.IsIndex() && m.Manifests == nil && m.MediaType.IsImage(); !isIndex && !isImage {
		return nil, errors.New("the manifest is in no format that is read: only OCI and Docker schema 2 are")
	}
	if len(m.Layers)+len(m.Manifests) > maxListed {
		return nil, fmt.Errorf("the manifest lists more than %d layers or images", maxListed)
	}
	if slices.ContainsFunc(m.Parts(), func(part v1.Descriptor) bool { return part.Digest.Algorithm != "sha256" || part.Size < 0 }) {
		return nil, errors.New("the manifest lists a part without its size or SHA-256 digest")
	}
	return m, nil
}

func (m *Manifest) IsIndex() bool { return m.Config == nil }

// Parts are the manifests of an index, or the configuration and the layers of an image.
func (m *Manifest) Parts() []v1.Descriptor {
	if m.IsIndex() {
		return m.Manifests
	}
	return append([]v1.Descriptor{*m.Config}, m.Layers...)
}

// For returns the digest of an index's image for Linux on an architecture, or else of its first.
func (m *Manifest) For(architecture string) (string, error) {
	if len(m.Manifests) == 0 {
		return "", errors.New("the index lists no image")
	}
	i := slices.IndexFunc(m.Manifests, func(d v1.Descriptor) bool {
		return d.Platform != nil && d.Platform.OS == "linux" && d.Platform.Architecture == architecture
	})
	return m.Manifests[max(i, 0)].Digest.String(), nil
}

// Content reads what a manifest names, by digest.
type Content struct {
	Manifest func(digest string) ([]byte, error)
	Blob     func(digest string) (io.ReadCloser, error)
}

// Part reads the manifest of one of an index's images.
func (c Content) Part(digest string) (*Manifest, error) {
	data, err := c.Manifest(digest)
	if err != nil {
		return nil, err
	}
	part, err := Parse(data)
	if err == nil && part.IsIndex() {
		return nil, errors.New("an index inside an index is not supported")
	}
	return part, err
}

// Images describes a manifest of a repository: first itself, and then each image that it lists.
func (m *Manifest) Images(repository string, content Content) ([]*imagev1.Image, error) {
	image := named(m.Digest, repository+"@"+m.Digest)
	image.DockerImageManifestMediaType = string(m.MediaType)
	all, metadata := []*imagev1.Image{image}, docker10.DockerImage{ID: m.Digest}
	size := 0
	for _, listed := range m.Manifests {
		part, err := content.Part(listed.Digest.String())
		if err != nil {
			return nil, err
		}
		described, err := part.Images(repository, content)
		if err != nil {
			return nil, err
		}
		all = append(all, described...)
		if size += len(described[0].DockerImageMetadata.Raw); size > MaxDocument {
			return nil, fmt.Errorf("the configurations of the index's images have more than %d MiB together", MaxDocument>>20)
		}
		platform := cmp.Or(listed.Platform, &v1.Platform{})
		image.DockerImageManifests = append(image.DockerImageManifests, imagev1.ImageManifest{
			Digest: part.Digest, MediaType: string(part.MediaType), ManifestSize: listed.Size,
			Architecture: platform.Architecture, OS: platform.OS, Variant: platform.Variant,
		})
	}
	if !m.IsIndex() {
		var err error
		if metadata, err = m.metadata(content); err != nil {
			return nil, err
		}
	}
	for _, layer := range m.Layers {
		image.DockerImageLayers = append(image.DockerImageLayers, imagev1.ImageLayer{Name: layer.Digest.String(), LayerSize: layer.Size, MediaType: string(layer.MediaType)})
		metadata.Size += layer.Size
	}
	return all, setMetadata(image, metadata)
}

func (m *Manifest) metadata(content Content) (docker10.DockerImage, error) {
	metadata := docker10.DockerImage{ID: m.Config.Digest.String(), Size: m.Config.Size}
	if !m.Config.MediaType.IsConfig() {
		return metadata, nil // an artifact, such as a chart
	}
	blob, err := content.Blob(metadata.ID)
	if err != nil {
		return metadata, err
	}
	defer func() { _ = blob.Close() }() // it was only read
	data, err := io.ReadAll(io.LimitReader(blob, MaxDocument+1))
	if err != nil {
		return metadata, err
	} else if len(data) > MaxDocument {
		return metadata, fmt.Errorf("the image's configuration is larger than %d MiB", MaxDocument>>20)
	}
	var file struct {
		Created, Author, Architecture string
		Config                        v1.Config
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return metadata, fmt.Errorf("the image's configuration is malformed: %w", err)
	}
	metadata.Created.Time, _ = time.Parse(time.RFC3339, file.Created) // an image runs without it
	metadata.Author, metadata.Architecture, metadata.Config = file.Author, file.Architecture, configOf(file.Config)
	return metadata, nil
}

// Loaded describes an image that came from an archive. It has no digest, and goes by its ID.
func Loaded(taggedName, id, architecture string, size int64, config v1.Config) (*imagev1.Image, error) {
	image := named(id, taggedName+"@"+id)
	return image, setMetadata(image, docker10.DockerImage{ID: id, Architecture: architecture, Size: size, Config: configOf(config)})
}

func named(digest, reference string) *imagev1.Image {
	return &imagev1.Image{
		ObjectMeta:           metav1.ObjectMeta{Name: digest, Annotations: map[string]string{imagev1.DockerImageLayersOrderAnnotation: imagev1.DockerImageLayersOrderAscending}},
		DockerImageReference: reference, DockerImageMetadataVersion: "1.0",
	}
}

func configOf(c v1.Config) *docker10.DockerConfig {
	return &docker10.DockerConfig{
		User: c.User, ExposedPorts: c.ExposedPorts, Env: c.Env, Cmd: c.Cmd, Entrypoint: c.Entrypoint,
		Volumes: c.Volumes, WorkingDir: c.WorkingDir, Labels: c.Labels, OnBuild: c.OnBuild,
	}
}

func setMetadata(image *imagev1.Image, metadata docker10.DockerImage) (err error) {
	metadata.TypeMeta = metav1.TypeMeta{Kind: "DockerImage", APIVersion: imagev1.GroupName + "/1.0"}
	if image.DockerImageMetadata.Raw, err = json.Marshal(metadata); len(image.DockerImageMetadata.Raw) > maxMetadata {
		return fmt.Errorf("the image's labels, variables and commands come to more than %d KiB", maxMetadata>>10)
	}
	return err
}
