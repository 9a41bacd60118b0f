//go:build linux

package node_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/nftables"
	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/network/nettest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/testhost"
	"github.com/wherry-io/wherry/internal/view"
)

func TestNetwork(t *testing.T) {
	m, lan := newMachine(t), testhost.Neighbour(t)
	m.source.Follow(networking.Ingress.Resource())
	var all sync.WaitGroup
	for name, test := range map[string]func(*space, *testhost.Namespace){"dns": clusterNames, "load balancer": loadBalancer, "ingress": ingress} {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(m.space(t), lan) }) })
	}
	all.Wait()
	t.Run("routes", func(t *testing.T) { routing(m.space(t), lan) })
	t.Run("policies", func(t *testing.T) { policies(m.space(t)) })
}

func clusterNames(s *space, lan *testhost.Namespace) {
	s.create(core.Service, "web", "spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}")
	s.create(core.Service, "all", "spec: {selector: {app: web}, clusterIP: None}")
	s.pod("web", serve, "hostname: first, subdomain: all", "")
	s.pod("host", idle, "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet", "")
	address := s.ready("web").Status.PodIP
	s.ready("host")
	for _, client := range []string{"web", "host"} {
		s.eventually("the names to answer "+client, func() bool {
			return s.sh(client, "wget -qO- web; wget -qO- first.all."+s.name+".svc.cluster.local:8080") == "first\nfirst\n"
		})
	}
	s.contains(s.sh("web", "nslookup "+address), "first.all."+s.name+".svc.cluster.local")
	nettest.Expect(s.t, lan, testhost.Address+":10053", nettest.Refused)
}

// fetch asks the host for a page as another machine does, and returns the status and the body, or the error.
func fetch(lan *testhost.Namespace, trust *tls.Config, url string) string {
	transport := &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return lan.DialContext(ctx, network, testhost.Address+":"+port)
	}}
	request := httptest.NewRequest(http.MethodGet, url, nil)
	request.Header.Set("X-Forwarded-For", "203.0.113.1")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func loadBalancer(s *space, lan *testhost.Namespace) {
	const spec = "spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 18080, targetPort: 8080}]}"
	s.pod("web", serve, "", "")
	s.create(core.Service, "web", spec)
	nettest.Eventually(s.t, "200 web", func() string { return fetch(lan, nil, "http://any:18080/") })
	s.create(core.Service, "late", spec)
	s.event("SyncLoadBalancerFailed", "belongs to Service "+s.name+"/web")
}

