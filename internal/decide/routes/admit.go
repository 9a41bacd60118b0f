package routes

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	routev1 "github.com/openshift/api/route/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// RouterName is the name under which the router speaks in a Route's status.
const RouterName = "default"

// byAskedHost files a Route under the first label of its host, since the domain of a subdomain is not in the Route.
var byAskedHost = kind.Index(func(route *routev1.Route) []string {
	return []string{firstLabel(cmp.Or(route.Spec.Host, route.Spec.Subdomain))}
})

func firstLabel(host string) string {
	label, _, _ := strings.Cut(host, ".")
	return label
}

// GenerateHost gives a host to a Route that asks for none.
func GenerateHost(v view.View, route *routev1.Route) field.ErrorList {
	if route.Spec.Host+route.Spec.Subdomain != "" {
		return nil
	}
	settings, _ := SettingsOf(v)
	host := strings.ReplaceAll(route.Name, ".", "-") + "-" + route.Namespace + "." + settings.Domain
	if len(openshift.RouteHost(host)) > 0 {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "host"), host,
			"the name of the route and that of its namespace must be no more than 63 characters together: shorten the name, or set a host")}
	}
	route.Spec.Host = host
	metav1.SetMetaDataAnnotation(&route.ObjectMeta, openshift.HostGenerated, "true")
	return nil
}

// HostOf is the host that a Route asks for. It is empty in a manifest that leaves it to the server.
func HostOf(v view.View, route *routev1.Route) string {
	if route.Spec.Host != "" || route.Spec.Subdomain == "" {
		return route.Spec.Host
	}
	settings, _ := SettingsOf(v)
	return route.Spec.Subdomain + "." + settings.Domain
}

// admitted reports whether a Route holds a host.
func admitted(route *routev1.Route, host string) bool {
	return slices.ContainsFunc(route.Status.Ingress, func(ingress routev1.RouteIngress) bool {
		admission := openshift.RouteAdmission(&ingress)
		return ingress.Host == host && admission != nil && admission.Status == corev1.ConditionTrue
	})
}

