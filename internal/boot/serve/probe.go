//go:build linux

package serve

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/sys/unix"
)

const (
	// usualProbeTime outlasts the three seconds for which dnsmasq pings an address before it offers it.
	usualProbeTime = 4 * time.Second
	probes         = 4
	ipHeader       = 20
	udpHeader      = 8
)

// refuseOtherServer asks for an address as a new machine would, and takes none.
func (l link) refuseOtherServer(ctx context.Context, patience time.Duration) error {
	other, err := l.probe(ctx, cmp.Or(patience, usualProbeTime))
	switch {
	case err != nil:
		return fmt.Errorf("cannot look for another DHCP server on %s: %w; use sudo, or --force to start without looking", l.Name, err)
	case other.IsValid():
		return fmt.Errorf("another DHCP server, %s, answers on %s, and two would hand out addresses that clash; "+
			"stop it, or leave DHCP to it by giving no pool and no reservation, or use --force", other, l.Name)
	}
	return nil
}

// probe uses a packet socket: this host's own client may have port 68, and its firewall or routes may hide an answer.
func (l link) probe(ctx context.Context, patience time.Duration) (netip.Addr, error) {
	discover, err := dhcpv4.NewDiscovery(l.HardwareAddr, dhcpv4.WithBroadcast(true))
	if err != nil {
		return netip.Addr{}, err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return netip.Addr{}, err
	}
	socket := os.NewFile(uintptr(fd), l.Name)
	defer func() { _ = socket.Close() }() // a packet has left once it is sent
	everyone := &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP)),
		Ifindex:  l.Index, Halen: 6, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	}
	if err := unix.Bind(fd, everyone); err != nil {
		return netip.Addr{}, err
	}
	packet := make([]byte, maxPacket)
	for i := 0; i < probes && ctx.Err() == nil; i++ {
		err := errors.Join(unix.Sendto(fd, broadcastPacket(discover.ToBytes()), 0, everyone), socket.SetReadDeadline(time.Now().Add(patience/probes)))
		for err == nil {
			var size int
			size, err = socket.Read(packet)
			if server := offerer(packet[:size], discover.TransactionID); server.IsValid() {
				return server, nil
			}
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return netip.Addr{}, err
		}
	}
	return netip.Addr{}, nil
}

// broadcastPacket goes from 0.0.0.0, port 68, to 255.255.255.255, port 67.
func broadcastPacket(payload []byte) []byte {
	ip, udp := make([]byte, ipHeader), make([]byte, udpHeader)
	ip[0], ip[8], ip[9] = 0x45, 64, unix.IPPROTO_UDP // version and length, time to live
	binary.BigEndian.PutUint16(ip[2:], uint16(ipHeader+udpHeader+len(payload)))
	copy(ip[16:], "\xff\xff\xff\xff")
	var sum uint32
	for word := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	binary.BigEndian.PutUint16(udp, dhcpv4.ClientPort)
	binary.BigEndian.PutUint16(udp[2:], dhcpv4.ServerPort)
	binary.BigEndian.PutUint16(udp[4:], uint16(udpHeader+len(payload)))
	return slices.Concat(ip, udp, payload)
}

// offerer is the sender of an IP packet, if that offers an address in answer to the transaction.
func offerer(packet []byte, transaction dhcpv4.TransactionID) netip.Addr {
	if len(packet) < ipHeader || packet[9] != unix.IPPROTO_UDP {
		return netip.Addr{}
	}
	offer, err := dhcpv4.FromBytes(packet[min(len(packet), int(packet[0]&0x0f)*4+udpHeader):])
	// A PXE proxy answers too, with no address.
	if err != nil || offer.OpCode != dhcpv4.OpcodeBootReply || offer.TransactionID != transaction || !given(offer.YourIPAddr).IsValid() {
		return netip.Addr{}
	}
	return cmp.Or(given(offer.ServerIdentifier()), netip.AddrFrom4([4]byte(packet[12:16])))
}
