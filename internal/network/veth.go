package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/network/lease"
)

const (
	podLinkPrefix = "veth"
	carrierWait   = 10 * time.Second
)

func isPodLink(link netlink.Link, b *bridge) bool {
	return link.Attrs().MasterIndex == b.Attrs().Index && link.Type() == "veth" && strings.HasPrefix(link.Attrs().Name, podLinkPrefix)
}

// podHardwareAddress follows from the address, so that no ARP entry is stale when an address is reused.
func podHardwareAddress(address netip.Addr) net.HardwareAddr {
	return append(PodHardwarePrefix(), address.AsSlice()...)
}

func PodHardwarePrefix() net.HardwareAddr { return net.HardwareAddr{0x0a, 0x77} }

// sandbox is a pod's network namespace, open.
type sandbox struct {
	*netlink.Handle
	namespace netns.NsHandle
}

func openSandbox(path string) (*sandbox, error) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil, fmt.Errorf("open the network namespace %q: %w", path, err)
	}
	pod, podErr := os.Stat(path)
	host, hostErr := os.Stat("/proc/thread-self/ns/net")
	var handle *netlink.Handle
	if err = errors.Join(podErr, hostErr); err == nil && os.SameFile(pod, host) {
		err = errors.New("it is the host's own")
	}
	if err == nil {
		handle, err = netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("enter the network namespace %q: %w", path, err), namespace.Close())
	}
	return &sandbox{Handle: handle, namespace: namespace}, nil
}

func (s *sandbox) close() {
	s.Close()
	_ = s.namespace.Close() // it was only read
}

// plug joins a pod to the bridge, and returns the host's end once the first packet would get through.
func (n *Network) plug(b *bridge, pod *sandbox, name string, l lease.Lease) (netlink.Link, error) {
	host, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	mtu, err := n.podMTU()
	if err != nil {
		return nil, err
	}
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	// With more queues than one, the kernel makes one for each CPU and then waits to take them away.
	pair.Name, pair.MTU, pair.NumTxQueues, pair.NumRxQueues = l.Link, mtu, 1, 1
	pair.PeerName, pair.PeerNamespace, pair.PeerHardwareAddr = name, netlink.NsFd(pod.namespace), podHardwareAddress(l.Address)
	if err := host.LinkAdd(pair); errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("the pod already has a link named %s", name)
	} else if err != nil {
		return nil, fmt.Errorf("add a veth pair: %w", err)
	}
	_ = host.LinkSetIP6AddrGenMode(pair, nl.IN6_ADDR_GEN_MODE_NONE) // only spares chatter, and fails without IPv6
	if err := n.configurePod(pod, name, l.Address); err != nil {
		return nil, fmt.Errorf("set up the pod's %s: %w", name, err)
	}
	if err := host.LinkSetUp(pair); err != nil {
		return nil, fmt.Errorf("set %s up: %w", l.Link, err)
	}
	// A port that joins with its carrier on forwards at once, and never takes the bridge's carrier away.
	end, err := awaitCarrier(host, l.Link)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(host.LinkSetMasterByIndex(end, b.Attrs().Index), host.LinkSetHairpin(end, true)); err != nil {
		return nil, fmt.Errorf("join %s to %s: %w", l.Link, Bridge, err)
	}
	if _, err := awaitCarrier(pod.Handle, name); err != nil {
		return nil, err
	}
	_, err = awaitCarrier(host, Bridge)
	return end, err
}

// configurePod gives the pod one route, by way of the host, even to its neighbours on the bridge.
// So the host's rules see both directions of every connection, with or without br_netfilter.
func (n *Network) configurePod(pod *sandbox, name string, address netip.Addr) error {
	link, err := pod.LinkByName(name)
	if err != nil {
		return err
	}
	const loopbackIndex = 1
	err = errors.Join(
		pod.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
		pod.AddrAdd(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(address, n.config.NodeCIDR.Bits())), Flags: unix.IFA_F_NOPREFIXROUTE}),
		pod.LinkSetUp(link))
	if err != nil {
		return err
	}
	return pod.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: n.config.Gateway().AsSlice(), Flags: unix.RTNH_F_ONLINK})
}

// awaitCarrier returns a link once the kernel has acted on its carrier; until then it drops what is
// sent, and a lost ARP request costs a second. Recent kernels catch up when asked, so this rarely loops.
func awaitCarrier(handle *netlink.Handle, name string) (netlink.Link, error) {
	deadline := time.Now().Add(carrierWait)
	for pause := 50 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 10*time.Millisecond) {
		link, err := handle.LinkByName(name)
		if err != nil {
			return nil, fmt.Errorf("look up the link %s: %w", name, err)
		}
		if state := link.Attrs().OperState; state == netlink.OperUp || state == netlink.OperUnknown {
			return link, nil
		}
		time.Sleep(pause)
	}
	return nil, fmt.Errorf("the link %s did not come up in %s", name, carrierWait)
}

// checkPlugged says what is amiss with what plug made.
func (n *Network) checkPlugged(b *bridge, pod *sandbox, name string, l lease.Lease) error {
	end, err := findLink(l.Link)
	if err != nil {
		return err
	}
	if end == nil || !isPodLink(end, b) || end.Attrs().OperState != netlink.OperUp {
		return fmt.Errorf("the link %s is not up on %s", l.Link, Bridge)
	}
	link, err := pod.LinkByName(name)
	if err != nil {
		return fmt.Errorf("look up the pod's %s: %w", name, err)
	}
	addresses, addressErr := pod.AddrList(link, unix.AF_INET)
	routes, routeErr := pod.RouteList(link, unix.AF_INET)
	switch {
	case addressErr != nil || routeErr != nil:
		return errors.Join(addressErr, routeErr)
	case !slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return addressOf(a.IP) == l.Address }):
		return fmt.Errorf("the pod's %s has lost the address %s", name, l.Address)
	case !slices.ContainsFunc(routes, func(r netlink.Route) bool { return addressOf(r.Gw) == n.config.Gateway() }):
		return fmt.Errorf("the pod has lost its route by way of %s", n.config.Gateway())
	}
	return nil
}
