//go:build linux

package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/agent"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/network"
)

// CheckSettings says why this machine could not follow the settings.
func CheckSettings(c Config) error {
	disk := c.podFiles().Disk
	for _, err := os.Stat(disk); err != nil && disk != "/"; _, err = os.Stat(disk) {
		disk = filepath.Dir(disk)
	}
	problems := []error{agent.CheckSettings(c.Settings, disk), image.CheckRegistries(c.Settings.Registries)}
	// A resolver that is missing would count as empty, and leave pods without names outside the cluster.
	if file := c.Settings.ResolvConf; file != "" {
		if _, err := config.ReadText(file); err != nil {
			problems = append(problems, fmt.Errorf("node.resolvConf: %w", err))
		}
	}
	if c.Containerd != "" && (len(c.Settings.Registries) > 0 || c.Settings.ImageArchives != "") {
		problems = append(problems, errors.New("node.registries and node.imageArchives are for the built-in runtime: take them out, and configure containerd's images in containerd"))
	}
	return errors.Join(problems...)
}

func (c Config) checkAddress() error {
	if pinned, _ := netip.ParseAddr(c.Settings.Address); pinned.IsValid() && !network.HasAddress(pinned) {
		return fmt.Errorf("node.address %s is not an address of this machine: leave it out to have the node follow the machine's", pinned)
	}
	return nil
}

// followRegistries keeps the image store in step with the settings.
func (n *Node) followRegistries(ctx context.Context, parts *errgroup.Group, settings *latest.Value[config.State]) {
	if n.images == nil || n.config.Edited == nil {
		return
	}
	parts.Go(func() error {
		settings.Follow(ctx, func(state config.State) {
			if err := n.images.UseRegistries(state.Node.Registries); err != nil {
				klog.FromContext(ctx).Error(err, "The node keeps the registries that it had")
			}
		})
		return nil
	})
}

func (c Config) liveSettings() *latest.Value[config.State] {
	return cmp.Or(c.Edited, latest.Of(config.State{Node: c.Settings}))
}

func diskFloor(settings *latest.Value[config.State]) func(capacity int64) int64 {
	return func(capacity int64) int64 {
		policy, _ := settings.Get().Node.Pressure() // settings that are in force have been checked
		return policy.DiskFloor(capacity)
	}
}

// address is the node's, and whether it was chosen for it.
func (c Config) address() (_ netip.Addr, pinned bool) {
	configured, _ := netip.ParseAddr(c.Settings.Address)
	if chosen := cmp.Or(c.Address, configured); chosen.IsValid() {
		return chosen, true
	}
	return network.HostAddress(), false
}

func followAddress(ctx context.Context, address *latest.Value[netip.Addr]) error {
	return network.FollowHostAddress(ctx, address.Get(), func(moved netip.Addr) {
		klog.FromContext(ctx).Info("This machine's address has changed", "from", address.Get(), "to", moved)
		address.Set(moved)
	})
}
