//go:build linux

package imageregistry

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/source/live"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// site is a registry before a real API server, with an editor of each of the projects shop and rival.
type site struct {
	*testing.T
	*registry
	host   string
	tokens map[string]string
	full   *atomic.Bool
}

func newSite(t *testing.T) site {
	admin := clustertest.Start(t)
	s := site{T: t, tokens: map[string]string{}, full: &atomic.Bool{}}
	s.registry = &registry{cluster: cluster{must(client.New(admin))}, blobs: must(openBlobs(t.TempDir(), func(capacity int64) int64 {
		if s.full.Load() {
			return capacity
		}
		return 0
	}))}
	server := httptest.NewServer(newHandler(s.registry))
	t.Cleanup(server.Close)
	s.host = strings.TrimPrefix(server.URL, "http://")
	api, ctx, create := kubernetes.NewForConfigOrDie(admin), t.Context(), metav1.CreateOptions{}
	for _, project := range []string{"shop", "rival"} {
		meta := metav1.ObjectMeta{Name: project}
		must(api.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, create))
		must(api.CoreV1().ServiceAccounts(project).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create))
		must(api.RbacV1().RoleBindings(project).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: project}},
		}, create))
		s.tokens[project] = must(api.CoreV1().ServiceAccounts(project).CreateToken(ctx, project, &authenticationv1.TokenRequest{}, create)).Status.Token
		for s.call(project, "PATCH /v2/"+project+"/app/blobs/uploads/bm9uZQ", "").StatusCode == http.StatusForbidden {
			time.Sleep(10 * time.Millisecond) // until the authorizer has seen the binding
		}
	}
	return s
}

type answer struct {
	*http.Response
	body string
}

func (s site) call(as, request, body string, headers ...string) answer {
	method, path, _ := strings.Cut(request, " ")
	sent := must(http.NewRequestWithContext(s.Context(), method, "http://"+s.host+path, strings.NewReader(body)))
	sent.SetBasicAuth("any", s.tokens[as])
	for i := 0; i < len(headers); i += 2 {
		sent.Header.Set(headers[i], headers[i+1])
	}
	response := must(http.DefaultClient.Do(sent))
	defer func() { _ = response.Body.Close() }()
	return answer{response, string(must(io.ReadAll(response.Body)))}
}

func (s site) expect(status int, text, as, request, body string, headers ...string) (location string) {
	s.Helper()
	got := s.call(as, request, body, headers...)
	if got.StatusCode != status || !strings.Contains(got.body, text) {
		s.Errorf("%s as %s: got %d %.300s, want %d %q", request, as, got.StatusCode, got.body, status, text)
	}
	return got.Header.Get("Location")
}

