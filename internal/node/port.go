//go:build linux

package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/wherry-io/wherry/internal/decide/enrol"
)

// listenForServers opens the agent's port, beyond this machine only if a server is there.
func listenForServers(address netip.Addr, exposed bool) (net.Listener, error) {
	at := "127.0.0.1:0"
	if exposed {
		at = netip.AddrPortFrom(address, enrol.AgentPort).String()
	}
	listener, err := net.Listen("tcp", at)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the node's port %s is already in use, perhaps by a kubelet: stop what listens there (ss -ltnp shows it)", at)
	} else if err != nil {
		return nil, fmt.Errorf("open the node's port: %w", err)
	}
	return listener, nil
}
