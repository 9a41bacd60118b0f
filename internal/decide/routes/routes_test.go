package routes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

const class = "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: wherry}, spec: {controller: wherry.io/ingress}}"

func ingress(name, spec string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s}, spec: {ingressClassName: wherry, %s}}", name, spec)
}

func node(name, address, labels string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {%s}},
		status: {addresses: [{type: InternalIP, address: %s}], conditions: [{type: Ready, status: "True"}]}}`, name, labels, address)
}

func backend(service string) string { return "{service: {name: " + service + ", port: {number: 80}}}" }

// rule takes paths as "Prefix /a service".
func rule(host string, paths ...string) string {
	for i, path := range paths {
		words := strings.Fields(path)
		paths[i] = fmt.Sprintf("{pathType: %s, path: %s, backend: %s}", words[0], words[1], backend(words[2]))
	}
	return fmt.Sprintf("{host: %q, http: {paths: [%s]}}", host, strings.Join(paths, ", "))
}

func TestFind(t *testing.T) {
	s := transcript.Holding(t, class,
		ingress("shop", "rules: ["+rule("shop.test", "Prefix /a/ a", "Exact /a exact", "Prefix /a/b b", "Exact /c/ c", "ImplementationSpecific /d d")+"]"),
		ingress("wild", "defaultBackend: "+backend("spare")+", rules: ["+rule("*.shop.test", "Prefix /w wild")+"]"),
		ingress("any", "rules: ["+rule("", "Prefix /x any")+"]"),
		strings.Replace(ingress("theirs", "rules: ["+rule("other.test", "Prefix / theirs")+"]"), "wherry", "nginx", 1),
	)
	s.Advance(time.Second)
	s.Do("apply", ingress("a-thief", "rules: ["+rule("shop.test", "Prefix /a thief", "Prefix /new new")+"]"))
	for request, want := range map[string]string{
		"shop.test/a": "exact", "shop.test/a/": "a", "SHOP.test./a/bc": "a", "shop.test/a/b/c": "b", "shop.test/ab": "",
		"shop.test/c/": "c", "shop.test/c": "", "shop.test/d/e": "d", "shop.test/new": "new", "shop.test/x": "",
		"eu.shop.test/w": "wild", "eu.shop.test/x": "spare", "a.eu.shop.test/x": "any", "other.test/": "spare",
	} {
		host, path, _ := strings.Cut(request, "/")
		got := ""
		if route, found := routes.Find(s.View(), host, "/"+path); found {
			got = route.Backend.Service.Name
		}
		if got != want {
			t.Errorf("%s goes to %q, want %q", request, got, want)
		}
	}
}

func TestReport(t *testing.T) {
	const service = "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}"
	s := transcript.Holding(t, class, node("one", "192.0.2.10", ""), ingress("older", "rules: ["+rule("shop.test", "Prefix /a/ idle")+"]"),
		fmt.Sprintf(service, "idle", "ports: [{port: 80}]"), fmt.Sprintf(service, "other", "ports: [{port: 81, targetPort: 80}]"),
		fmt.Sprintf(service, "far", "type: ExternalName, externalName: localhost"),
		"{apiVersion: v1, kind: Secret, metadata: {name: junk}, data: {tls.key: c2VjcmV0}}")
	s.Advance(time.Second)
	s.Do("apply", ingress("faulty", "tls: [{secretName: none}, {secretName: junk}], rules: ["+
		rule("shop.test", "Prefix /a idle", "Prefix /b none", "Prefix /c other", "Prefix /d far")+"]"))
	report := func(name string, router routes.Router) (codes string, writes int) {
		stored, _ := networking.Ingress.Get(s.View(), "default", name)
		p := routes.Report(s.View(), stored, router)
		for _, r := range p.Reasons {
			codes += strings.TrimPrefix(string(r.Code()), "Ingress") + " "
		}
		for _, w := range p.Writes {
			if _, err := s.Write(w); err != nil {
				t.Fatal(err)
			}
		}
		return codes, len(p.Writes)
	}
	open, closed := routes.Router{Address: "192.0.2.10", Open: 2}, routes.Router{Address: "192.0.2.10", Busy: []routes.PortBusy{{Port: 80}}}
	for _, step := range []struct {
		name   string
		router routes.Router
		codes  string
		writes int
	}{
		{"older", open, "", 1}, {"older", open, "", 0}, {"older", closed, "PortBusy ", 1},
		{"faulty", open, "ServiceMissing PortMissing BackendUnsupported PathTaken CertificateUnusable CertificateUnusable ", 1},
	} {
		if codes, writes := report(step.name, step.router); codes != step.codes || writes != step.writes {
			t.Errorf("%+v: got %q and %d writes", step, codes, writes)
		}
	}
	s.Do("apply", "{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, ports: [{port: 443}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.10}]}}}")
	if codes, _ := report("older", open); codes != "PortDiverted " {
		t.Errorf("beside a load balancer on its port: got %q", codes)
	}
}
