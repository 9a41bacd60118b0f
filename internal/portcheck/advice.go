package portcheck

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
)

// Firewall is the program that keeps a machine's rules. It is empty when that is not known.
type Firewall string

const UFW, Firewalld Firewall = "ufw", "firewalld"

// Trust words the commands that let all traffic in from some links, and none for a firewall that is not known.
func (f Firewall) Trust(links ...string) (commands []string) {
	for _, link := range links {
		switch f {
		case UFW:
			commands = append(commands, "sudo ufw allow in on "+link)
		case Firewalld:
			commands = append(commands, "sudo firewall-cmd --permanent --zone=trusted --add-interface="+link+" && sudo firewall-cmd --reload")
		}
	}
	return commands
}

// closed is a port that packets did not reach.
type closed struct {
	on       Machine
	onServer bool
	port     uint16
	protocol string
	use      string
}

// Blocked is the ports that must be opened. Its text has the commands.
type Blocked []closed

func (b Blocked) Error() string {
	var text strings.Builder
	text.WriteString("this machine cannot be a node while ports are blocked\n")
	for _, c := range b {
		text.WriteString("\n" + c.advice())
	}
	text.WriteString("\nA firewall between the machines, such as a cloud's security group, must let the same through. Then join again.")
	return text.String()
}

func (c closed) advice() string {
	port := fmt.Sprintf("%d/%s", c.port, c.protocol)
	from, to := "the server", "this machine"
	if c.onServer {
		from, to = to, from
	}
	where := to
	if c.on.Address.IsValid() {
		where += " (" + c.on.Address.String() + ")"
	} else if c.on.Name != "" {
		where += " (" + c.on.Name + ")"
	}
	ufw := "    sudo ufw allow " + port + "\n"
	firewalld := "    sudo firewall-cmd --permanent --add-port=" + port + " && sudo firewall-cmd --reload\n"
	head := fmt.Sprintf("Port %s, for %s, is blocked from %s to %s.\n  On %s", port, c.use, from, to, where)
	switch c.on.Firewall {
	case UFW:
		return head + ", run:\n" + ufw
	case Firewalld:
		return head + ", run:\n" + firewalld
	}
	return head + ", run with ufw:\n" + ufw + "  or with firewalld:\n" + firewalld
}

// Unreachable adds what to check, and what to open, to the failure of a dial to the API at server, a HOST:PORT.
func Unreachable(server string, err error) error {
	host, portText, _ := net.SplitHostPort(server) // without a port, there is no advice
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if _, unnamed := errors.AsType[*net.DNSError](err); unnamed || badPort != nil || errors.Is(err, context.Canceled) || errors.Is(err, syscall.ENETUNREACH) {
		return fmt.Errorf("cannot reach the server: %w", err)
	}
	first := "Check the address, and that the server is running."
	if errors.Is(err, syscall.ECONNREFUSED) {
		first = "Check that wherry runs there, and was started with --listen 0.0.0.0:" + portText + "."
	}
	api := closed{on: Machine{Name: host}, onServer: true, port: uint16(port), protocol: "tcp", use: "the API"}
	return fmt.Errorf("cannot reach the server: %w\n\n%s If so:\n%s", err, first, strings.TrimSuffix(api.advice(), "\n"))
}

// SourceTowards is the address from which this machine would reach a HOST:PORT, or the zero value. It sends nothing there.
func SourceTowards(ctx context.Context, server string) netip.Addr {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "udp4", server)
	if err != nil {
		return netip.Addr{}
	}
	defer func() { _ = conn.Close() }() // nothing was written
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}
