package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	sockets "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// addressSettleTime spans the gap between an address's going and the coming of the next, and its route.
const addressSettleTime = 500 * time.Millisecond

// FollowHostAddress calls moved whenever this machine has lost the address that it was known by, or
// has got a first real one, until ctx ends. An address that is still there is kept, whatever the routes do.
func FollowHostAddress(ctx context.Context, known netip.Addr, moved func(netip.Addr)) error {
	conn, err := sockets.Dial(unix.NETLINK_ROUTE, &sockets.Config{Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE})
	if err != nil {
		return fmt.Errorf("watch this machine's addresses: %w", err)
	}
	defer func() { _ = conn.Close() }() // it was only read
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })()
	for {
		if link := linkWith(known); link == "" || link == Bridge || isEngineBridge(link) || known.IsLoopback() {
			if address := HostAddress(); address != known {
				known = address
				moved(address)
			}
		}
		// What a message says does not matter, and so neither does the loss of some.
		if _, err := conn.Receive(); ctx.Err() == nil && err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("watch this machine's addresses: %w", err)
		}
		select {
		case <-time.After(addressSettleTime):
		case <-ctx.Done():
			return nil
		}
		discardWaiting(conn)
	}
}

func discardWaiting(conn *sockets.Conn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // what stays is only read later
		for err == nil || errors.Is(err, unix.ENOBUFS) {
			_, _, err = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_DONTWAIT)
		}
	})
}

// HasAddress reports whether a link of this machine has an IPv4 address.
func HasAddress(address netip.Addr) bool { return linkWith(address) != "" }

// linkWith names the link that is up and has an address, if one does.
func linkWith(address netip.Addr) string {
	addresses, _ := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, unix.AF_INET) }) // what cannot be listed counts as not there
	for _, candidate := range addresses {
		if addressOf(candidate.IP) != address {
			continue
		}
		if link, err := netlink.LinkByIndex(candidate.LinkIndex); err == nil && link.Attrs().Flags&net.FlagUp != 0 {
			return link.Attrs().Name
		}
	}
	return ""
}
