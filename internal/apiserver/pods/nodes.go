package pods

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/drain"
)

// connectLimit bounds the wait for a node that is gone, and again for one that hangs.
const connectLimit = 10 * time.Second

// Nodes reaches node agents.
type Nodes struct {
	stored    *registry.Resource
	local     string
	transport *http.Transport
}

// NewNodes connects with secure. The node named local shares the server's machine.
func NewNodes(stored *registry.Resource, local string, secure *tls.Config) *Nodes {
	n := &Nodes{stored: stored, local: local}
	n.transport = &http.Transport{
		TLSClientConfig: secure, DisableCompression: true, DialContext: n.dial, TLSHandshakeTimeout: connectLimit, IdleConnTimeout: time.Minute,
	}
	return n
}

func (n *Nodes) Close() { n.transport.CloseIdleConnections() }

// Agent returns the host and port of a node's agent, and the one transport that finds that host.
func (n *Nodes) Agent(ctx context.Context, name string) (string, http.RoundTripper, error) {
	address, err := n.address(ctx, name)
	return address, n.transport, err
}

// address has the node's name in it, so that no node can answer for another.
func (n *Nodes) address(ctx context.Context, name string) (string, error) {
	at, err := n.locate(ctx, name)
	return net.JoinHostPort(enrol.AgentHost(name), strconv.Itoa(int(at.Port()))), err
}

func (n *Nodes) locate(ctx context.Context, name string) (netip.AddrPort, error) {
	node, err := n.stored.Read(ctx, "", name)
	if err != nil {
		return netip.AddrPort{}, err
	}
	status := &node.(*corev1.Node).Status
	port := uint16(status.DaemonEndpoints.KubeletEndpoint.Port)
	if name == n.local && port != 0 && port != enrol.AgentPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), nil
	}
	for _, shown := range status.Addresses {
		if address, err := netip.ParseAddr(shown.Address); err == nil && shown.Type == corev1.NodeInternalIP && address.IsGlobalUnicast() && port == enrol.AgentPort {
			return netip.AddrPortFrom(address, port), nil
		}
	}
	return netip.AddrPort{}, apierrors.NewServiceUnavailable(fmt.Sprintf("node %s has no agent that this server can reach", name))
}

func (n *Nodes) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	at, err := n.locate(ctx, strings.TrimSuffix(host, enrol.AgentDomain))
	if err != nil {
		return nil, err
	}
	return drain.Dial(ctx, network, at.String())
}
