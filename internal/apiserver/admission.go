package apiserver

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	plugins "github.com/wherry-io/wherry/internal/apiserver/admission"
	"github.com/wherry-io/wherry/internal/apiserver/admission/configured"
	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

// admissionControl is the chain of plugins, and what runs beside it.
type admissionControl struct {
	*plugins.Chain
	current    *plugins.Current
	configured *configured.Plugins
	running    sync.WaitGroup
}

// buildAdmission has the one ordered list of admission plugins.
func (s *Server) buildAdmission(decide authorizer.Authorizer) {
	a := &s.admission
	a.current = plugins.NewCurrent(s.Source, s.own)
	for _, k := range slices.Concat(admit.Reads(), configured.Reads()) {
		a.current.Track(k.Resource(), s.resources[k])
	}
	a.current.Track(core.ResourceQuota.Resource(), s.resources[core.ResourceQuota])
	a.configured = configured.New(configured.Server{
		Source: s.Source, Client: s.own, Config: s.OwnConfig(), Authorizer: decide,
		BuiltIn: sharedTypes().scheme.Recognizes, Types: sharedTypes().models,
	})
	direct := func(ctx context.Context) view.View { return a.current.Direct(ctx) }
	a.Chain = plugins.NewChain(a.current,
		plugins.NewNamespaces(s.resources[core.Namespace]),
		plugins.NewNodeRestriction(direct, decide),
		plugins.NewRules(a.current, s.config.Controllers.Runs),
		noHiding{admission.NewHandler(admission.Create, admission.Update), s},
		plugins.NewSigners(decide),
		plugins.NewGrants(s.Source, direct, decide),
		a.configured.MutatingPolicies(),
		a.configured.MutatingWebhooks(),
		a.configured.ValidatingPolicies(),
		a.configured.ValidatingWebhooks(),
		plugins.NewQuota(a.current),
	)
}

// start comes before anything writes. Writes wait until the kinds that hold policy have been listed.
func (a *admissionControl) start(ctx context.Context) {
	a.current.Follow(slices.Concat(a.current.Tracked(), quota.Reads())...)
	a.running.Go(func() { a.configured.CheckTypes(ctx) })
}

// Obstructed ends, with the refusal as its cause, when a webhook or an admission policy first turns a request down.
func (s *Server) Obstructed() context.Context { return s.admission.configured.Refused }
