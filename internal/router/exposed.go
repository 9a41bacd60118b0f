package router

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"

	routev1 "github.com/openshift/api/route/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

func (h *handler) serveRoute(w http.ResponseWriter, r *http.Request, route *routev1.Route, path string) {
	secured := ptr.Deref(route.Spec.TLS, routev1.TLSConfig{})
	shares := routes.Shares(h.view, route)
	switch {
	case !allows(route, r.RemoteAddr):
		http.Error(w, "This address is not on the Route's allowlist.", http.StatusForbidden)
	case r.TLS == nil && secured.InsecureEdgeTerminationPolicy == routev1.InsecureEdgeTerminationPolicyRedirect:
		http.Redirect(w, r, "https://"+routes.HostOf(h.view, route)+r.URL.RequestURI(), http.StatusFound)
	case secured.Termination == routev1.TLSTerminationPassthrough:
		// The client has used a connection that it made for another host.
		http.Error(w, "This host needs a connection of its own.", http.StatusMisdirectedRequest)
	case len(shares) == 0:
		http.Error(w, noEndpoint, http.StatusServiceUnavailable)
	default:
		h.proxyFor(route, routes.Pick(shares, rand.IntN), path).ServeHTTP(w, r)
	}
}

func allows(route *routev1.Route, remote string) bool {
	client, err := netip.ParseAddrPort(remote)
	return err == nil && routes.Allows(route, client.Addr())
}

func (h *handler) proxyFor(route *routev1.Route, share routes.Share, path string) *httputil.ReverseProxy {
	transport, scheme := h.plain(share.Target), "http"
	if openshift.RouteTermination(route) == routev1.TLSTerminationReencrypt {
		transport, scheme = h.encrypted(route, share.Service), "https"
	}
	actions := ptr.Deref(route.Spec.HTTPHeaders, routev1.RouteHTTPHeaders{}).Actions
	return &httputil.ReverseProxy{
		Transport: spread{transport, share.Target}, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			rewrite(r)
			r.Out.URL.Scheme = scheme
			if rewritten, changed := routes.Rewritten(route, path); changed {
				r.Out.URL.Path, r.Out.URL.RawPath = rewritten, ""
			}
			changeHeaders(r.Out.Header, actions.Request)
			if host := r.Out.Header.Get("Host"); host != "" {
				r.Out.Host = host
			}
		},
		ModifyResponse: func(response *http.Response) error {
			if policy := route.Annotations[openshift.RouteHSTS]; policy != "" && route.Spec.TLS != nil {
				response.Header.Set("Strict-Transport-Security", policy)
			}
			changeHeaders(response.Header, actions.Response)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, backendFailure(err), http.StatusBadGateway)
		},
	}
}

// backendFailure names the two faults of TLS that nothing else shows, and no address.
func backendFailure(err error) string {
	if _, refused := errors.AsType[*tls.CertificateVerificationError](err); refused {
		return "The backend's certificate is not trusted: check the Route's destinationCACertificate."
	}
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain || errors.Is(err, http.ErrSchemeMismatch) {
		return "The backend does not speak TLS, and the Route's termination is reencrypt."
	}
	return "The backend did not answer."
}

func changeHeaders(headers http.Header, changes []routev1.RouteHTTPHeader) {
	for _, change := range changes {
		if headers.Del(change.Name); change.Action.Set != nil && !openshift.IsComputedHeader(change) {
			headers.Set(change.Name, strings.ReplaceAll(change.Action.Set.Value, "%%", "%"))
		}
	}
}

// trust is whom a re-encrypting Route takes for its backend.
type trust struct {
	authorities, host string
	// anyHost is set for an authority of the Route's own, which OpenShift trusts for every name.
	anyHost bool
}

func (h *handler) encrypted(route *routev1.Route, service string) *http.Transport {
	wanted := trust{route.Spec.TLS.DestinationCACertificate, service + "." + route.Namespace + ".svc", true}
	if wanted.authorities == "" {
		settings, _ := routes.SettingsOf(h.view)
		wanted.authorities, wanted.anyHost = settings.ServiceCA, false
	}
	if known, found := h.encrypting.Get(wanted); found {
		return known.(*http.Transport)
	}
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialWait}).DialContext, TLSClientConfig: wanted.config(), TLSHandshakeTimeout: headerWait,
		DisableCompression: true, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: idlePerEndpoint, IdleConnTimeout: idleWait,
	}
	h.encrypting.Add(wanted, transport)
	return transport
}

func (t trust) config() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool(), ServerName: t.host}
	config.RootCAs.AppendCertsFromPEM([]byte(t.authorities))
	if t.anyHost {
		config.InsecureSkipVerify = true // the chain is verified below
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, link := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(link)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{Err: err}
			}
			return nil
		}
	}
	return config
}
