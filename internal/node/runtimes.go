//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/runtime"
	"github.com/wherry-io/wherry/internal/runtime/containerd"
)

func checkRuntime(c Config) []error {
	if c.Containerd == "" {
		return runtime.Check(c.runtime())
	}
	return containerd.Check(c.containerd())
}

func prepareContainerd(c Config) error {
	pods, err := network.Up(c.network())
	if err != nil {
		return fmt.Errorf("set up the pod network: %w", err)
	}
	confList, err := pods.ConfList()
	if err != nil {
		return err
	}
	return containerd.Prepare(c.containerd(), containerd.Plugin{Name: network.PluginName, ConfList: confList})
}

func (n *Node) prepareBuiltIn() (err error) {
	c, config := n.config, n.config.runtime()
	if config.Images, err = image.Open(c.imageDir()); err != nil {
		return fmt.Errorf("open the image store: %w", err)
	}
	if err := config.Images.UseRegistries(c.Settings.Registries); err != nil {
		return err
	}
	if folder := c.Settings.ImageArchives; folder != "" {
		if err := config.Images.LoadFolder(context.Background(), folder); err != nil {
			return err
		}
	}
	if config.Network, err = network.Up(c.network()); err != nil {
		return fmt.Errorf("set up the pod network: %w", err)
	}
	if n.runtime, err = runtime.Open(config); err != nil {
		return fmt.Errorf("open the container runtime: %w", err)
	}
	n.images = config.Images
	return nil
}

// listenCRI opens the built-in runtime's socket. Whoever can connect to it is root.
func listenCRI(c Config) (net.Listener, error) {
	// The runtime lets others pass through the folder once a pod has a user namespace.
	if err := os.Chmod(c.runDir(), 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(Socket(c)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", Socket(c))
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(Socket(c), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
