package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"

	definitions "github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// shadows lets a CustomResourceDefinition stand beside one of OpenShift's built-in kinds, or take its place.
// People install those definitions on clusters that are not OpenShift, and their objects must stay within reach.
type shadows struct {
	mu sync.Mutex
	// builtIn is what each version lists with no definition.
	builtIn map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery
	// defined holds what definitions add to a version.
	defined map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery
	// era ends when a resource changes hands, and with it the watches of these groups.
	era    context.Context
	endEra context.CancelFunc
}

// followShadows comes before the definitions' informer starts. Its result tells when the stored ones are known.
func (s *Server) followShadows() (cache.DoneChecker, error) {
	s.shadows.era, s.shadows.endEra = context.WithCancel(context.Background())
	changed := func(obj any) {
		if definition, known := obj.(*apiextensionsv1.CustomResourceDefinition); !known || openshift.IsGroup(definition.Spec.Group) {
			s.recountShadows()
		}
	}
	registration, err := s.custom.Informers.Apiextensions().V1().CustomResourceDefinitions().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: changed, UpdateFunc: func(_, obj any) { changed(obj) }, DeleteFunc: changed,
	})
	if err != nil {
		return nil, err
	}
	return registration.HasSyncedChecker(), nil
}

func (s *Server) recountShadows() {
	all, _ := s.custom.definitions() // a list from memory does not fail
	slices.SortFunc(all, func(a, b *apiextensionsv1.CustomResourceDefinition) int { return strings.Compare(a.Name, b.Name) })
	s.shadows.mu.Lock()
	defer s.shadows.mu.Unlock()
	before := s.shadows.defined
	s.shadows.defined = map[schema.GroupVersion][]apidiscoveryv2.APIResourceDiscovery{}
	for version := range s.shadows.builtIn {
		for _, definition := range all {
			if definition.Spec.Group == version.Group && slices.Contains(definitions.ServedVersions(definition), version.Version) {
				s.shadows.defined[version] = append(s.shadows.defined[version], listingOf(definition, version))
			}
		}
		if len(before[version]) != len(s.shadows.defined[version]) {
			s.shadows.endEra()
			s.shadows.era, s.shadows.endEra = context.WithCancel(context.Background())
		}
		s.generic.AggregatedDiscoveryGroupManager.AddGroupVersion(version.Group, s.shadows.listing(version))
	}
}

func listingOf(definition *apiextensionsv1.CustomResourceDefinition, version schema.GroupVersion) apidiscoveryv2.APIResourceDiscovery {
	names := definition.Status.AcceptedNames
	listed := apidiscoveryv2.APIResourceDiscovery{
		Resource: names.Plural, SingularResource: names.Singular, ShortNames: names.ShortNames, Categories: names.Categories,
		ResponseKind: new(metav1.GroupVersionKind(version.WithKind(names.Kind))), Scope: apidiscoveryv2.ResourceScope(definition.Spec.Scope),
		Verbs: []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"},
	}
	for _, served := range definition.Spec.Versions {
		if served.Name != version.Version || served.Subresources == nil {
			continue
		}
		verbs := []string{"get", "patch", "update"}
		if served.Subresources.Status != nil {
			listed.Subresources = append(listed.Subresources, apidiscoveryv2.APISubresourceDiscovery{Subresource: "status", ResponseKind: listed.ResponseKind, Verbs: verbs})
		}
		if served.Subresources.Scale != nil {
			scale := &metav1.GroupVersionKind{Group: "autoscaling", Version: "v1", Kind: "Scale"}
			listed.Subresources = append(listed.Subresources, apidiscoveryv2.APISubresourceDiscovery{Subresource: "scale", ResponseKind: scale, Verbs: verbs})
		}
	}
	return listed
}

func (s *shadows) isDefined(version schema.GroupVersion, plural string) bool {
	return slices.ContainsFunc(s.defined[version], func(r apidiscoveryv2.APIResourceDiscovery) bool { return r.Resource == plural })
}

func (s *shadows) listing(version schema.GroupVersion) apidiscoveryv2.APIVersionDiscovery {
	kept := slices.DeleteFunc(slices.Clone(s.builtIn[version]), func(r apidiscoveryv2.APIResourceDiscovery) bool { return s.isDefined(version, r.Resource) })
	return apidiscoveryv2.APIVersionDiscovery{Version: version.Version, Resources: append(kept, s.defined[version]...), Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
}

// shadowHandler serves a request to a built-in version of OpenShift's, given the handler of the built-in kinds.
func (s *Server) shadowHandler(version schema.GroupVersion, own http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		s.shadows.mu.Lock()
		handler, era := own, s.shadows.era
		if s.shadows.isDefined(version, info.Resource) {
			handler = s.custom.GenericAPIServer.Handler.NonGoRestfulMux
		} else if !info.IsResourceRequest && len(s.shadows.defined[version]) > 0 {
			handler = s.plainListing(version, s.shadows.listing(version))
		}
		s.shadows.mu.Unlock()
		if info.Verb == "watch" {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(era, cancel)()
			r = r.WithContext(ctx)
		}
		handler.ServeHTTP(w, r)
	})
}

func (s *Server) plainListing(version schema.GroupVersion, listing apidiscoveryv2.APIVersionDiscovery) http.Handler {
	_, byVersion, _ := clientdiscovery.SplitGroupsAndResources(apidiscoveryv2.APIGroupDiscoveryList{Items: []apidiscoveryv2.APIGroupDiscovery{{
		ObjectMeta: metav1.ObjectMeta{Name: version.Group}, Versions: []apidiscoveryv2.APIVersionDiscovery{listing},
	}}})
	return discovery.NewAPIVersionHandler(s.generic.Serializer, version, discovery.APIResourceListerFunc(func() []metav1.APIResource { return byVersion[version].APIResources }))
}

// noHiding refuses a definition that would hide objects of a built-in kind.
type noHiding struct {
	*admission.Handler
	server *Server
}

func (n noHiding) Validate(ctx context.Context, attributes admission.Attributes, _ admission.ObjectInterfaces) error {
	definition, is := attributes.GetObject().(*apiextensions.CustomResourceDefinition)
	if !is || attributes.GetSubresource() != "" {
		return nil
	}
	for _, k := range openshift.Stored {
		resource := k.Resource()
		if definition.Name != resource.GroupResource().String() || !apiextensions.HasServedCRDVersion(definition, resource.Version) {
			continue
		}
		stored, err := n.server.resources[k].ReadAll(ctx)
		if err != nil {
			return err
		}
		if count := meta.LenList(stored); count > 0 {
			return admission.NewForbidden(attributes, fmt.Errorf("wherry serves %s itself, and this definition would hide the %d that it has: leave it out, or delete those first", resource.Plural, count))
		}
	}
	return nil
}
