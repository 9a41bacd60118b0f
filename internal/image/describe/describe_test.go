package describe_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/image/describe"
)

// shelf holds documents by digest.
type shelf map[string]string

func (s shelf) put(mediaType, document, more string) (descriptor string) {
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(document)))
	s[digest] = document
	return fmt.Sprintf(`{"mediaType": %q, "digest": %q, "size": %d %s}`, mediaType, digest, len(document), more)
}

func (s shelf) image(config string) string {
	return fmt.Sprintf(`{"config": %s, "layers": [%s]}`, s.put("application/vnd.oci.image.config.v1+json", config, ""), s.put("layer", "12345", ""))
}

func (s shelf) content() describe.Content {
	get := func(digest string) ([]byte, error) {
		if document, found := s[digest]; found {
			return []byte(document), nil
		}
		return nil, fs.ErrNotExist
	}
	return describe.Content{Manifest: get, Blob: func(digest string) (io.ReadCloser, error) {
		data, err := get(digest)
		return io.NopCloser(strings.NewReader(string(data))), err
	}}
}

func (s shelf) index() string {
	var parts []string
	for _, architecture := range []string{"s390x", "arm64"} {
		image := s.image(`{"architecture": "` + architecture + `", "config": {"ExposedPorts": {"80/tcp": {}}}}`)
		parts = append(parts, s.put("manifest", image, `, "platform": {"os": "linux", "architecture": "`+architecture+`"}`))
	}
	return `{"manifests": [` + strings.Join(parts, ",") + `]}`
}

func TestAnIndexIsDescribedWithItsImages(t *testing.T) {
	s := shelf{}
	index, err := describe.Parse([]byte(s.index()))
	if err != nil {
		t.Fatal(err)
	}
	images, err := index.Images("example.test/app", s.content())
	if err != nil || len(images) != 3 || len(images[0].DockerImageManifests) != 2 {
		t.Fatalf("got %v, %v; want an index and its two images", images, err)
	}
	for architecture, want := range map[string]int{"arm64": 2, "riscv64": 1} {
		if got, _ := index.For(architecture); got != images[want].Name {
			t.Errorf("%s gets %s, want image %d", architecture, got, want)
		}
	}
	if metadata := string(images[2].DockerImageMetadata.Raw); !strings.Contains(metadata, `"ExposedPorts":{"80/tcp":{}}`) || !strings.Contains(metadata, `"Architecture":"arm64"`) {
		t.Errorf("the metadata is %s", metadata)
	}
}

func TestWhatIsNoImageIsRefusedByName(t *testing.T) {
	s := shelf{}
	layer := s.put("layer", "12345", "")
	for document, want := range map[string]string{
		`{"schemaVersion": 1, "fsLayers": []}`:        "no format that is read",
		`{"mediaType": "text/html", "manifests": []}`: "no format that is read",
		`{"config": ` + layer + `, "manifests": []}`:  "no format that is read",
		`{"config": {}}`: "without its size or SHA-256 digest",
		`<html>`:         "malformed",
		strings.Repeat(" ", describe.MaxDocument+1):                 "larger than 4 MiB",
		`{"manifests": [` + s.put("index", s.index(), "") + `]}`:    "index inside an index",
		`{"manifests": [` + strings.Repeat(layer+",", 256) + `{}]}`: "more than 256",
		s.image(`[`): "configuration is malformed",
		s.image(`{"config": {"User": "` + strings.Repeat("u", 1<<18) + `"}}`): "more than 256 KiB",
	} {
		manifest, err := describe.Parse([]byte(document))
		if err == nil {
			_, err = manifest.Images("example.test/app", s.content())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gave %v, want %q", document, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	s := shelf{}
	f.Add(s.index())
	f.Add(s.image(`{}`))
	f.Fuzz(func(t *testing.T, document string) {
		manifest, err := describe.Parse([]byte(document))
		if err != nil {
			return
		}
		if images, err := manifest.Images("example.test/app", s.content()); err == nil && images[0].Name != fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(document))) {
			t.Errorf("the image is named %s, which is not its digest", images[0].Name)
		}
	})
}
