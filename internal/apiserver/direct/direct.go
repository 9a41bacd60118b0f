// Package direct serves the commonest requests, plain creates and JSON lists of built-in kinds, with less work than the
// library's handlers take. The answers are the same, and whatever is unusual about a request leaves it to the library.
package direct

import (
	"net/http"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/wherry-io/wherry/internal/view"
)

// Config is what the library's handlers are given too.
type Config struct {
	Scheme      *runtime.Scheme
	Codecs      runtime.NegotiatedSerializer
	Types       managedfields.TypeConverter
	Admission   admission.Interface
	Equivalents runtime.EquivalentResourceMapper
}

// Routes is filled before it serves. The zero value leaves everything to the library.
type Routes struct {
	Config
	byAddress map[address]func() *route
	owners    owners
}

type address struct {
	resource    schema.GroupVersionResource
	subresource string
}

type route struct {
	*Routes
	storage    rest.Storage
	namespaced bool
	scope      handlers.RequestScope
}

// Add takes on a resource, or a subresource of it to which objects of another kind are posted.
func (r *Routes) Add(of view.Resource, subresource string, kind schema.GroupVersionKind, storage rest.Storage) {
	if r.byAddress == nil {
		r.byAddress = map[address]func() *route{}
	}
	at := address{of.GroupVersion().WithResource(of.Plural), subresource}
	r.byAddress[at] = sync.OnceValue(func() *route {
		scope := handlers.RequestScope{
			Namer: handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: !of.Namespaced}, Serializer: r.Codecs,
			Creater: r.Scheme, Convertor: r.Scheme, Defaulter: r.Scheme, Typer: r.Scheme, UnsafeConvertor: runtime.UnsafeObjectConvertor(r.Scheme),
			EquivalentResourceMapper: r.Equivalents, Resource: at.resource, Subresource: subresource, Kind: kind,
			MetaGroupVersion: metav1.SchemeGroupVersion, HubGroupVersion: schema.GroupVersion{Group: kind.Group, Version: runtime.APIVersionInternal},
		}
		var ignored map[fieldpath.APIVersion]fieldpath.Filter
		if resets, has := storage.(rest.ResetFieldsStrategy); has {
			ignored = fieldpath.NewExcludeFilterSetMap(resets.GetResetFields())
		}
		var err error
		if scope.FieldManager, err = managedfields.NewDefaultFieldManager(r.Types, scope.UnsafeConvertor, r.Scheme, r.Scheme, kind, scope.HubGroupVersion, subresource, ignored); err != nil {
			return nil
		}
		return &route{r, storage, of.Namespaced, scope}
	})
}

// Before serves what it can, and gives library the rest.
func (r *Routes) Before(library http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		var serve http.HandlerFunc
		route, verb := r.routeOf(req, info), req.Method
		switch {
		case route == nil:
		case info.Verb == "create":
			serve, req = route.create(req, info)
		case info.Verb == "list":
			serve, verb = route.list(req, info), metrics.MethodList
		}
		if serve == nil {
			library.ServeHTTP(w, req)
			return
		}
		metrics.InstrumentHandlerFunc(verb, info.APIGroup, info.APIVersion, info.Resource, info.Subresource, metrics.CleanScope(info), metrics.APIServerComponent, false, "", serve)(w, req)
	})
}

func (r *Routes) routeOf(req *http.Request, info *request.RequestInfo) *route {
	find := r.byAddress[address{schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}, info.Subresource}]
	parts := 1
	if info.Subresource != "" {
		parts = 3
	}
	// A parameter of the media type asks for a table, or for metadata.
	if find == nil || len(info.Parts) != parts || info.Verb != "create" && info.Verb != "list" || strings.Contains(req.Header.Get("Accept"), ";") {
		return nil
	}
	// The library has no route for these, though it reads a verb and a resource from them.
	if req.Method == http.MethodHead || strings.Contains(req.URL.Path, "//") {
		return nil
	}
	if route := find(); route != nil && (route.namespaced || info.Namespace == "") {
		return route
	}
	return nil
}
