package openshift

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	routev1 "github.com/openshift/api/route/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/check"
)

const (
	// HostGenerated marks a Route whose host the server chose.
	HostGenerated = "openshift.io/host.generated"

	// These annotations of OpenShift's router are honoured.
	RouteAllowlist    = haproxy + "ip_allowlist"
	RouteOldAllowlist = haproxy + "ip_whitelist"
	RouteRewrite      = haproxy + "rewrite-target"
	RouteHSTS         = haproxy + "hsts_header"

	haproxy = "haproxy.router.openshift.io/"

	defaultWeight, maxWeight = 100, 256
	maxAlternates            = 3
	maxHeaderActions         = 20
)

var Route = kind.Declare(kind.Rules[*routev1.Route]{
	GroupVersion: routev1.GroupVersion,
	Plural:       "routes",
	Categories:   []string{"all"},
	List:         &routev1.RouteList{},

	Default: defaultRoute,
	PrepareUpdate: func(route, old *routev1.Route) {
		// Applying a manifest again must not take a generated host away.
		if route.Spec.Host == "" && route.Spec.Subdomain == "" {
			route.Spec.Host = old.Spec.Host
		} else if route.Spec.Host != old.Spec.Host {
			delete(route.Annotations, HostGenerated)
		}
	},
	Changed:  kind.SpecChanged[*routev1.Route],
	Validate: check.Object(validateRoute),
	ValidateUpdate: check.Update(func(at check.At, route, old *routev1.Route) {
		// A typo must not take down a Route that works, and give its host away.
		_, before := RouteAllowed(old)
		if _, unreadable := RouteAllowed(route); unreadable != "" && before == "" {
			at.Child("metadata", "annotations").Invalid(unreadable, "the allowlist takes addresses and ranges, with spaces between them")
		}
		check.Immutable(at.Child("spec", "wildcardPolicy"), route.Spec.WildcardPolicy, old.Spec.WildcardPolicy)
	}),
	Warn:   routeWarnings,
	Status: &kind.Status[*routev1.Route]{},
	Fields: map[string]func(*routev1.Route) string{
		"spec.host":    func(route *routev1.Route) string { return route.Spec.Host },
		"spec.path":    func(route *routev1.Route) string { return route.Spec.Path },
		"spec.to.name": func(route *routev1.Route) string { return route.Spec.To.Name },
	},
	References: func(route *routev1.Route) (refs []kind.Reference) {
		for _, backend := range RouteBackends(route) {
			refs = append(refs, kind.Target{Kind: "Service"}.Needed(backend.Field.Child("name"), route.Namespace, backend.Name)...)
		}
		return append(refs, kind.Target{Kind: "Secret"}.Needed(field.NewPath("spec", "tls", "externalCertificate", "name"), route.Namespace, RouteSecret(route))...)
	},
	Columns: []kind.Column[*routev1.Route]{
		kind.Name[*routev1.Route](),
		kind.Text("Host/Port", "The host that is served, or why it is not.", routeHostCell),
		kind.Text("Path", "The paths that are served begin with this.", func(route *routev1.Route) string { return route.Spec.Path }),
		kind.Text("Services", "Where requests go, and in which shares.", routeServicesCell),
		kind.Text("Port", "The port of the pods.", func(route *routev1.Route) string {
			if route.Spec.Port == nil {
				return "<all>"
			}
			return route.Spec.Port.TargetPort.String()
		}),
		kind.Text("Termination", "Where TLS ends, and what happens to plain HTTP.", func(route *routev1.Route) string {
			tls := ptr.Deref(route.Spec.TLS, routev1.TLSConfig{})
			return strings.TrimSuffix(string(tls.Termination)+"/"+string(tls.InsecureEdgeTerminationPolicy), "/")
		}),
		kind.Text("Wildcard", "Whether the whole subdomain is asked for.", func(route *routev1.Route) string { return string(route.Spec.WildcardPolicy) }),
	},
})

// RouteBackend is a Service that a Route names.
type RouteBackend struct {
	*routev1.RouteTargetReference
	Field *field.Path
}

