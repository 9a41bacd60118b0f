package controllers

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// standBy leaves the view ready for a term, and the cluster with all that this server's release needs.
func standBy(ctx context.Context, config Config, objects *system.Objects, admin *client.Client, started func()) {
	keeper := loop.New(onlyCreating(objects.Planner()), config.Source, admin)
	keeper.Workers = wideWorkers
	keeper.Wake(objects.Keys()...)
	for _, planner := range config.System.Planners {
		if planner.Name != rootCauseRole().Name {
			loop.Follow(planner, config.Source)
		}
	}
	if registry := config.System.Registry; registry != nil {
		loop.Follow(registry.Planner(), config.Source)
	}
	config.Source.FollowEverything()

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { keeper.Run(ctx) })
	if config.Source.Until(ctx, objects.Present) == nil {
		started()
	}
}

// onlyCreating keeps a server that does not lead from repairing objects to its own liking, against the leader's.
func onlyCreating(planner plan.Planner) plan.Planner {
	whole := planner.Plan
	planner.Plan = func(v view.View, key view.Key, now time.Time) plan.Plan {
		p := whole(v, key, now)
		p.Writes = slices.DeleteFunc(p.Writes, func(w plan.Write) bool { return w.Verb != plan.Create })
		return p
	}
	return planner
}
