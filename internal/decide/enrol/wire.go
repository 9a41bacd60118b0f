package enrol

import (
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/wherry-io/wherry/internal/decide/marks"
)

// The routes of a server for nodes. A node proves its key in the TLS handshake, and a refusal is a Status.
const (
	Routes = "/wherry/v1/"
	// AuthorityRoute gives anyone the authority's certificate, as an Authority.
	AuthorityRoute = Routes + "authority"
	// JoinRoute takes a token. GET gives the Cluster, POST turns a Request into Certificates, and DELETE undoes that.
	JoinRoute = Routes + "join"
	// PortsRoute takes a token, and is for package portcheck.
	PortsRoute = Routes + "ports"
	// RenewRoute gives Certificates to the holder of earlier ones, expired or not.
	RenewRoute = Routes + "renew"

	// ServerName is in the certificate of every server, at whatever address it is reached.
	ServerName = "kubernetes.default.svc"
	// LargestMessage bounds each body, both ways.
	LargestMessage = 64 << 10
)

// Authority is a certificate, as PEM.
type Authority struct {
	Certificate string `json:"authority"`
}

// Cluster is what a machine must know to check that it can be a node.
type Cluster struct {
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	Domain      string       `json:"domain,omitempty"`
}

// Request asks to become a node.
type Request struct {
	Node string `json:"node"`
	marks.Marks
}

// Certificates are PEM, and both for the node's key.
type Certificates struct {
	Authority
	Client  string `json:"client"`
	Serving string `json:"serving"`
}

// Servers returns where other machines reach the API, from the EndpointSlices of the namespace default.
// A server that listens on loopback shows only an address among its pods.
func Servers(all []*discoveryv1.EndpointSlice, podCIDR netip.Prefix) (servers []string) {
	for _, slice := range all {
		if slice.Labels[discoveryv1.LabelServiceName] != "kubernetes" || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			for _, text := range endpoint.Addresses {
				if address, err := netip.ParseAddr(text); err == nil && !podCIDR.Contains(address) {
					servers = append(servers, netip.AddrPortFrom(address, uint16(*slice.Ports[0].Port)).String())
				}
			}
		}
	}
	slices.Sort(servers)
	return slices.Compact(servers)
}
