// Package apiserver serves the Kubernetes API for the declared kinds and for custom ones.
package apiserver

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/emicklei/go-restful/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/registry/generic"
	registryrest "k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	basecompatibility "k8s.io/component-base/compatibility"

	"github.com/wherry-io/wherry/internal/apiserver/allocate"
	"github.com/wherry-io/wherry/internal/apiserver/direct"
	"github.com/wherry-io/wherry/internal/apiserver/external"
	"github.com/wherry-io/wherry/internal/apiserver/images"
	"github.com/wherry-io/wherry/internal/apiserver/inprocess"
	"github.com/wherry-io/wherry/internal/apiserver/openapi"
	"github.com/wherry-io/wherry/internal/apiserver/pods"
	"github.com/wherry-io/wherry/internal/apiserver/proxies"
	"github.com/wherry-io/wherry/internal/apiserver/reach"
	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/apiserver/reviews"
	"github.com/wherry-io/wherry/internal/apiserver/tokens"
	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/policy"
	"github.com/wherry-io/wherry/internal/kinds/resource"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/version"
)

type Config struct {
	Storage generic.StorageDecorator
	// Store is what Storage keeps the objects in, or else Etcd is, which other servers may share.
	Store     *store.DB
	Etcd      *etcd.Client
	Authority *pki.Authority
	// Components are the checks behind `kubectl get componentstatuses`.
	Components registry.Components
	// Address is where the server says it can be reached.
	Address     string
	ServiceCIDR netip.Prefix
	// LocalNode names the node that runs in this process, if there is one.
	LocalNode string
	// ForNodes is what a machine that joins is told.
	ForNodes enrol.Cluster
	Settings config.APIServer
	Guests   Guests
	// Controllers are those that run beside the server.
	Controllers config.Controllers
	// Images is where imports look.
	Images images.Sources
}

// Server is the API. It serves in-process clients from Start on, and the network through Serve.
type Server struct {
	// Source is the view that the server decides on. Components in its process share it.
	Source *live.Source
	Tokens *tokens.Tokens

	config     Config
	operation  operation
	own        *client.Client
	generic    *genericserver.GenericAPIServer
	custom     customServer
	resources  map[kind.Kind]*registry.Resource
	nodes      *pods.Nodes
	extensions extensions
	direct     direct.Routes
	shadows    shadows
	reviewer   *reviews.Reviewer
	outside    external.Parties
	admission  admissionControl
	stop       context.CancelFunc
}

// Start builds a server, and returns once it can authorize requests. Close it.
func Start(ctx context.Context, config Config) (*Server, error) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Server{config: config, resources: map[kind.Kind]*registry.Resource{}, stop: stop}
	var err error
	if s.outside, err = external.Load(running, config.Settings, tokens.Issuer); err == nil {
		err = s.openOperation(ctx, running)
	}
	if err == nil {
		err = s.build(ctx)
	}
	if err == nil {
		err = s.run(ctx, running)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// ClientConfig makes in-process clients that act as identity.
func (s *Server) ClientConfig(identity user.Info) *rest.Config {
	return inprocess.Config(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		s.generic.Handler.ServeHTTP(w, request)
	}), identity)
}

// OwnConfig makes in-process clients that may do anything.
func (s *Server) OwnConfig() *rest.Config {
	config := s.ClientConfig(&user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}})
	config.UserAgent = "kube-apiserver"
	return config
}

func (s *Server) Close() {
	s.stop()
	s.admission.running.Wait()
	s.extensions.aggregator.Wait()
	s.operation.close()
	if s.Source != nil {
		s.Source.Close()
	}
	if s.custom.CustomResourceDefinitions != nil {
		s.custom.Informers.Shutdown()
		s.custom.GenericAPIServer.Destroy()
	}
	if s.nodes != nil {
		s.nodes.Close()
	}
	for _, resource := range s.resources {
		resource.Destroy()
	}
}

func (s *Server) build(ctx context.Context) error {
	var err error
	if s.own, err = client.New(s.OwnConfig()); err != nil {
		return err
	}
	s.Source = live.New(s.own)
	config := s.genericConfig()
	if err := s.guard(config); err != nil {
		return err
	}
	served, err := s.routes(ctx, config)
	if err != nil {
		return err
	}
	s.serveIdentity(served)
	s.serveOpenShift(served)
	s.buildAdmission(config.Authorization.Authorizer)
	config.AdmissionControl = s.admission.Chain
	s.serveDirectly(config, served)
	s.extend(config, served.order)
	s.letNodesJoin(config)
	completed := config.Complete(nil)
	if s.custom, err = newCustomServer(*config, s.config.Storage, reach.NewServices(s.Source), s.config.Etcd == nil); err != nil {
		return err
	}
	if s.generic, err = completed.New("wherry", s.custom.GenericAPIServer); err != nil {
		return err
	}
	if err := install(s.generic, config, served, s.serveGroups); err != nil {
		return err
	}
	s.shadows.builtIn = served.yielding
	documents := &openapi.Handler{Models: sharedTypes().models, Definitions: s.custom.definitions, Aggregated: &s.extensions.aggregator, Services: func() []*restful.WebService {
		// The first of the custom server's is /version, which both have.
		return slices.Concat(s.generic.Handler.GoRestfulContainer.RegisteredWebServices(),
			s.custom.GenericAPIServer.Handler.GoRestfulContainer.RegisteredWebServices()[1:])
	}}
	mux := s.generic.Handler.NonGoRestfulMux
	mux.Handle("/openapi/v2", documents)
	mux.Handle("/openapi/v3", documents)
	mux.HandlePrefix("/openapi/v3/", documents)
	mux.HandleFunc(backup.SnapshotPath, s.serveSnapshot)
	return s.Tokens.Publish(mux)
}

