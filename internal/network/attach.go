package network

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/utils"
	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/network/lease"
)

const portMappings = "portMappings"

// linkName is the host's end of an attachment.
func linkName(containerID, ifName string) string {
	sum := sha256.Sum256([]byte(containerID + "/" + ifName))
	return (podLinkPrefix + hex.EncodeToString(sum[:]))[:unix.IFNAMSIZ-1]
}

// Add is CNI's ADD. The capability "portMappings" may be of any type whose JSON is a list of
// PortMapping. Adding an attachment again makes it afresh; a failure leaves nothing.
func (n *Network) Add(ctx context.Context, rt *libcni.RuntimeConf) (types.Result, error) {
	ports, err := parseRequest(rt)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b, err := n.ownBridge()
	if err != nil {
		return nil, err
	}
	pod, err := openSandbox(rt.NetNS)
	if err != nil {
		return nil, err
	}
	defer pod.close()
	link := linkName(rt.ContainerID, rt.IfName)
	l, err := n.reserve(link, ports)
	if err != nil {
		return nil, err
	}
	end, err := n.plug(b, pod, rt.IfName, l)
	if err != nil {
		return nil, errors.Join(err, n.detach(link))
	}
	gateway := n.config.Gateway().AsSlice()
	return &types100.Result{
		CNIVersion: types100.ImplementedSpecVersion,
		Interfaces: []*types100.Interface{
			{Name: link, Mac: end.Attrs().HardwareAddr.String(), Mtu: end.Attrs().MTU},
			{Name: rt.IfName, Mac: podHardwareAddress(l.Address).String(), Mtu: end.Attrs().MTU, Sandbox: rt.NetNS},
		},
		IPs:    []*types100.IPConfig{{Interface: new(1), Address: *ipNet(netip.PrefixFrom(l.Address, n.config.NodeCIDR.Bits())), Gateway: gateway}},
		Routes: []*types.Route{{Dst: *ipNet(netip.PrefixFrom(netip.IPv4Unspecified(), 0)), GW: gateway}},
	}, nil
}

func parseRequest(rt *libcni.RuntimeConf) ([]lease.Port, error) {
	if err := utils.ValidateContainerID(rt.ContainerID); err != nil {
		return nil, err
	}
	if err := utils.ValidateInterfaceName(rt.IfName); err != nil {
		return nil, err
	}
	var mappings []PortMapping
	data, err := json.Marshal(rt.CapabilityArgs[portMappings])
	if err == nil {
		err = json.Unmarshal(data, &mappings)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", portMappings, err)
	}
	return parsePorts(mappings)
}

// reserve takes an address and host ports. They are written down before anything else is made,
// so that whatever a crash leaves can be found.
func (n *Network) reserve(link string, ports []lease.Port) (lease.Lease, error) {
	book, err := lease.Open(n.config.StateDir)
	if err != nil {
		return lease.Lease{}, err
	}
	defer book.Close()
	if slices.Contains(book.Links(), link) {
		if err := deleteLink(link); err != nil {
			return lease.Lease{}, err
		}
		if err := release(book, link); err != nil {
			return lease.Lease{}, err
		}
	}
	if err := checkPortsFree(book, ports); err != nil {
		return lease.Lease{}, err
	}
	l, err := book.Take(n.config.NodeCIDR, link, ports)
	if err != nil {
		return lease.Lease{}, err
	}
	if err := publish(l, true); err != nil {
		return lease.Lease{}, errors.Join(err, release(book, link))
	}
	return l, nil
}

func release(book *lease.Book, link string) error {
	l, _, err := book.Get(link)
	if err != nil {
		return err
	}
	if err := publish(l, false); err != nil {
		return err
	}
	return book.Release(link)
}

// Del is CNI's DEL. It needs only ContainerID and IfName, and succeeds when there is nothing to remove.
func (n *Network) Del(_ context.Context, rt *libcni.RuntimeConf) error {
	return n.detach(linkName(rt.ContainerID, rt.IfName))
}

func (n *Network) detach(links ...string) error {
	// Links go first, so that an address is never free while a pod has it, and outside the lock, being slow.
	if err := deleteLinks(links); err != nil || !lease.Exists(n.config.StateDir) {
		return err
	}
	book, err := lease.Open(n.config.StateDir)
	if err != nil {
		return err
	}
	defer book.Close()
	for _, link := range links {
		err = errors.Join(err, release(book, link))
	}
	return err
}

// Check is CNI's CHECK: it says how an attachment differs from what Add made.
func (n *Network) Check(_ context.Context, rt *libcni.RuntimeConf) error {
	b, err := n.ownBridge()
	if err != nil {
		return err
	}
	book, err := lease.Open(n.config.StateDir)
	if err != nil {
		return err
	}
	l, found, err := book.Get(linkName(rt.ContainerID, rt.IfName))
	book.Close()
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("the container %s has no address for %s", rt.ContainerID, rt.IfName)
	}
	pod, err := openSandbox(rt.NetNS)
	if err != nil {
		return err
	}
	defer pod.close()
	return errors.Join(n.checkPlugged(b, pod, rt.IfName, l), checkPublished(l))
}

// GC is CNI's GC: it removes every attachment but the valid ones. No Add may be under way.
func (n *Network) GC(_ context.Context, valid []types.GCAttachment) error {
	book, err := lease.Open(n.config.StateDir)
	if err != nil {
		return err
	}
	links := book.Links()
	book.Close()
	kept := map[string]bool{}
	for _, attachment := range valid {
		kept[linkName(attachment.ContainerID, attachment.IfName)] = true
	}
	return n.detach(slices.DeleteFunc(links, func(link string) bool { return kept[link] })...)
}
