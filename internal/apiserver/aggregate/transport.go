package aggregate

import (
	"crypto/tls"
	"net/http"
	"sync"

	"github.com/wherry-io/wherry/internal/pki"
)

// renewingTransport moves to new connections when its certificate is renewed. A server checks the
// certificate at each request, and would refuse those on a connection that has outlasted it.
type renewingTransport struct {
	identity *pki.Holder
	connect  func(tls.Certificate) *http.Transport

	mu      sync.Mutex
	shown   *tls.Certificate
	current *http.Transport
}

func (t *renewingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if _, err := t.identity.Certificate(); err != nil {
		return nil, err
	}
	return t.WrappedRoundTripper().RoundTrip(request)
}

// WrappedRoundTripper is also how an upgrade, which dials for itself, finds the TLS settings.
func (t *renewingTransport) WrappedRoundTripper() http.RoundTripper {
	t.mu.Lock()
	defer t.mu.Unlock()
	certificate, err := t.identity.Certificate()
	if err != nil {
		return t.connect(tls.Certificate{})
	}
	if certificate != t.shown {
		// The old connections finish their requests, and then time out.
		t.shown, t.current = certificate, t.connect(*certificate)
	}
	return t.current
}

func (t *renewingTransport) CloseIdleConnections() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != nil {
		t.current.CloseIdleConnections()
	}
}
