package apiserver_test

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/cluster/clustertest"
)

const (
	boatsAPI = apiServicesPath + "/v1.harbour.test"
	trust    = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
)

func boatsIn(namespace string) string {
	return "/apis/harbour.test/v1/namespaces/" + namespace + "/boats"
}

// harbour is an aggregated server. It authenticates as k8s.io/apiserver does, from what the
// ConfigMap says, and a second cluster serves its one kind.
type harbour struct {
	behindService
	store api
	// hung makes it take requests and never answer; unlistable makes it refuse to list.
	hung, unlistable atomic.Bool
}

func (a api) aggregateHarbour() *harbour {
	h := &harbour{store: connect(a.t, clustertest.Start(a.t))}
	h.store.create(definitionsPath, `{metadata: {name: boats.harbour.test}, spec: {group: harbour.test, scope: Namespaced, names: {kind: Boat, plural: boats},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, description: It floats.}}}]}}`)
	h.store.eventually("GET /apis/harbour.test/v1", "", 200, "boats")
	h.store.create("/api/v1/namespaces", "metadata: {name: shop}")
	location, err := url.Parse(h.store.config.Host)
	a.must(err)
	inner := httputil.NewSingleHostReverseProxy(location)
	inner.Transport, err = rest.TransportFor(h.store.config)
	a.must(err)
	inner.ErrorLog, inner.ErrorHandler = quietLog, func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }

	var published corev1.ConfigMap
	a.must(json.Unmarshal([]byte(a.eventually("GET "+trust, "", 200).body), &published))
	list := func(key string) (values headerrequest.StaticStringSlice) {
		a.must(json.Unmarshal([]byte(published.Data["requestheader-"+key]), &values))
		return values
	}
	options := x509request.DefaultVerifyOptions()
	options.Roots = x509.NewCertPool()
	options.Roots.AppendCertsFromPEM([]byte(published.Data["requestheader-client-ca-file"]))
	authenticator := headerrequest.NewDynamicVerifyOptionsSecure(x509request.StaticVerifierFn(options),
		list("allowed-names"), list("username-headers"), list("uid-headers"), list("group-headers"), list("extra-headers-prefix"))

	h.behindService = a.serveBehindService("harbour", http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		caller, known, _ := authenticator.AuthenticateRequest(request)
		switch {
		case !known:
			w.WriteHeader(http.StatusUnauthorized)
		case h.hung.Load():
			<-request.Context().Done()
		case h.unlistable.Load() && strings.HasSuffix(request.URL.Path, "/boats"):
			w.WriteHeader(http.StatusInternalServerError)
		case strings.HasSuffix(request.URL.Path, "/whoami"):
			_, _ = fmt.Fprint(w, caller.User.GetName(), caller.User.GetGroups()) // the test reads it
		case request.Header.Get("Upgrade") == "greeting":
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: greeting\r\n\r\nahoy ", caller.User.GetName())
				_ = conn.Close() // the test reads it
			}
		case strings.HasSuffix(request.URL.Path, "/moved"):
			http.Redirect(w, request, "/version", http.StatusFound)
		default:
			inner.ServeHTTP(w, request)
		}
	}))
	return h
}

func (a api) register(group, service, trusting string) {
	a.create(apiServicesPath, fmt.Sprintf(`{metadata: {name: v1.%s}, spec: {group: %[1]s, version: v1,
  groupPriorityMinimum: 100, versionPriority: 10, service: %s, %s}}`, group, service, trusting))
}

func (a api) deleteNamespace(name string) {
	a.t.Helper()
	a.call("DELETE /api/v1/namespaces/"+name, "").is(200)
	a.eventually("GET /api/v1/namespaces/"+name, "", 404)
}

