package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	routev1 "github.com/openshift/api/route/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/endpoints"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// assumeServingCertificates adds what OpenShift's annotations will bring about once the files are applied.
func (s *scene) assumeServingCertificates(start *view.Memory) {
	if s.world.Files == nil {
		return
	}
	services, _ := core.Service.List(start, "")
	for _, service := range services {
		key := core.Secret.Key(service.Namespace, servingcert.SecretOf(service))
		if _, presence := start.Get(key); key.Name != "" && presence != view.Found && s.world.Files.Unapplied(core.Service.KeyOf(service)) {
			start.Put(key.Kind, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: corev1.SecretTypeTLS,
				Data: map[string][]byte{corev1.TLSCertKey: nil, corev1.TLSPrivateKeyKey: nil},
			})
		}
	}
	configMaps, _ := core.ConfigMap.List(start, "")
	for _, configMap := range configMaps {
		if servingcert.WantsBundle(configMap) && len(configMap.Data) == 0 {
			configMap = configMap.DeepCopy()
			configMap.Data = map[string]string{servingcert.BundleEntry: ""}
			start.Put(core.ConfigMap.Resource().Kind, configMap)
		}
	}
}

func (n *network) routeFaults() (drafts []*draft) {
	all, _ := openshift.Route.List(n.view, n.namespace)
	for _, route := range all {
		own := []*draft{n.routeRefused(route), n.routeWeightless(route)}
		for i, backend := range openshift.RouteBackends(route) {
			at := world.Path{"spec", "to"}
			if i > 0 {
				at = world.Path{"spec", "alternateBackends"}.Index(i - 1)
			}
			if backend.Share() > 0 {
				own = append(own, n.routeBackendFault(route, backend.Name, at.Child("name")))
			}
		}
		for _, d := range presentDrafts(own...) {
			d.affects, drafts = append(d.affects, openshift.Route.KeyOf(route)), append(drafts, d)
		}
	}
	return append(drafts, presentDrafts(n.routerNowhere(all))...)
}

// verdictOn returns a router's refusal of the host that a Route now has. served is true if any router has admitted it.
func verdictOn(route *routev1.Route) (refusal *routev1.RouteIngressCondition, served bool) {
	for i, ingress := range route.Status.Ingress {
		switch admission := openshift.RouteAdmission(&route.Status.Ingress[i]); {
		case admission == nil || cmp.Or(route.Spec.Host, ingress.Host) != ingress.Host:
		case admission.Status == corev1.ConditionTrue:
			return nil, true
		default:
			refusal = admission
		}
	}
	return refusal, false
}

func (n *network) routeRefused(route *routev1.Route) *draft {
	key, host := openshift.Route.KeyOf(route), routes.HostOf(n.view, route)
	said, served := verdictOn(route)
	if served {
		return nil
	}
	_, ours := routes.SettingsOf(n.view)
	d := &draft{code: "RouteNotAdmitted", cause: site{key: key, path: world.Path{"spec", "host"}, written: true}}
	if said != nil {
		d.basis, d.evidence = report.Observed, []string{"The router says: " + cmp.Or(said.Message, said.Reason)}
	}
	refusal := routes.Judge(n.view, route)
	claimed, rivalled := refusal.(routes.HostClaimed)
	switch {
	case rivalled || said != nil && said.Reason == string(claimed.Code()):
		d.code, d.advice = "RouteHostClaimed", "Choose another host, or delete what has this one."
		d.summary = fmt.Sprintf("%s is not admitted: another Route has the host %s.", named(key), host)
		if rivalled {
			d.summary = fmt.Sprintf("%s is not admitted: %s in namespace %s has %s.", named(key), named(claimed.By), claimed.By.Namespace, claimed.Host)
		}
		if !claimed.Neighbour {
			d.evidence = append(d.evidence, "A host belongs to the first namespace that asks for it.")
		}
		if _, parent, _ := strings.Cut(host, "."); parent != "" {
			other := strings.ReplaceAll(route.Name, ".", "-") + "-" + route.Namespace + "." + parent
			if other != host && route.Spec.Host != "" {
				d.remedies = func() []remedy { return n.change(d.cause, other, "Use a host of its own, "+other+".") }
			}
		}
	case refusal == routes.WildcardRefused{} && (ours || said != nil):
		d.cause.path = world.Path{"spec", "wildcardPolicy"}
		d.summary = named(key) + " is not admitted: it asks for a whole subdomain, which the router does not allow."
		d.advice = "Create a Route for each host. On OpenShift, an IngressController can also be told to allow wildcards."
	case said != nil:
		d.cause.path = nil
		d.summary = fmt.Sprintf("%s is not admitted, for the reason %s.", named(key), said.Reason)
		d.advice = "Correct what the router names."
		if said.Reason == "ExtendedValidationFailed" && refusal == nil {
			d.cause.path, d.advice = world.Path{"spec", "tls"}, "See that the key is the certificate's, that both are in PEM, and that the chain is whole."
		}
	case refusal != nil && refusal.Code() == routes.AllowlistInvalid{}.Code():
		d.cause.path, d.summary, d.advice = world.Path{"metadata", "annotations"}, named(key)+" will not be admitted. "+refusal.Explain(), "Correct the list."
	case len(route.Status.Ingress) == 0 && n.fromCluster(key) && !route.CreationTimestamp.IsZero() && n.now.Sub(route.CreationTimestamp.Time) > startGrace:
		d.cause.path, d.summary = nil, "No router has taken "+named(key)+"."
		d.advice = "See that a router runs, and that its routeSelector and namespaceSelector take this Route."
		return presumed(d)
	default:
		return nil
	}
	return d
}

