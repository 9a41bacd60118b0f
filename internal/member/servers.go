package member

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/connrotation"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/latest"
)

const (
	// A connection that has been silent for quietLimit is pinged, and dropped after pingLimit more.
	quietLimit, pingLimit = 5 * time.Second, 4 * time.Second
	// connectLimit bounds a dial, a handshake and a health check, each.
	connectLimit = 4 * time.Second
	// slowAnswer is how long a request may wait before its server's health is doubted.
	slowAnswer = 3 * time.Second
	// headStart keeps a node with a server that is merely busy, and is how long a choice stands.
	headStart = time.Second
)

// servers sends each request to one server, and goes over to another when that dies, hangs or loses its store.
// A request that was under way then fails, and its caller tries again as after any failure.
type servers struct {
	secure      *tls.Config
	transport   *http.Transport
	connections *connrotation.Dialer
	// refused hears of each 401.
	refused func()
	// moved has a note once another server is in use.
	moved chan struct{}

	// choosing is held while servers are asked for their health.
	choosing sync.Mutex
	chosenAt time.Time

	mu        sync.Mutex
	addresses []string
	current   string
}

func newServers(addresses []string, secure *tls.Config, refused func()) *servers {
	s := &servers{secure: secure, refused: refused, moved: make(chan struct{}, 1), addresses: addresses, current: addresses[0]}
	s.connections = connrotation.NewDialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, network, s.choose(ctx))
	})
	s.transport = &http.Transport{
		DialContext: s.connections.DialContext, TLSClientConfig: secure.Clone(), TLSHandshakeTimeout: connectLimit, DisableCompression: true,
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: quietLimit, PingTimeout: pingLimit},
	}
	return s
}

func (s *servers) known() (current string, all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.addresses
}

func (s *servers) learn(addresses []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addresses = addresses
}

func (s *servers) use(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != address {
		s.current = address
		latest.Wake(s.moved)
	}
}

// reconnect ends every request, so that the next ones make a new handshake.
func (s *servers) reconnect() { s.connections.CloseAll() }

func (s *servers) RoundTrip(request *http.Request) (*http.Response, error) {
	doubt := time.AfterFunc(slowAnswer, s.review)
	response, err := s.transport.RoundTrip(request)
	doubt.Stop()
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusInternalServerError {
		go s.review()
	} else if response.StatusCode == http.StatusUnauthorized {
		s.refused()
	}
	return response, nil
}

// choose returns the address for a new connection.
func (s *servers) choose(ctx context.Context) string {
	s.choosing.Lock()
	defer s.choosing.Unlock()
	current, all := s.known()
	if len(all) == 1 || time.Since(s.chosenAt) < headStart {
		return current
	}
	next, ready := s.firstReady(ctx)
	if !ready {
		// One that is not ready may still do more than one that is gone.
		next = all[(slices.Index(all, current)+1)%len(all)]
	} else if next != current {
		klog.InfoS("Going over to another server", "from", current, "to", next)
	}
	s.use(next)
	s.chosenAt = time.Now()
	return next
}

// review leaves a server that keeps its connections but does not work, if another does.
func (s *servers) review() {
	if !s.choosing.TryLock() {
		return
	}
	defer s.choosing.Unlock()
	current, all := s.known()
	if len(all) == 1 || time.Since(s.chosenAt) < headStart {
		return
	}
	if next, ready := s.firstReady(context.Background()); ready && next != current {
		klog.InfoS("Going over to another server, since this one is not ready", "from", current, "to", next)
		s.use(next)
		s.reconnect()
	}
	s.chosenAt = time.Now()
}

// firstReady asks the current server, and all the others as soon as that has failed or had its head start.
func (s *servers) firstReady(ctx context.Context) (address string, found bool) {
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	current, all := s.known()
	others := slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == current })
	type answer struct {
		address string
		ready   bool
	}
	answers := make(chan answer, len(others)+1)
	ask := func(address string) { answers <- answer{address, s.isReady(ctx, address)} }
	askOthers := sync.OnceFunc(func() {
		for _, other := range others {
			go ask(other)
		}
	})
	defer time.AfterFunc(headStart, askOthers).Stop()
	go ask(current)
	for range cap(answers) {
		if a := <-answers; a.ready {
			return a.address, true
		}
		askOthers()
	}
	return "", false
}

func (s *servers) isReady(ctx context.Context, address string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return false
	}
	response, err := oneOff(s.secure).RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close() // it is not read
	// A server that refuses the node's certificate is the one to renew it at.
	return response.StatusCode == http.StatusOK || response.StatusCode == http.StatusUnauthorized
}

// oneOff keeps no connection, and goes through no proxy.
func oneOff(secure *tls.Config) *http.Transport {
	return &http.Transport{
		DialContext: (&net.Dialer{Timeout: connectLimit}).DialContext, TLSClientConfig: secure, TLSHandshakeTimeout: connectLimit, DisableKeepAlives: true,
	}
}
