package apiserver

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	genericserver "k8s.io/apiserver/pkg/server"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/wherry-io/wherry/internal/apiserver/aggregate"
	"github.com/wherry-io/wherry/internal/apiserver/metrics"
	"github.com/wherry-io/wherry/internal/apiserver/projects"
	"github.com/wherry-io/wherry/internal/apiserver/reach"
	"github.com/wherry-io/wherry/internal/decide/extend"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/pki"
)

// extensions joins built-in, custom and aggregated versions into one API.
type extensions struct {
	builtIn    []schema.GroupVersion
	aggregator aggregate.Aggregator
	metrics    metrics.API
	// proxyAuthority is apart from the cluster's, so that no user's certificate can pass for the proxy's.
	proxyAuthority func() (*pki.Authority, error)
}

// extend has the server that config builds look for an extension before it looks among its own routes.
func (s *Server) extend(config *genericserver.Config, builtIn []schema.GroupVersion) {
	s.extensions.builtIn = append(slices.Clone(builtIn), apiextensions.Definition.Resource().GroupVersion())
	for _, version := range s.extensions.builtIn {
		spec := extend.BuiltInAPI(version).Spec
		config.AggregatedDiscoveryGroupManager.SetGroupVersionPriority(metav1.GroupVersion(version), int(spec.GroupPriorityMinimum), int(spec.VersionPriority))
	}
	s.extensions.proxyAuthority = sync.OnceValues(func() (*pki.Authority, error) { return s.config.Authority.Derive("wherry-front-proxy-ca") })
	filters := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(own http.Handler, config *genericserver.Config) http.Handler {
		own = s.direct.Before(own)
		return filters(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			cmp.Or(s.extensionFor(request, own), own).ServeHTTP(w, request)
		}), config)
	}
}

// extensionFor returns nil for a request that is the server's own.
func (s *Server) extensionFor(request *http.Request, own http.Handler) http.Handler {
	if remote := s.extensions.aggregator.HandlerFor(request.URL.Path); remote != nil {
		return remote
	}
	version := aggregate.VersionOf(request.URL.Path)
	if measured := s.extensions.metrics.HandlerFor(version); measured != nil {
		return measured
	}
	switch {
	case request.Method == http.MethodPost && request.URL.Path == projects.ReviewPath:
		return projects.Review(authorizer.AuthorizerFunc(s.authorize))
	case s.shadows.builtIn[version] != nil:
		return s.shadowHandler(version, own)
	case version.Group == "" || slices.Contains(s.extensions.builtIn, version):
		return nil
	case version.Version == "" && request.Method == http.MethodGet:
		return s.groupHandler(version.Group)
	}
	// A built-in group would keep its other versions from reaching the custom server.
	return s.custom.GenericAPIServer.Handler.NonGoRestfulMux
}

// startAggregator returns once requests for aggregated APIs are told apart.
func (s *Server) startAggregator(ctx, running context.Context) error {
	reads := append(reach.Reads(), apiregistration.APIService.Resource())
	s.Source.Follow(reads...)
	if err := s.Source.Sync(ctx, reads...); err != nil {
		return err
	}
	s.extensions.aggregator.Start(running, aggregate.Config{
		Source: s.Source, Client: s.own, Discovery: s.generic.AggregatedDiscoveryGroupManager, Codecs: sharedTypes().codecs,
		BuiltIn: s.extensions.builtIn, Certificate: pki.Renewing(s.extensions.proxyCertificate),
	})
	if s.config.LocalNode != "" {
		s.extensions.metrics.Start(s.Source, s.nodes, s.generic.AggregatedDiscoveryGroupManager)
	}
	return nil
}

func (e *extensions) proxyCertificate() (pki.Pair, error) {
	authority, err := e.proxyAuthority()
	if err != nil {
		return pki.Pair{}, err
	}
	return authority.Client(extend.ProxyUser)
}

// Publish keeps the local APIServices, and the ConfigMap that aggregated servers read, until ctx ends.
// Nothing in this process needs them, so a start need not wait.
func (s *Server) Publish(ctx context.Context) error {
	proxy, err := s.extensions.proxyAuthority()
	if err != nil {
		return err
	}
	trust := loop.New(extend.Trust(s.config.Authority.PEM(), proxy.PEM()), s.Source, s.own)
	trust.Wake(extend.TrustKey)
	local := loop.New(extend.LocalAPIs(s.extensions.builtIn), s.Source, s.own)
	// One at a time leaves the processors to the first clients.
	local.Workers = 1
	for _, version := range s.extensions.builtIn {
		local.Wake(extend.APIKey(version))
	}
	var running sync.WaitGroup
	running.Go(func() { trust.Run(ctx) })
	running.Go(func() { local.Run(ctx) })
	running.Wait()
	return nil
}

// groups lists every group under /apis, in the order of aggregated discovery.
func (s *Server) groups() ([]metav1.APIGroup, error) {
	definitions, err := s.custom.definitions()
	if err != nil {
		return nil, err
	}
	apis := append(s.extensions.aggregator.APIs(), s.extensions.metrics.APIs()...)
	for _, version := range s.extensions.builtIn {
		apis = append(apis, extend.BuiltInAPI(version))
	}
	for _, definition := range definitions {
		for _, version := range apiextensions.ServedVersions(definition) {
			apis = append(apis, extend.CustomAPI(schema.GroupVersion{Group: definition.Spec.Group, Version: version}))
		}
	}

	seen, priorities, byGroup := map[string]bool{}, map[string]int32{}, map[string][]*apiregistrationv1.APIService{}
	for _, api := range apis {
		if group := api.Spec.Group; group != "" && !seen[api.Name] {
			seen[api.Name], byGroup[group] = true, append(byGroup[group], api)
			priorities[group] = max(priorities[group], api.Spec.GroupPriorityMinimum)
		}
	}
	var groups []metav1.APIGroup
	for name, versions := range byGroup {
		group := metav1.APIGroup{Name: name}
		for _, api := range slices.SortedFunc(slices.Values(versions), extend.CompareVersions) {
			group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + api.Spec.Version, Version: api.Spec.Version})
		}
		group.PreferredVersion = group.Versions[0]
		groups = append(groups, group)
	}
	slices.SortFunc(groups, func(a, b metav1.APIGroup) int {
		return cmp.Or(cmp.Compare(priorities[b.Name], priorities[a.Name]), strings.Compare(a.Name, b.Name))
	})
	return groups, nil
}

// serveGroups serves /apis in the older, unaggregated form, which many clients still ask for.
func (s *Server) serveGroups(w http.ResponseWriter, request *http.Request) {
	groups, err := s.groups()
	if err != nil {
		responsewriters.ErrorNegotiated(apierrors.NewInternalError(err), s.generic.Serializer, schema.GroupVersion{}, w, request)
		return
	}
	responsewriters.WriteObjectNegotiated(s.generic.Serializer, negotiation.DefaultEndpointRestrictions, schema.GroupVersion{},
		w, request, http.StatusOK, &metav1.APIGroupList{Groups: groups}, false)
}

// groupHandler serves /apis/NAME. It is nil if there is no such group.
func (s *Server) groupHandler(name string) http.Handler {
	groups, _ := s.groups() // without the list, the group is left to the server's own routes
	if i := slices.IndexFunc(groups, func(group metav1.APIGroup) bool { return group.Name == name }); i >= 0 {
		return discovery.NewAPIGroupHandler(s.generic.Serializer, groups[i])
	}
	return nil
}
