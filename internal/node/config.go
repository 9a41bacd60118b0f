//go:build linux

package node

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"path/filepath"

	"github.com/wherry-io/wherry/internal/agent/podfiles"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/runtime"
	"github.com/wherry-io/wherry/internal/runtime/containerd"
	"github.com/wherry-io/wherry/internal/volume"
	"github.com/wherry-io/wherry/internal/volume/disks"
)

// runRoot holds a folder for each cluster on the machine.
const runRoot = "/run/wherry"

// kubeletDir is where the manifests of CSI drivers expect the node's files.
const kubeletDir = "/var/lib/kubelet"

// Config says which node this is.
type Config struct {
	Name, DataDir        string
	PodCIDR, ServiceCIDR netip.Prefix
	// Domain is empty for cluster.local.
	Domain   string
	Settings config.Node
	// Edited, if set, has the settings as they change while the node runs.
	Edited *latest.Value[config.State]
	// Containerd is its socket, and empty for the built-in runtime.
	Containerd string
	// Address is where other machines reach this one. The zero value stands for that of
	// Settings, or else the default route's, which is followed.
	Address netip.Addr
	// AskForRange has the node get its part of PodCIDR from the API, and remember it. Otherwise it starts with the first.
	AskForRange bool
}

// BridgeAddress is where this machine is found from its pods. It is the zero value for a node that has yet to ask for its range.
func BridgeAddress(c Config) netip.Addr {
	if _, known := c.podRange(); !known {
		return netip.Addr{}
	}
	return c.network().Gateway()
}

// id tells this cluster from others on the machine, however its data folder is spelt.
func (c Config) id() string {
	sum := sha256.Sum256([]byte(c.dataDir()))
	return hex.EncodeToString(sum[:6])
}

func (c Config) dataDir() string {
	dir, err := filepath.Abs(c.DataDir)
	if err != nil {
		return c.DataDir
	}
	return resolved(dir)
}

// resolved follows the links in as much of a path as exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolved(parent), filepath.Base(path))
	}
	return path
}

func (c Config) runDir() string { return filepath.Join(runRoot, c.id()) }

// Socket is where the node's runtime serves CRI.
func Socket(c Config) string { return cmp.Or(c.Containerd, filepath.Join(c.runDir(), "cri.sock")) }

func (c Config) stateDir(part string) string {
	return filepath.Join(datadir.Dir(c.dataDir()).Node(), part)
}

func (c Config) imageDir() string { return datadir.Dir(c.dataDir()).Images() }

func (c Config) manifestDir() string { return filepath.Join(c.dataDir(), "manifests") }

func (c Config) podFiles() podfiles.Store {
	return podfiles.Store{Disk: c.stateDir("pods"), Memory: filepath.Join(c.runDir(), "pods")}
}

func (c Config) disks() *disks.Store {
	return &disks.Store{Dir: resolved(datadir.Dir(c.dataDir()).Volumes()), Scratch: filepath.Join(c.runDir(), "scratch")}
}

func (c Config) volumes() volume.Config {
	return volume.Config{
		NodeName: c.Name, RunDir: filepath.Join(c.runDir(), "volumes"), StateDir: c.stateDir("volumes"),
		KubeletDir: cmp.Or(c.Settings.KubeletDir, kubeletDir), Disks: c.disks(),
	}
}

func (c Config) network() network.Config {
	own, _ := c.podRange()
	return network.Config{
		StateDir: c.stateDir("network"),
		NodeCIDR: own, PodCIDR: c.PodCIDR, ServiceCIDR: c.ServiceCIDR,
	}
}

func (c Config) runtime() runtime.Config {
	return runtime.Config{Root: c.stateDir("runtime"), RunDir: c.runDir(), CgroupParent: c.cgroup()}
}

func (c Config) containerd() containerd.Config {
	return containerd.Config{Socket: c.Containerd, StateDir: c.stateDir("containerd"), CgroupParent: c.cgroup()}
}

func (c Config) cgroup() string { return "wherry-" + c.id() }
