package member

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/portcheck"
)

// Invitation is a cluster that has proved to be a token's, and has accepted the token.
type Invitation struct {
	enrol.Cluster

	server    string
	token     enrol.Token
	authority *x509.Certificate
}

// Discover changes nothing, here or there. It sends the token only to a server that the pinned authority vouches for.
func Discover(ctx context.Context, server string, token enrol.Token) (*Invitation, error) {
	in := &Invitation{server: server, token: token}
	// Whoever answers this is a stranger. The pin decides whether to believe it.
	unverified := oneOff(&tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12})
	shown, err := send[enrol.Authority](ctx, call{through: unverified, method: http.MethodGet, server: server, route: enrol.AuthorityRoute})
	if failed, is := errors.AsType[*net.OpError](err); is && failed.Op == "dial" {
		return nil, portcheck.Unreachable(server, err)
	}
	if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
		err = fmt.Errorf("%w: it may be an older wherry, or another Kubernetes", errNotWherry)
	}
	if err == nil {
		in.authority, err = parseAuthority(shown.Certificate)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join %s: %w", server, err)
	}
	if pin := enrol.Pin(in.authority); pin != token.Pin {
		return nil, fmt.Errorf("the server at %s has the wrong certificate authority (CA) for this token: its hash is %s, and the token pins %s. "+
			"The token is another cluster's, or somebody is in between; it was not sent", server, pin, token.Pin)
	}
	in.Cluster, err = send[enrol.Cluster](ctx, in.call(http.MethodGet, nil))
	return in, in.explain(err)
}

func parseAuthority(text string) (*x509.Certificate, error) {
	certificates, err := certutil.ParseCertsPEM([]byte(text))
	if err != nil {
		return nil, errors.New("its certificate authority cannot be read")
	}
	return certificates[0], nil
}

// trusting verifies a server by the name that all have, so that a balancer or a floating address may stand before it.
func trusting(authority *x509.Certificate, own *pki.Holder) *tls.Config {
	secure := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: enrol.ServerName, RootCAs: x509.NewCertPool()}
	secure.RootCAs.AddCert(authority)
	if own != nil {
		secure.GetClientCertificate = own.GetClientCertificate
	}
	return secure
}

func (in *Invitation) call(method string, own *pki.Holder) call {
	return call{through: oneOff(trusting(in.authority, own)), method: method, server: in.server, route: enrol.JoinRoute, bearer: &in.token.Bearer}
}

func (in *Invitation) explain(err error) error {
	if err == nil {
		return nil
	}
	if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
		return fmt.Errorf("the server refused the join: %w", err)
	}
	if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		return fmt.Errorf("cannot join %s: %w: check the clocks of both machines", in.server, err)
	}
	if _, unproven := errors.AsType[*tls.CertificateVerificationError](err); unproven {
		return fmt.Errorf("the server at %s has no certificate from the token's certificate authority (CA), so the token was not sent: %w", in.server, err)
	}
	return fmt.Errorf("cannot join %s: %w", in.server, err)
}

// CheckPorts has the server and this machine, at the address own, probe each other.
func (in *Invitation) CheckPorts(ctx context.Context, own netip.Addr) error {
	c := in.call(http.MethodGet, nil)
	c.route = enrol.PortsRoute
	server, err := send[portcheck.Machine](ctx, c)
	if err != nil {
		return in.explain(err)
	}
	err = portcheck.Check(ctx, own, server, func(ctx context.Context, asked portcheck.Request) (portcheck.Findings, error) {
		c.method, c.request = http.MethodPost, asked
		return send[portcheck.Findings](ctx, c)
	})
	_, blocked := errors.AsType[portcheck.Blocked](err)
	if host, _, _ := net.SplitHostPort(in.server); blocked && server.Address.IsValid() && host != server.Address.String() {
		return fmt.Errorf("%w\nIf other machines cannot reach the server's node at %s, give it another address with node.address in its configuration", err, server.Address)
	}
	return err
}

// Join makes this machine a node, whose identity it keeps in files. A join that was cut short goes on with the same key.
func (in *Invitation) Join(ctx context.Context, files Files, asked enrol.Request) (*Member, error) {
	kept, err := files.read()
	if err != nil || kept.Pending.Cert == nil {
		kept = record{}
		if kept.Pending, err = pki.SelfSigned(asked.Node); err != nil {
			return nil, err
		}
	}
	kept.Servers = []string{in.server}
	if err := files.write(kept); err != nil {
		return nil, err
	}
	own, err := pki.NewHolder(kept.Pending)
	if err != nil {
		return nil, err
	}
	c := in.call(http.MethodPost, own)
	c.request = &asked
	if kept.Certificates, err = send[enrol.Certificates](ctx, c); err != nil {
		return nil, in.explain(err)
	}
	kept.Key, kept.Pending = string(kept.Pending.Key), pki.Pair{}
	m, err := newMember(files, kept)
	if err != nil {
		return nil, err
	}
	return m, m.save()
}

// Withdraw deletes the Node that Join made.
func (in *Invitation) Withdraw(ctx context.Context, m *Member) error {
	_, err := send[struct{}](ctx, in.call(http.MethodDelete, m.client))
	return err
}