func (n *network) routeWeightless(route *routev1.Route) *draft {
	if slices.ContainsFunc(openshift.RouteBackends(route), func(b openshift.RouteBackend) bool { return b.Share() > 0 }) {
		return nil
	}
	at := site{key: openshift.Route.KeyOf(route), path: world.Path{"spec", "to", "weight"}, written: true}
	return &draft{
		code: "RouteWeightsZero", cause: at, summary: "Every backend of " + named(at.key) + " has the weight 0, so each request gets 503.",
		remedies: func() []remedy { return n.change(at, 100, "Send the requests to Service "+route.Spec.To.Name+".") },
	}
}

func (n *network) routeBackendFault(route *routev1.Route, name string, path world.Path) *draft {
	key, serviceKey := openshift.Route.KeyOf(route), core.Service.Key(route.Namespace, name)
	service, _ := core.Service.Get(n.view, serviceKey.Namespace, name)
	switch _, why := routes.Lead(n.view, route, name); why.(type) {
	case routes.ServiceMissing, reason.Unseen:
		d := &draft{
			code: "RouteServiceMissing", cause: site{key: key, path: path, written: true}, subject: name,
			summary: fmt.Sprintf("%s sends to %s, which %s.", named(key), named(serviceKey), n.lacking(serviceKey)),
			advice:  "Create the Service in namespace " + route.Namespace + ", or name one that is there.",
		}
		meant, evidence := n.serviceMeant(serviceKey, ptr.Deref(route.Spec.Port, routev1.RoutePort{}).TargetPort.IntVal)
		if d.evidence = evidence; meant != nil && meant.Namespace == route.Namespace {
			d.remedies = func() []remedy { return n.change(d.cause, meant.Name, "Send to Service "+meant.Name+".") }
		} else if meant != nil {
			d.advice = "Move the Route to namespace " + meant.Namespace + ": it sends only to Services of its own."
		}
		return n.missing(d, serviceKey, meant != nil)
	case routes.TargetPortMissing:
		return n.routePortMissing(route, service)
	case routes.BackendUnsupported:
		return &draft{
			code: "RouteServiceMissing", cause: site{key: key, path: path}, subject: name,
			summary: fmt.Sprintf("%s sends to the ExternalName %s, which has no endpoints for a router to follow.", named(key), named(serviceKey)),
			advice:  "Use a Service without a selector and an EndpointSlice.",
		}
	}
	return n.routeTerminationAmiss(route, service)
}

