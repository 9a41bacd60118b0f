//go:build linux

package fleettest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// logTail is how much of each machine's log a failed test shows.
const logTail = 4 << 10

// TryWherry runs a wherry command on the machine's data folder.
func (m *Machine) TryWherry(command string, args ...string) (string, error) {
	return m.Try("wherry", m.wherryArguments(command, args)...)
}

// Wherry is TryWherry for a command that must succeed.
func (m *Machine) Wherry(command string, args ...string) string {
	m.fleet.t.Helper()
	return m.Run("wherry", m.wherryArguments(command, args)...)
}

func (m *Machine) wherryArguments(command string, args []string) []string {
	return append([]string{command, "--data-dir", m.DataDir}, args...)
}

// Apply applies manifests through the server on this machine.
func (m *Machine) Apply(manifests string) {
	m.fleet.t.Helper()
	_, err := m.Feed(manifests, "wherry", m.wherryArguments("kubectl", []string{"apply", "-f", "-"})...)
	m.fleet.check(err)
}

// Await runs kubectl through the server on this machine until it succeeds with output that matches a pattern.
func (m *Machine) Await(pattern string, kubectl ...string) string {
	m.fleet.t.Helper()
	return m.fleet.Eventually(pattern, func() (string, error) { return m.TryWherry("kubectl", kubectl...) })
}

// SignalWherry signals the wherry that runs on the machine, and no container.
func (m *Machine) SignalWherry(name string) {
	m.fleet.t.Helper()
	pid, err := os.ReadFile(filepath.Join(m.DataDir, "wherry.pid"))
	m.fleet.check(err)
	m.Signal(name, strings.TrimSpace(string(pid)))
}

// Admin reaches the server on this machine from the machine itself, until the power goes.
func (m *Machine) Admin() *rest.Config {
	m.fleet.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(m.DataDir, "kubeconfig"))
	m.fleet.check(err)
	config.Dial, config.QPS = m.Network().DialContext, -1
	return config
}

// scrap removes what would outlast the machine's namespaces: cgroups and loop devices.
func (m *Machine) scrap() {
	t := m.fleet.t
	if log, err := os.ReadFile(filepath.Join(m.DataDir, "wherry.log")); err == nil && t.Failed() {
		t.Logf("the log of %s ends with:\n%s", m.Name, log[max(0, len(log)-logTail):])
	}
	if m.first != nil {
		m.PowerOff()
	}
	m.PowerOn()
	defer m.PowerOff()
	if _, err := m.TryWherry("down", "--purge"); err != nil {
		t.Errorf("cleaning up: %v", err)
	}
}

// JoinLine makes a token on this server, and returns what follows "wherry join" in the line that it prints.
func (m *Machine) JoinLine(flags ...string) []string {
	m.fleet.t.Helper()
	said := m.Wherry("token", append([]string{"create"}, flags...)...)
	arguments, isJoin := strings.CutPrefix(said, "wherry join ")
	if !isJoin || strings.Count(said, "\n") != 1 {
		m.fleet.t.Fatalf("token create printed %q, want one line", said)
	}
	return strings.Fields(arguments)
}

// Join makes the machine a node of a server's cluster, and returns once it is ready.
func (m *Machine) Join(server *Machine, flags ...string) string {
	m.fleet.t.Helper()
	return m.Wherry("join", slices.Concat(server.JoinLine(), []string{"--detach"}, flags)...)
}
