package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	ethernetMTU = 1500
	// deletionsAtOnce share one wait for the kernel, which takes tens of milliseconds.
	deletionsAtOnce = 32
)

// HostAddress is the IPv4 address that others best reach this machine at: the one its default route
// uses, or else any that it has. A machine with none has the bridge's once Up has run, and
// 127.0.0.1 before.
func HostAddress() netip.Addr {
	route, routed := defaultRoute()
	if source := addressOf(route.Src); source.IsGlobalUnicast() {
		return source
	}
	// What cannot be listed counts as not there.
	addresses, _ := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, unix.AF_INET) })
	best, bestRank := netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0
	for _, candidate := range addresses {
		link, err := netlink.LinkByIndex(candidate.LinkIndex)
		if err != nil || link.Attrs().Flags&net.FlagUp == 0 || !candidate.IP.IsGlobalUnicast() {
			continue
		}
		rank := 3
		switch name := link.Attrs().Name; {
		case routed && candidate.LinkIndex == route.LinkIndex && candidate.Contains(route.Gw):
			rank = 5
		case routed && candidate.LinkIndex == route.LinkIndex:
			rank = 4
		case name == Tunnel:
			rank = 0
		case name == Bridge:
			rank = 2
		case isEngineBridge(name):
			rank = 1
		}
		if rank > bestRank {
			best, bestRank = addressOf(candidate.IP), rank
		}
	}
	return best
}

func defaultRoute() (best netlink.Route, found bool) {
	routes, _ := listRoutes() // what cannot be listed counts as not there
	for _, route := range routes {
		if prefixOf(route.Dst).Bits() <= 0 && route.Type == unix.RTN_UNICAST && (!found || route.Priority < best.Priority) {
			best, found = route, true
		}
	}
	if len(best.MultiPath) > 0 {
		best.LinkIndex, best.Gw = best.MultiPath[0].LinkIndex, best.MultiPath[0].Gw
	}
	return best, found
}

// uplinkMTU is the largest packet that the default route takes.
func uplinkMTU() int {
	if route, found := defaultRoute(); found {
		if route.MTU > 0 {
			return route.MTU
		}
		if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
			return min(link.Attrs().MTU, 1<<16-1)
		}
	}
	return ethernetMTU
}

// whole repeats a listing that a change interrupted.
func whole[T any](list func() ([]T, error)) (items []T, err error) {
	for range 20 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func listLinks() ([]netlink.Link, error) {
	links, err := whole(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	return links, nil
}

// listRoutes returns the main table's IPv4 routes.
func listRoutes() ([]netlink.Route, error) {
	routes, err := whole(func() ([]netlink.Route, error) { return netlink.RouteList(nil, unix.AF_INET) })
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	return routes, nil
}

// findLink returns nil when there is no such link.
func findLink(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up the link %s: %w", name, err)
	}
	return link, nil
}

func deleteLink(name string) error {
	link, err := findLink(name)
	if link == nil {
		return err
	}
	if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete the link %s: %w", name, err)
	}
	return nil
}

func deleteLinks(names []string) error {
	var deletions errgroup.Group
	deletions.SetLimit(deletionsAtOnce)
	for _, name := range names {
		deletions.Go(func() error { return deleteLink(name) })
	}
	return deletions.Wait()
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip) // no address gives the zero value
	return address.Unmap()
}

func prefixOf(subnet *net.IPNet) netip.Prefix {
	if subnet == nil {
		return netip.Prefix{}
	}
	bits, _ := subnet.Mask.Size()
	return netip.PrefixFrom(addressOf(subnet.IP), bits)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}
