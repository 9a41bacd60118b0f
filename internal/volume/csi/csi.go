//go:build linux

// Package csi is a node's side of the Container Storage Interface: it registers drivers, and has
// them stage, publish and grow volumes. Drivers know the kubelet's folders, so those are used:
//
//	KUBELET/wherry-owner                                             which cluster uses the folder
//	KUBELET/plugins_registry/*                                       the drivers' registration sockets
//	KUBELET/plugins/kubernetes.io/csi/DRIVER/HASH/globalmount        a staged filesystem
//	KUBELET/plugins/kubernetes.io/csi/volumeDevices/staging/PV       a staged device
//	KUBELET/plugins/kubernetes.io/csi/volumeDevices/publish/PV/UID   a published device
//	KUBELET/pods/UID/volumes/kubernetes.io~csi/NAME/mount            a published filesystem
//
//	STATE/format
//	STATE/drivers.json        the drivers that the CSINode may list
//	STATE/volumes/HASH.json   what has been asked of a driver for one volume
//
// Neither folder is made until a driver needs it.
package csi

import (
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/latest"
)

// Config is one node's use of CSI.
type Config struct {
	NodeName string
	// KubeletDir is where drivers expect the kubelet's files.
	KubeletDir string
	// StateDir outlives a reboot.
	StateDir string
	// Client acts as the node's user.
	Client *client.Client
	// Changed is called when a driver has come or gone, and InUseChanged when InUse has changed. Neither may block.
	Changed, InUseChanged func()
}

// Node is safe for concurrent use. Operations on one volume are made one at a time.
type Node struct {
	config Config
	state  stateDir
	folder *kubeletDir
	// rescan has Run look at the registry.
	rescan chan struct{}

	// announcing is held while drivers come and go, and guards announced: the socket of each driver that the CSINode may list.
	announcing sync.Mutex
	announced  map[string]string

	mu sync.Mutex
	// drivers is in the order of registration. During an upgrade, two have the same name.
	drivers []*driver
	// records are replaced, never changed.
	records map[volumeID]*record
	// busy has a channel for each volume with an operation, which is closed at its end.
	busy map[volumeID]chan struct{}
}

// Open reads what an earlier run has left. It writes nothing.
func Open(config Config) (*Node, error) {
	n, err := open(config)
	if err != nil {
		return nil, err
	}
	return n, nil
}

// open returns as much as it could read, also with an error.
func open(config Config) (*Node, error) {
	for _, tell := range []*func(){&config.Changed, &config.InUseChanged} {
		if *tell == nil {
			*tell = func() {}
		}
	}
	n := &Node{config: config, state: stateDir(config.StateDir), rescan: make(chan struct{}, 1), busy: map[volumeID]chan struct{}{}}
	n.folder = newKubeletDir(config.KubeletDir, n.state)
	if err := n.state.checkFormat(); err != nil {
		return n, err
	}
	var recordsErr, driversErr error
	n.records, recordsErr = n.state.records()
	n.announced, driversErr = n.state.drivers()
	return n, errors.Join(recordsErr, driversErr)
}

// Expect readies the kubelet's folders for a pod that is about to mount hostPath, if that is among them.
func (n *Node) Expect(hostPath string) error {
	if !n.folder.holds(hostPath) {
		return nil
	}
	err := n.folder.prepare()
	latest.Wake(n.rescan)
	return err
}

// Pods returns, in order, the pods that have something to unpublish.
func (n *Node) Pods() (pods []types.UID) {
	for _, r := range n.allRecords() {
		for pod := range r.Users {
			pods = append(pods, pod)
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// InUse returns, in order, the attached volumes that must not be detached yet.
func (n *Node) InUse() (names []corev1.UniqueVolumeName) {
	for _, r := range n.allRecords() {
		if r.Attached {
			names = append(names, r.uniqueName())
		}
	}
	slices.Sort(names)
	return names
}

// Down unmounts what drivers have mounted, and gives up the kubelet's folder. It calls no driver:
// the records stay, for the next start to mount the volumes again or to have them released.
func Down(config Config) error {
	n, readErr := open(config)
	failures := []error{readErr}
	for _, r := range n.records {
		r = r.clone()
		r.Staging.doubt()
		for pod, user := range r.Users {
			user.doubt()
			r.Users[pod] = user
		}
		failures = append(failures, n.state.save(r))
		for _, user := range r.Users {
			failures = append(failures, user.takeDown())
		}
		failures = append(failures, r.Staging.takeDown())
	}
	return errors.Join(append(failures, n.folder.release())...)
}
