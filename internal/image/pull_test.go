package image

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"golang.org/x/crypto/bcrypt"
)

// registry is the reference implementation of a registry, on loopback.
type registry struct {
	host, storage string
	auth          authn.Authenticator
}

// startRegistry starts a registry that is open to all, or with a password only to "user".
func startRegistry(t *testing.T, password string) *registry {
	t.Helper()
	r := &registry{storage: tmpfs(t, ""), auth: authn.Anonymous}
	program, err := exec.LookPath("docker-registry")
	if err != nil {
		t.Skip("needs a registry: install docker-registry")
	}
	r.host = freeAddress(t)
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", r.storage, r.host)
	if password != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		check(t, err)
		passwords := filepath.Join(r.storage, "htpasswd")
		check(t, os.WriteFile(passwords, fmt.Appendf(nil, "user:%s\n", hash), 0o600))
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", passwords)
		r.auth = &authn.Basic{Username: "user", Password: password}
	}
	configFile := filepath.Join(r.storage, "config.yml")
	check(t, os.WriteFile(configFile, []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), program, "serve", configFile)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context kills it
	eventually(t, "the registry listens", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.host)
		return err == nil && conn.Close() == nil
	})
	return r
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	check(t, listener.Close())
	return listener.Addr().String()
}

// push uploads a layout, gives its last blob a name, and returns that name.
func (r *registry) push(t *testing.T, l *layout, repoAndTag string) string {
	t.Helper()
	tag, err := name.NewTag(r.host + "/" + repoAndTag)
	check(t, err)
	for i, blob := range l.blobs {
		var target name.Reference = tag.Context().Digest(blob.Digest.String())
		if i == len(l.blobs)-1 {
			target = tag
		}
		if blob.MediaType.IsImage() || blob.MediaType.IsIndex() {
			check(t, remote.Put(target, &remote.Descriptor{Descriptor: blob.Descriptor, Manifest: []byte(blob.content)}, remote.WithAuth(r.auth)))
		} else {
			check(t, remote.WriteLayer(tag.Context(), static.NewLayer([]byte(blob.content), blob.MediaType), remote.WithAuth(r.auth)))
		}
	}
	return tag.String()
}

