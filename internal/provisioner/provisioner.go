//go:build linux

// Package provisioner serves the claims that ask this node for a volume on its own disk. Package provision decides.
package provisioner

import (
	"context"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/provision"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/volume/disks"
)

// Config is one node's provisioner.
type Config struct {
	NodeName string
	Disks    *disks.Store
	// Client and Source act as the node.
	Client *client.Client
	Source *live.Source
}

// Run serves claims until ctx ends.
func Run(ctx context.Context, c Config) {
	l := loop.New(plan.Planner{
		Name: storage.LocalDriver, Reads: provision.Reads(),
		Plan: func(v view.View, key view.Key, now time.Time) plan.Plan {
			step := provision.Decide(v, c.NodeName, key.Name, now)
			if step.Confirm && c.Disks.Has(step.Handle) {
				step = provision.Decide(live.NewDirect(ctx, c.Client, v), c.NodeName, key.Name, now)
			}
			return step.Then(c.work(ctx, step))
		},
	}, c.Source, c.Client)
	// What cannot be tidied must not keep the node from its pods.
	if err := c.Disks.Sweep(); err != nil {
		klog.FromContext(ctx).Error(err, "A half-made or half-deleted volume stays")
	}
	handles, err := c.Disks.Handles()
	if err != nil {
		klog.FromContext(ctx).Error(err, "The node's volumes could not be listed")
	}
	for _, handle := range handles {
		l.Wake(core.PersistentVolume.Key("", handle))
	}
	l.Run(ctx)
}

func (c Config) work(ctx context.Context, step provision.Step) (made provision.Made, err error) {
	switch step.Verb {
	case provision.Make:
		return c.Disks.Make(ctx, step.Handle, step.Order)
	case provision.Grow:
		// A growth that keeps failing must not keep a change of policy from being noted.
		if err = c.Disks.Keep(step.Handle, step.Order.Retain); err == nil {
			err = c.Disks.Grow(ctx, step.Handle, step.Order.Bytes)
		}
	case provision.Keep:
		err = c.Disks.Keep(step.Handle, step.Order.Retain)
	case provision.Discard:
		if err = c.Disks.Discard(step.Handle); err == nil && c.Disks.Has(step.Handle) {
			klog.FromContext(ctx).Info("No PersistentVolume has this name. Its data stays until it is deleted by hand", "folder", filepath.Join(c.Disks.Dir, step.Handle))
		}
	case provision.Delete:
		err = c.Disks.Delete(step.Handle)
	}
	return made, err
}
