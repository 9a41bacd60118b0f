package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/nft"
)

const nftablesModules = "nf_tables nft_chain_nat nft_nat nft_masq nft_ct nft_fib_ipv4 nft_reject_ipv4 nft_numgen nf_conntrack_netlink"

// Check returns all that would keep Up from working, each with its remedy. It changes nothing.
func Check(c Config) []error {
	if err := c.validate(); err != nil {
		return []error{err}
	}
	problems := checkKernel()
	b, err := findBridge()
	switch {
	case b == nil:
	case b.belongsTo(canonical(c.StateDir)):
		err = c.checkUnmoved(b)
	default:
		err = b.errForeign()
	}
	if err != nil {
		problems = append(problems, err)
	}
	used, err := rangesInUse(b)
	if err != nil {
		return append(problems, err)
	}
	for _, r := range c.ranges() {
		if use, found := firstClash(r.prefix, used); found {
			problems = append(problems, fmt.Errorf("the %s range %s overlaps %s: choose another with `wherry up %s %s`",
				r.name, r.prefix, use, r.flag, c.suggest(used)))
			used = append(used, rangeInUse{prefix: c.suggest(used)}) // so that the two suggestions differ
		}
	}
	return problems
}

// CheckTunnel returns what would keep this machine from a tunnel to other nodes. It changes nothing.
func CheckTunnel() []error {
	if err := checkLinkKind("vxlan"); err != nil {
		return []error{err}
	}
	if link, _ := findLink(Tunnel); link != nil { // the port is its own
		return nil
	}
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: mesh.TunnelPort})
	if err != nil {
		return []error{errTunnelPortBusy()}
	}
	_ = conn.Close() // nothing was sent
	return nil
}

func checkKernel() (problems []error) {
	for _, kind := range []string{"bridge", "veth"} {
		if err := checkLinkKind(kind); errors.Is(err, fs.ErrPermission) {
			return []error{errors.New("the pod network needs the right to change this machine's network (CAP_NET_ADMIN): run as root, or use --no-node")}
		} else if err != nil {
			problems = append(problems, err)
		}
	}
	conn, err := nft.Open()
	if err == nil {
		defer conn.Close()
		_, err = conn.Table(Table).Exists()
	}
	if err != nil {
		problems = append(problems, fmt.Errorf("the kernel has no nftables (%w): load it with `modprobe -a %s`", err, nftablesModules))
	}
	if err := unix.Access(sysctlDir+hostWide[0], unix.W_OK); err != nil {
		problems = append(problems, fmt.Errorf("%s cannot be written (%w): in a container, run it privileged", sysctlDir, err))
	}
	return problems
}

// checkLinkKind asks for a link with a hardware address that no link may have. The kernel looks for
// the driver, and loads it, before it refuses.
func checkLinkKind(kind string) error {
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.HardwareAddr = "wherry-check", make(net.HardwareAddr, 6)
	switch err := netlink.LinkAdd(&netlink.GenericLink{LinkAttrs: attributes, LinkType: kind}); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("the kernel has no %s links: load them with `modprobe %[1]s`", kind)
	case errors.Is(err, fs.ErrPermission):
		return err
	}
	return nil
}

// rangeInUse is a subnet or a route of the host.
type rangeInUse struct {
	prefix netip.Prefix
	what   string
	link   int
	// summary is set for a route to a gateway or to nowhere, which a narrower route may cut into.
	summary bool
}

func (r rangeInUse) String() string {
	if r.link == 0 {
		return r.what + " " + r.prefix.String()
	}
	name := "link " + strconv.Itoa(r.link)
	if link, err := netlink.LinkByIndex(r.link); err == nil {
		name = link.Attrs().Name
	}
	return r.what + " " + r.prefix.String() + " on " + name
}

func rangesInUse(except *bridge) ([]rangeInUse, error) {
	addresses, err := whole(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, unix.AF_INET) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	routes, err := listRoutes()
	tunnel, _ := findLink(Tunnel) // what cannot be looked up counts as not there
	var used []rangeInUse
	add := func(r rangeInUse) {
		// A VPN takes over the default route with two halves.
		if r.prefix.Bits() > 1 && (except == nil || r.link != except.Attrs().Index) && (tunnel == nil || r.link != tunnel.Attrs().Index) {
			used = append(used, r)
		}
	}
	for _, address := range addresses {
		add(rangeInUse{prefix: prefixOf(address.IPNet).Masked(), what: "the subnet", link: address.LinkIndex})
	}
	for _, route := range routes {
		add(rangeInUse{prefix: prefixOf(route.Dst), what: "the route to", link: route.LinkIndex, summary: route.Gw != nil || route.LinkIndex == 0})
		if route.Gw != nil {
			add(rangeInUse{prefix: netip.PrefixFrom(addressOf(route.Gw), 32), what: "the gateway", link: route.LinkIndex})
		}
	}
	return used, err
}

func firstClash(prefix netip.Prefix, used []rangeInUse) (rangeInUse, bool) {
	for _, use := range used {
		if use.prefix.Overlaps(prefix) && (!use.summary || use.prefix.Bits() >= prefix.Bits()) {
			return use, true
		}
	}
	return rangeInUse{}, false
}

// suggest returns a /16 that is free, if there is one among those usual for the purpose.
func (c Config) suggest(used []rangeInUse) (free netip.Prefix) {
	for _, block := range []struct{ first, from, to byte }{{10, 200, 240}, {172, 20, 31}, {100, 80, 100}} {
		for second := block.from; second <= block.to; second++ {
			free = netip.PrefixFrom(netip.AddrFrom4([4]byte{block.first, second}), 16)
			if _, clash := firstClash(free, used); !clash && !free.Overlaps(c.PodCIDR) && !free.Overlaps(c.ServiceCIDR) {
				return free
			}
		}
	}
	return free
}
