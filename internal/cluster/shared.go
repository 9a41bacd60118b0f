package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/controllers"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// This file has what a cluster does only as one of the servers on an etcd.

// catchUpLimit keeps a kind that cannot be listed from leaving the cluster with no controllers.
const catchUpLimit = 15 * time.Second

// Shared makes a cluster one of the servers on an etcd.
type Shared struct {
	// Etcd holds the cluster. The caller closes it, afterwards.
	Etcd *etcd.Client
	// ID is one that no other running server has. A server that comes back under its old one need not wait for that to be counted out.
	ID string
}

// enter makes this server one of the live ones, until the cluster stops.
func (c *Cluster) enter() (err error) {
	self := etcd.Server{ID: c.config.Shared.ID, Loopback: addressesOf(c.config).listening.Addr().IsLoopback()}
	if c.config.Node != nil {
		self.Node = c.config.Node.Name
	}
	if self.Encrypts, self.Decrypts, err = encryption.KeyNames(c.config.Settings.APIServer.EncryptionFile); err != nil {
		return err
	}
	c.presence, err = c.config.Shared.Etcd.Enter(c.ctx, self, func(other etcd.Server) error { return clash(self, other) })
	if err == nil {
		c.run(c.presence.Keep)
	}
	return err
}

// serveShared has clients sent to this server, once it serves them.
func (c *Cluster) serveShared(a addresses) error {
	if err := c.serve(a); err != nil {
		return err
	}
	return c.presence.Announce(c.ctx, a.advertise(c.config.HostAddress))
}

// clash returns why two servers cannot run at once.
func clash(self, other etcd.Server) error {
	if self.Node != "" && self.Node == other.Node {
		return fmt.Errorf("the server %s already runs the node %s: give this one another name with node.name in the configuration", other.ID, self.Node)
	}
	if self.Node != "" && other.Node != "" && (self.Loopback || other.Loopback) {
		return fmt.Errorf("this server and the server %s each run a node, so both must listen where other machines reach them: start each with --listen 0.0.0.0:6443", other.ID)
	}
	const remedy = "every server must have a key, in apiServer.encryptionFile, before any lists it first"
	for _, key := range other.Encrypts {
		if !slices.Contains(self.Decrypts, key) {
			return fmt.Errorf("the server %s stores objects with %s, and this one could not read them: %s", other.ID, key, remedy)
		}
	}
	for _, key := range self.Encrypts {
		if !slices.Contains(other.Decrypts, key) {
			return fmt.Errorf("this server would store objects with %s, and the server %s could not read them: %s", key, other.ID, remedy)
		}
	}
	return nil
}

// controlShared makes what this server needs, calls started, and then runs the controllers whenever it leads.
func (c *Cluster) controlShared(ctx context.Context, config controllers.Config, started func()) error {
	config.System.SeveralServers = true
	standby := config
	standby.Standby = true
	if err := controllers.Run(ctx, standby, started); err != nil {
		return err
	}
	return whileLeading(ctx, c.server.LeaseLock(LeaderLease, c.config.Shared.ID), func(ctx context.Context) error {
		catchingUp, cancel := context.WithTimeout(ctx, catchUpLimit)
		defer cancel()
		if err := c.server.Source.CatchUp(catchingUp); ctx.Err() != nil {
			return nil
		} else if err != nil {
			klog.ErrorS(err, "The controllers start on a view that may be behind")
		}
		parts, ctx := errgroup.WithContext(ctx)
		parts.Go(func() error { return controllers.Run(ctx, config, func() {}) })
		parts.Go(func() error { return c.server.Publish(ctx) })
		parts.Go(func() error { return c.publishLiveServers(ctx) })
		return parts.Wait()
	})
}

func (c *Cluster) publishLiveServers(ctx context.Context) error {
	return c.config.Shared.Etcd.FollowServers(ctx, func(ctx context.Context, servers []etcd.Server) error {
		var addresses []netip.AddrPort
		for _, server := range servers {
			addresses = append(addresses, server.Address)
		}
		return c.publishServers(ctx, addresses...)
	})
}
