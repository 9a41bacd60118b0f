package routes

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	routev1 "github.com/openshift/api/route/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

var byAdmittedHost = kind.Index(func(route *routev1.Route) []string {
	for _, ingress := range route.Status.Ingress {
		// The status may be that of the host before an edit.
		if cmp.Or(route.Spec.Host, ingress.Host) == ingress.Host && admitted(route, ingress.Host) {
			return []string{ingress.Host}
		}
	}
	return nil
})

// Holding returns the Routes that serve a host, the longest path first. All are of one namespace.
func Holding(v view.View, host string) []*routev1.Route {
	all, _ := openshift.Route.Select(v, byAdmittedHost, canonical(host))
	slices.SortStableFunc(all, func(a, b *routev1.Route) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	// Two that came at once may both be admitted for a moment.
	if len(all) > 1 {
		owner := all[0].Namespace
		all = slices.DeleteFunc(all, func(route *routev1.Route) bool { return route.Namespace != owner })
	}
	slices.SortStableFunc(all, func(a, b *routev1.Route) int { return cmp.Compare(len(b.Spec.Path), len(a.Spec.Path)) })
	return all
}

// Choose returns the one of a host's Routes that answers a request, or nil. It may answer with a redirect.
func Choose(holding []*routev1.Route, path string, secure bool) *routev1.Route {
	for _, route := range holding {
		if !below(route.Spec.Path, path) {
			continue
		}
		tls := ptr.Deref(route.Spec.TLS, routev1.TLSConfig{})
		if secure && tls.Termination != "" || !secure && (tls.Termination == "" ||
			cmp.Or(tls.InsecureEdgeTerminationPolicy, routev1.InsecureEdgeTerminationPolicyNone) != routev1.InsecureEdgeTerminationPolicyNone) {
			return route
		}
	}
	return nil
}

// Allows reports whether a client may use a Route.
func Allows(route *routev1.Route, client netip.Addr) bool {
	ranges, fault := allowlist(route)
	return fault == nil && (len(ranges) == 0 || slices.ContainsFunc(ranges, func(allowed netip.Prefix) bool { return allowed.Contains(client.Unmap()) }))
}

// Rewritten returns the path that the backend gets, if it is not the one that was asked for.
func Rewritten(route *routev1.Route, path string) (_ string, changed bool) {
	target := route.Annotations[openshift.RouteRewrite]
	if target == "" {
		return path, false
	}
	rest := strings.TrimPrefix(path, strings.TrimRight(route.Spec.Path, "/"))
	return "/" + strings.TrimLeft(cmp.Or(strings.TrimRight(target, "/")+rest, target), "/"), true
}

// Share is one Service's part of a Route's requests.
type Share struct {
	Target
	Service string
	Weight  int
}

// Shares returns the backends that can take a request.
func Shares(v view.View, route *routev1.Route) (shares []Share) {
	for _, backend := range openshift.RouteBackends(route) {
		if target, fault := Lead(v, route, backend.Name); fault == nil && backend.Share() > 0 {
			shares = append(shares, Share{target, backend.Name, backend.Share()})
		}
	}
	return shares
}

// Pick takes a share by weight, given a source of numbers below a bound.
func Pick(shares []Share, random func(below int) int) Share {
	total := 0
	for _, share := range shares {
		total += share.Weight
	}
	at := random(total)
	for at >= shares[0].Weight {
		at, shares = at-shares[0].Weight, shares[1:]
	}
	return shares[0]
}

// Lead returns the endpoints that a Route finds behind one Service, or why there are none.
func Lead(v view.View, route *routev1.Route, name string) (Target, reason.Reason) {
	service, fault := backendService(v, core.Service.Key(route.Namespace, name))
	if fault != nil {
		return Target{}, fault
	}
	// A Route names the port as the endpoints have it: by the Service's name for it, or by the pods' number.
	wanted := ptr.Deref(route.Spec.Port, routev1.RoutePort{}).TargetPort
	fault = TargetPortMissing{Service: core.Service.KeyOf(service), Port: wanted}
	for _, port := range service.Spec.Ports {
		if cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP || wanted.StrVal != "" && port.Name != wanted.StrVal {
			continue
		}
		target, idle := targetOf(v, service, port)
		if wanted.IntVal != 0 {
			target.Endpoints = slices.DeleteFunc(target.Endpoints, func(at netip.AddrPort) bool { return int32(at.Port()) != wanted.IntVal })
		}
		if len(target.Endpoints) > 0 {
			return target, nil
		}
		// The number behind a name is not known while there is no endpoint.
		if wanted.IntVal == 0 || idle != nil && (port.TargetPort.IntVal == wanted.IntVal || port.TargetPort.StrVal != "") {
			fault = netrules.NoEndpoints{Port: port.Port, Protocol: corev1.ProtocolTCP}
		}
	}
	return Target{}, fault
}

// Faults says why a Route, though admitted, will not work. The view must follow its Secret.
func Faults(v view.View, route *routev1.Route, router Router) []reason.Reason {
	faults := router.faults(v)
	for _, backend := range openshift.RouteBackends(route) {
		if _, fault := Lead(v, route, backend.Name); lasting(fault) && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	if name := openshift.RouteSecret(route); name != "" {
		faults = append(faults, secretFaults(v, core.Secret.Key(route.Namespace, name))...)
	}
	return faults
}

// TargetPortMissing is a Route's port that no endpoint of its Service has.
type TargetPortMissing struct {
	Service view.Key
	Port    intstr.IntOrString
}

func (TargetPortMissing) Code() reason.Code { return "RoutePortMissing" }
func (r TargetPortMissing) Message() string { return r.Explain() }
func (r TargetPortMissing) Explain() string {
	if r.Port == (intstr.IntOrString{}) {
		return r.Service.String() + " has no TCP port."
	}
	return fmt.Sprintf("%s leads to no TCP port %s. A Route takes the name of the Service's port, or the number of the pods'.", r.Service, r.Port.String())
}
