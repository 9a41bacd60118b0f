package routes

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

var byBalancedPort = kind.Index(func(service *corev1.Service) (addresses []string) {
	for _, at := range service.Status.LoadBalancer.Ingress {
		for _, port := range service.Spec.Ports {
			if port.Protocol == corev1.ProtocolTCP {
				addresses = append(addresses, net.JoinHostPort(at.IP, strconv.Itoa(int(port.Port))))
			}
		}
	}
	return addresses
})

// Router is how the router stands.
type Router struct {
	Address string
	// Open counts the ports that it has, and Busy says why it lacks the others.
	Open int
	Busy []PortBusy
}

func (r Router) faults(v view.View) (faults []reason.Reason) {
	for _, busy := range r.Busy {
		faults = append(faults, busy)
	}
	for _, port := range []int{HTTPPort, HTTPSPort} {
		balanced, _ := core.Service.Select(v, byBalancedPort, net.JoinHostPort(r.Address, strconv.Itoa(port)))
		for _, service := range balanced {
			faults = append(faults, PortDiverted{Port: port, To: core.Service.KeyOf(service)})
		}
	}
	return faults
}

// Report keeps a node's address in the status of an Ingress that it serves, and says what will not work.
// The view must follow the Secrets that SecretsOf names.
func Report(v view.View, ingress *networkingv1.Ingress, router Router) (p plan.Plan) {
	if !Served(v, ingress) {
		return p
	}
	// Each node speaks for itself, and all drop the addresses of nodes that are gone.
	var shown []networkingv1.IngressLoadBalancerIngress
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses(v)))) {
		listed := slices.ContainsFunc(ingress.Status.LoadBalancer.Ingress, func(at networkingv1.IngressLoadBalancerIngress) bool { return at.IP == address })
		if address == router.Address && router.Open > 0 || address != router.Address && listed {
			shown = append(shown, networkingv1.IngressLoadBalancerIngress{IP: address})
		}
	}
	if !equality.Semantic.DeepEqual(shown, ingress.Status.LoadBalancer.Ingress) {
		next := ingress.DeepCopy()
		next.Status.LoadBalancer.Ingress = shown
		p.Write(networking.Ingress.UpdateStatus(next))
	}
	p.Because(router.faults(v)...)
	for _, backend := range backendsOf(ingress) {
		if _, fault := (Rule{ingress, backend}).Resolve(v); lasting(fault) && !slices.Contains(p.Reasons, fault) {
			p.Because(fault)
		}
	}
	p.Because(shadowed(v, ingress)...)
	p.Because(secretFaults(v, SecretsOf(ingress)...)...)
	return p
}

// Withdraw takes the nodes' addresses from an Ingress that has just left the router's class. That is done
// once, since the controller that it has gone to may have the same address.
func Withdraw(v view.View, ingress *networkingv1.Ingress) (p plan.Plan) {
	next, ours := ingress.DeepCopy(), addresses(v)
	shown := &next.Status.LoadBalancer.Ingress
	*shown = slices.DeleteFunc(*shown, func(at networkingv1.IngressLoadBalancerIngress) bool { return slices.Contains(ours, at.IP) })
	if len(*shown) != len(ingress.Status.LoadBalancer.Ingress) {
		p.Write(networking.Ingress.UpdateStatus(next))
	}
	return p
}

// lasting leaves out what every rollout brings about for a moment.
func lasting(fault reason.Reason) bool {
	_, routine := fault.(netrules.NoEndpoints)
	return fault != nil && !routine
}

func secretFaults(v view.View, keys ...view.Key) (faults []reason.Reason) {
	for _, key := range keys {
		switch secret, presence := core.Secret.Get(v, key.Namespace, key.Name); presence {
		case view.Absent:
			faults = append(faults, CertificateUnusable{Secret: key, Cause: "it does not exist"})
		case view.Found:
			if _, err := KeyPair(secret); err != nil {
				faults = append(faults, CertificateUnusable{Secret: key, Cause: err.Error()})
			}
		case view.Unknown:
		}
	}
	return faults
}

// KeyPair reads a TLS Secret. Its error quotes nothing of the content.
func KeyPair(secret *corev1.Secret) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key, in PEM", corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	}
	return &pair, nil
}

