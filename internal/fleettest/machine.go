//go:build linux

package fleettest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/wherry-io/wherry/internal/testhost"
)

// bootScript is a machine's first process. It stays to reap orphans.
const bootScript = `set -e
mount --make-rprivate /
mount --make-rshared /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
mkdir -p /var/lib/kubelet
mount -t tmpfs tmpfs /var/lib/kubelet
echo "$1" >/proc/sys/kernel/hostname
printf '127.0.0.1 localhost\n%s %s\n' "$2" "$1" >/run/hosts
mount --bind /run/hosts /etc/hosts
echo 0 >/proc/sys/net/ipv4/ip_forward
ip link set lo up
touch /run/testhost
echo booted
sleep infinity & wait`

// Machine is one host of a fleet.
type Machine struct {
	Name, Address string
	// DataDir outlasts a power cut. Wherry passes it to every command.
	DataDir string

	fleet *Fleet
	mac   string
	// first is nil while the power is off.
	first *exec.Cmd
}

// PowerOn boots the machine, with an empty /run, no firewall rules and nothing running. It takes Address as it is now.
func (m *Machine) PowerOn() {
	f := m.fleet
	f.t.Helper()
	first := exec.CommandContext(context.Background(), "bash", "-c", bootScript, "init", m.Name, m.Address)
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID}
	said, err := first.StdoutPipe()
	f.check(err)
	first.Stderr = first.Stdout
	f.check(first.Start())
	m.first = first
	if line, _ := bufio.NewReader(said).ReadString('\n'); line != "booted\n" {
		f.t.Fatalf("%s did not boot: %s", m.Name, line)
	}
	f.check(f.LAN.Do(func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: m.port(), TxQLen: -1, Flags: net.FlagUp},
			PeerName:  Link, PeerNamespace: netlink.NsPid(first.Process.Pid),
		})
	}))
	m.Connect()
	m.Run("sh", "-ec", `ip link set "$1" address "$2" up; ip address add "$3/24" dev "$1"; ip route add default via "$4"`, "-", Link, m.mac, m.Address, Gateway)
}

// PowerOff ends every process at once, containers too, and tells no peer.
func (m *Machine) PowerOff() {
	m.fleet.t.Helper()
	m.fleet.check(m.onSwitch(netlink.LinkDel))
	m.fleet.check(m.first.Process.Kill())
	_ = m.first.Wait() // it was killed
	m.first = nil
}

// Disconnect drops every packet to and from the machine, whose link stays up.
func (m *Machine) Disconnect() {
	m.fleet.t.Helper()
	m.fleet.check(m.onSwitch(netlink.LinkSetNoMaster))
}

// Connect undoes Disconnect.
func (m *Machine) Connect() {
	m.fleet.t.Helper()
	m.fleet.check(m.onSwitch(func(port netlink.Link) error {
		return netlink.LinkSetMaster(port, &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: switchName}})
	}))
}

func (m *Machine) port() string { return "port" + m.mac[len(m.mac)-2:] }

func (m *Machine) onSwitch(change func(port netlink.Link) error) error {
	return m.fleet.LAN.Do(func() error {
		port, err := netlink.LinkByName(m.port())
		if err != nil {
			return err
		}
		return change(port)
	})
}

// Network is the machine's network namespace until the power goes, to dial or listen from.
func (m *Machine) Network() *testhost.Namespace {
	return &testhost.Namespace{Path: fmt.Sprintf("/proc/%d/ns/net", m.first.Process.Pid)}
}

// Command prepares a program to run on the machine, with wherry on its PATH.
func (m *Machine) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(m.first.Process.Pid), "--net", "--mount", "--uts", "--pid", "--", program}
	command := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	command.Env = append(os.Environ(), "PATH="+m.fleet.bin+":"+os.Getenv("PATH"))
	command.WaitDelay = time.Second
	return command
}

// Try runs a program and returns its standard output. The error holds its standard error.
func (m *Machine) Try(program string, args ...string) (string, error) {
	return m.Feed("", program, args...)
}

// Feed is Try with a standard input.
func (m *Machine) Feed(input, program string, args ...string) (string, error) {
	// The test's own context has ended by the time that its machines are cleaned.
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := m.Command(ctx, program, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return stdout.String(), fmt.Errorf("%s on %s: %w: %s", program, m.Name, err, stderr.String())
	}
	return stdout.String(), nil
}

// Run is Try for a program that must succeed.
func (m *Machine) Run(program string, args ...string) string {
	m.fleet.t.Helper()
	said, err := m.Try(program, args...)
	m.fleet.check(err)
	return said
}

// Start leaves a program running, with its output in a file, and returns its id on the machine, for Signal.
func (m *Machine) Start(logFile, program string, args ...string) (pid string) {
	m.fleet.t.Helper()
	return strings.TrimSpace(m.Run("sh", append([]string{"-c", `setsid "$@" </dev/null >>"$0" 2>&1 & echo $!`, logFile, program}, args...)...))
}

// Signal sends a signal, such as KILL, to one of the machine's processes.
func (m *Machine) Signal(name, pid string) {
	m.fleet.t.Helper()
	m.Run("sh", "-c", `kill -s "$0" "$1"`, name, pid)
}