func (s *Server) genericConfig() *genericserver.Config {
	config := genericserver.NewConfig(sharedTypes().codecs.CodecFactory)
	config.ExternalAddress = s.config.Address
	config.EffectiveVersion = reportedVersion{compatibility.DefaultBuildEffectiveVersion()}
	config.LoopbackClientConfig = s.OwnConfig()
	config.EquivalentResourceRegistry = equivalentResources()
	config.AggregatedDiscoveryGroupManager = aggregated.NewResourceManager("apis")
	config.LongRunningFunc = filters.BasicLongRunningRequestCheck(sets.NewString("watch", "proxy"), sets.NewString("attach", "exec", "proxy", "log", "portforward"))
	config.SkipOpenAPIInstallation, config.EnableDiscovery = true, false
	config.BuildHandlerChainFunc = withFilters
	s.configureOperation(config)
	return config
}

// routes makes the storage of each declared kind, and adds what only the server can do.
func (s *Server) routes(ctx context.Context, config *genericserver.Config) (*routes, error) {
	shared := sharedTypes()
	served := &routes{byVersion: map[schema.GroupVersion]map[string]registryrest.Storage{}}
	for _, k := range kinds.All {
		groupVersion := k.Resource().GroupVersion()
		resource, err := registry.New(k, shared.scheme, asProtobuf(s.config.Storage, shared.codecs.CodecFactory, groupVersion))
		if err != nil {
			return nil, fmt.Errorf("storing %s: %w", k.Resource().Plural, err)
		}
		s.resources[k] = resource
		served.add(groupVersion, resource.Routes(shared.scheme))
	}
	for _, alias := range kinds.Aliases {
		served.add(alias.Resource().GroupVersion(), s.resources[alias.Of()].As(alias, shared.scheme).Routes(shared.scheme))
	}

	services, err := allocate.ForServices(ctx, s.resources[core.Service], s.config.ServiceCIDR)
	if err != nil {
		return nil, err
	}
	services.View = s.Source
	s.resources[core.Service].Allocate = services.Allocate
	s.resources[resource.ResourceClaim].Allocate = s.grantAdminAccess
	s.resources[resource.ResourceClaimTemplate].Allocate = s.grantAdminAccess
	served.add(corev1.SchemeGroupVersion, map[string]registryrest.Storage{core.ComponentStatus.Resource().Plural: s.config.Components})

	credentials := pki.Renewing(func() (pki.Pair, error) { return s.config.Authority.Client("kube-apiserver-kubelet-client") })
	s.nodes = pods.NewNodes(s.resources[core.Node], s.config.LocalNode,
		&tls.Config{MinVersion: tls.VersionTLS12, RootCAs: s.config.Authority.Pool(), GetClientCertificate: credentials.GetClientCertificate})
	served.add(corev1.SchemeGroupVersion, pods.Routes(s.resources[core.Pod], s.resources[policy.PodDisruptionBudget], s.nodes, permitWith(config.Authorization.Authorizer)))
	served.add(corev1.SchemeGroupVersion, proxies.Proxies{
		Pods: s.resources[core.Pod], Services: s.resources[core.Service], Nodes: s.resources[core.Node],
		View: s.Source, Agents: s.nodes, Permit: permitWith(config.Authorization.Authorizer),
	}.Routes())
	return served, nil
}

func (s *Server) run(ctx, running context.Context) error {
	s.generic.PrepareRun()
	// This comes before the first watch, which may be of one of OpenShift's kinds.
	shadowsKnown, err := s.followShadows()
	if err != nil {
		return err
	}
	s.Source.Follow(authz.Reads()...)
	s.Source.Follow(reach.Reads()...)
	s.admission.start(running)
	// The hooks poll for this informer every 100 ms, unless they find it synced at once.
	s.custom.Informers.Start(running.Done())
	if !cache.WaitFor(ctx, "", shadowsKnown) {
		return context.Cause(ctx)
	}
	s.generic.RunPostStartHooks(running)
	if err := s.startAggregator(ctx, running); err != nil {
		return err
	}
	return s.Source.Sync(ctx, authz.Reads()...)
}

// reportedVersion fills in what Kubernetes sets when it is linked.
type reportedVersion struct {
	basecompatibility.EffectiveVersion
}

func (v reportedVersion) Info() *apimachineryversion.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion, info.GitCommit, info.GitTreeState = version.Kubernetes, "", ""
	return info
}
