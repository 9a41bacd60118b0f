//go:build linux

// Package node wires the parts that make this machine a node: network, images, runtime and agent.
package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/agent"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/provision"
	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/mount"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/provisioner"
	"github.com/wherry-io/wherry/internal/runtime"
	"github.com/wherry-io/wherry/internal/runtime/containerd"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/volume"
)

// Node is a machine that is ready to run pods.
type Node struct {
	config Config
	// runtime and images are nil when containerd runs the pods.
	runtime *runtime.Runtime
	images  *image.Store
}

// Check returns all that this machine lacks to be a node, each with its remedy. It changes nothing.
func Check(c Config) []error {
	if os.Geteuid() != 0 {
		return []error{errors.New("running containers needs root: use sudo, or --no-node for the control plane alone")}
	}
	problems := append(checkRuntime(c), network.Check(c.network())...)
	if err := errors.Join(c.checkAddress(), CheckSettings(c)); err != nil {
		problems = append(problems, err)
	}
	return problems
}

// Prepare sets up what needs no API server, or takes it over from an earlier run. After an error,
// Down removes what was made.
func Prepare(c Config) (*Node, error) {
	// A pod in a user namespace passes through runRoot as a stranger.
	if err := errors.Join(os.MkdirAll(c.runDir(), 0o700), os.Chmod(runRoot, 0o711)); err != nil {
		return nil, err
	}
	if err := c.podFiles().Open(); err != nil {
		return nil, fmt.Errorf("prepare the pods' folders: %w", err)
	}
	n := &Node{config: c}
	if _, known := c.podRange(); !known {
		return n, nil // Run asks for it, and does the rest
	}
	return n, n.prepareRuntime()
}

func (n *Node) prepareRuntime() error {
	if n.config.Containerd != "" {
		return prepareContainerd(n.config)
	}
	return n.prepareBuiltIn()
}

// Run serves the cluster until ctx ends, and may be called once. Containers keep running afterwards.
func (n *Node) Run(ctx context.Context, link member.Link) error {
	err := n.run(ctx, link)
	if errors.Is(err, ErrRangeMoved) {
		return errors.Join(err, Down(n.config))
	}
	return err
}

func (n *Node) run(ctx context.Context, link member.Link) error {
	c, edited := n.config, n.config.liveSettings()
	asNode, err := client.New(link.API)
	if err != nil {
		return err
	}
	var marker *client.Client
	if link.Marker != nil {
		if marker, err = client.New(link.Marker); err != nil {
			return err
		}
	}
	source := live.New(asNode)
	defer source.Close()
	everything := live.New(asNode)
	defer everything.Close()
	storage := live.New(asNode)
	defer storage.Close()
	// These load while the range is settled.
	everything.Follow(core.Service.Resource(), discovery.EndpointSlice.Resource())
	if err := n.settleRange(ctx, asNode, everything, link.Marker != nil); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	settings := c.volumes()
	settings.Client, settings.Disks.Spare = asNode, diskFloor(edited)
	volumes, err := volume.Open(settings)
	if err != nil {
		return fmt.Errorf("prepare the node's volumes: %w", err)
	}
	first, pinned := c.address()
	address := latest.Of(first)
	if !pinned {
		first = netip.IPv4Unspecified()
	}
	port, err := listenForServers(first, link.Exposed)
	if err != nil {
		return err
	}
	defer func() { _ = port.Close() }() // the agent has closed it, if it got that far
	var listener net.Listener
	runtimeClient := c.containerd().Client
	if n.runtime != nil {
		runtimeClient = cri.NewRuntimeServiceClient
		if listener, err = listenCRI(c); err != nil {
			return err
		}
	}

	parts, ctx := errgroup.WithContext(ctx)
	// The runtime outlasts the agent, which would take its going for a failure of the pods.
	agentRuns, agentDone := context.WithCancel(context.WithoutCancel(ctx))
	if n.runtime != nil {
		parts.Go(func() error { return n.runtime.Serve(agentRuns, listener) })
	}
	parts.Go(func() error { return volumes.Run(ctx) })
	parts.Go(func() error {
		provisioner.Run(ctx, provisioner.Config{NodeName: c.Name, Disks: settings.Disks, Client: asNode, Source: storage})
		return nil
	})
	if !pinned {
		parts.Go(func() error { return followAddress(ctx, address) })
	}
	n.followRegistries(ctx, parts, edited)
	defer n.followImageRegistry(ctx, asNode, everything)()
	policies := serveNetwork(ctx, parts, c, asNode, everything)
	if link.Started != nil {
		link.Started()
	}
	parts.Go(func() error {
		defer agentDone()
		return agent.Run(ctx, agent.Config{
			Name: c.Name, Address: address, Settings: edited, Mesh: c.self(),
			DNS: records.ServerAddress(c.ServiceCIDR), Domain: c.Domain, Fence: policies.Admit,
			Socket: Socket(c), RuntimeClient: runtimeClient,
			Files: c.podFiles(), SeccompDir: filepath.Join(c.dataDir(), "seccomp"),
			Manifests: c.manifestDir(), Volumes: volumes, Storage: storage,
			Client: asNode, Source: source, Marker: marker, Port: port, Serving: link.Serving, ClientCAs: link.ClientCAs,
		})
	})
	return parts.Wait()
}

// Down removes the containers, mounts, cgroups, links and rules of a node that is not running.
// Images, logs, volumes and emptyDirs on disk stay. After an error it can be called again.
func Down(c Config) error {
	if c.Containerd != "" {
		if err := containerd.Down(c.containerd()); err != nil {
			return err
		}
	}
	config := c.runtime()
	var imagesErr error
	if _, err := os.Stat(c.imageDir()); err == nil {
		// A damaged store must not keep the containers running.
		config.Images, imagesErr = image.Open(c.imageDir())
	}
	if err := errors.Join(runtime.Down(config), network.Down(c.network())); err != nil {
		return err
	}
	if err := errors.Join(c.podFiles().Down(), volume.Down(c.volumes()), mount.RemoveAll(c.runDir())); err != nil {
		return err
	}
	_ = os.Remove(c.manifestDir()) // it stays if it holds any
	_ = os.Remove(runRoot)         // other clusters may be using it
	return imagesErr
}

// PurgeVolumes deletes the volumes of a node that is down. It returns the folders of those that must stay.
func PurgeVolumes(c Config, stored []*corev1.PersistentVolume) (kept []string, _ error) {
	return c.disks().Purge(func(handle string) bool { return provision.Retains(stored, handle) })
}
