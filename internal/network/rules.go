package network

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/network/lease"
	"github.com/wherry-io/wherry/internal/nft"
)

// Priorities of the chains. Each comes just before the place where iptables does the same job.
const (
	beforeTracking = -310
	beforeDNAT     = -105
	beforeFilter   = -10
	beforeSNAT     = 95
)

// hairpins has each pod address paired with itself, since a rule cannot compare two fields.
var hairpins = nft.Set{Name: "hairpins", Key: []nft.Field{nft.Source, nft.Destination}}

// installRules replaces the table in one step.
func (n *Network) installRules(book *lease.Book, b *bridge) error {
	leases, err := book.All()
	if err != nil {
		return err
	}
	forward := n.config.forwardRules()
	if !b.before().wasRouter() {
		links, err := listLinks()
		if err != nil {
			return err
		}
		forward = append(forward, notARouter(links)...)
	}
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	table := conn.Table(Table)
	table.Reset()
	table.AddGuard("forward", nft.Forward, beforeFilter, forward...)
	n.config.addHostGuards(table)
	n.config.addMasquerade(table)
	addHostPorts(table, leases)
	if err := conn.Commit(); unsupported(err) {
		return fmt.Errorf("the kernel lacks a part of nftables (%w): load it with `modprobe -a %s`", err, nftablesModules)
	} else if err != nil {
		return fmt.Errorf("install the pod network's rules: %w", err)
	}
	return passFirewalls(conn)
}

// forwardRules let pods out, and let in only answers, other nodes' pods, and what was sent to a published port.
func (c Config) forwardRules() []nft.Rule {
	accept, drop := nft.Then(nft.Accept), nft.Then(nft.Drop)
	return []nft.Rule{
		{nft.In(Bridge), nft.Invalid(), drop},
		{nft.In(Bridge), accept},
		{nft.In(Tunnel), nft.Invalid(), drop},
		{nft.In(Tunnel), nft.Out(Bridge), accept},
		{nft.Out(Bridge), nft.From(c.PodCIDR), drop},
		{nft.Out(Tunnel), nft.From(c.PodCIDR), drop},
		{nft.Known(), accept},
		{nft.Redirected(), accept},
		{nft.Out(Bridge), drop},
		{nft.Out(Tunnel), drop},
	}
}

// addHostGuards keeps the LAN from the bridge's address, pods from the host's loopback, and the tunnel to pod addresses.
func (c Config) addHostGuards(table nft.Table) {
	accept, drop := nft.Then(nft.Accept), nft.Then(nft.Drop)
	table.AddGuard("input", nft.Input, beforeFilter,
		nft.Rule{nft.In("lo"), accept},
		nft.Rule{nft.In(Bridge), accept},
		// Pods ask their own node's name server, where their policies apply.
		nft.Rule{nft.In(Tunnel), nft.Not(nft.Known()), nft.ToPorts(unix.IPPROTO_UDP, records.Port, records.Port), drop},
		nft.Rule{nft.In(Tunnel), nft.Not(nft.Known()), nft.ToPorts(unix.IPPROTO_TCP, records.Port, records.Port), drop},
		nft.Rule{nft.In(Tunnel), accept},
		nft.Rule{nft.From(c.PodCIDR), drop},
		nft.Rule{nft.To(c.PodCIDR), nft.Not(nft.Known()), nft.Not(nft.Redirected()), drop})
	table.AddGuard("loopback", nft.Prerouting, beforeTracking,
		nft.Rule{nft.In(Bridge), nft.To(nft.Loopback()), drop},
		nft.Rule{nft.In(Bridge), nft.From(nft.Loopback()), drop},
		nft.Rule{nft.In(Tunnel), nft.Not(nft.From(c.PodCIDR)), drop},
		nft.Rule{nft.In(Tunnel), nft.Not(nft.To(c.NodeCIDR)), drop})
}

func (c Config) addMasquerade(table nft.Table) {
	var pairs []nft.Element
	for pod := c.Gateway().Next(); c.NodeCIDR.Contains(pod); pod = pod.Next() {
		pairs = append(pairs, nft.Element{Key: nft.Tuple("").Address(pod).Address(pod)})
	}
	table.AddSet(hairpins)
	table.AddElements(hairpins, pairs)
	table.AddNAT("postrouting", nft.Postrouting, beforeSNAT,
		nft.Rule{nft.Marked(), nft.Unmark(), nft.Masquerade()},
		nft.Rule{nft.Out("lo"), nft.Then(nft.Accept)},
		nft.Rule{nft.From(c.NodeCIDR), nft.Not(nft.To(c.PodCIDR)), nft.Not(nft.Out(Bridge)), nft.Masquerade()},
		// The answer must come back through the tunnel.
		nft.Rule{nft.Out(Tunnel), nft.Not(nft.From(c.NodeCIDR)), nft.Masquerade()},
		nft.Rule{nft.Out(Bridge), nft.From(nft.Loopback()), nft.Masquerade()},
		nft.Rule{nft.Out(Bridge), hairpins.Has(), nft.Masquerade()})
}

func removeRules() error {
	conn, err := nft.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := leaveFirewalls(conn); err != nil {
		return err
	}
	conn.BridgeTable(PolicyTable).Delete()
	conn.Table(PolicyTable).Delete()
	conn.Table(ServiceTable).Delete()
	conn.Table(TunnelTable).Delete()
	conn.Table(Table).Delete()
	return conn.Commit()
}

// ProtocolNumber is a protocol as packets name it.
func ProtocolNumber(protocol corev1.Protocol) uint8 {
	switch protocol {
	case corev1.ProtocolUDP:
		return unix.IPPROTO_UDP
	case corev1.ProtocolSCTP:
		return unix.IPPROTO_SCTP
	default:
		return unix.IPPROTO_TCP
	}
}

// unsupported reports whether an error is the kernel's way to say that it was built without something.
func unsupported(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.ENOENT)
}
