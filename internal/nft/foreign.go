package nft

import (
	"bytes"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
)

// ForeignChain is a chain at the input or forward hook, whoever made it. A packet must be accepted
// by every chain at a hook, so no rule of ours can undo what such a chain drops.
type ForeignChain struct {
	// Family is "ip" or "inet".
	Family, Table, Name string
	Hook                Hook
	DropsByDefault      bool

	chain *nftables.Chain
}

// Firewalls returns the chains that filter IPv4 packets at the input and forward hooks.
func (c *Conn) Firewalls() ([]ForeignChain, error) {
	chains, err := c.conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	families := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyINet: "inet"}
	var found []ForeignChain
	for _, chain := range chains {
		family := families[chain.Table.Family]
		if family == "" || chain.Hooknum == nil || chain.Type != nftables.ChainTypeFilter {
			continue
		}
		if hook := Hook(*chain.Hooknum); hook == Input || hook == Forward {
			found = append(found, ForeignChain{
				Family: family, Table: chain.Table.Name, Name: chain.Name, Hook: hook, chain: chain,
				DropsByDefault: chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop,
			})
		}
	}
	return found, nil
}

// ChainNames has the name of every chain, in whatever table.
func (c *Conn) ChainNames() (map[string]bool, error) {
	chains, err := c.conn.ListChains()
	names := map[string]bool{}
	for _, chain := range chains {
		names[chain.Name] = true
	}
	return names, err
}

// SetGuestRules puts rules at the end of another's chain, in place of those with the same comment.
func (c *Conn) SetGuestRules(host ForeignChain, comment string, rules ...Rule) {
	label := userdata.AppendString(nil, userdata.TypeComment, comment)
	present, err := c.conn.GetRules(host.chain.Table, host.chain)
	if err != nil {
		c.note(fmt.Errorf("read the nftables chain %s: %w", host.Name, err))
	}
	for _, rule := range present {
		if bytes.Equal(rule.UserData, label) {
			c.note(c.conn.DelRule(rule))
		}
	}
	for _, rule := range rules {
		c.conn.AddRule(&nftables.Rule{Table: host.chain.Table, Chain: host.chain, Exprs: rule.expressions(), UserData: label})
	}
}
