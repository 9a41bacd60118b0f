package portcheck

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/net/ipv4"

	"github.com/wherry-io/wherry/internal/decide/mesh"
)

const (
	probeEvery = 25 * time.Millisecond
	udpHeader  = 8
)

// side says who sent a probe.
type side string

const fromServer, fromNode side = "server", "node"

// probe begins with a letter that VXLAN does not take for its flags.
func probe(from side, word string, hasHeard bool) string {
	return fmt.Sprintf("wherry port check from=%s heard=%t %s", from, hasHeard, word)
}

// exchange sends probes to the other machine's tunnel port, and listens for those to its own.
type exchange struct {
	// mutual is closed once each end has heard the other.
	mutual chan struct{}

	ear, mouth net.PacketConn
	heardFrom  atomic.Pointer[netip.Addr]
	stopping   chan struct{}
	running    sync.WaitGroup
}

func startExchange(own, other netip.Addr, word string, self side) (_ *exchange, err error) {
	e := &exchange{mutual: make(chan struct{}), stopping: make(chan struct{})}
	if e.ear, err = overhear(own); err != nil {
		return nil, fmt.Errorf("listen for probes at %s: %w", own, err)
	}
	// From a port of its own, so that no firewall takes a probe for the answer to one in the other direction.
	if e.mouth, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(own, 0))); err != nil {
		return nil, errors.Join(fmt.Errorf("send probes from %s: %w", own, err), e.ear.Close())
	}
	peer := fromServer
	if self == fromServer {
		peer = fromNode
	}
	e.running.Go(func() { e.listen(peer, word) })
	e.running.Go(func() { e.speak(self, word, net.UDPAddrFromAddrPort(netip.AddrPortFrom(other, mesh.TunnelPort))) })
	return e, nil
}

// overhear gets a copy of what passes the firewall to the tunnel's port. The port itself may be the kernel's.
func overhear(own netip.Addr) (net.PacketConn, error) {
	const portOffset, longestProbe = 2, 256
	onlyProbes, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadMemShift{}, // the length of the IP header
		bpf.LoadIndirect{Off: portOffset, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: mesh.TunnelPort, SkipFalse: 3},
		bpf.LoadIndirect{Off: udpHeader, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(probe("", "", false)[0]), SkipFalse: 1},
		bpf.RetConstant{Val: longestProbe},
		bpf.RetConstant{},
	})
	if err != nil {
		return nil, err
	}
	conn, err := net.ListenIP("ip4:udp", &net.IPAddr{IP: own.AsSlice()})
	if err != nil {
		return nil, err
	}
	if err := ipv4.NewPacketConn(conn).SetBPF(onlyProbes); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (e *exchange) listen(peer side, word string) {
	packet := make([]byte, 512)
	for {
		n, sender, err := e.ear.ReadFrom(packet)
		if err != nil {
			return
		}
		said := string(packet[min(n, udpHeader):n])
		mutual := said == probe(peer, word, true)
		if mutual || said == probe(peer, word, false) {
			from, _ := netip.AddrFromSlice(sender.(*net.IPAddr).IP)
			e.heardFrom.Store(new(from.Unmap()))
		}
		if mutual {
			close(e.mutual)
			return
		}
	}
}

func (e *exchange) speak(self side, word string, to net.Addr) {
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	for {
		_, _ = e.mouth.WriteTo([]byte(probe(self, word, e.heardFrom.Load() != nil)), to) // what cannot be sent does not arrive, which is the finding
		select {
		case <-ticker.C:
		case <-e.stopping:
			return
		}
	}
}

// stop returns where the other end's probes came from, or the zero value if none came.
func (e *exchange) stop() (from netip.Addr) {
	close(e.stopping)
	_, _ = e.ear.Close(), e.mouth.Close() // nothing is left to lose
	e.running.Wait()
	if heard := e.heardFrom.Load(); heard != nil {
		return *heard
	}
	return from
}
