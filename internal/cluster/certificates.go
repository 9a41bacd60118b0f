package cluster

import (
	"crypto/tls"
	"net"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/pki"
)

// apiIdentity gives the API's certificate, which is issued anew when it is due, and when a client comes
// to an address that the machine has got since.
func (c *Cluster) apiIdentity(a addresses) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if given := c.config.Serving; given != nil {
		return func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return given, nil }
	}
	hosts := func() []string {
		hosts := slices.Concat(a.hosts(c.config.ServiceCIDR), c.config.Settings.APIServer.CertificateNames)
		if c.config.Domain != "" {
			hosts = append(hosts, "kubernetes.default.svc."+c.config.Domain)
		}
		slices.Sort(hosts)
		return slices.Compact(hosts)
	}
	holder := pki.Renewing(func() (pki.Pair, error) { return c.config.Authority.Server("kube-apiserver", hosts()...) })
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := holder.Certificate()
		reached, isTCP := hello.Conn.LocalAddr().(*net.TCPAddr)
		if err != nil || !isTCP || slices.ContainsFunc(certificate.Leaf.IPAddresses, reached.IP.Equal) || !slices.Contains(hosts(), reached.IP.String()) {
			return certificate, err
		}
		holder.Outdate()
		return holder.Certificate()
	}
}

// CertificateLifetime is how long the certificate of NewAdmin lasts.
func (c *Cluster) CertificateLifetime() time.Duration { return c.config.Authority.Lifetime() }

// NewAdmin returns a config like Admin, with a certificate that is new.
func (c *Cluster) NewAdmin() (*rest.Config, error) {
	authority := c.config.Authority
	admin, err := authority.Client("wherry-admin", user.SystemPrivilegedGroup)
	return &rest.Config{
		Host: "https://" + addressesOf(c.config).local.String(), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: authority.PEM(), CertData: admin.Cert, KeyData: admin.Key},
	}, err
}