func (b RouteBackend) Share() int { return int(ptr.Deref(b.Weight, defaultWeight)) }

// RouteBackends returns the main backend, and then the alternates.
func RouteBackends(route *routev1.Route) []RouteBackend {
	backends := []RouteBackend{{&route.Spec.To, field.NewPath("spec", "to")}}
	for i := range route.Spec.AlternateBackends {
		backends = append(backends, RouteBackend{&route.Spec.AlternateBackends[i], field.NewPath("spec", "alternateBackends").Index(i)})
	}
	return backends
}

// RouteAdmission is what one router has said of a Route, or nil.
func RouteAdmission(ingress *routev1.RouteIngress) *routev1.RouteIngressCondition {
	if i := slices.IndexFunc(ingress.Conditions, func(c routev1.RouteIngressCondition) bool { return c.Type == routev1.RouteAdmitted }); i >= 0 {
		return &ingress.Conditions[i]
	}
	return nil
}

func defaultRoute(route *routev1.Route) {
	check.Default(&route.Spec.WildcardPolicy, routev1.WildcardPolicyNone)
	for _, backend := range RouteBackends(route) {
		check.Default(&backend.Kind, "Service")
		check.DefaultPointer(&backend.Weight, defaultWeight)
	}
	if tls := route.Spec.TLS; tls != nil {
		if tls.Termination == "" && tls.DestinationCACertificate == "" {
			tls.Termination = routev1.TLSTerminationEdge
		}
		tls.Termination = routev1.TLSTerminationType(strings.ToLower(string(tls.Termination)))
	}
}

// RouteHost is the rule for a host.
func RouteHost(host string) []string {
	if len(validation.IsDNS1123Subdomain(host)) > 0 || slices.ContainsFunc(strings.Split(host, "."), func(label string) bool { return len(label) > validation.DNS1123LabelMaxLength }) {
		return []string{"host must conform to DNS 1123 naming conventions: lower-case letters, digits and dashes, at most 63 between dots, with no scheme, port or path"}
	}
	return nil
}

// RouteAllowed returns the ranges of a Route's allowlist, or else its first entry that is none.
func RouteAllowed(route *routev1.Route) (ranges []netip.Prefix, unreadable string) {
	for entry := range strings.FieldsSeq(cmp.Or(route.Annotations[RouteAllowlist], route.Annotations[RouteOldAllowlist])) {
		allowed, err := netip.ParsePrefix(entry)
		if address, notOne := netip.ParseAddr(entry); notOne == nil {
			allowed, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, entry
		}
		ranges = append(ranges, allowed)
	}
	return ranges, ""
}

func validateRoute(at check.At, route *routev1.Route) {
	spec, at := &route.Spec, at.Child("spec")
	at.Child("host").May(spec.Host, RouteHost)
	at.Child("subdomain").May(spec.Subdomain, RouteHost)
	if spec.Path != "" && !strings.HasPrefix(spec.Path, "/") {
		at.Child("path").Invalid(spec.Path, "path must begin with /")
	}
	validateRouteBackend(at.Child("to"), &spec.To)
	at.Child("alternateBackends").Count(len(spec.AlternateBackends), 0, maxAlternates)
	for at, backend := range check.Each(at.Child("alternateBackends"), spec.AlternateBackends) {
		validateRouteBackend(at, backend)
	}
	if port := spec.Port; port != nil && port.TargetPort.Type == intstr.String {
		at.Child("port", "targetPort").Given(port.TargetPort.StrVal)
	} else if port != nil {
		check.Port(at.Child("port", "targetPort"), port.TargetPort.IntVal)
	}
	check.OneOf(at.Child("wildcardPolicy"), spec.WildcardPolicy, routev1.WildcardPolicyNone, routev1.WildcardPolicySubdomain)
	if spec.WildcardPolicy == routev1.WildcardPolicySubdomain && spec.Host == "" {
		at.Child("wildcardPolicy").Invalid(spec.WildcardPolicy, "host name not specified for wildcard policy")
	}
	check.If(at.Child("tls"), spec.TLS, validateRouteTLS)
	if RouteTermination(route) == routev1.TLSTerminationPassthrough {
		if spec.Path != "" {
			at.Child("path").Invalid(spec.Path, "passthrough termination does not support paths")
		}
		at.Child("httpHeaders").ForbiddenIf(spec.HTTPHeaders != nil, "the router does not see the headers of a passthrough route")
	}
	if headers := spec.HTTPHeaders; headers != nil {
		validateHeaderActions(at.Child("httpHeaders", "actions", "request"), headers.Actions.Request)
		validateHeaderActions(at.Child("httpHeaders", "actions", "response"), headers.Actions.Response)
	}
}