func ingress(s *space, lan *testhost.Namespace) {
	t := s.t
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(w, r.Host, r.RequestURI, r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Forwarded-Proto"), r.Proto)
	})
	mux.Handle("/app/echo", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	backend := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	backend.Protocols.SetHTTP1(true)
	backend.Protocols.SetUnencryptedHTTP2(true)
	listener := must(net.Listen("tcp", testhost.Address+":18090"))(t)
	go func() { _ = backend.Serve(listener) }()
	defer func() { check(t, backend.Close()) }()
	s.create(core.Service, "app", "spec: {ports: [{name: http, port: 80}, {name: grpc, port: 81, appProtocol: kubernetes.io/h2c}]}")
	// Nothing listens at the neighbour, so a request that tries it first must go on to the other.
	s.create(core.Endpoints, "app", fmt.Sprintf("subsets: [{addresses: [{ip: %s}, {ip: %s}], ports: [{name: http, port: 18090}, {name: grpc, port: 18090}]}]",
		testhost.Address, testhost.NeighbourAddress))

	s.contains(fetch(lan, nil, "http://shop.test/"), "refused")
	squatter := must(net.Listen("tcp", ":80"))(t)
	created := s.create(networking.Ingress, "shop", `spec: {ingressClassName: wherry, tls: [{hosts: [shop.test], secretName: shop}], rules: [{host: shop.test, http: {paths: [
		{path: /app, pathType: Prefix, backend: {service: {name: app, port: {name: http}}}},
		{path: /grpc, pathType: Exact, backend: {service: {name: app, port: {number: 81}}}},
		{path: /gone, pathType: Prefix, backend: {service: {name: gone, port: {number: 80}}}}]}}]}`)
	s.event("IngressPortBusy", "Port 80")
	s.event("IngressServiceMissing", "gone")
	s.event("IngressCertificateUnusable", "does not exist")
	check(t, squatter.Close())
	nettest.Eventually(t, "200 shop.test /app/a%2Fb?q=1;2 192.0.2.1 http HTTP/1.1", func() string { return fetch(lan, nil, "http://shop.test/app/a%2Fb?q=1;2") })
	s.await("the status", func(v view.View) bool {
		stored, _ := networking.Ingress.Get(v, s.name, "shop")
		return stored != nil && len(stored.Status.LoadBalancer.Ingress) == 1 && stored.Status.LoadBalancer.Ingress[0].IP == testhost.Address
	})
	for range 8 {
		s.contains(fetch(lan, nil, "http://shop.test/grpc"), "200 ", "HTTP/2.0")
	}
	for url, status := range map[string]string{"http://other.test/app": "404", "http://shop.test/gone": "503", "http://shop.test/app/%2e%2e/admin": "400"} {
		s.contains(fetch(lan, nil, url), status+" ")
	}

	socket := must(websocket.NewClient(must(websocket.NewConfig("ws://shop.test/app/echo", "http://shop.test"))(t), must(lan.DialContext(t.Context(), "tcp", testhost.Address+":80"))(t)))(t)
	var echo string
	check(t, websocket.Message.Send(socket, "hello"))
	check(t, websocket.Message.Receive(socket, &echo))
	s.equal(echo, "hello")

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "shop"}}
	for _, write := range []func(*corev1.Secret) plan.Write{core.Secret.Create, core.Secret.Update} {
		authority := must(pki.NewAuthority())(t)
		pair, trust := must(authority.Server("shop", "shop.test"))(t), &tls.Config{RootCAs: authority.Pool()}
		s.contains(fetch(lan, trust, "https://shop.test/app"), "certificate")
		secret.Data = map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key}
		s.write(write(secret))
		nettest.Eventually(t, "200 shop.test /app 192.0.2.1 https", func() string { return fetch(lan, trust, "https://shop.test/app") })
	}

	s.write(plan.DeleteOf(networking.Ingress.Resource(), created))
	for _, port := range []string{":80", ":443"} {
		nettest.Await(t, lan, testhost.Address+port, nettest.Refused)
	}
	if err := websocket.Message.Receive(socket, &echo); err == nil {
		t.Error("a connection outlives the port")
	}
}

func policies(s *space) {
	s.pod("web", serve, "", "")
	s.pod("other", idle, "", "")
	service := s.create(core.Service, "web", "spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}").(*corev1.Service)
	s.ready("web")
	s.ready("other")
	call := "timeout 1 wget -qO- " + service.Spec.ClusterIP + " 2>/dev/null || echo closed"
	reaches := func(want string) {
		s.t.Helper()
		s.eventually("the call to give "+want, func() bool { return strings.HasSuffix(s.sh("other", call), want+"\n") })
	}
	reaches("web")

	// The first packet of a pod that is made along with its policy meets it, whether it allows or not.
	s.create(networking.NetworkPolicy, "jail", "spec: {podSelector: {matchLabels: {app: jailed}}, policyTypes: [Egress]}")
	s.pod("jailed", call, never, "")
	s.finished("jailed")
	s.contains(s.logs("jailed"), "closed")
	guard := s.create(networking.NetworkPolicy, "guard", "spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]}")
	s.pod("friend", "wget -qO- web", never, "")
	s.finished("friend")
	s.equal(s.logs("friend"), "web")
	reaches("closed")

	s.patch(core.Pod.Resource(), "other", `{"metadata": {"labels": {"app": "friend"}}}`)
	reaches("web")
	s.patch(core.Pod.Resource(), "other", `{"metadata": {"labels": {"app": "other"}}}`)
	conn := new(nftables.Conn)
	conn.FlushRuleset()
	check(s.t, conn.Flush())
	s.eventually("the Service to answer again", func() bool { return s.sh("web", call) == "web\n" })
	reaches("closed")
	s.write(plan.DeleteOf(networking.NetworkPolicy.Resource(), guard))
	reaches("web")
}