func SecretsOf(ingress *networkingv1.Ingress) (keys []view.Key) {
	for _, entry := range ingress.Spec.TLS {
		if key := core.Secret.Key(ingress.Namespace, entry.SecretName); entry.SecretName != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func pathsOf(rule networkingv1.IngressRule) []networkingv1.HTTPIngressPath {
	return ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths
}

func backendsOf(ingress *networkingv1.Ingress) (backends []*networkingv1.IngressBackend) {
	if ingress.Spec.DefaultBackend != nil {
		backends = append(backends, ingress.Spec.DefaultBackend)
	}
	for _, rule := range ingress.Spec.Rules {
		for _, path := range pathsOf(rule) {
			backends = append(backends, &path.Backend)
		}
	}
	return backends
}

// shadowed names the paths that an older Ingress has too, or that a Route has.
func shadowed(v view.View, ingress *networkingv1.Ingress) (reasons []reason.Reason) {
	for _, rule := range ingress.Spec.Rules {
		for _, path := range pathsOf(rule) {
			if holding := Holding(v, rule.Host); len(holding) > 0 && (holding[0].Namespace != ingress.Namespace || Choose(holding, path.Path, false) != nil) {
				reasons = append(reasons, PathTaken{Path: rule.Host + path.Path, By: openshift.Route.KeyOf(holding[0])})
			}
			same := func(other networkingv1.IngressRule) bool {
				return other.Host == rule.Host && slices.ContainsFunc(pathsOf(other), func(rival networkingv1.HTTPIngressPath) bool {
					return fitOf(rival, path.Path) == fitOf(path, path.Path)
				})
			}
			claims := claiming(v, rule.Host)
			first := slices.IndexFunc(claims, func(other *networkingv1.Ingress) bool { return slices.ContainsFunc(other.Spec.Rules, same) })
			if first >= 0 && claims[first].UID != ingress.UID {
				reasons = append(reasons, PathTaken{Path: rule.Host + path.Path, By: networking.Ingress.KeyOf(claims[first])})
			}
		}
	}
	return reasons
}

// PortBusy is a port of the host that the router cannot open.
type PortBusy struct {
	Port  uint16
	Cause string
}

func (PortBusy) Code() reason.Code { return "IngressPortBusy" }
func (r PortBusy) Message() string { return r.Explain() }
func (r PortBusy) Explain() string {
	return fmt.Sprintf("Port %d of the node cannot be opened: %s. `ss -lptn sport = %[1]d` shows what has it; it is opened once it is free.", r.Port, r.Cause)
}

// PortDiverted is a port whose connections go to a load balancer before they reach the router.
type PortDiverted struct {
	Port int
	To   view.Key
}

func (PortDiverted) Code() reason.Code { return "IngressPortDiverted" }
func (r PortDiverted) Message() string { return r.Explain() }
func (r PortDiverted) Explain() string {
	return fmt.Sprintf("Port %d of the node belongs to %s, a load balancer: move that to another port, or give the Ingress its class.", r.Port, r.To)
}

type ServiceMissing struct{ Service view.Key }

func (ServiceMissing) Code() reason.Code { return "IngressServiceMissing" }
func (r ServiceMissing) Message() string { return r.Explain() }
func (r ServiceMissing) Explain() string { return r.Service.String() + " does not exist." }

type PortMissing struct {
	Service view.Key
	Port    networkingv1.ServiceBackendPort
}

func (PortMissing) Code() reason.Code { return "IngressPortMissing" }
func (r PortMissing) Message() string { return r.Explain() }
func (r PortMissing) Explain() string {
	port := strconv.Quote(r.Port.Name)
	if r.Port.Name == "" {
		port = strconv.Itoa(int(r.Port.Number))
	}
	return fmt.Sprintf("%s has no TCP port %s. An Ingress names the Service's port, and not its targetPort.", r.Service, port)
}

type BackendUnsupported struct{ What string }

func (BackendUnsupported) Code() reason.Code { return "IngressBackendUnsupported" }
func (r BackendUnsupported) Message() string { return r.Explain() }
func (r BackendUnsupported) Explain() string {
	return "The backend is " + r.What + ", and the router sends only to Services with endpoints."
}

type PathTaken struct {
	Path string
	By   view.Key
}

func (PathTaken) Code() reason.Code { return "IngressPathTaken" }
func (r PathTaken) Message() string { return r.Explain() }
func (r PathTaken) Explain() string {
	return fmt.Sprintf("Requests for %s go to %s, which has it already.", r.Path, r.By)
}

type CertificateUnusable struct {
	Secret view.Key
	Cause  string
}

func (CertificateUnusable) Code() reason.Code { return "IngressCertificateUnusable" }
func (r CertificateUnusable) Message() string { return r.Explain() }
func (r CertificateUnusable) Explain() string {
	return fmt.Sprintf("A self-signed certificate stands in for %s: %s.", r.Secret, r.Cause)
}
