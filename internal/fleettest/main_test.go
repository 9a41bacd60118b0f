//go:build linux && cgo

package fleettest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/cli"
	_ "github.com/wherry-io/wherry/internal/earlyinit"
	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/testhost"
)

func TestMain(m *testing.M) {
	if os.Getenv("CNI_COMMAND") != "" { // containerd is calling
		network.PluginMain()
		return
	}
	if filepath.Base(os.Args[0]) == "wherry" {
		os.Exit(cli.Main())
	}
	testhost.Main(m)
}

func TestAPodComesBackAfterAPowerCut(t *testing.T) {
	t.Parallel()
	fleet := fleettest.New(t)
	server, other := fleet.Add("server"), fleet.Add("other")
	server.Wherry("up", "--detach")
	server.Wherry("image", "load", imagetest.Busybox(t, "busybox.test/busybox:1"))
	server.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [
  {name: web, image: "busybox.test/busybox:1", command: [httpd, -f, -h, /etc], ports: [{containerPort: 80, hostPort: 8080}]}]}}`)
	fetch := func() (string, error) {
		return other.Try("curl", "-fsS", "-m1", "http://"+server.Address+":8080/passwd")
	}
	fleet.Eventually("^root:", fetch)

	server.Disconnect()
	if page, err := fetch(); err == nil {
		t.Fatalf("a machine that is cut off answered %q", page)
	}
	server.PowerOff()
	server.PowerOn()
	server.Wherry("up", "--detach")
	fleet.Eventually("^root:", fetch)
	if restarts := server.Await("[1-9]", "get", "pod", "web", "-o", "jsonpath={..restartCount}"); strings.TrimSpace(restarts) != "1" {
		t.Errorf("the container was restarted %s times, want once", restarts)
	}
}
