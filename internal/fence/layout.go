package fence

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/netpolicy"
	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/nft"
)

// priority comes after Services have been translated and refused, and before any other firewall.
const priority = -15

var accept, drop = nft.Then(nft.Accept), nft.Then(nft.Drop)

// ends says, for a direction, where in a packet the pod and its peer are.
var ends = [...]struct {
	link      func(string) nft.Step
	pod, peer nft.Field
	peerIn    func(netip.Prefix) nft.Step
}{
	netpolicy.Ingress: {nft.Out, nft.Destination, nft.Source, nft.From},
	netpolicy.Egress:  {nft.In, nft.Source, nft.Destination, nft.To},
}

// layOut fills an empty table. A new connection finds its pod's chain in one lookup, and that tries the pod's policies.
func layOut(table nft.Table, c network.Config, rules *netpolicy.Rules) {
	for i, policy := range rules.Policies {
		var grants []nft.Rule
		for j, grant := range policy.Grants {
			grants = append(grants, grantRules(table, fmt.Sprintf("%s/%d", chainOf(rules, i), j), policy.Direction, grant)...)
		}
		table.AddChain(chainOf(rules, i), grants...)
	}
	for _, direction := range netpolicy.Directions {
		end := ends[direction]
		pods := nft.Set{Name: direction.String(), Key: []nft.Field{end.pod}, Holds: nft.Verdicts}
		var elements []nft.Element
		for _, pod := range rules.Pods {
			elements = append(elements, nft.Element{Key: nft.Tuple("").Address(pod.Address), Verdict: podVerdict(table, rules, pod, direction)})
		}
		table.AddSet(pods)
		table.AddElements(pods, elements)
		exempt := []nft.Rule{{nft.Not(end.link(network.Bridge)), accept}, {nft.Known(), accept}}
		if direction == netpolicy.Ingress {
			// A router or an API server reaches a pod whichever node that is on.
			exempt = append(exempt, append(c.FromOtherNodes(), accept))
		}
		table.AddGuard(direction.String(), nft.Forward, priority, append(exempt, nft.Rule{pods.Decide()}, nft.Rule{drop})...)
	}
	guardNameServer(table, c, rules)
}

// chainOf keeps a policy's name for people who list the rules, within what the kernel allows.
func chainOf(rules *netpolicy.Rules, i int) string {
	return fmt.Sprintf("%s/%d/%.200s", rules.Policies[i].Direction, i, rules.Policies[i].Name)
}

func podVerdict(table nft.Table, rules *netpolicy.Rules, pod netpolicy.Pod, direction netpolicy.Direction) nft.Verdict {
	if len(pod.Policies[direction]) == 0 {
		return nft.Accept
	}
	// A pod may always reach itself, also through a Service.
	chain := []nft.Rule{{ends[direction].peerIn(netip.PrefixFrom(pod.Address, pod.Address.BitLen())), accept}}
	for _, i := range pod.Policies[direction] {
		chain = append(chain, nft.Rule{nft.Then(nft.Jump(chainOf(rules, i)))})
	}
	name := fmt.Sprintf("%s-of-%s", direction, pod.Address)
	table.AddChain(name, append(chain, nft.Rule{drop})...)
	return nft.Goto(name)
}

// grantRules adds a grant's sets, and a chain for its ports, so that the rules are not peers times ports.
func grantRules(table nft.Table, name string, direction netpolicy.Direction, grant netpolicy.Grant) (rules []nft.Rule) {
	matched := accept
	if !grant.AnyPort {
		table.AddChain(name, portRules(table, name, grant)...)
		matched = nft.Then(nft.Jump(name))
	}
	end := ends[direction]
	if grant.AnyPeer {
		return []nft.Rule{{matched}}
	}
	if len(grant.Pods) > 0 {
		peers := nft.Set{Name: name + "/peers", Key: []nft.Field{end.peer}}
		addSet(table, peers, grant.Pods, nft.Tuple("").Address)
		rules = append(rules, nft.Rule{peers.Has(), matched})
	}
	for _, block := range grant.Blocks {
		// A rule has room for only so many conditions, so each exception is one of its own.
		chain := fmt.Sprintf("%s/block-%d", name, len(rules))
		var exceptions []nft.Rule
		for _, except := range block.Except {
			exceptions = append(exceptions, nft.Rule{end.peerIn(except), nft.Then(nft.Return)})
		}
		table.AddChain(chain, append(exceptions, nft.Rule{matched})...)
		rules = append(rules, nft.Rule{end.peerIn(block.Range), nft.Then(nft.Jump(chain))})
	}
	return rules
}

func portRules(table nft.Table, name string, grant netpolicy.Grant) (rules []nft.Rule) {
	for _, ports := range grant.Ports {
		rules = append(rules, nft.Rule{nft.ToPorts(network.ProtocolNumber(ports.Protocol), ports.From, ports.To), accept})
	}
	if len(grant.Named) > 0 {
		named := nft.Set{Name: name + "/ports", Key: []nft.Field{nft.Destination, nft.Protocol, nft.DestinationPort}}
		addSet(table, named, grant.Named, func(t netpolicy.Target) nft.Tuple {
			return nft.Tuple("").Address(t.Address).Protocol(network.ProtocolNumber(t.Protocol)).Port(t.Port)
		})
		rules = append(rules, nft.Rule{named.Has(), accept})
	}
	return rules
}

func addSet[T any](table nft.Table, set nft.Set, members []T, key func(T) nft.Tuple) {
	elements := make([]nft.Element, len(members))
	for i, member := range members {
		elements[i].Key = key(member)
	}
	table.AddSet(set)
	table.AddElements(set, elements)
}

// guardNameServer is the one rule on traffic to the node itself. Without it, a pod that may reach nothing could talk to the world in questions.
func guardNameServer(table nft.Table, c network.Config, rules *netpolicy.Rules) {
	input := []nft.Rule{{nft.Not(nft.In(network.Bridge)), accept}, {nft.Known(), accept}}
	for _, protocol := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolTCP} {
		var allowed []netip.Addr
		for _, pod := range rules.Pods {
			lets := func(server netip.Addr) bool {
				return rules.Lets(pod, netpolicy.Egress, pod.Address, netpolicy.Target{Address: server, Protocol: protocol, Port: netpolicy.DNSPort})
			}
			if lets(c.Gateway()) || lets(records.ServerAddress(c.ServiceCIDR)) {
				allowed = append(allowed, pod.Address)
			}
		}
		clients := nft.Set{Name: "dns-over-" + string(protocol), Key: []nft.Field{nft.Source}}
		addSet(table, clients, allowed, nft.Tuple("").Address)
		question := nft.ToPorts(network.ProtocolNumber(protocol), records.Port, records.Port)
		input = append(input, nft.Rule{question, clients.Has(), accept}, nft.Rule{question, drop})
	}
	table.AddGuard("dns", nft.Input, priority, input...)
}

// layOutBridge has pods speak only to the host, which routes between them. A frame from one straight
// to another, or to all, would meet no policy.
func layOutBridge(table nft.Table) {
	table.AddGuard("routed-only", nft.Prerouting, nft.BeforeBridging,
		nft.Rule{nft.FromHardware(network.PodHardwarePrefix()), nft.Not(nft.FrameForHost()), nft.Not(nft.IsARP()), drop})
}
