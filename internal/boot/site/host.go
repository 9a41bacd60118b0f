package site

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// FindInterface returns one of this machine's, with its IPv4 addresses.
func FindInterface(name string) (net.Interface, []netip.Prefix, error) {
	all, err := net.Interfaces()
	if err != nil {
		return net.Interface{}, nil, err
	}
	var names []string
	for _, candidate := range all {
		if candidate.Name == name {
			return candidate, addressesOf(candidate), nil
		}
		names = append(names, candidate.Name)
	}
	problem := fmt.Sprintf("there is no interface %q", name)
	if name == "" {
		problem = `name the interface to serve on, with --interface or "interface:" in the file`
	}
	return net.Interface{}, nil, fmt.Errorf("%s; this machine has %s", problem, strings.Join(names, ", "))
}

// HostAddresses are those at which other machines might reach this one.
func HostAddresses() (addresses []netip.Addr) {
	all, _ := net.Interfaces() // without them, the user is asked
	for _, candidate := range all {
		for _, p := range addressesOf(candidate) {
			if candidate.Flags&net.FlagUp != 0 && p.Addr().IsGlobalUnicast() {
				addresses = append(addresses, p.Addr())
			}
		}
	}
	return addresses
}

func addressesOf(link net.Interface) (found []netip.Prefix) {
	all, _ := link.Addrs() // one that has gone has none
	for _, address := range all {
		if p, err := netip.ParsePrefix(address.String()); err == nil && p.Addr().Is4() {
			found = append(found, p)
		}
	}
	return found
}
