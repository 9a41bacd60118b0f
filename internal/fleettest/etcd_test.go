//go:build linux && cgo

package fleettest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store/etcd/etcdtest"
)

// ensemble is an etcd with a member on each of some machines. Its clients need TLS and a certificate.
type ensemble struct {
	dir      string
	machines []*fleettest.Machine
	pids     map[*fleettest.Machine]string
}

func startEtcd(t *testing.T, machines ...*fleettest.Machine) *ensemble {
	t.Helper()
	etcdtest.Require(t)
	e := &ensemble{dir: t.TempDir(), machines: machines, pids: map[*fleettest.Machine]string{}}
	authority, err := pki.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	var addresses []string
	for _, m := range machines {
		addresses = append(addresses, m.Address)
	}
	server, err := authority.Server("etcd", addresses...)
	if err != nil {
		t.Fatal(err)
	}
	client, err := authority.Client("wherry")
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string][]byte{"ca": authority.PEM(), "server": server.Cert, "server-key": server.Key, "client": client.Cert, "client-key": client.Key} {
		if err := os.WriteFile(e.file(name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, m := range machines {
		e.start(m)
	}
	t.Cleanup(func() {
		for m, pid := range e.pids {
			_, _ = m.Try("kill", "-KILL", pid) // it must not write while its folder is removed, if it still runs
		}
	})
	return e
}

func (e *ensemble) file(name string) string { return filepath.Join(e.dir, name) }

func (e *ensemble) join(each func(*fleettest.Machine) string) string {
	var all []string
	for _, m := range e.machines {
		all = append(all, each(m))
	}
	return strings.Join(all, ",")
}

func clientURL(m *fleettest.Machine) string { return "https://" + m.Address + ":2379" }

func peerURL(m *fleettest.Machine) string { return "http://" + m.Address + ":2380" }

func (e *ensemble) start(m *fleettest.Machine) {
	e.pids[m] = m.Start(e.file(m.Name+".log"), "etcd", "--name", m.Name, "--data-dir", e.file(m.Name),
		"--listen-client-urls", clientURL(m), "--advertise-client-urls", clientURL(m), "--listen-peer-urls", peerURL(m), "--initial-advertise-peer-urls", peerURL(m),
		"--initial-cluster", e.join(func(m *fleettest.Machine) string { return fmt.Sprint(m.Name, "=", peerURL(m)) }),
		"--cert-file", e.file("server"), "--key-file", e.file("server-key"), "--client-cert-auth", "--trusted-ca-file", e.file("ca"))
}

func (e *ensemble) kill(m *fleettest.Machine) {
	m.Signal("KILL", e.pids[m])
	delete(e.pids, m)
}

// flags returns wherry's for this etcd, after some others.
func (e *ensemble) flags(others ...string) []string {
	return append(others, "--etcd", e.join(clientURL), "--etcd-cafile", e.file("ca"), "--etcd-certfile", e.file("client"), "--etcd-keyfile", e.file("client-key"))
}

// awaitHealthy returns when a member has caught up with the others.
func (e *ensemble) awaitHealthy(fleet *fleettest.Fleet, m *fleettest.Machine) {
	fleet.Eventually(`"health":"true"`, func() (string, error) {
		return m.Try("curl", "-sS", "-m2", "--noproxy", "*", "--cacert", e.file("ca"), "--cert", e.file("client"), "--key", e.file("client-key"), clientURL(m)+"/health")
	})
}