// discover returns the groups' resources as text, and the error, in both forms of discovery.
func (a api) discover(check func(found string, err error) bool) {
	a.t.Helper()
	for _, legacy := range []bool{false, true} {
		client := discovery.NewDiscoveryClientForConfigOrDie(a.config)
		client.UseLegacyDiscovery = legacy
		if _, lists, err := client.ServerGroupsAndResources(); !check(fmt.Sprint(lists), err) {
			a.t.Fatalf("discovery (legacy: %v) found %d versions: %v", legacy, len(lists), err)
		}
	}
}

// upgrade returns all that is sent on a connection after it has switched protocols.
func (a api) upgrade(path string) string {
	config := rest.CopyConfig(a.config)
	config.NextProtos = []string{"http/1.1"}
	client, err := rest.HTTPClientFor(config)
	a.must(err)
	request, err := http.NewRequestWithContext(a.t.Context(), http.MethodGet, config.Host+path, nil)
	a.must(err)
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"greeting"}}
	response, err := client.Do(request)
	a.must(err)
	said, err := io.ReadAll(response.Body)
	a.must(errors.Join(err, response.Body.Close()))
	return string(said)
}

func (a api) uidOf(got answer) string {
	var obj corev1.ConfigMap
	a.must(json.Unmarshal([]byte(got.body), &obj))
	return string(obj.UID)
}

func TestAnAggregatedAPI(t *testing.T) {
	a := start(t)
	h := a.aggregateHarbour()
	a.register("harbour.test", h.reference, "caBundle: "+h.caBundle)
	a.eventually("GET "+boatsAPI, "", 200, `"reason":"Passed"`)
	a.eventually("GET "+apiServicesPath+"/v1.", "", 200, `"reason":"Local"`, `"groupPriorityMinimum":18000`)
	a.discover(func(found string, err error) bool { return err == nil && strings.Contains(found, "boats") })
	a.call("GET /apis/harbour.test", "").is(200, "harbour.test/v1")
	a.call("GET /openapi/v3", "").is(200, "/openapi/v3/apis/harbour.test/v1?hash=")
	a.call("GET /openapi/v3/apis/harbour.test/v1", "").is(200, "It floats.")
	a.eventually("GET /openapi/v2", "", 200, "It floats.", "/apis/harbour.test/v1/boats")

	// The server authorizes first, and names the caller whatever the caller claims.
	a.as("ann").call("GET "+boatsIn("default")+"/whoami", "").is(403)
	a.as("ann", "system:masters").call("GET "+boatsIn("default")+"/whoami", "", "X-Remote-User", "root", "X-Remote-Group", "wheel").
		is(200, "ann[system:masters").lacks("wheel")
	if got := a.as("ann", "system:masters").upgrade(boatsIn("default") + "/any/radio"); got != "ahoy ann" {
		t.Errorf("an upgraded connection said %q", got)
	}
	a.call("GET "+boatsIn("default")+"/moved", "").is(502, "redirect")

	// Its objects are collected, own others, and go with their namespace.
	boat := func(name, owners string) string {
		return "{apiVersion: harbour.test/v1, kind: Boat, metadata: {name: " + name + ", ownerReferences: [" + owners + "]}}"
	}
	ownedByBoat := func(name string) {
		uid := a.uidOf(a.create(boatsIn("default"), boat(name, "")))
		a.create(configMaps, fmt.Sprintf("metadata: {name: %s, ownerReferences: [{apiVersion: harbour.test/v1, kind: Boat, name: %[1]s, uid: %s}]}", name, uid))
	}
	ownedByBoat("sunk")
	ownedByBoat("afloat")
	a.call("DELETE "+boatsIn("default")+"/sunk", "").is(200)
	a.eventually("GET "+configMaps+"/sunk", "", 404)
	a.create("/api/v1/namespaces", "metadata: {name: shop}")
	a.create(boatsIn("shop"), boat("stock", ""))
	a.deleteNamespace("shop")
	h.store.call("GET "+boatsIn("shop")+"/stock", "").is(404)

	// Once it is dead, nothing waits for it, and what its objects own is kept.
	h.die()
	a.eventually("GET "+boatsAPI, "", 200, `"reason":"FailedDiscoveryCheck"`, "connection refused")
	a.call("GET "+boatsIn("default"), "").is(503, "APIService v1.harbour.test is unavailable")
	a.discover(func(found string, err error) bool {
		failed, _ := discovery.GroupDiscoveryFailedErrorGroups(err)
		return len(failed) == 1 && strings.Contains(found, "deployments")
	})
	a.call("GET /openapi/v3", "").is(200).lacks("harbour.test")
	a.create("/api/v1/namespaces", "metadata: {name: shop}")
	a.deleteNamespace("shop")
	a.create(configMaps, "metadata: {name: owner}")
	a.call("DELETE "+configMaps+"/owner?propagationPolicy=Foreground", "").is(200)
	a.eventually("GET "+configMaps+"/owner", "", 404)
	a.call("GET "+configMaps+"/afloat", "").is(200)

	a.call("DELETE "+boatsAPI, "").is(200)
	a.eventually("GET "+boatsIn("default"), "", 404)
	a.eventually("GET /apis/harbour.test", "", 404)
}

