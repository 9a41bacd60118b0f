// Package records answers for the cluster's DNS zone, to version 1.1.0 of the Kubernetes DNS specification.
package records

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// Domain is the cluster's domain unless it was made with another.
	Domain = "cluster.local"
	// Port is where a node answers, behind the Service kube-dns. The host may have a server of its own on 53.
	Port = 10053

	// ttl is short, since a pod that is replaced keeps its name and not its address.
	ttl           = 5
	schemaVersion = "1.1.0"
)

// ServerAddress is the cluster IP of the Service kube-dns.
func ServerAddress(services netip.Prefix) netip.Addr {
	address := services.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// Zone is the cluster's names.
type Zone struct {
	View view.View
	// Domain is empty for the usual one.
	Domain string
	// Ranges are the cluster's own. No other server is asked about an address in them.
	Ranges []netip.Prefix
}

func (z Zone) origin() string { return cmp.Or(z.Domain, Domain) + "." }

// Answer is what the zone says to a question.
type Answer struct {
	// Ours is false for a name that other servers must be asked about.
	Ours bool
	// Exists is true also for a name that has no record of the type asked for.
	Exists         bool
	Records, Extra []dns.RR
}

// Authority is the record that tells a resolver how long to remember an answer with no records.
func (z Zone) Authority() dns.RR {
	zone := z.origin()
	return &dns.SOA{Hdr: header(zone, dns.TypeSOA), Ns: "ns.dns." + zone, Mbox: "hostmaster." + zone, Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl}
}

func header(name string, recordType uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: recordType, Class: dns.ClassINET, Ttl: ttl}
}

// Lookup answers a question. An alias is returned whatever type was asked for, and is not followed.
func (z Zone) Lookup(name string, wanted uint16) Answer {
	lower, zone := dns.CanonicalName(name), z.origin()
	var answer Answer
	if address, reverse := reversed(lower); reverse {
		answer = z.pointers(name, address)
	} else if _, valid := dns.IsDomainName(lower); valid && dns.IsSubDomain(zone, lower) {
		labels := dns.SplitDomainName(strings.TrimSuffix(lower, zone))
		slices.Reverse(labels)
		answer = z.named(name, labels)
		answer.Ours = true
	}
	answer.Exists = answer.Exists || len(answer.Records) > 0
	answer.Records = slices.DeleteFunc(answer.Records, func(r dns.RR) bool {
		return r.Header().Rrtype != wanted && r.Header().Rrtype != dns.TypeCNAME && wanted != dns.TypeANY
	})
	answer.Records = dns.Dedup(answer.Records, nil)
	if answer.Extra = dns.Dedup(answer.Extra, nil); wanted != dns.TypeSRV {
		answer.Extra = nil
	}
	return answer
}

// named returns every record of a name, whose labels are given from the zone downwards.
func (z Zone) named(name string, labels []string) (answer Answer) {
	if len(labels) == 0 {
		return Answer{Records: []dns.RR{z.Authority(), &dns.NS{Hdr: header(name, dns.TypeNS), Ns: "ns.dns." + z.origin()}}}
	}
	switch top, rest := labels[0], labels[1:]; {
	case top == "dns-version" && len(rest) == 0:
		answer.Records = []dns.RR{&dns.TXT{Hdr: header(name, dns.TypeTXT), Txt: []string{schemaVersion}}}
	case top == "dns" && slices.Equal(rest, []string{"ns"}):
		return z.service(name, "kube-system", "kube-dns", nil)
	case len(rest) == 0:
		answer.Exists = top == "svc" || top == "pod" || top == "dns"
	case (top == "svc" || top == "pod") && len(rest) == 1:
		// A resolver that is told that a name exists may stop going through its search list.
		services, _ := core.Service.List(z.View, rest[0])
		answer.Exists = len(services) > 0
	case top == "svc":
		return z.service(name, rest[0], rest[1], rest[2:])
	case top == "pod" && len(rest) == 2:
		// Only the cluster's own addresses get a name, or any server could be made to pass for a pod.
		if address, err := netip.ParseAddr(strings.ReplaceAll(rest[1], "-", ".")); err == nil && z.inRanges(address) {
			answer.Records = []dns.RR{addressRecord(name, address)}
		}
	}
	return answer
}

func (z Zone) inRanges(address netip.Addr) bool {
	return slices.ContainsFunc(z.Ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

// host is an address with its name and ports: a Service's own, or that of one of its endpoints.
type host struct {
	name    string
	address netip.Addr
	ports   []discoveryv1.EndpointPort
}

func (z Zone) nameOf(service view.Key) string {
	return service.Name + "." + service.Namespace + ".svc." + z.origin()
}

func (z Zone) service(name, namespace, serviceName string, below []string) (answer Answer) {
	service, presence := core.Service.Get(z.View, namespace, serviceName)
	if presence != view.Found {
		return answer
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		if len(below) == 0 {
			answer.Records = []dns.RR{&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: dns.Fqdn(service.Spec.ExternalName)}}
		}
		return answer
	}
	key, hosts := core.Service.KeyOf(service), z.clusterHosts(service)
	byHostname := len(below) == 1 && !strings.HasPrefix(below[0], "_")
	if byHostname || len(hosts) == 0 {
		hosts = nil
		for _, slice := range netrules.SlicesOf(z.View, key) {
			hosts = append(hosts, z.endpointHosts(key, slice)...)
		}
	}
	for _, h := range hosts {
		if len(below) == 0 || byHostname && h.name == below[0]+"."+z.nameOf(key) {
			answer.Records = append(answer.Records, addressRecord(name, h.address))
		}
		for _, port := range h.ports {
			labels := []string{"_" + strings.ToLower(string(ptr.Deref(port.Protocol, corev1.ProtocolTCP))), "_" + ptr.Deref(port.Name, "")}
			if port.Port != nil && len(below) <= len(labels) && slices.Equal(below, labels[:len(below)]) {
				answer.Records = append(answer.Records, &dns.SRV{Hdr: header(name, dns.TypeSRV), Weight: 100, Port: uint16(*port.Port), Target: h.name})
				answer.Extra = append(answer.Extra, addressRecord(h.name, h.address))
			}
		}
	}
	return answer
}

func (z Zone) clusterHosts(service *corev1.Service) (hosts []host) {
	var ports []discoveryv1.EndpointPort
	for _, port := range service.Spec.Ports {
		ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port})
	}
	for _, text := range clusterIPs(service) {
		if address, err := netip.ParseAddr(text); err == nil {
			hosts = append(hosts, host{z.nameOf(core.Service.KeyOf(service)), address, ports})
		}
	}
	return hosts
}

func clusterIPs(service *corev1.Service) []string {
	return slices.Compact(append([]string{service.Spec.ClusterIP}, service.Spec.ClusterIPs...))
}

var dashed = strings.NewReplacer(".", "-", ":", "-")

// endpointHosts returns the ready endpoints. One with no hostname is named after its address.
func (z Zone) endpointHosts(service view.Key, slice *discoveryv1.EndpointSlice) (hosts []host) {
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
			continue
		}
		if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil {
			hosts = append(hosts, host{ptr.Deref(endpoint.Hostname, dashed.Replace(address.String())) + "." + z.nameOf(service), address, slice.Ports})
		}
	}
	return hosts
}
