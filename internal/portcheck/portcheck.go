// Package portcheck finds the ports that a firewall keeps closed between a joining machine and its
// server, and says which command opens them, and where.
//
// The two ends probe each other while one authenticated request lasts. A probe carries only a
// random word, goes to a fixed port, and is not a packet that the tunnel would take. At
// enrol.PortsRoute, GET gives the server as a Machine, and POST turns a Request into Findings.
package portcheck

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/mesh"
)

const (
	// patience is how long a port may be silent. A check that finds all open ends at once.
	patience    = 4 * time.Second
	longestWord = 64
)

// Machine is one end of a check.
type Machine struct {
	Name string `json:"name,omitempty"`
	// Address is its end of the tunnel. A server that is no node has none.
	Address  netip.Addr `json:"address,omitzero"`
	Firewall Firewall   `json:"firewall,omitempty"`
}

// Request asks a server to probe the machine at Address.
type Request struct {
	Address netip.Addr `json:"address"`
	Word    string     `json:"word"`
}

// Findings are what the server has seen.
type Findings struct {
	Server Machine `json:"server"`
	// AgentReached says that the machine's agent port answered with the word.
	AgentReached bool `json:"agentReached"`
	// ProbedFrom is where the machine's probes seemed to come from, if any came.
	ProbedFrom netip.Addr `json:"probedFrom,omitzero"`
}

// Validate refuses a request that would aim the server at its own loopback, a link-local address or a crowd.
func (r Request) Validate() error {
	if !r.Address.Is4() || !r.Address.IsGlobalUnicast() || r.Word == "" || len(r.Word) > longestWord {
		return fmt.Errorf("a port check takes an IPv4 address that other machines can reach, and a word of at most %d bytes", longestWord)
	}
	return nil
}

// Answer is the server's half. The request must be valid, and from a machine that may join.
func Answer(ctx context.Context, server Machine, r Request) (found Findings, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found.Server = server
	var dialling sync.WaitGroup
	dialling.Go(func() { found.AgentReached = saysWord(ctx, netip.AddrPortFrom(r.Address, enrol.AgentPort), r.Word) })
	if server.Address.IsValid() {
		var probes *exchange
		if probes, err = startExchange(server.Address, r.Address, r.Word, fromServer); err == nil {
			select {
			case <-probes.mutual:
			case <-ctx.Done():
			}
			found.ProbedFrom = probes.stop()
		}
	}
	dialling.Wait()
	return found, err
}

func saysWord(ctx context.Context, at netip.AddrPort, word string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", at.String())
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()                         // it is only read
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })() // which ends the read
	said := make([]byte, len(word))
	_, err = io.ReadFull(conn, said)
	return err == nil && string(said) == word
}

// Check is the joining machine's half. ask sends a Request to the server. If ports are closed, the error is a Blocked.
func Check(ctx context.Context, own netip.Addr, server Machine, ask func(context.Context, Request) (Findings, error)) error {
	request := Request{Address: own, Word: rand.Text()}
	stopAnswering, err := answerAsAgent(ctx, netip.AddrPortFrom(own, enrol.AgentPort), request.Word)
	if err != nil {
		return err
	}
	defer stopAnswering()
	stopProbes := func() netip.Addr { return netip.Addr{} }
	if server.Address.IsValid() {
		probes, err := startExchange(own, server.Address, request.Word, fromNode)
		if err != nil {
			return err
		}
		stopProbes = probes.stop
	}
	found, err := ask(ctx, request)
	probedFrom := stopProbes()
	if err != nil {
		return fmt.Errorf("check the ports: %w", err)
	}
	return judge(Machine{Address: own, Firewall: HostFirewall()}, server, found, probedFrom)
}

func judge(own, server Machine, found Findings, probedFrom netip.Addr) error {
	var blocked Blocked
	if !found.AgentReached {
		blocked = append(blocked, closed{on: own, port: enrol.AgentPort, protocol: "tcp", use: "logs and exec"})
	}
	// Behind a balancer, another server may have answered than the one that was probed.
	if server.Address.IsValid() && found.Server.Address == server.Address {
		if probedFrom.IsValid() && probedFrom != server.Address || found.ProbedFrom.IsValid() && found.ProbedFrom != own.Address {
			return fmt.Errorf("addresses are translated (NAT) between this machine, %s, and the server, %s, and pods' traffic cannot pass that: "+
				"give both an address on one network, with --node-ip here and node.address there", own.Address, server.Address)
		}
		const use = "pods' traffic, over VXLAN"
		if !probedFrom.IsValid() {
			blocked = append(blocked, closed{on: own, port: mesh.TunnelPort, protocol: "udp", use: use})
		}
		if !found.ProbedFrom.IsValid() {
			blocked = append(blocked, closed{on: server, onServer: true, port: mesh.TunnelPort, protocol: "udp", use: use})
		}
	}
	if len(blocked) > 0 {
		return blocked
	}
	return nil
}

// answerAsAgent holds the agent's port, and says the word to whoever connects.
func answerAsAgent(ctx context.Context, at netip.AddrPort, word string) (stop func(), _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", at.String())
	if err != nil {
		return nil, fmt.Errorf("the node needs the port %s, which a kubelet may have (ss -ltnp shows what does): %w", at, err)
	}
	var answering sync.WaitGroup
	answering.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, word) // the server reports what it did not get
			_ = conn.Close()
		}
	})
	return func() {
		_ = listener.Close() // nothing is left to lose
		answering.Wait()
	}, nil
}
