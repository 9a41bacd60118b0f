// Package site is what `wherry boot serve` is told about a network, by a file or by flags.
package site

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wherry-io/wherry/internal/decide/leasing"
)

const (
	DefaultPort      = 8443
	DefaultDomain    = "wherry.internal"
	DefaultLeaseTime = time.Hour
	maxPool          = 4096
	// self stands for the server's own address.
	self = "self"
)

// Site is the settings. Start from New.
type Site struct {
	Interface, Domain string
	// Port is the one for HTTPS.
	Port      uint16
	Pool      leasing.Range
	Machines  []leasing.Reservation
	LeaseTime time.Duration
	// Router is unset for the host's own gateway, and 0.0.0.0 for none.
	Router netip.Addr
	NoDNS  bool
	// Forwarders are empty for the host's own name servers.
	Forwarders []netip.AddrPort
	Records    []Record
	Balance    []Frontend

	// local are the addresses that must be on the interface's subnet.
	local []placed
}

// Record is a name, which may start with "*.". An address that is unset is the server's own.
type Record struct {
	Name      string
	Addresses []netip.Addr
}

// Frontend is a port of the balancer.
type Frontend struct {
	Port uint16
	To   []Backend
	// Check is a path to ask for over HTTPS. If it is empty, a backend need only take a connection.
	Check string

	origin string
}

// Backend has an address or a machine's name as its Host.
type Backend struct {
	Host string
	Port uint16
}

func (b Backend) String() string { return fmt.Sprintf("%s:%d", b.Host, b.Port) }

// value is text, and where it was written: a file and line, or a flag.
type value struct{ text, origin string }

func (v value) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", v.origin, fmt.Sprintf(format, args...))
}

func (v value) isNot(what string) error { return v.errorf("%.80q is not %s", v.text, what) }

type placed struct {
	address netip.Addr
	origin  string
}

func New() *Site { return &Site{Domain: DefaultDomain, Port: DefaultPort, LeaseTime: DefaultLeaseTime} }

// DHCP reports whether there is any address to give.
func (s *Site) DHCP() bool { return s.Pool.First.IsValid() || len(s.Machines) > 0 }

func (v value) address() (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.TrimSpace(v.text))
	if err != nil || !address.Is4() || address.IsUnspecified() {
		return netip.Addr{}, v.isNot("an IPv4 address")
	}
	return address, nil
}

func (v value) port() (uint16, error) {
	port, err := strconv.ParseUint(v.text, 10, 16)
	if err != nil || port == 0 {
		return 0, v.isNot("a port from 1 to 65535")
	}
	return uint16(port), nil
}

// IsName reports whether text is a host name in lower case.
func IsName(text string) bool {
	return len(text) <= 253 && !slices.ContainsFunc(strings.Split(text, "."), func(label string) bool { return !leasing.IsLabel(label) })
}

// hostPort reads HOST or HOST:PORT.
func (v value) hostPort(usual uint16) (Backend, error) {
	host, port, given := strings.Cut(strings.ToLower(v.text), ":")
	if _, err := netip.ParseAddr(host); !IsName(host) || err != nil && strings.Trim(host, "0123456789.") == "" {
		return Backend{}, v.isNot("a name or an IPv4 address, with or without a port")
	}
	if !given {
		return Backend{host, usual}, nil
	}
	number, err := value{port, v.origin}.port()
	return Backend{host, number}, err
}

// ParseServer reads the HOST or HOST:PORT of a flag.
func ParseServer(flag, text string, usual uint16) (string, error) {
	server, err := value{strings.TrimSuffix(strings.TrimPrefix(text, "https://"), "/"), flag}.hostPort(usual)
	return server.String(), err
}

func (s *Site) setInterface(v value) error {
	s.Interface = v.text
	return nil
}

func (s *Site) setDomain(v value) error {
	if s.Domain = strings.ToLower(strings.TrimSuffix(v.text, ".")); !IsName(s.Domain) || len(s.Domain) > 189 {
		return v.isNot("a domain, such as lab.example.com")
	}
	return nil
}

func (s *Site) setPort(v value) (err error) {
	s.Port, err = v.port()
	return err
}

func (s *Site) setLeaseTime(v value) (err error) {
	if s.LeaseTime, err = time.ParseDuration(v.text); err != nil || s.LeaseTime < time.Minute || s.LeaseTime > 8760*time.Hour {
		return v.isNot("a time from 1m to 8760h")
	}
	return nil
}

func (s *Site) setNoDNS(v value) (err error) {
	if s.NoDNS, err = strconv.ParseBool(v.text); err != nil {
		return v.isNot("true or false")
	}
	return nil
}

func (s *Site) setRouter(v value) (err error) {
	s.local = slices.DeleteFunc(s.local, func(p placed) bool { return p.address == s.Router })
	if v.text == "none" {
		s.Router = netip.IPv4Unspecified()
		return nil
	}
	s.Router, err = v.address()
	s.local = append(s.local, placed{s.Router, v.origin})
	return err
}

func number(a netip.Addr) uint32 { return binary.BigEndian.Uint32(a.AsSlice()) }

func (s *Site) setPool(v value) error {
	from, to, _ := strings.Cut(v.text, "-")
	first, firstErr := value{text: from}.address()
	last, lastErr := value{text: to}.address()
	switch {
	case firstErr != nil || lastErr != nil || last.Less(first):
		return v.isNot("a range of addresses, such as 192.0.2.100-192.0.2.199")
	case number(last)-number(first) >= maxPool:
		return v.errorf("a pool may have at most %d addresses", maxPool)
	}
	s.local = slices.DeleteFunc(s.local, func(p placed) bool { return p.address == s.Pool.First || p.address == s.Pool.Last })
	s.Pool, s.local = leasing.Range{First: first, Last: last}, append(s.local, placed{first, v.origin}, placed{last, v.origin})
	return nil
}