func sum(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

func part(text string) string { return fmt.Sprintf(`{"digest": %q, "size": %d}`, sum(text), len(text)) }

func (s site) send(project, blob string) {
	s.Helper()
	s.expect(http.StatusCreated, "", project, "POST /v2/"+project+"/app/blobs/uploads/?digest="+sum(blob), blob)
}

// sweepLater sweeps as if every push were long over, and returns how many blobs stay.
func (s site) sweepLater() int {
	if _, err := s.blobs.sweep(live.NewDirect(s.Context(), s.cluster.api, live.New(s.cluster.api)), time.Now().Add(pushTime)); err != nil {
		s.Fatal(err)
	}
	if left := must(os.ReadDir(s.blobs.partial)); len(left) > 0 {
		s.Errorf("%d unfinished uploads stay", len(left))
	}
	return len(must(os.ReadDir(s.blobs.whole)))
}

func TestRegistry(t *testing.T) {
	s := newSite(t)
	step := func(name string, step func()) {
		t.Run(name, func(t *testing.T) {
			s.T = t
			step()
		})
	}
	step("an index comes back whole, and only what a stream holds stays", func() {
		at, as := must(name.ParseReference(s.host+"/shop/app:multi")), remote.WithAuth(&authn.Basic{Username: "any", Password: s.tokens["shop"]})
		if err := remote.WriteIndex(at, must(random.Index(1000, 2, 2)), as); err != nil {
			s.Fatal(err)
		}
		s.send("shop", "never used")
		s.expect(http.StatusAccepted, "", "shop", "POST /v2/shop/app/blobs/uploads/", "")
		if got, want := s.sweepLater(), 1+2*(1+1+2); got != want {
			s.Errorf("%d blobs stay, want %d", got, want)
		}
		if err := validate.Index(must(remote.Index(at, as))); err != nil {
			s.Error(err)
		}
		for _, image := range must(s.cluster.api.List(s.Context(), openshift.Image.Resource(), client.Query{})) {
			if err := s.cluster.api.Request(http.MethodDelete, openshift.Image.Resource(), "").Name(image.GetName()).Do(s.Context()).Error(); err != nil {
				s.Fatal(err)
			}
		}
		if got := s.sweepLater(); got != 0 {
			s.Errorf("%d blobs outlast their Images", got)
		}
		s.expect(http.StatusNotFound, "push the image again", "shop", "GET /v2/shop/app/manifests/multi", "")
	})
	step("an upload comes in parts, and is checked", func() {
		upload := s.expect(http.StatusAccepted, "", "shop", "POST /v2/shop/app/blobs/uploads/", "")
		s.expect(http.StatusAccepted, "", "shop", "PATCH "+upload, "hello", "Content-Range", "0-4")
		s.expect(http.StatusRequestedRangeNotSatisfiable, "has 5 bytes", "shop", "PATCH "+upload, "late", "Content-Range", "9-12")
		s.expect(http.StatusNotFound, "", "rival", "PATCH "+strings.Replace(upload, "/shop/", "/rival/", 1), "theirs")
		s.expect(http.StatusCreated, "", "shop", "PUT "+upload+"?digest="+sum("hello world"), " world")
		s.expect(http.StatusPartialContent, "lo wo", "shop", "GET /v2/shop/app/blobs/"+sum("hello world"), "", "Range", "bytes=3-7")
		s.expect(http.StatusBadRequest, "what was uploaded is", "shop", "POST /v2/shop/app/blobs/uploads/?digest="+sum("this"), "that")
		s.expect(http.StatusNotFound, "", "shop", "HEAD /v2/shop/app/blobs/"+sum("this"), "")
	})
	step("a digest opens no other project's layer", func() {
		s.send("shop", "private")
		image := `{"config": ` + part("private") + `}`
		s.expect(http.StatusCreated, "", "shop", "PUT /v2/shop/app/manifests/1", image)
		s.expect(http.StatusForbidden, "may not pull", "rival", "GET /v2/shop/app/blobs/"+sum("private"), "")
		s.expect(http.StatusAccepted, "", "rival", "POST /v2/rival/app/blobs/uploads/?from=shop/app&mount="+sum("private"), "")
		s.expect(http.StatusNotFound, "has not been pushed", "rival", "PUT /v2/rival/app/manifests/1", image)
		s.send("rival", image)
		s.expect(http.StatusNotFound, "has not been pushed", "rival", "PUT /v2/rival/app/manifests/1", `{"manifests": [`+part(image)+`]}`)
		s.expect(http.StatusNotFound, "", "rival", "GET /v2/rival/app/blobs/"+sum("private"), "")
		s.expect(http.StatusCreated, "", "shop", "POST /v2/shop/other/blobs/uploads/?from=shop/app&mount="+sum("private"), "")
	})
	step("limits are named", func() {
		s.expect(http.StatusUnauthorized, "valid token", "nobody", "GET /v2/", "")
		s.expect(http.StatusBadRequest, "larger than 4 MiB", "shop", "PUT /v2/shop/app/manifests/1", strings.Repeat(" ", 4<<20+1))
		s.expect(http.StatusBadRequest, "oc tag -d", "shop", "DELETE /v2/shop/app/manifests/1", "")
		s.full.Store(true)
		s.expect(http.StatusInsufficientStorage, "nearly full", "shop", "POST /v2/shop/app/blobs/uploads/?digest="+sum("more"), "more")
		s.full.Store(false)
		for range maxUploads {
			s.call("rival", "POST /v2/rival/app/blobs/uploads/", "")
		}
		s.expect(http.StatusTooManyRequests, "unfinished uploads", "rival", "POST /v2/rival/app/blobs/uploads/", "")
		s.send("shop", "still")
		s.sweepLater()
	})
}