// behind returns the address of a proxy to the registry, which lets intercept answer first.
func (r *registry) behind(t *testing.T, intercept func(http.ResponseWriter, *http.Request) (answered bool)) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !intercept(w, request) {
			proxy.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func asksFor(request *http.Request, blob storedBlob) bool {
	return strings.HasSuffix(request.URL.Path, blob.Digest.Hex)
}

func TestPull(t *testing.T) {
	r := startRegistry(t, "")
	for format, compress := range map[string]func(testing.TB, []byte) []byte{"gzip": gzipped, "zstd": zstded, "plain": plain} {
		t.Run(format, func(t *testing.T) {
			l := newLayout(t)
			l.compress = compress
			top := l.index(l.image(elsewhere, tarOf(t, file("wrong", ""))),
				l.image(here, tarOf(t, file("a", "1"), file("b", "1")), tarOf(t, file(".wh.a", ""))))
			ref := r.push(t, l, "team/app:"+format)
			byDigest := r.host + "/team/app@" + top.Digest.String()

			s := newStore(t)
			var done, total int64
			img, err := s.Pull(t.Context(), ref, nil, func(d, t int64) { done, total = d, t })
			check(t, err)
			wantEqual(t, "names", append(img.Tags, img.Digests...), ref, byDigest)
			wantEqual(t, "files", tree(t, overlay(t, img)), "b=1")
			if done == 0 || done != total {
				t.Errorf("progress ended at %d of %d", done, total)
			}

			s = newStore(t)
			img, err = s.Pull(t.Context(), ref+"-ignored@"+top.Digest.String(), nil, nil)
			check(t, err)
			wantEqual(t, "names", append(img.Tags, img.Digests...), byDigest)
			wantLayers(t, s, 2)
			check(t, s.Remove(byDigest))
			wantLayers(t, s, 0)
		})
	}

	t.Run("a moved tag", func(t *testing.T) {
		s := newStore(t)
		for _, content := range []string{"1", "2"} {
			l := newLayout(t)
			l.image(here, tarOf(t, file("file", content)))
			r.push(t, l, "moving:latest")
			img, err := s.Pull(t.Context(), strings.Replace(r.host, "127.0.0.1", "localhost", 1)+"/moving", nil, nil)
			check(t, err)
			wantEqual(t, "files", tree(t, img.Layers[0]), "file="+content)
			wantLayers(t, s, 1)
		}
	})
}

func TestPullWithCredentials(t *testing.T) {
	r := startRegistry(t, "right-secret")
	l := newLayout(t)
	l.image(here, tarOf(t, file("file", "1")))
	ref := r.push(t, l, "private:1")
	s := newStore(t)

	config := t.TempDir()
	t.Setenv("DOCKER_CONFIG", config)
	login := base64.StdEncoding.EncodeToString([]byte("user:right-secret"))
	check(t, os.WriteFile(filepath.Join(config, "config.json"), fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.host, login), 0o600))
	auth, err := DockerCredentials(t.Context(), ref)
	check(t, err)
	_, err = s.Pull(t.Context(), ref, auth, nil)
	check(t, err)

	// That the image is here excuses nobody.
	for want, auth := range map[string]authn.Authenticator{
		"needs credentials":         nil,
		"refuses these credentials": &authn.Basic{Username: "user", Password: "wrong-secret"},
	} {
		_, err := s.Pull(t.Context(), ref, auth, nil)
		wantError(t, err, want)
		if !errors.Is(err, ErrDenied) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestPullsShareTheirWork(t *testing.T) {
	r := startRegistry(t, "")
	l := newLayout(t)
	l.image(here, tarOf(t, file("a", "1")), tarOf(t, file("b", "1")))
	r.push(t, l, "app:1")

	// No layer is served until every pull has begun and both layers are asked for, so they must go in parallel.
	const pulls = 5
	var requests, downloads atomic.Int32
	ready := make(chan struct{})
	host := r.behind(t, func(_ http.ResponseWriter, request *http.Request) bool {
		isLayer := asksFor(request, l.blobs[0]) || asksFor(request, l.blobs[1])
		if (isLayer || asksFor(request, l.blobs[2])) && requests.Add(1) == pulls+2 {
			close(ready)
		}
		if isLayer {
			downloads.Add(1)
			select {
			case <-ready:
			case <-request.Context().Done():
			}
		}
		return false
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s := newStore(t)
	var group sync.WaitGroup
	for range pulls {
		own := openAt(t, s.dir)
		group.Go(func() {
			if _, err := own.Pull(ctx, host+"/app:1", nil, nil); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if downloads.Load() != 2 {
		t.Errorf("two layers took %d downloads", downloads.Load())
	}
	wantLayers(t, s, 2)
}

func TestACancelledPullHandsOver(t *testing.T) {
	r := startRegistry(t, "")
	l := newLayout(t)
	l.image(here, tarOf(t, file("a", "1")))
	r.push(t, l, "app:1")
	var downloads, configs atomic.Int32
	host := r.behind(t, func(_ http.ResponseWriter, request *http.Request) bool {
		if asksFor(request, l.blobs[1]) {
			configs.Add(1)
		}
		stall := asksFor(request, l.blobs[0]) && downloads.Add(1) == 1
		if stall {
			<-request.Context().Done()
		}
		return stall
	})
	s := newStore(t)
	pull := func(ctx context.Context) chan error {
		result := make(chan error, 1)
		go func() {
			_, err := s.Pull(ctx, host+"/app:1", nil, nil)
			result <- err
		}()
		return result
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first := pull(ctx)
	eventually(t, "the first pull downloads", func() bool { return downloads.Load() == 1 })
	second := pull(t.Context())
	eventually(t, "the second pull has begun", func() bool { return configs.Load() == 2 })
	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	check(t, <-second)
	wantLayers(t, s, 1)
}

func TestPullFailures(t *testing.T) {
	r := startRegistry(t, "")
	l := newLayout(t)
	l.compress = plain
	manifest := l.image(here, tarOf(t, file("a", rand.Text())))
	r.push(t, l, "app:1")
	foreign := newLayout(t)
	foreign.index(foreign.image(elsewhere, tarOf(t)))
	chart := newLayout(t)
	chart.add(manifest.MediaType, toJSON(t, v1.Manifest{
		SchemaVersion: 2, MediaType: manifest.MediaType, Config: chart.add("application/vnd.cncf.helm.config.v1+json", "{}"),
	}))
	serving := func(blob int, answer func(w http.ResponseWriter, request *http.Request, content string)) string {
		return r.behind(t, func(w http.ResponseWriter, request *http.Request) bool {
			asked := asksFor(request, l.blobs[blob])
			if asked {
				answer(w, request, l.blobs[blob].content)
			}
			return asked
		}) + "/app@" + manifest.Digest.String()
	}
	// A client that has left is no fault of these answers.
	changed := func(w http.ResponseWriter, _ *http.Request, content string) { _, _ = fmt.Fprint(w, " "+content[1:]) }
	cut := func(w http.ResponseWriter, _ *http.Request, content string) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		_, _ = fmt.Fprint(w, content[:600])
	}
	silent := func(w http.ResponseWriter, request *http.Request, content string) {
		cut(w, request, content)
		_ = http.NewResponseController(w).Flush()
		<-request.Context().Done()
	}
	noisy := func(w http.ResponseWriter, _ *http.Request, _ string) {
		http.Error(w, "\x1b[2J\nno", http.StatusBadRequest)
	}

	for name, c := range map[string]struct{ ref, want string }{
		"no such tag":      {r.host + "/app:2", "no such image in the registry"},
		"no registry":      {freeAddress(t) + "/app:1", "cannot be reached"},
		"wrong platform":   {r.push(t, foreign, "foreign:1"), "built for linux/mips"},
		"a chart":          {r.push(t, chart, "chart:1"), "not a container image"},
		"changed layer":    {serving(0, changed), "wrong digest"},
		"changed config":   {serving(1, changed), "checksum"},
		"changed manifest": {serving(2, changed), "does not match requested digest"},
		"cut layer":        {serving(0, cut), "broke off"},
		"silence":          {serving(0, silent), "timeout"},
		"escapes":          {serving(0, noisy), `\x1b[2J\nno`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			if name == "silence" {
				s.limits.silence = time.Second
			}
			_, err := s.Pull(t.Context(), c.ref, nil, nil)
			wantError(t, err, c.want)
			wantLayers(t, s, 0)
		})
	}
}