func TestAHungAggregatedAPIHoldsUpNoNamespace(t *testing.T) {
	a := start(t)
	h := a.aggregateHarbour()
	h.unlistable.Store(true)
	a.register("harbour.test", h.reference, "insecureSkipTLSVerify: true")
	a.eventually("GET "+boatsAPI, "", 200, `"reason":"Passed"`)
	a.create("/api/v1/namespaces", "metadata: {name: unlisted}")
	a.deleteNamespace("unlisted")

	h.unlistable.Store(false)
	h.hung.Store(true)
	// A change to the Service brings the next check forward.
	a.call("PATCH "+services+"/harbour", `{"metadata":{"labels":{"a":"b"}}}`, "Content-Type", "application/merge-patch+json").is(200)
	a.call("GET "+boatsIn("default"), "").is(503)
	a.eventually("GET "+boatsAPI, "", 200, "no answer within 5s")
	a.create("/api/v1/namespaces", "metadata: {name: hung}")
	a.deleteNamespace("hung")
}

func TestAnAPIServiceSaysWhyItIsUnavailable(t *testing.T) {
	a := start(t)
	says := func(group string, parts ...string) {
		t.Helper()
		a.eventually("GET "+apiServicesPath+"/v1."+group, "", 200, append(parts, `"status":"False"`)...)
	}
	a.register("later.test", "{namespace: default, name: later}", "insecureSkipTLSVerify: true")
	says("later.test", "ServiceNotFound")
	a.create(services, "{metadata: {name: later}, spec: {ports: [{port: 80}]}}")
	says("later.test", "ServicePortError")
	a.call("PATCH "+services+"/later", `{"spec":{"ports":[{"port":443}]}}`, "Content-Type", "application/merge-patch+json").is(200)
	says("later.test", "MissingEndpoints")

	one, other := a.serveBehindService("one", http.NotFoundHandler()), a.serveBehindService("other", http.NotFoundHandler())
	a.register("stranger.test", one.reference, "caBundle: "+other.caBundle)
	says("stranger.test", "FailedDiscoveryCheck", "unknown authority")
	a.register("empty.test", one.reference, "caBundle: "+one.caBundle)
	says("empty.test", "404 Not Found")
	a.register("garbled.test", one.reference, "caBundle: Cg==")
	says("garbled.test", "holds no PEM certificate")

	a.eventually("GET "+apiServicesPath+"/v1.apps", "", 200, "Local")
	a.call("PATCH "+apiServicesPath+"/v1.apps", `{"metadata":{"labels":null},"spec":{"service":{"namespace":"default","name":"later"}}}`,
		"Content-Type", "application/merge-patch+json").is(200)
	says("apps", "BuiltIn")
	a.call("GET "+deployments, "").is(200)
}
