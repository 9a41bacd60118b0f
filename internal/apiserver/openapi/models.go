// Package openapi describes the served kinds, to field management and to clients. Nothing is built
// until it is asked for: all of it together would take longer than the rest of the server's start.
package openapi

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"weak"

	"github.com/emicklei/go-restful/v3"
	apiextensionsopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/wherry-io/wherry/internal/apiserver/openapi/definitions"
	openshiftdefinitions "github.com/wherry-io/wherry/internal/apiserver/openapi/definitions/openshift"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/version"
)

// Models gives the schemas of the types in a scheme.
type Models struct {
	scheme *runtime.Scheme
	namer  func() *apiopenapi.DefinitionNamer

	converters sync.Map // schema.GroupVersionKind to func() (managedfields.TypeConverter, error)

	mu sync.Mutex
	// v3 holds every definition of Kubernetes. That is megabytes, needed in bursts, so the collector may take it back.
	v3 weak.Pointer[common.OpenAPIV3Config]
	// wideV3 holds OpenShift's definitions too, which a start has no use for.
	wideV3 weak.Pointer[common.OpenAPIV3Config]
}

// NewModels takes a scheme that has only served versions.
func NewModels(scheme *runtime.Scheme) *Models {
	return &Models{scheme: scheme, namer: sync.OnceValue(func() *apiopenapi.DefinitionNamer { return apiopenapi.NewDefinitionNamer(scheme) })}
}

func kubernetesDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := apiextensionsopenapi.GetOpenAPIDefinitions(ref)
	maps.Copy(all, definitions.GetOpenAPIDefinitions(ref))
	return all
}

func allDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := kubernetesDefinitions(ref)
	for name, definition := range openshiftdefinitions.GetOpenAPIDefinitions(func(name string) spec.Ref { return ref(modelName(name)) }) {
		for i, needed := range definition.Dependencies {
			if strings.HasPrefix(needed, "k8s.io/") {
				definition.Dependencies[i] = modelName(needed)
			}
		}
		all[name] = definition
	}
	return all
}

// modelName gives a type that goes by its Go path, as OpenShift's do, the dotted name that clients see.
func modelName(name string) string {
	if strings.Contains(name, "/") {
		return util.ToRESTFriendlyName(name)
	}
	return name
}

func (m *Models) definitionName(name string) (string, spec.Extensions) {
	return m.namer().GetDefinitionName(modelName(name))
}

// V3Config is the configuration of the OpenAPI v3 builder, for Kubernetes' kinds. Callers share it, and must not change it.
func (m *Models) V3Config() *common.OpenAPIV3Config { return m.v3Config(false) }

func (m *Models) v3Config(withOpenShift bool) *common.OpenAPIV3Config {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept, define := &m.v3, kubernetesDefinitions
	if withOpenShift {
		kept, define = &m.wideV3, allDefinitions
	}
	config := kept.Value()
	if config == nil {
		config = server.DefaultOpenAPIV3Config(define, m.namer())
		config.GetDefinitionName = m.definitionName
		config.Info.Title, config.Info.Version = "Kubernetes", version.Kubernetes
		makeShareable(config)
		*kept = weak.Make(config)
	}
	return config
}

// makeShareable lets builders use a configuration at the same time. The builder writes to the extensions
// that it finds in a definition, but copies those that come with its name, so all are moved there.
func makeShareable(config *common.OpenAPIV3Config) {
	nameOf, moved := config.GetDefinitionName, map[string]spec.Extensions{}
	for name, definition := range config.Definitions {
		if own := definition.Schema.Extensions; own != nil {
			_, named := nameOf(name)
			maps.Copy(own, named)
			moved[name], definition.Schema.Extensions = own, nil
			config.Definitions[name] = definition
		}
	}
	config.GetDefinitionName = func(name string) (string, spec.Extensions) {
		unique, named := nameOf(name)
		if all, found := moved[name]; found {
			return unique, all
		}
		return unique, named
	}
	// Each builder would fill this in.
	config.GetOperationIDAndTagsFromRoute = func(route common.Route) (string, []string, error) {
		return operationID(route.(*restfuladapter.RouteAdapter).Route)
	}
}

// operationID keeps apart two resources that take the same kind, which the library would give one name.
func operationID(route *restful.Route) (id string, tags []string, err error) {
	id, tags, err = apiopenapi.GetOperationIDAndTags(route)
	if strings.HasSuffix(route.Path, "/processedtemplates") {
		id += "Processed"
	}
	return id, tags, err
}

func (m *Models) v2Config() *common.Config {
	config := server.DefaultOpenAPIConfig(allDefinitions, m.namer())
	config.GetDefinitionName, config.GetOperationIDAndTags = m.definitionName, operationID
	config.Info.Title, config.Info.Version = "Kubernetes", version.Kubernetes
	return config
}

// ObjectToTyped makes Models a managedfields.TypeConverter. Each kind pays for its own schema, at its first write.
func (m *Models) ObjectToTyped(obj runtime.Object, options ...typed.ValidationOptions) (_ *typed.TypedValue, err error) {
	// The library panics on embedded JSON that is broken, as protobuf can carry it. Validation, which comes later, refuses that.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("reading the object's fields: %v", fault)
		}
	}()
	kind := obj.GetObjectKind().GroupVersionKind()
	build, found := m.converters.Load(kind)
	if !found {
		// Clients choose the kinds that are looked up here, so only those that exist are remembered.
		if !m.scheme.Recognizes(kind) {
			return nil, runtime.NewNotRegisteredErrForKind(m.scheme.Name(), kind)
		}
		build, _ = m.converters.LoadOrStore(kind, sync.OnceValues(func() (managedfields.TypeConverter, error) { return m.converter(kind) }))
	}
	converter, err := build.(func() (managedfields.TypeConverter, error))()
	if err != nil {
		return nil, err
	}
	return converter.ObjectToTyped(obj, options...)
}

func (m *Models) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	// This direction needs no schema.
	return managedfields.NewDeducedTypeConverter().TypedToObject(value)
}

func (m *Models) converter(kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	example, err := m.scheme.New(kind)
	if err != nil {
		return nil, err
	}
	schemas, err := builder3.BuildOpenAPIDefinitionsForResources(m.v3Config(openshift.IsGroup(kind.Group)), util.GetCanonicalTypeName(example))
	if err != nil {
		return nil, err
	}
	return managedfields.NewTypeConverter(schemas, false)
}
