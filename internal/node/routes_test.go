//go:build linux

package node_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/network/nettest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/testhost"
	"github.com/wherry-io/wherry/internal/view"
)

// behind serves a Service from this process, with its serving certificate if it is secure. It returns the service authority.
func (s *space) behind(name string, secure bool) *x509.CertPool {
	s.create(core.Service, name, "{metadata: {annotations: {service.beta.openshift.io/serving-cert-secret-name: "+name+"}}, spec: {ports: [{name: web, port: 80}]}}")
	s.create(core.ConfigMap, name, `metadata: {annotations: {service.beta.openshift.io/inject-cabundle: "true"}}`)
	s.source.Follow(core.Secret.Resource(), core.ConfigMap.Resource())
	var secret *corev1.Secret
	authority := x509.NewCertPool()
	s.await("the serving certificate", func(v view.View) bool {
		bundle, _ := core.ConfigMap.Get(v, s.name, name)
		secret, _ = core.Secret.Get(v, s.name, name)
		return secret != nil && bundle != nil && authority.AppendCertsFromPEM([]byte(bundle.Data[servingcert.BundleEntry]))
	})
	listener := must(net.Listen("tcp", testhost.Address+":0"))(s.t)
	s.create(core.Endpoints, name, fmt.Sprintf("subsets: [{addresses: [{ip: %s}], ports: [{name: web, port: %d}]}]", testhost.Address, listener.Addr().(*net.TCPAddr).Port))
	if secure {
		pair := must(tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]))(s.t)
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}})
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, name, r.URL.Path, "proxied:", r.Header.Get("X-Forwarded-Proto"), r.Header.Get("X-Shop"))
	})}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { check(s.t, server.Close()) })
	return authority
}

func routing(s *space, lan *testhost.Namespace) {
	t := s.t
	gets := func(want string, trust *tls.Config, url string) {
		t.Helper()
		nettest.Eventually(t, want, func() string { return fetch(lan, trust, url) })
	}
	s.behind("blue", false)
	s.behind("green", false)
	serviceCA := s.behind("secure", true)
	trustsAll := &tls.Config{InsecureSkipVerify: true}

	// A generated host, weights and paths.
	s.contains(fetch(lan, nil, "http://shop.test/"), "refused")
	s.create(openshift.Route, "shop", "spec: {to: {name: blue, weight: 1}, alternateBackends: [{name: green, weight: 1}, {name: gone}]}")
	shop := "shop-" + s.name + ".apps.localhost"
	gets("200 blue / proxied: http", nil, "http://"+shop+"/")
	gets("200 green / proxied: http", nil, "http://"+shop+"/")
	s.event("IngressServiceMissing", "gone")
	s.patch(openshift.Route.Resource(), "shop", `{"spec": {"to": {"weight": 0}}}`)
	s.create(openshift.Route, "api", `{metadata: {annotations: {haproxy.router.openshift.io/rewrite-target: /v1}}, spec: {host: `+shop+`, path: /api, to: {name: blue},
		httpHeaders: {actions: {request: [{name: X-Shop, action: {type: Set, set: {value: open}}}]}}}}`)
	gets("200 blue /v1/items proxied: http open", nil, "http://"+shop+"/api/items")
	for range 20 {
		s.contains(fetch(lan, nil, "http://"+shop+"/apiary"), "200 green")
	}
	s.contains(fetch(lan, trustsAll, "https://"+shop+"/"), "404 ")

	// Edge, with a certificate that a bad edit cannot take away.
	authority := must(pki.NewAuthority())(t)
	pair, trust := must(authority.Server("edge", "edge.test"))(t), &tls.Config{RootCAs: authority.Pool()}
	edge := s.create(openshift.Route, "edge", fmt.Sprintf("spec: {host: edge.test, to: {name: blue}, tls: {certificate: %q, key: %q, insecureEdgeTerminationPolicy: Redirect}}", pair.Cert, pair.Key))
	gets("200 blue / proxied: https", trust, "https://edge.test/")
	s.contains(fetch(lan, nil, "http://edge.test/a"), "302 ", "https://edge.test/a")
	otherKey := must(authority.Server("other", "other.test"))(t).Key
	mismatch := plan.PatchOf(openshift.Route.Resource(), edge, types.MergePatchType, fmt.Appendf(nil, `{"spec": {"tls": {"key": %q}}}`, otherKey))
	if _, err := s.client.Write(t.Context(), mismatch); err == nil || !strings.Contains(err.Error(), "does not match") || strings.Contains(err.Error(), "BEGIN") {
		t.Errorf("a key of another certificate: %v", err)
	}
	s.contains(fetch(lan, trust, "https://edge.test/"), "200 blue")

	// Re-encrypt trusts the service authority, and no other unless told. Passthrough shows the pod's own certificate.
	s.create(openshift.Route, "again", "spec: {host: again.test, to: {name: secure}, tls: {termination: reencrypt}}")
	gets("200 secure / proxied: https", trustsAll, "https://again.test/")
	s.patch(openshift.Route.Resource(), "again", fmt.Sprintf(`{"spec": {"tls": {"destinationCACertificate": %q}}}`, authority.PEM()))
	gets("502 The backend's certificate is not trusted", trustsAll, "https://again.test/")
	through := "secure." + s.name + ".svc"
	s.create(openshift.Route, "through", "spec: {host: "+through+", to: {name: secure}, tls: {termination: passthrough}}")
	gets("200 secure / proxied:  \n", &tls.Config{RootCAs: serviceCA}, "https://"+through+"/")

	// Another project gets neither the host nor a path of it.
	rival := s.space(t)
	rival.behind("thief", false)
	rival.create(openshift.Route, "thief", "spec: {host: edge.test, path: /pay, to: {name: thief}, tls: {}}")
	s.source.Follow(openshift.Route.Resource())
	s.await("the refusal", func(v view.View) bool {
		route, _ := openshift.Route.Get(v, rival.name, "thief")
		return route != nil && len(route.Status.Ingress) > 0 && route.Status.Ingress[0].Conditions[0].Reason == "HostAlreadyClaimed"
	})
	s.contains(fetch(lan, trust, "https://edge.test/pay"), "200 blue")
	s.write(plan.DeleteOf(openshift.Route.Resource(), must(s.client.Get(t.Context(), openshift.Route.Resource(), s.name, "edge"))(t)))
	gets("200 thief /pay", trustsAll, "https://edge.test/pay")

	s.patch(openshift.Route.Resource(), "shop", `{"metadata": {"annotations": {"haproxy.router.openshift.io/ip_allowlist": "203.0.113.0/24"}}}`)
	gets("403 ", nil, "http://"+shop+"/")

	for _, namespace := range []string{s.name, rival.name} {
		s.write(plan.Write{Verb: plan.DeleteCollection, Resource: openshift.Route.Resource(), Namespace: namespace})
	}
	nettest.Await(t, lan, testhost.Address+":80", nettest.Refused)
}
