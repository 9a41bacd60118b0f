// Package datadir is the folder that holds one cluster: what is in it, its format, and who is using it.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"github.com/wherry-io/wherry/internal/atomicfile"
)

// format is the latest version of the folder's layout. A folder with a higher one is refused untouched.
const format = 2

// System is the folder that root uses unless told otherwise.
const System Dir = "/var/lib/wherry"

// ErrNoCluster means that a folder has never held a cluster.
var ErrNoCluster = errors.New("holds no cluster")

// Dir is the absolute path of a data folder.
type Dir string

// Default is System for root, and a folder in the home of anyone else.
func Default() Dir {
	if os.Geteuid() == 0 {
		return System
	}
	if base := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(base) {
		return Dir(filepath.Join(base, "wherry"))
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return System
	}
	return Dir(filepath.Join(home, ".local", "share", "wherry"))
}

func (d Dir) join(name string) string { return filepath.Join(string(d), name) }

func (d Dir) Kubeconfig() string { return d.join("kubeconfig") }
func (d Dir) Log() string        { return d.join("wherry.log") }
func (d Dir) Store() string      { return d.join("store.db") }
func (d Dir) Authority() string  { return d.join("ca.pem") }
func (d Dir) Images() string     { return d.join("images") }

// Identity holds a joined node's key, certificates and servers.
func (d Dir) Identity() string { return d.join("identity.json") }

// PID names the running process, for scripts.
func (d Dir) PID() string { return d.join("wherry.pid") }

// Node holds the containers and the volumes of pods.
func (d Dir) Node() string { return d.join("node") }

// Volumes holds the data of persistent volumes. Purge leaves it to the node, which knows what is to be retained.
func (d Dir) Volumes() string { return d.join("volumes") }

// ConfigState is how the running process stands to its configuration file.
func (d Dir) ConfigState() string { return d.join("config-state.json") }

// OldLog is where a log goes when it has grown large.
func (d Dir) OldLog() string { return d.join("wherry.log.1") }

func (d Dir) settings() string { return d.join("cluster.json") }
func (d Dir) lock() string     { return d.join("wherry.lock") }

// contents are the entries that hold a cluster's data.
func (d Dir) contents() []string {
	return []string{d.Node(), d.Images(), d.Store(), d.Store() + ".new", d.Authority(), d.Identity(), d.Kubeconfig()}
}

// Settings is what a cluster keeps from one start to the next. The ranges are unset until the first.
type Settings struct {
	Format      int          `json:"format"`
	PodCIDR     netip.Prefix `json:"podCIDR,omitzero"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR,omitzero"`
	// Domain is empty for cluster.local.
	Domain string `json:"domain,omitempty"`
	// CloudProvider is empty unless it is external.
	CloudProvider string `json:"cloudProvider,omitempty"`
	// NodeName outlasts a change of the host's name, since pods are bound to it.
	NodeName string `json:"nodeName,omitempty"`
	// Joined marks the folder of a node whose servers are elsewhere. NodeAddress is the one that it was given, if any.
	Joined      bool       `json:"joined,omitempty"`
	NodeAddress netip.Addr `json:"nodeAddress,omitzero"`
	// Containerd is the socket of the one that runs the pods, and empty for the built-in runtime.
	Containerd string `json:"containerd,omitempty"`
	// NodeUp is true while the machine may hold containers, links or mounts of this cluster.
	NodeUp bool `json:"nodeUp,omitempty"`
	// Etcd is where the objects are, unless they are in the folder.
	Etcd Etcd `json:"etcd,omitzero"`
	// Restoring is true while the folder may be part one cluster and part another.
	Restoring bool `json:"restoring,omitempty"`
}

// Etcd has the values of the --etcd flags.
type Etcd struct {
	URLs     string `json:"urls"`
	Prefix   string `json:"prefix,omitempty"`
	CAFile   string `json:"caFile,omitempty"`
	CertFile string `json:"certFile,omitempty"`
	KeyFile  string `json:"keyFile,omitempty"`
}

// format is the lowest that has these settings, so that an earlier wherry refuses only what it would misread.
func (s Settings) format() int {
	if s.Joined || s.Etcd.URLs != "" || s.Restoring {
		return 2
	}
	return 1
}

// Read returns a folder's settings, or ErrNoCluster.
func (d Dir) Read() (Settings, error) {
	var settings Settings
	data, err := os.ReadFile(d.settings())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return settings, fmt.Errorf("%s %w", d, ErrNoCluster)
	case err != nil:
		return settings, d.explain("read", err)
	}
	// The format is read alone first: a later one may have changed the other fields.
	var header struct{ Format int }
	if err = json.Unmarshal(data, &header); err == nil && header.Format > format {
		return settings, fmt.Errorf("the data folder %s has format %d, and this wherry reads up to %d: use a newer wherry", d, header.Format, format)
	}
	if err == nil {
		err = json.Unmarshal(data, &settings)
	}
	if err == nil && settings.Format < 1 {
		err = errors.New("it has no format")
	}
	if err != nil {
		return settings, fmt.Errorf("%s is damaged: %w", d.settings(), err)
	}
	return settings, nil
}

// Write replaces the settings.
func (d Dir) Write(settings Settings) error {
	settings.Format = settings.format()
	data, err := json.MarshalIndent(settings, "", "  ")
	if err == nil {
		err = atomicfile.Write(d.settings(), append(data, '\n'), 0o600)
	}
	return d.explain("write to", err)
}

// Make creates the folder if it is missing. It refuses one where wherry would overwrite, and later
// purge, files that are not its own.
func (d Dir) Make() error {
	if _, err := d.Read(); !errors.Is(err, ErrNoCluster) {
		return err
	}
	for _, entry := range d.contents() {
		if _, err := os.Lstat(entry); err == nil {
			return fmt.Errorf("%s is not a wherry data folder, and wherry would take over its %s: choose another with --data-dir", d, filepath.Base(entry))
		}
	}
	return d.explain("create", os.MkdirAll(string(d), 0o700))
}

// Claim makes the folder a data folder, if it is not one yet, without starting a cluster in it.
func (d Dir) Claim() error {
	if err := d.Make(); err != nil {
		return err
	}
	if _, err := d.Read(); !errors.Is(err, ErrNoCluster) {
		return err
	}
	return d.Write(Settings{})
}

// Purge deletes what wherry put in the folder, and the folder if that leaves it empty.
// Nothing may be mounted under it.
func (d Dir) Purge() error {
	// The settings go last, so that a purge that is cut short can be run again.
	for _, entry := range append(d.contents(), d.Log(), d.OldLog(), d.ConfigState(), d.PID(), d.settings(), d.lock()) {
		if err := os.RemoveAll(entry); err != nil {
			return d.explain("empty", err)
		}
	}
	_ = os.Remove(string(d)) // it stays if it holds other files, or is a mount point
	return nil
}

// explain adds the remedy to an error from using the folder.
func (d Dir) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	var remedy string
	switch cause, _ := errors.AsType[syscall.Errno](err); cause {
	case syscall.EACCES, syscall.EPERM:
		err, remedy = cause, ": use sudo, or choose another with --data-dir"
	case syscall.EROFS, syscall.ENOTDIR:
		err, remedy = cause, ": choose another with --data-dir"
	case syscall.ENOSPC, syscall.EDQUOT:
		err, remedy = cause, ": free some space, or choose another with --data-dir"
	}
	return fmt.Errorf("cannot %s the data folder %s: %w%s", action, d, err, remedy)
}
