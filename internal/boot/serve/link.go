//go:build linux

package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/boot/site"
)

// link is the one interface that is served.
type link struct {
	net.Interface
	own netip.Prefix
	// router is unset if machines are to have none.
	router netip.Addr
}

func findLink(s *site.Site) (l link, err error) {
	found, addresses, err := site.FindInterface(s.Interface)
	if err != nil {
		return l, err
	}
	if found.Flags&net.FlagUp == 0 {
		return l, fmt.Errorf("%s is down: bring it up with `ip link set %[1]s up`", found.Name)
	}
	if l.own, err = s.Place(addresses); err != nil {
		return l, err
	}
	l.Interface = found
	if !s.Router.IsValid() {
		l.router = gateway(l.own)
	} else if !s.Router.IsUnspecified() {
		l.router = s.Router
	}
	return l, nil
}

// gateway is the host's default one, if that is on a subnet.
func gateway(subnet netip.Prefix) netip.Addr {
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // the start says when there is no router
	for _, route := range routes {
		via, _ := netip.AddrFromSlice(route.Gw.To4())
		if (route.Dst == nil || route.Dst.IP.IsUnspecified()) && subnet.Contains(via) {
			return via
		}
	}
	return netip.Addr{}
}

// only ties a socket to the interface. Its address would not: Linux takes packets for any address on any interface.
func (l link) only() *net.ListenConfig {
	return &net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		failed := socket.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), l.Name) })
		return errors.Join(failed, err)
	}}
}

func (l link) listenTCP(ctx context.Context, purpose string, port uint16) (net.Listener, error) {
	listener, err := l.only().Listen(ctx, "tcp4", netip.AddrPortFrom(l.own.Addr(), port).String())
	return listener, l.explain(purpose, port, err)
}

func (l link) listenUDP(ctx context.Context, purpose string, address netip.AddrPort) (net.PacketConn, error) {
	socket, err := l.only().ListenPacket(ctx, "udp4", address.String())
	return socket, l.explain(purpose, address.Port(), err)
}

func (l link) explain(purpose string, port uint16, err error) error {
	if err == nil {
		return nil
	}
	var remedy []string
	switch cause, _ := errors.AsType[syscall.Errno](err); cause {
	case syscall.EACCES, syscall.EPERM:
		err, remedy = cause, []string{"; use sudo"}
	case syscall.EADDRINUSE:
		err, remedy = cause, []string{fmt.Sprintf("; `ss -lptun sport = %d` shows what has it", port), map[string]string{
			"DHCP":    ", which is another DHCP server on this machine",
			"DNS":     ", and --no-dns does without",
			"configs": ", and --port chooses another",
		}[purpose]}
	}
	return fmt.Errorf("cannot serve %s on port %d of %s: %w%s", purpose, port, l.Name, err, strings.Join(remedy, ""))
}

// addressOf is the address of a TCP or UDP peer.
func addressOf(peer string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(peer)
	return parsed.Addr().Unmap()
}
