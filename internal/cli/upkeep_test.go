package cli_test

import (
	"context"
	"crypto/tls"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/client-go/tools/clientcmd"
)

// expired KUBECONFIG waits for the end of its certificate.
func expired(ts *testscript.TestScript, _ bool, args []string) {
	config, err := clientcmd.BuildConfigFromFlags("", ts.MkAbs(args[0]))
	ts.Check(err)
	pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
	ts.Check(err)
	left := time.Until(pair.Leaf.NotAfter)
	if left > patience {
		ts.Fatalf("it lasts another %s", left)
	}
	time.Sleep(left + time.Second)
}

// push ARCHIVE NAME sends an image to a registry, once that answers.
func push(ts *testscript.TestScript, _ bool, args []string) {
	img, err := tarball.ImageFromPath(ts.MkAbs(args[0]), nil)
	ts.Check(err)
	target, err := name.ParseReference(args[1])
	ts.Check(err)
	retry(ts, "", func() (string, error) { return "", remote.Write(target, img) })
}

// The test stands in for systemd, which would take a unit that never reports, or that a reload ends, for failed.
func TestUpAnswersItsSupervisor(t *testing.T) {
	dir := t.TempDir()
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dir, "notify"), Net: "unixgram"})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = socket.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	up := exec.CommandContext(ctx, "wherry", "up", "--no-node", "--listen", "127.0.0.1:0", "--data-dir", filepath.Join(dir, "data"))
	up.Env = append(up.Environ(), "NOTIFY_SOCKET="+socket.LocalAddr().String())
	if err := up.Start(); err != nil {
		t.Fatal(err)
	}
	said := make([]byte, 64)
	_ = socket.SetReadDeadline(time.Now().Add(patience))
	if n, err := socket.Read(said); string(said[:n]) != "READY=1\n" {
		t.Fatalf("it said %q, %v", said[:n], err)
	}
	_ = up.Process.Signal(syscall.SIGHUP)
	if out, err := exec.CommandContext(ctx, "wherry", "status", "--data-dir", filepath.Join(dir, "data")).CombinedOutput(); err != nil {
		t.Errorf("after a reload: %v: %s", err, out)
	}
	_ = up.Process.Signal(syscall.SIGTERM)
	if err := up.Wait(); err != nil {
		t.Errorf("a stop must count as a success: %v", err)
	}
}
