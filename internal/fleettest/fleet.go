//go:build linux

// Package fleettest gives a test several machines on one LAN, and holds the tests that need them.
//
// A machine has its own network, mount, UTS and PID namespaces, and so its own /run, host name and
// processes. The disk is shared, so each has a data folder of its own. Fleets do not see each other.
package fleettest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/wherry-io/wherry/internal/testhost"
)

const (
	// Gateway is the test's own address on the LAN. It forwards nothing.
	Gateway = "192.0.2.1"
	// Link is each machine's link to the LAN.
	Link = "eth0"

	switchName = "lan"
	firstHost  = 11
	// patience bounds a failure, and measures nothing.
	patience = 2 * time.Minute
)

// Fleet is a LAN. It ends with the test.
type Fleet struct {
	// LAN is where the test stands: dial and listen there, to be a stranger to every machine.
	LAN *testhost.Namespace

	t        testing.TB
	bin      string
	machines int
}

// New makes a LAN with no machines. Their wherry is the program that WHERRY_BINARY names, or else the test binary.
func New(t testing.TB) *Fleet {
	t.Helper()
	f := &Fleet{t: t, LAN: testhost.NewNamespace(t), bin: t.TempDir()}
	program, err := os.Executable()
	f.check(err)
	if named := os.Getenv("WHERRY_BINARY"); named != "" {
		program = named
	}
	f.check(os.Symlink(program, filepath.Join(f.bin, "wherry")))
	f.check(f.LAN.Do(func() error {
		// A bridge with no address of its own takes that of a port, and loses it with that machine.
		lan := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: switchName, TxQLen: -1, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}
		if err := netlink.LinkAdd(lan); err != nil {
			return err
		}
		if err := netlink.AddrAdd(lan, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(Gateway), Mask: net.CIDRMask(24, 32)}}); err != nil {
			return err
		}
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
			return err
		}
		return netlink.LinkSetUp(lan)
	}))
	return f
}

// Add powers a new machine on. The first has the address 192.0.2.11, the next .12, and so on.
func (f *Fleet) Add(name string) *Machine {
	f.t.Helper()
	host := firstHost + f.machines
	f.machines++
	m := &Machine{
		Name: name, Address: fmt.Sprintf("192.0.2.%d", host), DataDir: filepath.Join(f.t.TempDir(), "data"),
		fleet: f, mac: fmt.Sprintf("02:00:00:00:00:%02x", host),
	}
	m.PowerOn()
	f.t.Cleanup(m.scrap)
	return m
}

func (f *Fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Eventually tries until an attempt succeeds with text that matches a pattern, and returns that text.
func (f *Fleet) Eventually(pattern string, attempt func() (string, error)) string {
	f.t.Helper()
	wanted := regexp.MustCompile("(?m)" + pattern)
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	for {
		said, err := attempt()
		if err == nil && wanted.MatchString(said) {
			return said
		}
		select {
		case <-ctx.Done():
			f.t.Fatalf("never matched %q; the last try gave %q, %v", pattern, said, err)
		case <-time.After(200 * time.Millisecond):
		}
	}
}
