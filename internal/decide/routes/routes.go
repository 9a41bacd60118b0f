// Package routes decides where the built-in router sends a request, and what it says of each Ingress and Route.
package routes

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// Class is the IngressClass that a cluster starts with, and Controller what any class of this router names.
	Class, Controller = "wherry", "wherry.io/ingress"

	HTTPPort, HTTPSPort = 80, 443

	classAnnotation = "kubernetes.io/ingress.class"
	// anyHost is the host of a rule that names none.
	anyHost = ""
)

var byHost = kind.Index(func(ingress *networkingv1.Ingress) (hosts []string) {
	for _, rule := range ingress.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	for _, tls := range ingress.Spec.TLS {
		hosts = append(hosts, tls.Hosts...)
	}
	if ingress.Spec.DefaultBackend != nil || slices.ContainsFunc(ingress.Spec.TLS, func(tls networkingv1.IngressTLS) bool { return len(tls.Hosts) == 0 }) {
		hosts = append(hosts, anyHost)
	}
	return hosts
})

// Served reports whether an Ingress is this router's. One that names no class is nobody's: the API server gives it the default.
func Served(v view.View, ingress *networkingv1.Ingress) bool {
	class, presence := networking.IngressClass.Get(v, "", ptr.Deref(ingress.Spec.IngressClassName, ingress.Annotations[classAnnotation]))
	return presence == view.Found && class.Spec.Controller == Controller
}

// InUse reports whether there is any Route, or any Ingress of this router's.
func InUse(v view.View) bool {
	if all, _ := openshift.Route.List(v, ""); len(all) > 0 {
		return true
	}
	ingresses, _ := networking.Ingress.List(v, "")
	return slices.ContainsFunc(ingresses, func(ingress *networkingv1.Ingress) bool { return Served(v, ingress) })
}

// claiming returns the served Ingresses that name a host, oldest first: that one keeps what two ask for.
func claiming(v view.View, host string) []*networkingv1.Ingress {
	ingresses, _ := networking.Ingress.Select(v, byHost, host)
	ingresses = slices.DeleteFunc(ingresses, func(ingress *networkingv1.Ingress) bool { return !Served(v, ingress) })
	slices.SortStableFunc(ingresses, func(a, b *networkingv1.Ingress) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return ingresses
}

// patterns are what a rule may say to match a host, the most exact first. A wildcard stands for one label.
func patterns(host string) []string {
	host = canonical(host)
	_, parent, _ := strings.Cut(host, ".")
	return []string{host, "*." + parent, anyHost}
}

func canonical(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// Rule is a backend, with the Ingress that names it.
type Rule struct {
	Ingress *networkingv1.Ingress
	Backend *networkingv1.IngressBackend
}

// Find returns the route of a request. A host that has rules of its own is not served by those for any host.
func Find(v view.View, host, path string) (route Rule, found bool) {
	for _, pattern := range patterns(host) {
		best, hasRules := -1, false
		ingresses := claiming(v, pattern)
		for _, ingress := range ingresses {
			for _, rule := range ingress.Spec.Rules {
				if rule.Host != pattern {
					continue
				}
				hasRules = true
				for _, candidate := range pathsOf(rule) {
					if fit := fitOf(candidate, path); fit > best {
						best, route = fit, Rule{ingress, &candidate.Backend}
					}
				}
			}
		}
		if best >= 0 {
			return route, true
		}
		if hasRules || pattern == anyHost {
			return fallback(append(ingresses, claiming(v, anyHost)...), pattern)
		}
	}
	return route, false
}

// fallback takes the default backend of an Ingress for this host, or else of one that has no rules.
func fallback(ingresses []*networkingv1.Ingress, pattern string) (Rule, bool) {
	ownRule := func(rule networkingv1.IngressRule) bool { return rule.Host == pattern }
	for _, fits := range []func(spec networkingv1.IngressSpec) bool{
		func(spec networkingv1.IngressSpec) bool { return slices.ContainsFunc(spec.Rules, ownRule) },
		func(spec networkingv1.IngressSpec) bool { return len(spec.Rules) == 0 },
		func(networkingv1.IngressSpec) bool { return pattern == anyHost },
	} {
		for _, ingress := range ingresses {
			if ingress.Spec.DefaultBackend != nil && fits(ingress.Spec) {
				return Rule{ingress, ingress.Spec.DefaultBackend}, true
			}
		}
	}
	return Rule{}, false
}

// fitOf is higher for a longer match, and for an exact one of the same length. It is -1 for none.
func fitOf(rule networkingv1.HTTPIngressPath, path string) int {
	prefix := strings.TrimRight(rule.Path, "/")
	if ptr.Deref(rule.PathType, "") == networkingv1.PathTypeExact {
		if path == rule.Path {
			return 2*len(prefix) + 1
		}
	} else if below(prefix, path) {
		return 2 * len(prefix)
	}
	return -1
}

// below goes by whole segments.
func below(prefix, path string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimRight(prefix, "/"))
	return found && (rest == "" || rest[0] == '/')
}

// Certificates returns the Secrets that may hold a host's certificate, the most fitting first.
func Certificates(v view.View, host string) (secrets []view.Key) {
	for _, pattern := range patterns(host) {
		for _, ingress := range claiming(v, pattern) {
			for _, tls := range ingress.Spec.TLS {
				if tls.SecretName != "" && (slices.Contains(tls.Hosts, pattern) || len(tls.Hosts) == 0 && pattern == anyHost) {
					secrets = append(secrets, core.Secret.Key(ingress.Namespace, tls.SecretName))
				}
			}
		}
	}
	return secrets
}

// Target is where a route's requests go.
type Target struct {
	Endpoints []netip.AddrPort
	// HTTP2 is set for a port that speaks it without TLS, as gRPC servers do.
	HTTP2 bool
}

// Resolve returns a route's endpoints, or why it has none.
func (r Rule) Resolve(v view.View) (Target, reason.Reason) {
	named := r.Backend.Service
	if named == nil {
		return Target{}, BackendUnsupported{What: "a resource"}
	}
	service, fault := backendService(v, core.Service.Key(r.Ingress.Namespace, named.Name))
	if fault != nil {
		return Target{}, fault
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return cmp.Or(p.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP && (p.Port == named.Port.Number || p.Name != "" && p.Name == named.Port.Name)
	})
	if i < 0 {
		return Target{}, PortMissing{Service: core.Service.KeyOf(service), Port: named.Port}
	}
	return targetOf(v, service, service.Spec.Ports[i])
}

func backendService(v view.View, key view.Key) (*corev1.Service, reason.Reason) {
	service, presence := core.Service.Get(v, key.Namespace, key.Name)
	switch {
	case presence == view.Unknown:
		return nil, reason.Unseen{Key: key}
	case presence == view.Absent:
		return nil, ServiceMissing{Service: key}
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		// The router runs on the host, so a name could lead a stranger to what only the host may reach.
		return nil, BackendUnsupported{What: "the ExternalName Service " + key.Name}
	}
	return service, nil
}

func targetOf(v view.View, service *corev1.Service, port corev1.ServicePort) (Target, reason.Reason) {
	target := Target{netrules.Endpoints(v, core.Service.KeyOf(service), port), slices.Contains([]string{"kubernetes.io/h2c", "h2c", "grpc"}, ptr.Deref(port.AppProtocol, ""))}
	if len(target.Endpoints) == 0 {
		return target, netrules.NoEndpoints{Port: port.Port, Protocol: corev1.ProtocolTCP}
	}
	return target, nil
}
