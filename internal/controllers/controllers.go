// Package controllers runs the planners, each on a loop of its own and under its own identity.
package controllers

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide"
	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/balance"
	"github.com/wherry-io/wherry/internal/decide/extend"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/decide/signing"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
)

// wideWorkers is for planners that make one write for each of many keys. Writes in flight together
// share a disk flush.
const wideWorkers = 32

// Config is what the controllers need from the server.
type Config struct {
	Source *live.Source
	// Admin may create the roles that the planners run under.
	Admin *rest.Config
	// As makes clients that act as a user.
	As func(user.Info) *rest.Config
	// System describes the objects that every cluster has. Its planners are filled in here.
	System    system.Config
	Chosen    config.Controllers
	Scheduler config.Scheduler
	Router    config.Router
	// Authority and SignToken make the credentials that planners hand out.
	Authority *pki.Authority
	SignToken accounts.Sign
	// Standby is for a server that does not lead. Run then only follows what the planners read, makes the
	// objects that are missing, and returns.
	Standby bool
}

// Run runs the chosen controllers until ctx ends. It calls started once they have their permissions.
func Run(ctx context.Context, config Config, started func()) error {
	scheduler, err := newScheduler(config.Scheduler)
	if err != nil {
		return err
	}
	services, err := serviceAuthority(config.Authority)
	if err != nil {
		return err
	}
	config.System.Router = routes.Settings{Placement: config.Router.Rule(), Domain: config.Router.Domain, ServiceCA: string(services.PEM())}
	planners, err := choose(everyPlanner(config, services, scheduler), config.Chosen)
	if err != nil {
		return err
	}
	var onDemand []plan.Planner
	for _, planner := range planners {
		if planner.OnDemand {
			onDemand = append(onDemand, planner)
			loop.Follow(planner, config.Source)
		} else {
			config.System.Planners = append(config.System.Planners, planner)
		}
	}
	objects := system.New(config.System)

	admin, err := client.New(config.Admin)
	if err != nil {
		return err
	}
	if config.Standby {
		standBy(ctx, config, objects, admin, started)
		return nil
	}
	clients := map[string]*client.Client{}
	for _, planner := range config.System.Planners {
		if clients[planner.Name], err = clientFor(config, planner, planner.Name == scheduler.Name); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	keeper := loop.New(objects.Planner(), config.Source, admin)
	keeper.Workers = wideWorkers
	keeper.Wake(objects.Keys()...)
	running.Go(func() { keeper.Run(ctx) })

	var loops []*loop.Loop
	for _, planner := range config.System.Planners {
		if planner.Name == rootCauseRole().Name {
			continue
		}
		l := loop.New(planner, config.Source, clients[planner.Name])
		if planner.Name == scheduler.Name {
			l.Workers = wideWorkers
		}
		loops = append(loops, l)
	}
	if registry := config.System.Registry; registry != nil {
		l := loop.New(registry.Planner(), config.Source, admin)
		l.Wake(streams.RegistryService())
		loops = append(loops, l)
	}
	// This comes after the loops, which follow the kinds that they need whole.
	config.Source.FollowEverything()

	// Should ctx end first, the loops return at once, and release their queues in doing so.
	present := config.Source.Until(ctx, objects.Present) == nil
	for _, l := range loops {
		running.Go(func() { l.Run(ctx) })
	}
	for _, planner := range onDemand {
		running.Go(func() {
			if err := runOnDemand(ctx, config, planner, admin); err != nil {
				klog.ErrorS(err, "Could not start a controller", "name", planner.Name)
			}
		})
	}
	if role := rootCauseRole(); present && clients[role.Name] != nil {
		running.Go(func() { tellRootCauses(ctx, config.Source, config.As(system.Identity(role)), clients[role.Name]) })
	}
	if present {
		started()
	}
	<-ctx.Done()
	return nil
}

func everyPlanner(config Config, services *pki.Authority, scheduler plan.Planner) []plan.Planner {
	return slices.Concat(decide.Planners(), nodePlanners(config), decide.Observers(), credentialPlanners(config), projectPlanners(services),
		[]plan.Planner{authz.Aggregation(), extend.Roles(), scheduler, rootCauseRole()})
}

// credentialPlanners are those that hand out tokens and certificates.
func credentialPlanners(config Config) []plan.Planner {
	root := config.Authority.PEM()
	return []plan.Planner{
		accounts.RootCA(root), accounts.TokenSecrets(root, config.SignToken),
		signing.Approver(), signing.Signer(config.Authority.Sign), signing.Cleaner(),
	}
}

// nodePlanners are left out of a control plane alone, whose nodes may be a test's inventions.
func nodePlanners(config Config) []plan.Planner {
	if !config.System.API.Addr().IsValid() {
		return nil
	}
	return []plan.Planner{balance.Planner(config.System.API.Port())}
}

func clientFor(config Config, planner plan.Planner, schedules bool) (*client.Client, error) {
	api := config.As(system.Identity(planner))
	// The user agent names the field manager, and tools leave out the fields of managers they know.
	api.UserAgent = "kube-controller-manager"
	if schedules {
		api.UserAgent = "kube-scheduler"
	}
	return client.New(api)
}