func (n *network) routePortMissing(route *routev1.Route, service *corev1.Service) *draft {
	at := site{key: openshift.Route.KeyOf(route), path: world.Path{"spec", "port", "targetPort"}, written: true}
	wanted := ptr.Deref(route.Spec.Port, routev1.RoutePort{}).TargetPort
	d := &draft{
		code: "RoutePortMissing", cause: at, subject: service.Name, affects: []view.Key{core.Service.KeyOf(service)},
		summary:  fmt.Sprintf("%s sends to the port %s of Service %s, which has %s.", named(at.key), wanted.String(), service.Name, servicePortsText(service)),
		evidence: []string{"A Route's targetPort is the name of the Service's port, or the number of the pods' port."},
		advice:   "Name a TCP port of the Service.",
	}
	meant, found := n.forwardingTo(service, 0, wanted.StrVal)
	for _, port := range service.Spec.Ports {
		if _, near := distance(port.Name, wanted.StrVal); !found && (port.Port == wanted.IntVal || near && wanted.StrVal != "" || len(service.Spec.Ports) == 1) {
			meant, found = port, true
		}
	}
	if meant.Port == wanted.IntVal && found {
		d.summary = fmt.Sprintf("%s sends to port %d, which is the port of Service %s: its pods have %s.", named(at.key), meant.Port, service.Name, meant.TargetPort.String())
	}
	if found && meant.Protocol == corev1.ProtocolTCP && route.Spec.Port != nil {
		d.remedies = func() []remedy {
			switch {
			case meant.Name != "":
				return n.change(at, meant.Name, "Send to the port "+meant.Name+".")
			case meant.TargetPort.Type == intstr.Int:
				return n.change(at, meant.TargetPort.IntVal, "Send to port "+meant.TargetPort.String()+".")
			}
			return []remedy{offer("Send to the Service's only port.")(n.editor.Patch(at.key, fix.Remove(world.Path{"spec", "port"})))}
		}
	}
	return d
}

// routeTerminationAmiss goes by the usual numbers and names of ports.
func (n *network) routeTerminationAmiss(route *routev1.Route, service *corev1.Service) *draft {
	wanted := ptr.Deref(route.Spec.Port, routev1.RoutePort{}).TargetPort
	i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return route.Spec.Port == nil && len(service.Spec.Ports) == 1 || wanted.StrVal != "" && port.Name == wanted.StrVal || wanted.IntVal != 0 && port.TargetPort.IntVal == wanted.IntVal
	})
	if i < 0 {
		return nil
	}
	port := service.Spec.Ports[i]
	number := port.TargetPort.IntVal
	if servers := n.serving(service); len(servers) > 0 {
		number, _ = endpoints.TargetOf(port, servers[0].pod)
	}
	at := site{key: openshift.Route.KeyOf(route), path: world.Path{"spec", "tls"}, written: true}
	termination := openshift.RouteTermination(route)
	sendsTLS := termination == routev1.TLSTerminationPassthrough || termination == routev1.TLSTerminationReencrypt
	if termination != "" {
		at.path = at.path.Child("termination")
	}
	d := presumed(&draft{code: "RouteTerminationMismatch", cause: at, subject: service.Name})
	switch {
	case !sendsTLS && (number == 443 || number == 8443):
		d.summary = fmt.Sprintf("%s sends plain HTTP to port %d behind Service %s, which looks like HTTPS.", named(at.key), number, service.Name)
		d.advice = "If the pods speak TLS there, use the termination reencrypt or passthrough."
	case sendsTLS && (number == 80 || number == 8080) && port.Name != "https" && servingcert.SecretOf(service) == "":
		d.summary = fmt.Sprintf("%s has the termination %s, and so sends TLS to port %d behind Service %s, which looks like plain HTTP.", named(at.key), termination, number, service.Name)
		if d.advice = "If the pods do not speak TLS there, use the termination edge."; route.Spec.TLS.DestinationCACertificate == "" {
			d.remedies = func() []remedy { return n.change(at, routev1.TLSTerminationEdge, "End TLS at the router.") }
		}
	default:
		return nil
	}
	return d
}

// routerNowhere finds a placement of wherry's router that takes no node.
func (n *network) routerNowhere(all []*routev1.Route) *draft {
	settings, ours := routes.SettingsOf(n.view)
	nodes, _ := core.Node.List(n.world.Objects, "")
	if placed, _ := settings.Placement.Nodes(n.view); !ours || len(nodes) == 0 || len(placed) > 0 {
		return nil
	}
	d := &draft{
		code: "RouterHasNoNode", cause: site{key: networking.IngressClass.Key("", routes.Class)},
		summary: "The router runs on no node, so no Ingress or Route is served.",
		advice:  "Label a node, or change router.nodeSelector and router.tolerations in the servers' configuration.",
	}
	for _, route := range all {
		d.affects = append(d.affects, openshift.Route.KeyOf(route))
	}
	ingresses, _ := networking.Ingress.List(n.view, n.namespace)
	for _, ingress := range ingresses {
		if routes.Served(n.view, ingress) {
			d.affects = append(d.affects, networking.Ingress.KeyOf(ingress))
		}
	}
	for _, node := range nodes[:min(len(nodes), 3)] {
		if refusal := settings.Placement.Refuses(node); refusal != nil {
			d.evidence = append(d.evidence, refusal.Explain())
		}
	}
	if len(d.affects) == 0 {
		return nil
	}
	return d
}
