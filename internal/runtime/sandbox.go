//go:build linux && cgo

package runtime

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/mount"
	"github.com/wherry-io/wherry/internal/runtime/cgroup"
)

// sandboxRecord is written before anything else is made for a sandbox, and never changes.
type sandboxRecord struct {
	Config    *cri.PodSandboxConfig `json:"config"`
	CreatedAt int64                 `json:"createdAt"`
}

// readyRecord is written when all is made, and removed before anything is taken apart.
type readyRecord struct {
	IPs []string `json:"ips,omitempty"`
}

type sandbox struct {
	sandboxRecord
	id          string
	dir, runDir string
	// group is the pod's cgroup, which other sandboxes may share.
	group cgroup.Group

	// changing is held to stop or remove the sandbox, and shared to create or start a container in it.
	changing sync.RWMutex
	// stopped says that this process has taken it apart. It is guarded by changing.
	stopped bool
	// pausing is held to find or start the first process of the pod's PID namespace.
	pausing sync.Mutex

	// These are guarded by service.mu.
	ready      *readyRecord
	containers map[string]*container
}

func (c Config) podsGroup() cgroup.Group { return c.group().Child("pods") }

func (c Config) newSandbox(id string, record sandboxRecord) *sandbox {
	return &sandbox{
		sandboxRecord: record, id: id, dir: c.sandboxDir(id), runDir: c.sandboxRun(id),
		group:      c.podsGroup().Child(record.Config.GetLinux().GetCgroupParent()),
		containers: map[string]*container{},
	}
}

// readSandbox returns a sandbox even if its record is lost, so that it can be taken apart.
func (c Config) readSandbox(id string) (_ *sandbox, found bool, _ error) {
	record, found, err := readRecord[sandboxRecord](filepath.Join(c.sandboxDir(id), sandboxFile))
	return c.newSandbox(id, record), found && record.Config.GetMetadata() != nil, err
}

const sandboxFile = "sandbox.json"

func (sb *sandbox) readyFile() string        { return filepath.Join(sb.runDir, "ready.json") }
func (sb *sandbox) pauseFile() string        { return filepath.Join(sb.runDir, "pause.json") }
func (sb *sandbox) shmDir() string           { return filepath.Join(sb.runDir, "shm") }
func (sb *sandbox) pin(ns namespace) string  { return filepath.Join(sb.runDir, ns.file) }
func (sb *sandbox) pauseGroup() cgroup.Group { return sb.group.Child(sb.id) }

// readReady does not take the file's word alone: a run folder may outlast a reboot, and mounts do not.
func (sb *sandbox) readReady() (*readyRecord, error) {
	ready, found, err := readRecord[readyRecord](sb.readyFile())
	for _, ns := range sb.namespaces() {
		found = found && isMountPoint(sb.pin(ns))
	}
	if !found {
		return nil, err
	}
	return &ready, nil
}

func (sb *sandbox) name() string {
	m := sb.Config.Metadata
	return fmt.Sprintf("sandbox %q of pod %s/%s, attempt %d", m.Uid, m.Namespace, m.Name, m.Attempt)
}

func (sb *sandbox) options() *cri.NamespaceOption {
	return sb.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
}

func (sb *sandbox) hostNetwork() bool { return sb.options().GetNetwork() == cri.NamespaceMode_NODE }
func (sb *sandbox) hostIPC() bool     { return sb.options().GetIpc() == cri.NamespaceMode_NODE }

// hasOwnGroup is false for a sandbox that runs in the cgroup of all pods, which stays until Down.
func (sb *sandbox) hasOwnGroup() bool { return sb.Config.GetLinux().GetCgroupParent() != "" }

// namespaces lists those that are not the host's. The host's name goes with its network.
func (sb *sandbox) namespaces() []namespace {
	var own []namespace
	if !sb.hostNetwork() {
		own = append(own, netNamespace, utsNamespace)
	}
	if !sb.hostIPC() {
		own = append(own, ipcNamespace)
	}
	return own
}

// delete removes the files of a sandbox that has been stopped.
func (sb *sandbox) delete() error {
	return errors.Join(mount.RemoveAll(sb.runDir), mount.RemoveAll(sb.dir))
}

// state and status need service.mu.
func (sb *sandbox) state() cri.PodSandboxState {
	if sb.ready == nil {
		return cri.PodSandboxState_SANDBOX_NOTREADY
	}
	return cri.PodSandboxState_SANDBOX_READY
}

func (sb *sandbox) status() *cri.PodSandboxStatus {
	network := &cri.PodSandboxNetworkStatus{}
	if sb.ready != nil && len(sb.ready.IPs) > 0 {
		network.Ip = sb.ready.IPs[0]
		for _, ip := range sb.ready.IPs[1:] {
			network.AdditionalIps = append(network.AdditionalIps, &cri.PodIP{Ip: ip})
		}
	}
	return &cri.PodSandboxStatus{
		Id: sb.id, Metadata: sb.Config.Metadata, State: sb.state(), CreatedAt: sb.CreatedAt, Network: network,
		Linux:  &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: sb.options()}},
		Labels: sb.Config.Labels, Annotations: sb.Config.Annotations,
	}
}
