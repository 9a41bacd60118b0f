package network

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/nft"
)

const (
	guestComment     = "wherry pods"
	legacyTablesFile = "/proc/net/ip_tables_names"
)

// isIptablesForward picks out the chain whose policy Docker and ufw set to drop.
func isIptablesForward(chain nft.ForeignChain) bool {
	return chain.Family == "ip" && chain.Table == "filter" && chain.Name == "FORWARD"
}

// passFirewalls exempts pods from the drop policy of iptables' FORWARD chain, as every container
// network does. Any other firewall is its owner's to change, so the log says how.
func passFirewalls(conn *nft.Conn) error {
	links := []string{Bridge}
	if tunnel, err := findLink(Tunnel); err != nil {
		return err
	} else if tunnel != nil {
		links = append(links, Tunnel)
	}
	log := klog.Background().WithName("network")
	chains, err := conn.Firewalls()
	if err != nil {
		log.Error(err, "Cannot tell whether a firewall drops pods' traffic")
	}
	var exemptions []nft.Rule
	for _, link := range links {
		exemptions = append(exemptions, nft.Rule{nft.In(link), nft.Then(nft.Accept)}, nft.Rule{nft.Out(link), nft.Then(nft.Accept)})
	}
	remedies := map[string][]string{}
	advise := func(command func(link string) string) {
		for _, link := range links {
			remedies[link] = append(remedies[link], command(link))
		}
	}
	for _, chain := range chains {
		if !isIptablesForward(chain) || !chain.DropsByDefault {
			advise(func(link string) string { return remedy(chain, link) })
			continue
		}
		// At the end, so that the chain's own rules still decide first.
		conn.SetGuestRules(chain, guestComment, exemptions...)
		if err := conn.Commit(); err != nil {
			log.Error(err, "Cannot add to iptables' FORWARD chain")
			advise(func(link string) string { return forwardWith("iptables", link) })
		}
	}
	// The file is missing unless iptables-legacy is in use, whose policy netlink does not show.
	if legacy, _ := os.ReadFile(legacyTablesFile); slices.Contains(strings.Fields(string(legacy)), "filter") {
		advise(func(link string) string { return forwardWith("iptables-legacy", link) })
	}
	for _, link := range links {
		slices.Sort(remedies[link])
		for _, command := range slices.Compact(remedies[link]) {
			if command != "" {
				log.Info("A firewall on this host may drop pods' traffic; unless it already allows "+link+", run this", "command", command)
			}
		}
	}
	return nil
}

func forwardWith(iptables, link string) string {
	return fmt.Sprintf("%s -A FORWARD -i %s -j ACCEPT; %[1]s -A FORWARD -o %[2]s -j ACCEPT", iptables, link)
}

// remedy is the command that lets pods through a chain, or nothing if they need none.
func remedy(chain nft.ForeignChain, link string) string {
	insert := func(match string) string {
		return fmt.Sprintf("nft insert rule %s %s %s %s %s accept", chain.Family, chain.Table, chain.Name, match, link)
	}
	switch {
	case chain.Table == "firewalld":
		return "firewall-cmd --permanent --zone=trusted --add-interface=" + link + " && firewall-cmd --reload"
	case !chain.DropsByDefault:
		return ""
	case chain.Family == "ip" && chain.Table == "filter" && chain.Name == "INPUT":
		return "iptables -A INPUT -i " + link + " -j ACCEPT # or, with ufw: ufw allow in on " + link
	case chain.Hook == nft.Input:
		return insert("iifname")
	}
	return insert("iifname") + "; " + insert("oifname")
}

// leaveFirewalls adds the undoing of passFirewalls to the next commit.
func leaveFirewalls(conn *nft.Conn) error {
	chains, err := conn.Firewalls()
	for _, chain := range chains {
		if isIptablesForward(chain) {
			conn.SetGuestRules(chain, guestComment)
		}
	}
	return err
}
