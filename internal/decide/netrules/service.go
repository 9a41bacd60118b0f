package netrules

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const proxyNameLabel = "service.kubernetes.io/service-proxy-name"

var (
	byService = kind.Index(func(slice *discoveryv1.EndpointSlice) []string {
		if key, found := ServiceOf(slice); found {
			return []string{key.String()}
		}
		return nil
	})
	// byExternalIP finds rivals. The API server gives out the other frontends only once.
	byExternalIP = kind.Index(func(service *corev1.Service) (addresses []string) {
		for _, address := range externalAddresses(service) {
			addresses = append(addresses, address.String())
		}
		return addresses
	})
)

// ServiceOf names the Service whose entries an EndpointSlice bears on.
func ServiceOf(slice view.Object) (key view.Key, found bool) {
	name := slice.GetLabels()[discoveryv1.LabelServiceName]
	return core.Service.Key(slice.GetNamespace(), name), name != ""
}

// SlicesOf returns as many of a Service's EndpointSlices as the view has.
func SlicesOf(v view.View, service view.Key) []*discoveryv1.EndpointSlice {
	found, _ := discovery.EndpointSlice.Select(v, byService, service.String())
	return found
}

// Endpoints returns where the connections to one port of a Service go.
func Endpoints(v view.View, service view.Key, port corev1.ServicePort) []netip.AddrPort {
	all, _ := backends(SlicesOf(v, service), port, "")
	return all.Endpoints
}

// Service returns the entries that a Service asks of a node, and why any of its traffic will not
// arrive. When the view cannot tell, the only reason is reason.Unseen.
func Service(v view.View, key view.Key, node string) (entries []*Entry, reasons []reason.Reason) {
	service, presence := core.Service.Get(v, key.Namespace, key.Name)
	if presence == view.Unknown {
		return nil, []reason.Reason{reason.Unseen{Key: key}}
	}
	if presence == view.Absent {
		return nil, nil
	}
	reasons = unserved(service)
	if !proxied(service) {
		return nil, reasons
	}
	endpointSlices, complete := discovery.EndpointSlice.Select(v, byService, key.String())
	if !complete {
		return nil, []reason.Reason{reason.Unseen{Key: discovery.EndpointSlice.Key(key.Namespace, "")}}
	}
	for _, port := range service.Spec.Ports {
		all, local := backends(endpointSlices, port, node)
		own := portEntries(service, port, all, local)
		if len(all.Endpoints) == 0 {
			reasons = append(reasons, NoEndpoints{Port: port.Port, Protocol: protocol(port.Protocol)})
		} else if slices.ContainsFunc(own, func(e *Entry) bool { return e.Backends.Drop || e.Outside.Drop }) {
			reasons = append(reasons, NoLocalEndpoints{Port: port.Port, Protocol: protocol(port.Protocol), Node: node, Elsewhere: len(all.Endpoints)})
		}
		entries = append(entries, own...)
	}
	// An address may be listed twice, and files hold what no server has validated.
	slices.SortStableFunc(entries, func(a, b *Entry) int { return a.Frontend.Compare(b.Frontend) })
	entries = slices.CompactFunc(entries, func(a, b *Entry) bool { return a.Frontend == b.Frontend })
	return entries, append(reasons, rivals(v, entries)...)
}

func proxied(service *corev1.Service) bool {
	_, other := service.Labels[proxyNameLabel]
	return !other && service.Spec.Type != corev1.ServiceTypeExternalName && len(clusterAddresses(service)) > 0
}

// unserved lists what the Service asks for in vain.
func unserved(service *corev1.Service) (reasons []reason.Reason) {
	if name, other := service.Labels[proxyNameLabel]; other {
		return []reason.Reason{OtherProxy{Name: name}}
	}
	spec := service.Spec
	if slices.ContainsFunc(slices.Concat([]string{spec.ClusterIP}, spec.ClusterIPs, spec.ExternalIPs), isIPv6) {
		reasons = append(reasons, NotHonoured{Field: "spec.ipFamilies", Effect: "its IPv6 addresses do not answer"})
	}
	if spec.TrafficDistribution != nil {
		reasons = append(reasons, NotHonoured{Field: "spec.trafficDistribution", Effect: "near and far endpoints are equally likely"})
	}
	return reasons
}

func portEntries(service *corev1.Service, port corev1.ServicePort, all, local Backends) (entries []*Entry) {
	for _, frontend := range frontends(service, port) {
		e := claim(service, frontend)
		e.PortName, e.Backends, e.Affinity = port.Name, all, affinity(service)
		switch internal := ptr.Deref(service.Spec.InternalTrafficPolicy, ""); {
		case frontend.Way == ClusterIP && internal == corev1.ServiceInternalTrafficPolicyLocal:
			e.Backends = local
		case frontend.Way != ClusterIP && service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
			e.Outside = local
		}
		if frontend.Way == ExternalIP && !slices.Contains(ipv4(service.Spec.ExternalIPs), frontend.Address) {
			e.Clients = sourceRanges(service)
		}
		entries = append(entries, e)
	}
	return entries
}