func validateRouteBackend(at check.At, backend *routev1.RouteTargetReference) {
	at.Child("name").Given(backend.Name)
	check.OneOf(at.Child("kind"), backend.Kind, "Service")
	check.BetweenIfSet(at.Child("weight"), backend.Weight, 0, maxWeight)
}

func validateHeaderActions(at check.At, headers []routev1.RouteHTTPHeader) {
	at.Count(len(headers), 0, maxHeaderActions)
	for at, header := range check.Each(at, headers) {
		at.Child("name").Needs(header.Name, validation.IsHTTPHeaderName)
		at.Child("name").ForbiddenIf(slices.Contains([]string{"strict-transport-security", "proxy", "cookie", "set-cookie"}, strings.ToLower(header.Name)), "this header may not be changed")
		check.OneOf(at.Child("action", "type"), header.Action.Type, routev1.Set, routev1.Delete)
		switch at, set := at.Child("action", "set"), header.Action.Set; {
		case (set != nil) != (header.Action.Type == routev1.Set):
			at.Required("set is required when type is Set, and forbidden otherwise")
		case set != nil && strings.ContainsFunc(set.Value, func(r rune) bool { return r < ' ' || r == 0x7f }):
			at.Child("value").Forbidden("may not hold control characters")
		}
	}
}

// IsComputedHeader reports whether a header's value is an HAProxy expression, which wherry's router leaves out.
func IsComputedHeader(header routev1.RouteHTTPHeader) bool {
	return header.Action.Set != nil && (strings.Contains(header.Action.Set.Value, "%[") || strings.Contains(header.Action.Set.Value, "%{"))
}

func routeWarnings(route *routev1.Route) (warnings []string) {
	// The router has no timeout, so a longer one is always met.
	honoured := []string{RouteAllowlist, RouteOldAllowlist, RouteRewrite, RouteHSTS, haproxy + "timeout", haproxy + "timeout-tunnel", haproxy + "disable_cookies"}
	for _, name := range slices.Sorted(maps.Keys(route.Annotations)) {
		if (strings.HasPrefix(name, haproxy) || strings.HasPrefix(name, "router.openshift.io/")) && !slices.Contains(honoured, name) {
			warnings = append(warnings, "wherry's router ignores the annotation "+name)
		}
	}
	if headers := route.Spec.HTTPHeaders; headers != nil && slices.ContainsFunc(slices.Concat(headers.Actions.Request, headers.Actions.Response), IsComputedHeader) {
		warnings = append(warnings, "spec.httpHeaders: wherry's router leaves out a header whose value is an HAProxy expression")
	}
	return warnings
}

func routeHostCell(route *routev1.Route) string {
	host, refusal := route.Spec.Host, ""
	for i := range route.Status.Ingress {
		switch admission := RouteAdmission(&route.Status.Ingress[i]); {
		case admission == nil:
		case admission.Status == corev1.ConditionTrue:
			return cmp.Or(host, route.Status.Ingress[i].Host)
		default:
			refusal = admission.Reason
		}
	}
	return cmp.Or(refusal, host)
}

func routeServicesCell(route *routev1.Route) string {
	backends, total := RouteBackends(route), 0
	for _, backend := range backends {
		total += backend.Share()
	}
	if len(backends) == 1 && total > 0 {
		return route.Spec.To.Name
	}
	var shares []string
	for _, backend := range backends {
		shares = append(shares, fmt.Sprintf("%s(%d%%)", backend.Name, 100*backend.Share()/max(total, 1)))
	}
	return strings.Join(shares, ",")
}
