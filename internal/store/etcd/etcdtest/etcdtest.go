// Package etcdtest gives a test a real etcd.
package etcdtest

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/wherry-io/wherry/internal/store/etcd"
)

// Require skips a test on a machine with no etcd.
func Require(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("etcd"); err != nil {
		t.Skip("needs etcd, which make test installs")
	}
}

// Start runs one member on loopback until the test ends, and returns its URL. It may not answer yet: etcd.Open waits.
func Start(t testing.TB) string {
	t.Helper()
	Require(t)
	dir, url, peer := t.TempDir(), freeURL(t), freeURL(t)
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	// It outlasts the test's context, since servers are closed after that has ended.
	member := exec.CommandContext(context.Background(), "etcd", "--data-dir", filepath.Join(dir, "data"), "--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	member.Stdout, member.Stderr = log, log
	if err := member.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = member.Process.Kill() // it may have failed by itself
		_ = member.Wait()         // it was killed
		_ = log.Close()           // nothing was written through it
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("etcd's log ends with:\n%s", said[max(0, len(said)-1<<10):])
		}
	})
	return url
}

// Open returns a client until the test ends.
func Open(t testing.TB, config etcd.Config) *etcd.Client {
	t.Helper()
	client, err := etcd.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func freeURL(t testing.TB) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }() // it only held the port
	return "http://" + listener.Addr().String()
}
