package image

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/wherry-io/wherry/internal/config"
)

func (r *registry) pushFile(t *testing.T, repoAndTag, name string) string {
	l := newLayout(t)
	l.image(here, tarOf(t, file(name, "1")))
	return r.push(t, l, repoAndTag)
}

// guarded puts HTTPS and bearer tokens in front of a registry. It returns the address and its authority's file.
func (r *registry) guarded(t *testing.T, password string) (host, caFile string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		const token = "granted"
		_, given, _ := request.BasicAuth()
		switch {
		case request.URL.Path == "/token" && given == password && request.FormValue("scope") == "repository:team/app:pull":
			_, _ = fmt.Fprintf(w, `{"token": %q}`, token)
		case request.Header.Get("Authorization") == "Bearer "+token:
			proxy.ServeHTTP(w, request)
		default:
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="https://%s/token",service="test"`, request.Host))
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	check(t, os.WriteFile(caFile, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
	return server.Listener.Addr().String(), caFile
}

func TestPullOverHTTPSWithAToken(t *testing.T) {
	r := startRegistry(t, "")
	r.pushFile(t, "team/app:1", "a")
	host, caFile := r.guarded(t, "right")
	s, ref, right := newStore(t), host+"/team/app:1", &authn.Basic{Username: "user", Password: "right"}
	_, err := s.Pull(t.Context(), ref, right, nil)
	wantError(t, err, "name that as its caFile")

	wantError(t, s.UseRegistries(map[string]config.Registry{host: {CAFile: os.DevNull}}), "holds no certificate")
	check(t, s.UseRegistries(map[string]config.Registry{host: {CAFile: caFile}}))
	for _, auth := range []authn.Authenticator{nil, &authn.Basic{Username: "user", Password: "wrong"}} {
		if _, err := s.Pull(t.Context(), ref, auth, nil); !errors.Is(err, ErrDenied) {
			t.Errorf("with %v: %v", auth, err)
		}
	}
	img, err := s.Pull(t.Context(), ref, right, nil)
	check(t, err)
	wantEqual(t, "files", tree(t, overlay(t, img)), "a=1")
}

func TestMirrors(t *testing.T) {
	r := startRegistry(t, "")
	r.pushFile(t, "cache/app:1", "mirrored")
	r.pushFile(t, "app:1", "original")
	r.pushFile(t, "app:2", "original")
	mirror := r.behind(t, func(w http.ResponseWriter, request *http.Request) bool {
		if request.Header.Get("Authorization") != "" {
			t.Error("the mirror was sent the registry's credentials")
		}
		return false
	})
	s, dead := newStore(t), freeAddress(t)
	check(t, s.UseRegistries(map[string]config.Registry{r.host: {Mirrors: []string{dead, mirror + "/cache"}}}))
	for tag, want := range map[string]string{"1": "mirrored=1", "2": "original=1"} {
		img, err := s.Pull(t.Context(), r.host+"/app:"+tag, &authn.Basic{Username: "user", Password: "secret"}, nil)
		check(t, err)
		wantEqual(t, "names", img.Tags, r.host+"/app:"+tag)
		wantEqual(t, "files", tree(t, overlay(t, img)), want)
	}
	_, err := s.Pull(t.Context(), r.host+"/app:3", nil, nil)
	if wantError(t, err, "from "+dead+": the registry cannot be reached"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestAnImageThatWasEverLoadedIsNotPulled(t *testing.T) {
	r, s, l := startRegistry(t, ""), newStore(t), newLayout(t)
	top := l.image(here, tarOf(t, file("a", "1")))
	ref := r.push(t, l, "app:1")
	for _, want := range []bool{true, false} {
		if img, err := s.Pull(t.Context(), ref, nil, nil); err != nil || img.Pulled != want {
			t.Errorf("Pulled is %v, want %v: %v", img.Pulled, want, err)
		}
		load(t, s, l.archive(named(top, ociName, "example.test/own:1")))
	}
}

func TestLoadFolder(t *testing.T) {
	s, dir := newStore(t), t.TempDir()
	const a, b = "example.test/a:1", "example.test/b:1"
	for name, content := range map[string][]byte{
		"a.tar": saved(t, a, tarOf(t, file("a", ""))), "b.TGZ": gzipped(t, saved(t, b, tarOf(t, file("b", "")))),
		"0-bad.tar": []byte("<html>"), "._a.tar": []byte("x"), "SHA256SUMS": []byte("x"),
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	for range 2 {
		wantError(t, s.LoadFolder(t.Context(), dir), "0-bad.tar")
	}
	wantEqual(t, "images", union(listedTags(t, s)), a, b)

	check(t, errors.Join(os.Remove(filepath.Join(dir, "0-bad.tar")), s.Remove(a), s.Remove(b)))
	check(t, os.Chtimes(filepath.Join(dir, "b.TGZ"), time.Time{}, time.Now().Add(time.Hour)))
	check(t, s.LoadFolder(t.Context(), dir))
	wantEqual(t, "images after one archive has changed", listedTags(t, s), b)
	wantError(t, s.LoadFolder(t.Context(), filepath.Join(dir, "absent")), "cannot read the folder")
}
