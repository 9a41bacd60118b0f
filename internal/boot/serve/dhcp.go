//go:build linux

package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/wherry-io/wherry/internal/decide/leasing"
)

// maxPacket is room for any DHCP message on Ethernet.
const maxPacket = 1500

func (s *server) openDHCP(ctx context.Context) ([]part, error) {
	if !s.Site.DHCP() {
		return nil, nil
	}
	if len(s.link.HardwareAddr) != 6 {
		return nil, fmt.Errorf("cannot serve DHCP on %s, which is not an Ethernet interface", s.link.Name)
	}
	// Broadcasts reach only a socket that has no address.
	socket, err := s.link.listenUDP(ctx, "DHCP", netip.AddrPortFrom(netip.IPv4Unspecified(), dhcpv4.ServerPort))
	if err != nil {
		return nil, err
	}
	if !s.Force {
		s.journal.say("Looking for another DHCP server on %s", s.link.Name)
		err = s.link.refuseOtherServer(ctx, s.ProbeTime)
	}
	return []part{{socket, func(context.Context) error { return s.serveDHCP(socket) }}}, err
}

func (s *server) network() leasing.Network {
	n := leasing.Network{
		Server: s.link.own.Addr(), Pool: s.Site.Pool, Reservations: s.Site.Machines, LeaseTime: s.Site.LeaseTime, Shared: s.Force,
		UsedAddresses: []netip.Addr{s.link.router},
	}
	for _, f := range s.Site.Forwarders {
		n.UsedAddresses = append(n.UsedAddresses, f.Addr())
	}
	for name := range s.records() {
		n.UsedNames = append(n.UsedNames, strings.TrimSuffix(name, "."+s.Site.Domain+"."))
	}
	return n
}

func (s *server) serveDHCP(socket net.PacketConn) error {
	network, packet := s.network(), make([]byte, maxPacket)
	for {
		size, _, err := socket.ReadFrom(packet)
		if err != nil {
			return err
		}
		request, err := dhcpv4.FromBytes(packet[:size])
		if err != nil {
			continue
		}
		// The server's own search for another one is waiting in the socket.
		if message, ok := messageOf(request); ok && message.MAC != s.link.HardwareAddr.String() {
			if err := s.answer(socket, network, request, message); err != nil && !errors.Is(err, net.ErrClosed) {
				s.journal.say("warning: cannot answer %s: %v", message.MAC, err)
			}
		}
	}
}

// given is unset for the 0.0.0.0 of an empty field.
func given(ip net.IP) netip.Addr {
	if address, _ := netip.AddrFromSlice(ip.To4()); !address.IsUnspecified() {
		return address
	}
	return netip.Addr{}
}

// messageOf refuses what comes through a relay, which is from another subnet.
func messageOf(request *dhcpv4.DHCPv4) (leasing.Message, bool) {
	verb, known := map[dhcpv4.MessageType]leasing.Verb{
		dhcpv4.MessageTypeDiscover: leasing.Discover,
		dhcpv4.MessageTypeRequest:  leasing.Request,
		dhcpv4.MessageTypeDecline:  leasing.Decline,
		dhcpv4.MessageTypeRelease:  leasing.Release,
		dhcpv4.MessageTypeInform:   leasing.Inform,
	}[request.MessageType()]
	m := leasing.Message{Verb: verb, MAC: request.ClientHWAddr.String(), Name: request.HostName(), Server: given(request.ServerIdentifier())}
	if m.Address = given(request.RequestedIPAddress()); !m.Address.IsValid() {
		m.Address = given(request.ClientIPAddr)
	}
	return m, known && request.OpCode == dhcpv4.OpcodeBootRequest && len(request.ClientHWAddr) == 6 && !given(request.GatewayIPAddr).IsValid()
}

// lasting are the leases that must survive a restart.
func lasting(leases []leasing.Lease) []leasing.Lease {
	return slices.DeleteFunc(slices.Clone(leases), func(l leasing.Lease) bool { return l.State == leasing.Offered })
}

func (s *server) answer(socket net.PacketConn, network leasing.Network, request *dhcpv4.DHCPv4, m leasing.Message) error {
	before, now := *s.leases.Load(), time.Now().Round(0) // the wall clock, which also runs while this machine sleeps
	renewal := s.holder(m.Address).MAC == m.MAC
	d := leasing.Decide(network, before, m, now)
	// An address is promised only once it is on disk.
	if after := lasting(d.Leases); !slices.Equal(lasting(before), after) {
		if err := s.Dir.SetLeases(after); err != nil {
			return err
		}
	}
	s.leases.Store(&d.Leases)
	switch {
	case d.Reason != nil:
		s.journal.say("%s has no address: %s", m.MAC, d.Reason)
	case d.Lease.State == leasing.Bound && (!renewal || m.Server.IsValid()):
		s.journal.say("%s (%s) has the address %s", d.Lease.Name, m.MAC, d.Lease.Address)
	case d.Lease.State == leasing.Released:
		s.journal.say("%s (%s) released %s", d.Lease.Name, m.MAC, d.Lease.Address)
	}
	if d.Reply == leasing.Silence {
		return nil
	}
	reply, err := s.reply(request, d)
	if err != nil {
		return err
	}
	// A machine with no address yet does not answer ARP.
	to := net.IPv4bcast
	if d.Reply == leasing.Ack && s.link.own.Contains(given(request.ClientIPAddr)) {
		to, reply.ClientIPAddr = request.ClientIPAddr, request.ClientIPAddr
	}
	_, err = socket.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: to, Port: dhcpv4.ClientPort})
	return err
}

func (s *server) reply(request *dhcpv4.DHCPv4, d leasing.Decision) (*dhcpv4.DHCPv4, error) {
	reply, err := dhcpv4.NewReplyFromRequest(request)
	if err != nil {
		return nil, err
	}
	set := reply.UpdateOption
	set(dhcpv4.OptMessageType(map[leasing.Reply]dhcpv4.MessageType{
		leasing.Offer: dhcpv4.MessageTypeOffer, leasing.Ack: dhcpv4.MessageTypeAck, leasing.Nak: dhcpv4.MessageTypeNak,
	}[d.Reply]))
	set(dhcpv4.OptServerIdentifier(s.link.own.Addr().AsSlice()))
	if d.Reply == leasing.Nak {
		return reply, nil
	}
	set(dhcpv4.OptSubnetMask(net.CIDRMask(s.link.own.Bits(), 32)))
	set(dhcpv4.OptDomainName(s.Site.Domain))
	if s.link.router.IsValid() {
		set(dhcpv4.OptRouter(s.link.router.AsSlice()))
	}
	if servers := s.nameServers(); len(servers) > 0 {
		set(dhcpv4.OptDNS(servers...))
	}
	// Without it, machines on an overlay network would send frames that are dropped.
	if s.link.MTU < 1500 {
		set(dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(s.link.MTU)})
	}
	if d.Lease.Address.IsValid() {
		reply.YourIPAddr = d.Lease.Address.AsSlice()
		set(dhcpv4.OptHostName(d.Lease.Name))
		set(dhcpv4.OptIPAddressLeaseTime(s.Site.LeaseTime))
	}
	return reply, nil
}

// nameServers are those that machines are told to ask.
func (s *server) nameServers() (servers []net.IP) {
	if !s.Site.NoDNS {
		return []net.IP{s.link.own.Addr().AsSlice()}
	}
	for _, f := range s.forwarders() {
		if f.Addr().Is4() && !f.Addr().IsLoopback() && f.Port() == dnsPort {
			servers = append(servers, f.Addr().AsSlice())
		}
	}
	return servers
}
