package member

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/pki"
)

// mostServers bounds the addresses that a node remembers.
const mostServers = 16

// Member is a joined node's identity.
type Member struct {
	files           Files
	authority       *x509.Certificate
	client, serving *pki.Holder
	servers         *servers
	// refused has a note once a server has turned the certificate down.
	refused chan struct{}

	mu   sync.Mutex
	kept record
}

// Open reads an identity, and asks no server. It fails with ErrUnfinished where a token is needed.
func Open(files Files) (*Member, error) {
	kept, err := files.read()
	switch {
	case err != nil:
		return nil, err
	case kept.Pending.Cert != nil:
		return nil, ErrUnfinished
	}
	m, err := newMember(files, kept)
	if err != nil {
		return nil, files.damaged(err)
	}
	return m, nil
}

func newMember(files Files, kept record) (_ *Member, err error) {
	m := &Member{files: files, kept: kept, client: &pki.Holder{}, serving: &pki.Holder{}, refused: make(chan struct{}, 1)}
	if m.authority, err = parseAuthority(kept.Certificate); err != nil {
		return nil, err
	}
	if len(kept.Servers) == 0 {
		return nil, errors.New("it names no server")
	}
	m.servers = newServers(kept.Servers, trusting(m.authority, m.client), func() { latest.Wake(m.refused) })
	return m, m.hold(kept.Certificates)
}

// hold puts certificates to use.
func (m *Member) hold(issued enrol.Certificates) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := []byte(m.kept.Key)
	err := errors.Join(m.client.Set(pki.Pair{Cert: []byte(issued.Client), Key: key}), m.serving.Set(pki.Pair{Cert: []byte(issued.Serving), Key: key}))
	if err == nil {
		m.kept.Certificates = issued
	}
	return err
}

func (m *Member) save() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.files.write(m.kept); err != nil {
		return err
	}
	current, _ := m.servers.known()
	return m.files.writeKubeconfig(m.kept, current)
}

// Pin is that of the cluster's authority.
func (m *Member) Pin() string { return enrol.Pin(m.authority) }

// Expires is when the certificates end, unless they are renewed.
func (m *Member) Expires() time.Time { return m.client.Leaf().NotAfter }

// Removed reports whether a server said so when it was last asked.
func (m *Member) Removed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kept.Removed
}

func (m *Member) setRemoved(removed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kept.Removed = removed
}

// Servers returns the address in use, and all that are known.
func (m *Member) Servers() (current string, all []string) { return m.servers.known() }

// Prefer makes an address the one to try first, as when the server has moved.
func (m *Member) Prefer(server string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setServers([]string{server}, m.kept.Servers)
	m.servers.use(server)
}

// remember adds the servers that the cluster has now. One that has gone is kept, as it may be the first to return.
func (m *Member) remember(published []string) (changed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.kept.Servers
	m.setServers(before[:1], published, before)
	return !slices.Equal(before, m.kept.Servers)
}

func (m *Member) setServers(lists ...[]string) {
	var all []string
	for _, server := range slices.Concat(lists...) {
		if len(all) < mostServers && !slices.Contains(all, server) {
			all = append(all, server)
		}
	}
	m.kept.Servers = all
	m.servers.learn(all)
}

// API acts as the node, at whichever server works.
func (m *Member) API() *rest.Config {
	return &rest.Config{Host: "https://" + enrol.ServerName, Transport: m.servers, UserAgent: "kubelet"}
}

// Link is for a node whose servers are elsewhere.
func (m *Member) Link() Link {
	return Link{API: m.API(), Serving: m.serving.GetCertificate, ClientCAs: m.servers.secure.RootCAs, Exposed: true}
}

// Renew gets new certificates, also after the old ones have expired. It fails with ErrRemoved if the Node is gone.
func (m *Member) Renew(ctx context.Context) error {
	issued, err := send[enrol.Certificates](ctx, call{through: m.servers, method: http.MethodPost, server: enrol.ServerName, route: enrol.RenewRoute})
	if apierrors.HasStatusCause(err, metav1.CauseType(enrol.Removed{}.Code())) {
		// The key is kept, for a backup may bring the Node back.
		m.setRemoved(true)
		m.saveOrTell()
		return ErrRemoved
	} else if err != nil {
		return err
	}
	if err := m.hold(issued); err != nil {
		return err
	}
	m.setRemoved(false)
	// A server goes by the certificate that a connection began with.
	m.servers.reconnect()
	m.saveOrTell()
	return nil
}
