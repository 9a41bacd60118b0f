package enrol

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"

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

// ParseServer turns https://HOST:PORT into HOST:PORT. A bare host has the API's usual port. The
// error quotes nothing, for the text may be a token in the wrong place.
func ParseServer(text string) (string, error) {
	usualPort := "443"
	if !strings.Contains(text, "://") {
		text, usualPort = "https://"+text, "6443"
	}
	bad := errors.New("the server is not of the form https://HOST:6443")
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || *parsed != (url.URL{Scheme: "https", Host: parsed.Host}) {
		return "", bad
	}
	host, port := strings.ToLower(parsed.Hostname()), cmp.Or(parsed.Port(), usualPort)
	named := !slices.ContainsFunc(strings.Split(host, "."), func(label string) bool { return len(validation.IsDNS1123Label(label)) > 0 })
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !named && net.ParseIP(host) == nil {
		return "", bad
	}
	return net.JoinHostPort(host, port), nil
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