// asking returns the Routes that ask for a host, in the order in which they get it: those that hold it, and then by age.
func asking(v view.View, host string) (all []*routev1.Route, complete bool) {
	all, complete = openshift.Route.Select(v, byAskedHost, firstLabel(host))
	all = slices.DeleteFunc(all, func(route *routev1.Route) bool { return host == "" || HostOf(v, route) != host })
	waiting := func(route *routev1.Route) int {
		if admitted(route, host) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(all, func(a, b *routev1.Route) int {
		return cmp.Or(cmp.Compare(waiting(a), waiting(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	return all, complete
}

// Judge returns why a Route is not admitted, or nil. A host belongs to one namespace, and each of its paths to one Route.
func Judge(v view.View, route *routev1.Route) reason.Reason {
	if fault := ownFault(route); fault != nil {
		return fault
	}
	host := HostOf(v, route)
	rivals, complete := asking(v, host)
	if !complete && len(rivals) == 0 {
		return reason.Unseen{Key: openshift.Route.Key("", "")}
	}
	rivals = slices.DeleteFunc(rivals, func(rival *routev1.Route) bool { return ownFault(rival) != nil })
	if ingresses := claiming(v, host); host != "" && len(ingresses) > 0 && (len(rivals) == 0 || !admitted(rivals[0], host)) {
		owner := ingresses[0]
		if owner.Namespace != route.Namespace {
			return HostClaimed{Host: host, By: networking.Ingress.KeyOf(owner)}
		}
		rivals = slices.DeleteFunc(rivals, func(rival *routev1.Route) bool { return rival.Namespace != owner.Namespace })
	}
	for _, rival := range rivals {
		switch {
		case rival.Namespace == route.Namespace && rival.Name == route.Name:
			return nil
		case rivals[0].Namespace != route.Namespace:
			return HostClaimed{Host: host, By: openshift.Route.KeyOf(rivals[0])}
		case rival.Namespace == route.Namespace && overlap(rival, route):
			return HostClaimed{Host: host + route.Spec.Path, By: openshift.Route.KeyOf(rival), Neighbour: true}
		}
	}
	return nil
}

func overlap(a, b *routev1.Route) bool {
	const passthrough = routev1.TLSTerminationPassthrough
	first, second := openshift.RouteTermination(a), openshift.RouteTermination(b)
	// Passthrough takes all of a host's TLS.
	return strings.TrimRight(a.Spec.Path, "/") == strings.TrimRight(b.Spec.Path, "/") ||
		first != "" && second != "" && (first == passthrough || second == passthrough)
}

func ownFault(route *routev1.Route) reason.Reason {
	if route.Spec.WildcardPolicy == routev1.WildcardPolicySubdomain {
		return WildcardRefused{}
	}
	_, fault := allowlist(route)
	return fault
}

// allowlist is empty for a Route that is open to all.
func allowlist(route *routev1.Route) ([]netip.Prefix, reason.Reason) {
	ranges, unreadable := openshift.RouteAllowed(route)
	if unreadable != "" {
		return nil, AllowlistInvalid{Entry: unreadable}
	}
	return ranges, nil
}

// Admission says in each Route's status whether the router serves it.
func Admission() plan.Planner {
	return plan.Planner{
		Name: "route-controller", OnDemand: true,
		Reads: []plan.Read{
			openshift.Route.Read(func(v view.View, change plan.Change) (keys []view.Key) {
				for _, version := range change.Versions() {
					keys = append(keys, keysAsking(v, HostOf(v, version.(*routev1.Route)))...)
				}
				return keys
			}),
			networking.Ingress.Read(func(v view.View, change plan.Change) (keys []view.Key) {
				for _, version := range change.Versions() {
					for _, host := range byHost.Values(version.(*networkingv1.Ingress)) {
						keys = append(keys, keysAsking(v, host)...)
					}
				}
				return keys
			}),
			networking.IngressClass.Read(func(v view.View, _ plan.Change) []view.Key {
				all, _ := openshift.Route.List(v, "")
				return keysOf(all)
			}),
		},
		Writes: []plan.Permit{openshift.Route.PermitOn("status", plan.Update)},
		Plan:   planAdmission,
	}
}

func keysAsking(v view.View, host string) []view.Key {
	all, _ := asking(v, host)
	return keysOf(all)
}

func keysOf(all []*routev1.Route) (keys []view.Key) {
	for _, route := range all {
		keys = append(keys, openshift.Route.KeyOf(route))
	}
	return keys
}

func planAdmission(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	route, presence := openshift.Route.Get(v, key.Namespace, key.Name)
	if presence != view.Found {
		return p
	}
	verdict := routev1.RouteIngressCondition{Type: routev1.RouteAdmitted, Status: corev1.ConditionTrue, LastTransitionTime: &metav1.Time{Time: now}}
	if refusal := Judge(v, route); refusal != nil {
		if p.Because(refusal); refusal.Code() == (reason.Unseen{}).Code() {
			return p
		}
		verdict.Status, verdict.Reason, verdict.Message = corev1.ConditionFalse, string(refusal.Code()), refusal.Message()
	}
	next := route.DeepCopy()
	i := slices.IndexFunc(next.Status.Ingress, func(ingress routev1.RouteIngress) bool { return ingress.RouterName == RouterName })
	if i < 0 {
		i, next.Status.Ingress = len(next.Status.Ingress), append(next.Status.Ingress, routev1.RouteIngress{})
	}
	if before := openshift.RouteAdmission(&next.Status.Ingress[i]); before != nil && before.Status == verdict.Status {
		verdict.LastTransitionTime = before.LastTransitionTime
	}
	settings, _ := SettingsOf(v)
	next.Status.Ingress[i] = routev1.RouteIngress{
		Host: HostOf(v, route), RouterName: RouterName, RouterCanonicalHostname: "router-" + RouterName + "." + settings.Domain,
		WildcardPolicy: route.Spec.WildcardPolicy, Conditions: []routev1.RouteIngressCondition{verdict},
	}
	if !equality.Semantic.DeepEqual(next.Status, route.Status) {
		p.Write(openshift.Route.UpdateStatus(next))
	}
	return p
}

// HostClaimed is a host that another namespace has, or a path that a Neighbour in the same one has.
type HostClaimed struct {
	Host      string
	By        view.Key
	Neighbour bool
}

func (HostClaimed) Code() reason.Code { return "HostAlreadyClaimed" }

// Message keeps the names of one project from the people of another.
func (r HostClaimed) Message() string {
	if r.Neighbour {
		return fmt.Sprintf("route %s already exposes %s and is older", r.By.Name, r.Host)
	}
	return fmt.Sprintf("a route in another namespace holds %s", r.Host)
}

func (r HostClaimed) Explain() string { return fmt.Sprintf("%s belongs to %s.", r.Host, r.By) }

type WildcardRefused struct{}

func (WildcardRefused) Code() reason.Code { return "RouteNotAdmitted" }
func (WildcardRefused) Message() string   { return "wildcard routes are not allowed" }
func (WildcardRefused) Explain() string {
	return "The router admits no Route with the wildcardPolicy Subdomain."
}

type AllowlistInvalid struct{ Entry string }

func (AllowlistInvalid) Code() reason.Code { return "ExtendedValidationFailed" }
func (r AllowlistInvalid) Message() string { return r.Explain() }
func (r AllowlistInvalid) Explain() string {
	return fmt.Sprintf("The allowlist has %.60q, which is no address or range. Entries are separated by spaces.", r.Entry)
}
