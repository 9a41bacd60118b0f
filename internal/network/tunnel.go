package network

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/nft"
)

const (
	// Tunnel is the VXLAN link to the other nodes. It is made when there is a first one.
	Tunnel = "wherry-vxlan"
	// TunnelTable says which machines the tunnel is open to.
	TunnelTable = "wherry-tunnel"

	// tunnelID tells our packets from those of another overlay on the same port.
	tunnelID = 0x776879
	// tunnelOverhead is the outer IPv4, UDP and VXLAN headers, and the inner Ethernet one.
	tunnelOverhead = 20 + 8 + 8 + 14
)

// tunnelAddress is the one before the gateway's. Connections from outside that this node passes on
// to another seem to come from it, and so policies can tell them from the node's own.
func tunnelAddress(nodeRange netip.Prefix) netip.Addr { return nodeRange.Addr() }

// tunnelHardwareAddress follows from the range, so that nodes need not tell each other.
func tunnelHardwareAddress(nodeRange netip.Prefix) net.HardwareAddr {
	return append(net.HardwareAddr{0x0a, 0x78}, nodeRange.Addr().AsSlice()...)
}

// FromOtherNodes matches what the other nodes themselves send, which comes from their gateways' addresses.
func (c Config) FromOtherNodes() nft.Rule {
	mask, nodePart := net.CIDRMask(c.PodCIDR.Bits(), 32), net.CIDRMask(c.NodeCIDR.Bits(), 32)
	for i := range mask {
		mask[i] |= ^nodePart[i]
	}
	return nft.Rule{nft.In(Tunnel), nft.FromPattern(c.PodCIDR.Addr().Next(), mask)}
}

// Connect makes the tunnel lead from the host's address own to these peers, and no others. Traffic
// with those that stay is not disturbed. The network must be up.
func Connect(c Config, own netip.Addr, peers []mesh.Peer) error {
	link, err := findLink(Tunnel)
	if err != nil || link == nil && len(peers) == 0 {
		return err
	}
	n, book, b, err := openRaised(c)
	if err != nil {
		return err
	}
	defer book.Close()
	// The rules come first, so that the tunnel is at no moment open to strangers.
	if err := admitPeers(peers); err != nil {
		return err
	}
	tunnel, err := n.raiseTunnel(link, own)
	if err != nil {
		return err
	}
	// Pods from before the tunnel have a larger MTU. The host must tell them of the limit, since the bridge would drop in silence.
	if mtu := tunnel.Attrs().MTU; b.Attrs().MTU != mtu {
		if err := netlink.LinkSetMTU(b, mtu); err != nil {
			return fmt.Errorf("set the MTU of %s: %w", Bridge, err)
		}
	}
	return n.routePeers(tunnel, peers)
}

// TunnelGuarded is false when there is a tunnel and something has deleted its rules.
func TunnelGuarded() (bool, error) {
	if link, err := findLink(Tunnel); link == nil {
		return true, err
	}
	conn, err := nft.Open()
	if err != nil {
		return false, err
	}
	defer conn.Close()
	return conn.Table(TunnelTable).Exists()
}

// admitPeers replaces the tunnel's table. VXLAN has no credential but the sender's address, so the
// host does not lend its own to a pod or a stranger by forwarding such packets.
func admitPeers(peers []mesh.Peer) error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	nodes := nft.Set{Name: "nodes", Key: []nft.Field{nft.Source}}
	var elements []nft.Element
	for _, peer := range peers {
		elements = append(elements, nft.Element{Key: nft.Tuple("").Address(peer.Address)})
	}
	ours, drop := nft.VXLAN(mesh.TunnelPort, tunnelID), nft.Then(nft.Drop)
	table := conn.Table(TunnelTable)
	table.Reset()
	table.AddSet(nodes)
	table.AddElements(nodes, elements)
	table.AddGuard("input", nft.Input, beforeFilter,
		nft.Rule{ours, nft.Not(nft.In(Bridge)), nodes.Has(), nft.Then(nft.Accept)},
		nft.Rule{ours, drop})
	table.AddGuard("forward", nft.Forward, beforeFilter, nft.Rule{ours, drop})
	if err := conn.Commit(); err != nil {
		return fmt.Errorf("install the tunnel's rules: %w", err)
	}
	return nil
}

