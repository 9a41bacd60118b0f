package portcheck

import "github.com/wherry-io/wherry/internal/nft"

// HostFirewall goes by the kernel's rules, so a firewall that is installed but off does not count.
func HostFirewall() Firewall {
	conn, err := nft.Open()
	if err != nil {
		return ""
	}
	defer conn.Close()
	// firewalld has a table of its own, or with its older backend, chains in that of iptables.
	switch chains, _ := conn.ChainNames(); { // what cannot be listed is not known
	case chains["ufw-user-input"]:
		return UFW
	case chains["filter_INPUT_ZONES"], chains["filter_INPUT_POLICIES"], chains["INPUT_ZONES"]:
		return Firewalld
	}
	return ""
}
