package router

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/lru"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	dialWait = 5 * time.Second
	// maxTries is how many endpoints a request is offered to, while none takes the connection.
	maxTries        = 3
	idlePerEndpoint = 64
	// keptParsed bounds what is kept of Routes' certificates. The rest is parsed again.
	keptParsed = 1024

	noEndpoint = "The backend has no ready endpoint."
)

type handler struct {
	view         view.View
	http1, http2 *http.Transport
	// encrypting holds a transport for each trust that Routes ask for.
	encrypting *lru.Cache
}

func newHandler(v view.View) *handler {
	http1 := &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialWait}).DialContext, DisableCompression: true,
		MaxIdleConnsPerHost: idlePerEndpoint, IdleConnTimeout: idleWait,
	}
	http2 := http1.Clone()
	http2.Protocols = new(http.Protocols)
	http2.Protocols.SetUnencryptedHTTP2(true)
	return &handler{v, http1, http2, lru.NewWithEvictionFunc(keptParsed, func(_ lru.Key, transport any) {
		transport.(*http.Transport).CloseIdleConnections()
	})}
}

func (h *handler) close() {
	h.http1.CloseIdleConnections()
	h.http2.CloseIdleConnections()
	h.encrypting.Clear()
}

// ServeHTTP tells strangers nothing of the cluster: the events of the Ingress or Route say what is wrong.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A backend that resolves these itself would serve a path that no rule gave it.
	if slices.ContainsFunc(strings.Split(r.URL.Path, "/"), func(part string) bool { return part == ".." || part == "." }) {
		http.Error(w, "The path has a dot segment.", http.StatusBadRequest)
		return
	}
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = r.Host
	}
	asked := withSingleSlashes(r.URL.Path)
	holding := routes.Holding(h.view, host)
	if route := routes.Choose(holding, asked, r.TLS != nil); route != nil && r.Method != http.MethodConnect {
		h.serveRoute(w, r, route, asked)
		return
	}
	rule, found := routes.Find(h.view, host, asked)
	if !found || r.Method == http.MethodConnect || len(holding) > 0 && holding[0].Namespace != rule.Ingress.Namespace {
		http.Error(w, "No Ingress or Route has this scheme, host and path.", http.StatusNotFound)
		return
	}
	target, fault := rule.Resolve(h.view)
	if fault != nil {
		http.Error(w, noEndpoint, http.StatusServiceUnavailable)
		return
	}
	(&httputil.ReverseProxy{Rewrite: rewrite, Transport: spread{h.plain(target), target}, ErrorLog: quiet}).ServeHTTP(w, r)
}

func (h *handler) plain(target routes.Target) *http.Transport {
	if target.HTTP2 {
		return h.http2
	}
	return h.http1
}

func withSingleSlashes(given string) string {
	cleaned := path.Clean("/" + given)
	if strings.HasSuffix(given, "/") && cleaned != "/" {
		return cleaned + "/"
	}
	return cleaned
}

// rewrite believes nothing that a client says about who it is.
func rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.RawQuery = "http", r.In.URL.RawQuery
	r.SetXForwarded()
	r.Out.Header.Set("X-Real-Ip", r.Out.Header.Get("X-Forwarded-For"))
	if local, known := r.In.Context().Value(http.LocalAddrContextKey).(net.Addr); known {
		_, port, _ := net.SplitHostPort(local.String())
		r.Out.Header.Set("X-Forwarded-Port", port)
	}
}

// spread sends a request to one of a target's endpoints.
type spread struct {
	transport *http.Transport
	target    routes.Target
}

func (s spread) RoundTrip(request *http.Request) (*http.Response, error) {
	endpoints := s.target.Endpoints
	for try, first := 1, rand.IntN(len(endpoints)); ; try++ {
		aimed := request.Clone(request.Context())
		aimed.URL.Host = endpoints[(first+try)%len(endpoints)].String()
		response, err := s.transport.RoundTrip(aimed)
		// A body is closed by the first try.
		if failure, detailed := errors.AsType[*net.OpError](err); !detailed || failure.Op != "dial" || request.Body != nil || try == min(maxTries, len(endpoints)) {
			return response, err
		}
	}
}
