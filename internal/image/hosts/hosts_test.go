package hosts

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
)

// recorder stands in for the network, so that nothing is sent anywhere.
type recorder struct{ schemes sync.Map }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.schemes.Store(request.URL.Scheme, true)
	return nil, errors.New("not sent")
}

func TestPlainHTTPIsForLoopbackAloneUnlessAskedFor(t *testing.T) {
	for host, local := range map[string]bool{
		"localhost": true, "localhost:5000": true, "127.0.0.2:5000": true, "[::1]:5000": true,
		"10.0.0.1:5000": false, "localhost.test": false, "registry.localhost": false, "registry.test": false,
	} {
		for _, insecure := range []bool{false, true} {
			network := &recorder{}
			session, err := open(host+"/app:1", authn.Anonymous, network, insecure)
			if err == nil {
				_, err = session.Top(t.Context())
			}
			if err == nil || !strings.Contains(err.Error(), "not sent") {
				t.Fatalf("%s: %v", host, err)
			}
			if _, got := network.schemes.Load("http"); got != (local || insecure) {
				t.Errorf("%s, insecure %t: plain HTTP tried: %t", host, insecure, got)
			}
		}
	}
}

func TestAFrozenRegistryIsServedByItsHeir(t *testing.T) {
	got := Table{"registry.k8s.io": {Mirrors: []string{"mirror.test/k8s"}}}.sources("k8s.gcr.io/pause:3.1")
	if want := []string{"mirror.test/k8s/pause:3.1", "registry.k8s.io/pause:3.1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