func (s *Site) addForwarder(v value) error {
	server, err := netip.ParseAddrPort(v.text)
	if address, plain := netip.ParseAddr(v.text); plain == nil {
		server, err = netip.AddrPortFrom(address, 53), nil
	}
	if err != nil {
		return v.isNot("the address of a name server")
	}
	s.Forwarders = append(s.Forwarders, server)
	return nil
}

func (s *Site) addMachine(mac, address, name value) error {
	hardware, err := net.ParseMAC(mac.text)
	if err != nil || len(hardware) != 6 {
		return mac.isNot("a MAC address, such as 52:54:00:12:34:56")
	}
	machine := leasing.Reservation{MAC: hardware.String(), Name: strings.ToLower(name.text)}
	if machine.Address, err = address.address(); err != nil {
		return err
	}
	if machine.Name != "" && !leasing.IsLabel(machine.Name) {
		return name.isNot("a machine's name: letters, digits and hyphens, without the domain")
	}
	for _, other := range s.Machines {
		switch {
		case other.MAC == machine.MAC:
			return mac.errorf("%s already has the address %s", other.MAC, other.Address)
		case other.Address == machine.Address:
			return address.errorf("%s is already reserved for %s", other.Address, other.MAC)
		case other.Name == machine.Name && other.Name != "":
			return name.errorf("%s is already the name of %s", other.Name, other.MAC)
		}
	}
	s.Machines, s.local = append(s.Machines, machine), append(s.local, placed{machine.Address, address.origin})
	return nil
}

func (s *Site) addRecord(name value, addresses []value) error {
	record := Record{Name: strings.ToLower(name.text)}
	switch {
	case !IsName(strings.TrimSuffix(strings.TrimPrefix(record.Name, "*."), ".")):
		return name.isNot("a name, such as api or *.apps")
	case len(addresses) == 0:
		return name.errorf("%s needs an address, or %q for this server's", record.Name, self)
	case slices.ContainsFunc(s.Records, func(other Record) bool { return other.Name == record.Name }):
		return name.errorf("there is already a record for %s: list all its addresses in one", record.Name)
	}
	for _, v := range addresses {
		address, err := v.address()
		if err != nil && v.text != self {
			return v.isNot(fmt.Sprintf("an IPv4 address or %q", self))
		}
		record.Addresses = append(record.Addresses, address)
	}
	s.Records = append(s.Records, record)
	return nil
}

func (s *Site) addFrontend(port value, to []value, check value) (err error) {
	frontend := Frontend{origin: port.origin}
	if frontend.Port, err = port.port(); err != nil {
		return err
	}
	// These are the API server and OpenShift's machine config server.
	usual := map[uint16]string{6443: "/readyz", 22623: "/healthz"}
	switch {
	case len(to) == 0:
		return port.errorf("port %d needs machines to send connections to", frontend.Port)
	case slices.ContainsFunc(s.Balance, func(other Frontend) bool { return other.Port == frontend.Port }):
		return port.errorf("port %d is balanced twice", frontend.Port)
	case check.text == "tcp":
	case check.text != "" && (check.text[0] != '/' || strings.ContainsFunc(check.text, func(r rune) bool { return r <= ' ' || r > '~' })):
		return check.isNot("tcp or a path, such as /readyz")
	default:
		frontend.Check = cmp.Or(check.text, usual[frontend.Port])
	}
	for _, v := range to {
		backend, err := v.hostPort(frontend.Port)
		if err != nil {
			return err
		}
		frontend.To = append(frontend.To, backend)
	}
	s.Balance = append(s.Balance, frontend)
	return nil
}

// Place picks the interface's address that the server is to use, and checks the settings against it.
func (s *Site) Place(addresses []netip.Prefix) (netip.Prefix, error) {
	if len(addresses) == 0 {
		return netip.Prefix{}, fmt.Errorf("%s has no IPv4 address: give it one, such as with `ip address add 192.0.2.10/24 dev %[1]s`", s.Interface)
	}
	own := addresses[max(0, slices.IndexFunc(addresses, func(p netip.Prefix) bool { return len(s.local) > 0 && p.Contains(s.local[0].address) }))]
	var problems []error
	for _, p := range s.local {
		at := value{origin: p.origin}
		reserved := slices.ContainsFunc(s.Machines, func(m leasing.Reservation) bool { return m.Address == p.address })
		switch {
		case !own.Contains(p.address):
			problems = append(problems, at.errorf("%s is outside %s, the subnet of %s", p.address, own.Masked(), s.Interface))
		case own.Bits() < 31 && (!own.Contains(p.address.Prev()) || !own.Contains(p.address.Next())):
			problems = append(problems, at.errorf("%s is at the very edge of %s, where no machine can be", p.address, own.Masked()))
		case reserved && (p.address == own.Addr() || p.address == s.Router):
			problems = append(problems, at.errorf("%s is reserved for a machine, and is also this server's or the router's address", p.address))
		}
	}
	for _, f := range s.Balance {
		if f.Port == s.Port || f.Port == 53 && !s.NoDNS {
			problems = append(problems, value{origin: f.origin}.errorf("port %d is the server's own, for HTTPS or DNS", f.Port))
		}
		if slices.Contains(f.To, Backend{own.Addr().String(), f.Port}) {
			problems = append(problems, value{origin: f.origin}.errorf("port %d would send connections back to itself", f.Port))
		}
	}
	return own, errors.Join(problems...)
}
