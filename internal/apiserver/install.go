package apiserver

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/wherry-io/wherry/internal/apiserver/rollouts"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// routes is all that is served, by version and then by path.
type routes struct {
	order     []schema.GroupVersion
	byVersion map[schema.GroupVersion]map[string]rest.Storage
	// yielding is what install found in the versions that definitions can add to.
	yielding map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery
}

func (r *routes) add(version schema.GroupVersion, paths map[string]rest.Storage) {
	if !slices.Contains(r.order, version) {
		r.order = append(r.order, version)
		r.byVersion[version] = map[string]rest.Storage{}
	}
	maps.Copy(r.byVersion[version], paths)
}

// install serves the routes and lists them in discovery. The library's InstallAPIGroups does the
// same, but builds the schema of every kind first.
func install(server *genericserver.GenericAPIServer, config *genericserver.Config, served *routes, plainGroups http.HandlerFunc) error {
	shared := sharedTypes()
	groups := map[string]*metav1.APIGroup{}
	served.yielding = map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery{}
	for _, version := range served.order {
		root, manager := genericserver.APIGroupPrefix, server.AggregatedDiscoveryGroupManager
		if version.Group == "" {
			root, manager = genericserver.DefaultLegacyAPIPrefix, server.AggregatedLegacyDiscoveryGroupManager
		}
		resources, _, err := (&endpoints.APIGroupVersion{
			Storage: served.byVersion[version], Root: root, GroupVersion: version,
			OptionsExternalVersion: &corev1.SchemeGroupVersion,
			Serializer:             shared.codecs, ParameterCodec: runtime.NewParameterCodec(shared.scheme),
			Typer: shared.scheme, Creater: shared.scheme, Convertor: shared.scheme, Defaulter: shared.scheme,
			ConvertabilityChecker: shared.scheme, UnsafeConvertor: runtime.UnsafeObjectConvertor(shared.scheme),
			Namer: meta.NewAccessor(), TypeConverter: shared.models,
			EquivalentResourceRegistry: config.EquivalentResourceRegistry,
			Authorizer:                 config.Authorization.Authorizer, Admit: config.AdmissionControl,
			MinRequestTimeout:   time.Duration(config.MinRequestTimeout) * time.Second,
			MaxRequestBodyBytes: config.MaxRequestBodyBytes,
		}).InstallREST(server.Handler.GoRestfulContainer)
		if err != nil {
			return fmt.Errorf("serving %s: %w", version, err)
		}
		if openshift.IsGroup(version.Group) {
			served.yielding[version] = resources
		}
		manager.AddGroupVersion(version.Group, apidiscoveryv2.APIVersionDiscovery{
			Version: version.Version, Resources: resources, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent,
		})

		listed := metav1.GroupVersionForDiscovery{GroupVersion: version.String(), Version: version.Version}
		if groups[version.Group] == nil {
			groups[version.Group] = &metav1.APIGroup{Name: version.Group, PreferredVersion: listed}
		}
		groups[version.Group].Versions = append(groups[version.Group].Versions, listed)
	}

	container := server.Handler.GoRestfulContainer
	rollouts.Undeprecate(container)
	for _, version := range served.order {
		if group := groups[version.Group]; version.Group != "" && version.Version == group.PreferredVersion.Version {
			container.Add(discovery.NewAPIGroupHandler(shared.codecs, *group).WebService())
		}
	}
	named := server.AggregatedDiscoveryGroupManager
	container.Add(aggregated.WrapAggregatedDiscoveryToHandler(plainGroups, named, named).GenerateWebService("/apis", metav1.APIGroupList{}))
	core := discovery.NewLegacyRootAPIHandler(config.DiscoveryAddresses, shared.codecs, genericserver.DefaultLegacyAPIPrefix)
	legacy := server.AggregatedLegacyDiscoveryGroupManager
	container.Add(aggregated.WrapAggregatedDiscoveryToHandler(core, legacy, legacy).GenerateWebService("/api", metav1.APIVersions{}))
	return nil
}
