// Package network is a node's pod network: a bridge, a veth pair and an address for each pod, and
// the rules that let pods out and keep the LAN from coming in, and a tunnel to the other nodes. Pods
// are attached through the CNI verbs, called in this process or served to another runtime by PluginMain.
package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"

	"github.com/vishvananda/netlink"

	"github.com/wherry-io/wherry/internal/network/lease"
	"github.com/wherry-io/wherry/internal/nft"
)

const (
	// Bridge is the link that pods hang on.
	Bridge = "wherry0"
	// Table is the nftables table of the pod network. Others fill ServiceTable and PolicyTable.
	Table        = "wherry"
	ServiceTable = "wherry-services"
	PolicyTable  = "wherry-policies"

	widestNode, narrowestNode = 16, 30
)

type Config struct {
	// StateDir holds the leases. It also tells one cluster's bridge from another's.
	StateDir string `json:"stateDir"`
	// NodeCIDR is this node's part of PodCIDR.
	NodeCIDR    netip.Prefix `json:"nodeCIDR"`
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
}

// Gateway is the bridge's address, at which pods reach the host.
func (c Config) Gateway() netip.Addr { return c.NodeCIDR.Addr().Next() }

// addressRange is one of the cluster's two ranges, with the flag that moves it.
type addressRange struct {
	name, flag string
	prefix     netip.Prefix
}

func (c Config) ranges() []addressRange {
	return []addressRange{{"pod", "--pod-cidr", c.PodCIDR}, {"service", "--service-cidr", c.ServiceCIDR}}
}

func (c Config) validate() error {
	if c.StateDir == "" {
		return errors.New("the pod network has no state folder")
	}
	for _, r := range c.ranges() {
		switch first := r.prefix.Addr(); {
		case !r.prefix.IsValid() || !first.Is4():
			return fmt.Errorf("the %s range %s is not an IPv4 range: give one with %s", r.name, r.prefix, r.flag)
		case r.prefix != r.prefix.Masked():
			return fmt.Errorf("the %s range %s does not start at its first address: use %s %s", r.name, r.prefix, r.flag, r.prefix.Masked())
		case !first.IsGlobalUnicast() || r.prefix.Overlaps(nft.Loopback()):
			return fmt.Errorf("the %s range %s holds reserved addresses: choose a private one with %s", r.name, r.prefix, r.flag)
		}
	}
	switch node := c.NodeCIDR; {
	case c.PodCIDR.Overlaps(c.ServiceCIDR):
		return fmt.Errorf("the pod range %s overlaps the service range %s: move one with --pod-cidr or --service-cidr", c.PodCIDR, c.ServiceCIDR)
	case node != node.Masked() || !c.PodCIDR.Contains(node.Addr()) || node.Bits() < c.PodCIDR.Bits():
		return fmt.Errorf("the node's range %s is not a part of the pod range %s: see --pod-cidr", node, c.PodCIDR)
	case node.Bits() < widestNode || node.Bits() > narrowestNode:
		return fmt.Errorf("the node's range %s must be between a /%d and a /%d: see --pod-cidr", node, widestNode, narrowestNode)
	}
	return nil
}

// canonical spells a path the same way however it was given, and whether or not it exists yet.
func canonical(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(canonical(parent), filepath.Base(path))
	}
	return path
}

// Network attaches pods. It holds nothing open, and is safe for concurrent use.
type Network struct {
	config Config
	mtu    int
}

func newNetwork(c Config) (*Network, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	c.StateDir = canonical(c.StateDir)
	return &Network{config: c, mtu: uplinkMTU()}, nil
}

// Up makes the pod network, or takes over the one that is there without disturbing its traffic.
// After an error, Down removes what was made.
func Up(c Config) (*Network, error) {
	n, err := newNetwork(c)
	if err != nil {
		return nil, err
	}
	book, err := lease.Open(n.config.StateDir)
	if err != nil {
		return nil, err
	}
	defer book.Close()
	b, err := n.raiseBridge(book)
	if err != nil {
		return nil, err
	}
	// The rules come first, so that the host is at no moment open.
	if err := n.installRules(book, b); err != nil {
		return nil, err
	}
	if err := errors.Join(n.addressBridge(b), enableForwarding()); err != nil {
		return nil, err
	}
	return n, nil
}

// openRaised takes the lock of a network that is up. The caller closes the book.
func openRaised(c Config) (n *Network, book *lease.Book, b *bridge, err error) {
	if n, err = newNetwork(c); err != nil {
		return nil, nil, nil, err
	}
	if _, err := n.ownBridge(); err != nil {
		return nil, nil, nil, err // before the state folder is made again
	}
	if book, err = lease.Open(n.config.StateDir); err != nil {
		return nil, nil, nil, err
	}
	if b, err = n.ownBridge(); err != nil { // Down may have had the lock
		book.Close()
	}
	return n, book, b, err
}

// Repair puts back the rules of a network that is up, if something has deleted them.
func Repair(c Config) error {
	n, book, b, err := openRaised(c)
	if err != nil {
		return err
	}
	defer book.Close()
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	if exists, err := conn.Table(Table).Exists(); exists || err != nil {
		return err
	}
	return n.installRules(book, b)
}

// Down removes whatever there is of this cluster's network. Only StateDir need be set.
func Down(c Config) error {
	stateDir := canonical(c.StateDir)
	b, err := findBridge()
	if err != nil {
		return err
	}
	if lease.Exists(stateDir) {
		book, err := lease.Open(stateDir)
		if err != nil {
			return err
		}
		defer book.Close()
		// A link's name follows from its pod alone, so those on another cluster's bridge are not ours.
		if b == nil || b.belongsTo(stateDir) {
			if err := deleteLinks(book.Links()); err != nil {
				return err
			}
		}
		if err := book.Destroy(); err != nil {
			return err
		}
	}
	switch {
	case b == nil:
		// The bridge is made first and removed last, so a tunnel and rules without one are nobody's.
		if err := deleteLink(Tunnel); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		if err := removeRules(); !errors.Is(err, fs.ErrPermission) && !unsupported(err) {
			return err
		}
		return nil
	case b.belongsTo(stateDir):
		return b.dismantle()
	}
	return nil
}

func (b *bridge) dismantle() error {
	links, err := listLinks()
	if err != nil {
		return err
	}
	ours := []string{Tunnel}
	for _, link := range links {
		if isPodLink(link, b) {
			ours = append(ours, link.Attrs().Name)
		}
	}
	if err := errors.Join(deleteLinks(ours), b.before().restore(links)); err != nil {
		return err
	}
	if err := removeRules(); err != nil && !unsupported(err) {
		return err
	}
	if err := netlink.LinkDel(b); err != nil {
		return fmt.Errorf("delete %s: %w", Bridge, err)
	}
	return nil
}
