package image

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/wherry-io/wherry/internal/config"
)

func TestBundle(t *testing.T) {
	r, l := startRegistry(t, ""), newLayout(t)
	base := tarOf(t, file("base", "1"))
	top := l.index(l.image(here, base, tarOf(t, file("own", "1"))), l.image(elsewhere, tarOf(t, file("wrong", ""))))
	baseBlob := l.blobs[0]
	byTag, byDigest := r.push(t, l, "team/app:1"), r.host+"/team/app@"+top.Digest.String()
	l = newLayout(t)
	l.image(here, base)
	single := r.push(t, l, "team/base:1")

	bundled := func(platform v1.Platform, registries map[string]config.Registry, names ...string) ([]byte, error) {
		b, err := NewBundle(platform, registries)
		check(t, err)
		for _, name := range names {
			if err := b.Add(t.Context(), name, authn.Anonymous); err != nil {
				return nil, err
			}
		}
		var archive bytes.Buffer
		err = b.Write(t.Context(), &archive, nil)
		return archive.Bytes(), err
	}

	t.Run("loads under every name, with a shared layer once", func(t *testing.T) {
		const mirrored = "mirrored.invalid/team/base:1"
		archive, err := bundled(here, map[string]config.Registry{"mirrored.invalid": {Mirrors: []string{r.host}}}, byTag, byDigest, single, mirrored)
		check(t, err)
		if n := bytes.Count(archive, []byte(baseBlob.content)); n != 1 {
			t.Errorf("the shared layer is there %d times", n)
		}
		s := newStore(t)
		load(t, s, archive)
		for name, want := range map[string][]string{byTag: {"base=1", "own=1"}, byDigest: {"base=1", "own=1"}, single: {"base=1"}, mirrored: {"base=1"}} {
			img, err := s.Find(name)
			check(t, err)
			var got []string
			for _, layer := range img.Layers {
				got = append(got, tree(t, layer)...)
			}
			wantEqual(t, name, got, want...)
		}
	})

	t.Run("for another platform", func(t *testing.T) {
		archive, err := bundled(elsewhere, nil, byTag)
		check(t, err)
		_, err = newStore(t).Load(t.Context(), bytes.NewReader(archive), nil)
		wantError(t, err, "another platform")
		_, err = bundled(elsewhere, nil, single)
		wantError(t, err, "the bundle is for linux/mips")
	})

	t.Run("a changed layer", func(t *testing.T) {
		host := r.behind(t, func(w http.ResponseWriter, request *http.Request) bool {
			if asksFor(request, baseBlob) {
				_, _ = io.WriteString(w, strings.Repeat("x", len(baseBlob.content)))
			}
			return asksFor(request, baseBlob)
		})
		_, err := bundled(here, nil, host+"/team/base:1")
		wantError(t, err, "checksum")
	})
}
