package member

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/pki"
)

// The death of a real server is tested in package fleettest. These are the ways to fail that it cannot bring about.
func TestANodeLeavesAServerThatKeepsItsConnections(t *testing.T) {
	authority, err := pki.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	identity, err := pki.Renewing(func() (pki.Pair, error) { return authority.Server("api", enrol.ServerName) }).Certificate()
	if err != nil {
		t.Fatal(err)
	}
	for name, fault := range map[string]http.HandlerFunc{
		"it hangs":              func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"it has lost its store": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var failing atomic.Bool
			serve := func(word string) string {
				server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if word == "first" && failing.Load() {
						fault(w, r)
					} else {
						_, _ = io.WriteString(w, word)
					}
				}))
				server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{*identity}}
				server.StartTLS()
				t.Cleanup(server.Close)
				return server.Listener.Addr().String()
			}
			all := newServers([]string{serve("first"), serve("second")}, trusting(authority.Certificate, nil), func() {})
			defer all.reconnect()
			await := func(word string) {
				t.Helper()
				err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
					request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+enrol.ServerName, nil)
					response, err := all.RoundTrip(request)
					if err != nil {
						return false, nil
					}
					said, _ := io.ReadAll(response.Body)
					return string(said) == word, response.Body.Close()
				})
				if err != nil {
					t.Fatalf("the %s server never answered: %v", word, err)
				}
			}
			await("first")
			failing.Store(true)
			await("second")
		})
	}
}
