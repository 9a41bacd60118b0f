package controllers

import (
	"context"
	"sync"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
)

// runOnDemand gives a planner its role and its loop when it first has something to plan.
func runOnDemand(ctx context.Context, config Config, planner plan.Planner, admin *client.Client) error {
	if !awaitDemand(ctx, config.Source, planner) {
		return nil
	}
	own, err := clientFor(config, planner, false)
	if err != nil {
		return err
	}
	access := system.AccessOf(planner)
	keeper := loop.New(access.Planner(), config.Source, admin)
	keeper.Wake(access.Keys()...)
	var keeping sync.WaitGroup
	defer keeping.Wait()
	keeping.Go(func() { keeper.Run(ctx) })
	if config.Source.Until(ctx, access.Present) == nil {
		loop.New(planner, config.Source, own).Run(ctx)
	}
	return nil
}

// awaitDemand returns true once a change would wake the planner, and false if ctx ends first.
func awaitDemand(ctx context.Context, source *live.Source, planner plan.Planner) bool {
	if source.Sync(ctx, loop.Named(planner)...) != nil {
		return false
	}
	demand, woken := context.WithCancel(ctx)
	defer woken()
	for _, read := range planner.Reads {
		if read.Wakes != nil {
			defer source.Subscribe(read.Resource, func(change plan.Change) {
				if demand.Err() == nil && len(read.Wakes(source, change)) > 0 {
					woken()
				}
			})()
		}
	}
	<-demand.Done()
	return ctx.Err() == nil
}
