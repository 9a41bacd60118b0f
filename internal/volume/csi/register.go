//go:build linux

package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// listenTime is how long a socket may take from being made to being listened on. After that, its maker is dead.
const listenTime = 10 * time.Second

// errUnfit is a plugin that no further try will register.
var errUnfit = errors.New("wherry registers only CSI plugins of version 1")

// serve registers the plugin behind a socket, and keeps it announced until ctx ends.
func (n *Node) serve(ctx context.Context, source *live.Source, socket string) {
	log := klog.FromContext(ctx).WithValues("socket", socket)
	// The same failure is logged once.
	var logged string
	failed := func(err error) {
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			log.Error(err, "A plugin is not registered")
		}
	}
	var failures backoff
	for {
		// Somebody else's plugins are not even called, and a socket that was left behind is no reason to take the folder.
		err := n.folder.taken()
		if err == nil {
			if !listening(ctx, socket) {
				return
			}
			if err = n.folder.prepare(); err == nil {
				break
			}
		}
		if failed(err); !failures.sleep(ctx) {
			return
		}
	}
	source.Follow(storage.CSIDriver.Resource())
	defer source.FollowOne(core.Node.Resource(), "", n.config.NodeName)()
	for failures = (backoff{}); listening(ctx, socket) && n.awaitNode(ctx, source) == nil; {
		d, shown, err := n.register(ctx, socket)
		if err == nil {
			log.Info("A CSI driver has registered", "driver", d.name)
			n.keepAnnounced(ctx, source, d, shown)
			n.drop(d)
			return
		}
		if failed(err); errors.Is(err, errUnfit) || !failures.sleep(ctx) {
			return
		}
	}
}

func listening(ctx context.Context, socket string) bool {
	var tries backoff
	for began := time.Now(); ; {
		conn, err := dialUnix(ctx, socket)
		if err == nil {
			_ = conn.Close() // nothing was sent
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			return ctx.Err() == nil
		}
		if time.Since(began) > listenTime || !tries.sleep(ctx) {
			return false
		}
	}
}

func (n *Node) awaitNode(ctx context.Context, source *live.Source) error {
	return source.Until(ctx, func(v view.View) bool {
		_, presence := core.Node.Get(v, "", n.config.NodeName)
		return presence == view.Found
	})
}

// register asks a plugin what it is, and tells it the outcome.
func (n *Node) register(ctx context.Context, socket string) (*driver, announcement, error) {
	conn, err := dial(socket)
	if err != nil {
		return nil, announcement{}, err
	}
	defer func() { _ = conn.Close() }()
	registrar := registration.NewRegistrationClient(conn)
	info, err := registrar.GetInfo(ctx, &registration.InfoRequest{})
	if err != nil {
		return nil, announcement{}, err
	}
	d := &driver{name: info.Name, socket: socket, endpoint: strings.TrimPrefix(cmp.Or(info.Endpoint, socket), "unix://")}
	var shown announcement
	if info.Type != registration.CSIPlugin || !slices.ContainsFunc(info.SupportedVersions, isVersion1) {
		err = fmt.Errorf("%s is a %s of the versions %v: %w", info.Name, info.Type, info.SupportedVersions, errUnfit)
	} else {
		shown, err = n.refresh(ctx, d, true)
	}
	outcome := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		outcome.Error = err.Error()
	}
	// A registrar exits on bad news, so the failure to tell it adds nothing.
	if _, untold := registrar.NotifyRegistrationStatus(ctx, outcome); err == nil && untold != nil {
		n.drop(d)
		err = untold
	}
	return d, shown, err
}

func isVersion1(version string) bool {
	major, _, _ := strings.Cut(strings.TrimPrefix(version, "v"), ".")
	return major == "1"
}

// refresh announces what a driver says of this node. If it is new, it then serves its name.
func (n *Node) refresh(ctx context.Context, d *driver, isNew bool) (announcement, error) {
	conn, err := d.connect()
	if err != nil {
		return announcement{}, err
	}
	defer conn.close()
	info, err := conn.NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if err != nil {
		return announcement{}, err
	}
	n.announcing.Lock()
	defer n.announcing.Unlock()
	if !isNew && n.latest(d.name) != d {
		return announcement{}, errReplaced
	}
	if n.announced[d.name] != d.socket {
		sockets := maps.Clone(n.announced)
		sockets[d.name] = d.socket
		if err := n.state.saveDrivers(sockets); err != nil {
			return announcement{}, err
		}
		n.announced = sockets
	}
	shown, err := n.announce(ctx, d.name, info)
	if err == nil && isNew {
		n.mu.Lock()
		n.drivers = append(n.drivers, d)
		n.mu.Unlock()
		n.config.Changed()
		latest.Wake(n.rescan) // its socket may have been another driver's
	}
	return shown, err
}

var errReplaced = errors.New("a later driver has the same name")

func (n *Node) drop(d *driver) {
	n.mu.Lock()
	n.drivers = slices.DeleteFunc(n.drivers, func(other *driver) bool { return other == d })
	n.mu.Unlock()
	n.config.Changed()
}

// keepAnnounced announces a driver again when the Node is made anew or loses its labels, and as
// often as its CSIDriver asks for the volume limit to be read.
func (n *Node) keepAnnounced(ctx context.Context, source *live.Source, d *driver, shown announcement) {
	periodIn := func(v view.View) time.Duration {
		if declared, _ := storage.CSIDriver.Get(v, "", d.name); declared != nil {
			return time.Duration(ptr.Deref(declared.Spec.NodeAllocatableUpdatePeriodSeconds, 0)) * time.Second
		}
		return 0
	}
	var failures backoff
	for {
		period := periodIn(source)
		waiting, cancel := ctx, context.CancelFunc(func() {})
		if period > 0 {
			waiting, cancel = context.WithTimeout(ctx, period)
		}
		_ = source.Until(waiting, func(v view.View) bool { // running out of time is the other reason to go on
			node, _ := core.Node.Get(v, "", n.config.NodeName)
			return periodIn(v) != period || node != nil && !shown.on(node)
		})
		cancel()
		// The pause also lets the view catch up with the last announcement.
		if !failures.sleep(ctx) {
			return
		}
		now, err := n.refresh(ctx, d, false)
		if err == nil {
			shown, failures = now, backoff{}
		} else if ctx.Err() == nil && !errors.Is(err, errReplaced) {
			klog.FromContext(ctx).Error(err, "What a CSI driver says of the node was not published", "driver", d.name)
		}
	}
}

// withdrawMissing takes the drivers whose sockets are gone out of the API. One that has only
// stopped keeps its place, and so its volume limit, for when it is back.
func (n *Node) withdrawMissing(ctx context.Context, sockets map[string]fs.FileInfo) error {
	n.announcing.Lock()
	defer n.announcing.Unlock()
	for name, socket := range n.announced {
		n.mu.Lock()
		served := slices.ContainsFunc(n.drivers, func(d *driver) bool { return d.name == name })
		usurped := slices.ContainsFunc(n.drivers, func(d *driver) bool { return d.socket == socket })
		n.mu.Unlock()
		if served || sockets[socket] != nil && !usurped {
			continue
		}
		if err := n.withdraw(ctx, name); err != nil {
			return fmt.Errorf("withdraw driver %s: %w", name, err)
		}
		delete(n.announced, name)
		if err := n.state.saveDrivers(n.announced); err != nil {
			return err
		}
	}
	return nil
}