// sourceRanges is nil for a load balancer that is open to all, and empty for one whose ranges hold no IPv4 client.
func sourceRanges(service *corev1.Service) []netip.Prefix {
	texts := service.Spec.LoadBalancerSourceRanges
	if len(texts) == 0 {
		texts = strings.Fields(strings.ReplaceAll(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey], ",", " "))
	}
	if len(texts) == 0 {
		return nil
	}
	ranges := []netip.Prefix{}
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil && prefix.Addr().Is4() {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}

func claim(service *corev1.Service, frontend Frontend) *Entry {
	return &Entry{Frontend: frontend, Service: core.Service.KeyOf(service), created: service.CreationTimestamp.Time}
}

func frontends(service *corev1.Service, port corev1.ServicePort) (found []Frontend) {
	add := func(way Way, number int32, addresses ...netip.Addr) {
		for _, address := range addresses {
			if isPort(number) {
				found = append(found, Frontend{Way: way, Address: address, Protocol: protocol(port.Protocol), Port: uint16(number)})
			}
		}
	}
	add(ClusterIP, port.Port, clusterAddresses(service)...)
	add(ExternalIP, port.Port, externalAddresses(service)...)
	add(NodePort, port.NodePort, netip.Addr{})
	return found
}

func clusterAddresses(service *corev1.Service) []netip.Addr {
	return ipv4(append([]string{service.Spec.ClusterIP}, service.Spec.ClusterIPs...))
}

func externalAddresses(service *corev1.Service) []netip.Addr {
	addresses := slices.Clone(service.Spec.ExternalIPs)
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			if ptr.Deref(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy {
				addresses = append(addresses, ingress.IP)
			}
		}
	}
	return ipv4(addresses)
}

func affinity(service *corev1.Service) time.Duration {
	if service.Spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	seconds := corev1.DefaultClientIPServiceAffinitySeconds
	if config := service.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
	}
	return time.Duration(seconds) * time.Second
}

// pool gathers the endpoints of one port. Terminating ones that still serve are a last resort.
type pool struct{ ready, draining []netip.AddrPort }

func (p *pool) add(endpoint netip.AddrPort, conditions discoveryv1.EndpointConditions) {
	if ptr.Deref(conditions.Ready, true) {
		p.ready = append(p.ready, endpoint)
	} else if ptr.Deref(conditions.Serving, true) && ptr.Deref(conditions.Terminating, false) {
		p.draining = append(p.draining, endpoint)
	}
}

func (p *pool) best() []netip.AddrPort {
	endpoints := p.ready
	if len(endpoints) == 0 {
		endpoints = p.draining
	}
	slices.SortFunc(endpoints, netip.AddrPort.Compare)
	return slices.Compact(endpoints) // an endpoint may be in two slices for a moment
}

func backends(endpointSlices []*discoveryv1.EndpointSlice, port corev1.ServicePort, node string) (all, local Backends) {
	var anywhere, here pool
	for _, slice := range endpointSlices {
		target, found := targetPort(slice, port)
		if !found || slice.AddressType != discoveryv1.AddressTypeIPv4 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			// Only the first address has a meaning.
			for _, address := range ipv4(endpoint.Addresses[:min(1, len(endpoint.Addresses))]) {
				anywhere.add(netip.AddrPortFrom(address, target), endpoint.Conditions)
				if ptr.Deref(endpoint.NodeName, "") == node {
					here.add(netip.AddrPortFrom(address, target), endpoint.Conditions)
				}
			}
		}
	}
	all.Endpoints, local.Endpoints = anywhere.best(), here.best()
	local.Drop = len(local.Endpoints) == 0 && len(all.Endpoints) > 0
	return all, local
}

func targetPort(slice *discoveryv1.EndpointSlice, port corev1.ServicePort) (number uint16, found bool) {
	for _, p := range slice.Ports {
		if ptr.Deref(p.Name, "") == port.Name && protocol(ptr.Deref(p.Protocol, "")) == protocol(port.Protocol) && isPort(ptr.Deref(p.Port, 0)) {
			return uint16(*p.Port), true
		}
	}
	return 0, false
}

// rivals names the Services that keep some of these frontends.
func rivals(v view.View, entries []*Entry) (reasons []reason.Reason) {
	for _, e := range entries {
		if e.Frontend.Way != ExternalIP {
			continue
		}
		keeper := e
		others, _ := core.Service.Select(v, byExternalIP, e.Frontend.Address.String()) // an unseen rival is not blamed
		for _, other := range others {
			wants := func(port corev1.ServicePort) bool { return slices.Contains(frontends(other, port), e.Frontend) }
			if rival := claim(other, e.Frontend); precedence(rival, keeper) < 0 && proxied(other) && slices.ContainsFunc(other.Spec.Ports, wants) {
				keeper = rival
			}
		}
		if keeper != e {
			reasons = append(reasons, FrontendTaken{Frontend: e.Frontend, By: keeper.Service})
		}
	}
	return reasons
}

func protocol(p corev1.Protocol) corev1.Protocol { return cmp.Or(p, corev1.ProtocolTCP) }

func isPort(number int32) bool { return number > 0 && number <= math.MaxUint16 }

func isIPv6(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Is6()
}

func ipv4(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil && address.Is4() && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