// raiseTunnel keeps the link that is there, if any, unless the host's address or the node's range has changed.
func (n *Network) raiseTunnel(link netlink.Link, own netip.Addr) (_ netlink.Link, err error) {
	hardware, mtu := tunnelHardwareAddress(n.config.NodeCIDR), mtuAt(own)-tunnelOverhead
	present, isVXLAN := link.(*netlink.Vxlan)
	if link != nil && !isVXLAN {
		return nil, fmt.Errorf("a link named %s exists that wherry did not make: remove it with `ip link delete %[1]s`", Tunnel)
	}
	fresh := present == nil || addressOf(present.SrcAddr) != own || !bytes.Equal(present.HardwareAddr, hardware)
	if fresh {
		if link, err = replaceTunnel(own, hardware, mtu); err != nil {
			return nil, err
		}
	}
	if link.Attrs().MTU != mtu {
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			return nil, fmt.Errorf("set the MTU of %s: %w", Tunnel, err)
		}
		link.Attrs().MTU = mtu
	}
	if err := writeSysctl("ipv6/conf/"+Tunnel+"/disable_ipv6", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	const settings = "ipv4/conf/" + Tunnel + "/"
	err = errors.Join(
		writeSysctl(settings+"forwarding", "1"),
		// A node port at 127.0.0.1 may lead to another node.
		writeSysctl(settings+"route_localnet", "1"),
		netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(tunnelAddress(n.config.NodeCIDR), 32))}))
	if err != nil {
		return nil, fmt.Errorf("set up %s: %w", Tunnel, err)
	}
	if err := netlink.LinkSetUp(link); errors.Is(err, unix.EADDRINUSE) {
		return nil, errTunnelPortBusy()
	} else if err != nil {
		return nil, fmt.Errorf("set %s up: %w", Tunnel, err)
	}
	if !fresh {
		return link, nil
	}
	conn, err := nft.Open()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return link, passFirewalls(conn)
}

func errTunnelPortBusy() error {
	return fmt.Errorf("the tunnel to other nodes needs UDP port %d, which is in use: `ss -lpun sport = %[1]d` and `ip -d link show type vxlan` show by what", mesh.TunnelPort)
}

func replaceTunnel(own netip.Addr, hardware net.HardwareAddr, mtu int) (netlink.Link, error) {
	if err := deleteLink(Tunnel); err != nil {
		return nil, err
	}
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU, attributes.HardwareAddr = Tunnel, mtu, hardware
	link := &netlink.Vxlan{LinkAttrs: attributes, VxlanId: tunnelID, SrcAddr: own.AsSlice(), Port: mesh.TunnelPort}
	if err := netlink.LinkAdd(link); errors.Is(err, unix.EOPNOTSUPP) {
		return nil, errors.New("the kernel has no vxlan links, which carry pods' traffic between nodes: load them with `modprobe vxlan`")
	} else if err != nil {
		return nil, fmt.Errorf("add the tunnel %s: %w", Tunnel, err)
	}
	return link, nil
}

// mtuAt is the largest packet that the link with one of the host's addresses takes.
func mtuAt(own netip.Addr) int {
	addresses, _ := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, unix.AF_INET) }) // what cannot be listed counts as not there
	i := slices.IndexFunc(addresses, func(a netlink.Addr) bool { return addressOf(a.IP) == own })
	if route, _ := defaultRoute(); i >= 0 && addresses[i].LinkIndex != route.LinkIndex {
		if link, err := netlink.LinkByIndex(addresses[i].LinkIndex); err == nil && link.Attrs().Flags&net.FlagLoopback == 0 {
			return min(link.Attrs().MTU, 1<<16-1)
		}
	}
	return uplinkMTU()
}

// podMTU leaves room for the tunnel's headers, if there is one.
func (n *Network) podMTU() (int, error) {
	tunnel, err := findLink(Tunnel)
	if tunnel == nil {
		return n.mtu, err
	}
	return tunnel.Attrs().MTU, nil
}

// routePeers gives each peer a route to its tunnel address, that address's hardware address, and the
// machine which that is on. So nothing is learnt from packets, and nothing is flooded.
func (n *Network) routePeers(tunnel netlink.Link, peers []mesh.Peer) error {
	index := tunnel.Attrs().Index
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer handle.Close()
	ranges, hardware := map[netip.Prefix]bool{}, map[string]bool{}
	for _, peer := range peers {
		via, at := tunnelAddress(peer.Range).AsSlice(), tunnelHardwareAddress(peer.Range)
		ranges[peer.Range], hardware[string(at)] = true, true
		failed := errors.Join(
			handle.NeighSet(&netlink.Neigh{LinkIndex: index, Family: unix.AF_BRIDGE, Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT, HardwareAddr: at, IP: peer.Address.AsSlice()}),
			handle.NeighSet(&netlink.Neigh{LinkIndex: index, Family: unix.AF_INET, State: netlink.NUD_PERMANENT, HardwareAddr: at, IP: via}),
			handle.RouteReplace(&netlink.Route{
				LinkIndex: index, Dst: ipNet(peer.Range), Gw: via, Src: n.config.Gateway().AsSlice(), Flags: unix.RTNH_F_ONLINK, Protocol: unix.RTPROT_STATIC,
			}))
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("route %s to %s: %w", peer.Range, peer.Address, failed))
		}
	}
	routes, unlisted := listRoutes()
	err = errors.Join(err, unlisted)
	for _, route := range routes {
		if route.LinkIndex == index && !ranges[prefixOf(route.Dst)] {
			err = errors.Join(err, handle.RouteDel(&route))
		}
	}
	for _, family := range []int{unix.AF_INET, unix.AF_BRIDGE} {
		neighbours, unlisted := whole(func() ([]netlink.Neigh, error) { return handle.NeighList(index, family) })
		err = errors.Join(err, unlisted)
		for _, neighbour := range neighbours {
			if neighbour.State&netlink.NUD_PERMANENT != 0 && !hardware[string(neighbour.HardwareAddr)] {
				err = errors.Join(err, handle.NeighDel(&neighbour))
			}
		}
	}
	return err
}
