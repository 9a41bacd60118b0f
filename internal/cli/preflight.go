//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/node"
)

const builtIn = config.BuiltInRuntime

// check settles the cluster's settings and takes its port. It changes nothing on disk, and names
// all that the host lacks at once.
func (s *session) check(ctx context.Context) (err error) {
	if s.options.configFile != "" {
		if s.configured, err = config.Read(s.options.configFile); err != nil {
			return err
		}
	}
	defer func() { err = s.configured.Locate(err) }()
	s.options.takeFrom(s.configured)
	if err := s.read(); err != nil {
		return err
	}
	if s.before.Joined {
		return fmt.Errorf("the data folder %s is that of a node which has joined a cluster: start the node with %q, or choose another with --data-dir", s.dir, suggest(s.dir, "join --detach"))
	}
	if s.settings, err = s.settleEtcd(ctx, s.before); err != nil {
		return err
	}
	if s.settings, err = settleNames(s.settings, s.configured); err != nil {
		return err
	}
	if s.settings, err = settle(s.settings, s.options); err != nil {
		return err
	}
	var problems []error
	if !s.options.noNode {
		problems = node.Check(configuredNode(s.dir, s.settings, s.configured.Node))
	}
	if s.listener, err = listen(ctx, s.options.name("listen"), s.options.listen); err != nil {
		return errors.Join(append(problems, err)...)
	}
	if len(problems) > 0 {
		return errors.Join(append(problems, s.listener.Close())...)
	}
	return nil
}

func settle(settings datadir.Settings, options upOptions) (_ datadir.Settings, err error) {
	if settings.PodCIDR, err = settleRange(options.name("pod-cidr"), options.podCIDR, settings.PodCIDR, config.PodRange()); err != nil {
		return settings, err
	}
	if settings.ServiceCIDR, err = settleRange(options.name("service-cidr"), options.serviceCIDR, settings.ServiceCIDR, config.ServiceRange()); err != nil {
		return settings, err
	}
	if settings.PodCIDR.Overlaps(settings.ServiceCIDR) {
		return settings, fmt.Errorf("the pod range %s overlaps the service range %s: move one with --pod-cidr or --service-cidr", settings.PodCIDR, settings.ServiceCIDR)
	}
	if settings.Containerd, err = settleRuntime(options.name("runtime"), options.runtime, settings); err != nil {
		return settings, err
	}
	if settings.CloudProvider, err = settleCloud(options.name("cloud-provider"), options.cloudProvider, settings.CloudProvider); err != nil {
		return settings, err
	}
	if !options.noNode {
		settings.NodeUp = true
		settings.NodeName = cmp.Or(settings.NodeName, hostNodeName())
	}
	return settings, nil
}

// settleRuntime returns containerd's socket, or nothing for the built-in runtime.
func settleRuntime(name, given string, kept datadir.Settings) (socket string, err error) {
	if given == "" {
		return kept.Containerd, nil
	}
	if given != builtIn {
		path := strings.TrimPrefix(given, "unix://")
		if path == "" || strings.Contains(path, "://") {
			return "", fmt.Errorf("%s %q is neither %s nor the path of a socket, such as /run/containerd/containerd.sock", name, given, builtIn)
		}
		if socket, err = filepath.Abs(path); err != nil {
			return "", err
		}
	}
	if kept.NodeUp && socket != kept.Containerd {
		return "", fmt.Errorf(`%s is %s, but this cluster may still have containers in the runtime %s: stop them with "wherry down" first`, name, given, cmp.Or(kept.Containerd, builtIn))
	}
	return socket, nil
}

func settleRange(name, given string, kept netip.Prefix, kind config.Range) (netip.Prefix, error) {
	if given == "" {
		return cmp.Or(kept, kind.Usual), nil
	}
	asked, err := kind.Parse(name, given)
	if err == nil && kept.IsValid() && asked != kept {
		err = fmt.Errorf("%s is %s, but this cluster was made with %s and keeps it: leave it out, or use another --data-dir", name, asked, kept)
	}
	return asked, err
}

// hostNodeName is the host's name, made fit to name a Node and to be a label's value.
func hostNodeName() string {
	host, _ := os.Hostname() // with none, the node gets the last resort below
	name := strings.ReplaceAll(strings.ToLower(host), "_", "-")
	if len(name) > validation.LabelValueMaxLength {
		name, _, _ = strings.Cut(name, ".")
	}
	if len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0 {
		return "wherry"
	}
	return name
}

func listen(ctx context.Context, name, address string) (net.Listener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("%s %q is not an address and a port, such as 127.0.0.1:6443", name, address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("the API's address %s is already in use: stop what listens there (ss -ltnp shows it), or choose another port with %s", address, name)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s %s is not an address of this machine: name 0.0.0.0 to listen on whichever it has", name, address)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("listening on %s needs root: choose a port above 1023 with %s", address, name)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return listener, nil
}
