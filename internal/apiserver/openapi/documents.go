package openapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/emicklei/go-restful/v3"
	apiextensionshelpers "k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdbuilder "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/version"
)

// content is what one document describes.
type content struct {
	services []*restful.WebService
	custom   []customVersion
	parts    []Part
}

type customVersion struct {
	definition *apiextensionsv1.CustomResourceDefinition
	version    string
}

// contents returns what is served, by the path of each v3 document, and all of it together for v2.
func contents(services []*restful.WebService, definitions []*apiextensionsv1.CustomResourceDefinition) (byPath map[string]content, all content) {
	byPath, all.services = map[string]content{}, services
	for _, service := range services {
		byPath[strings.Trim(service.RootPath(), "/")] = content{services: []*restful.WebService{service}}
	}
	slices.SortFunc(definitions, func(a, b *apiextensionsv1.CustomResourceDefinition) int { return strings.Compare(a.Name, b.Name) })
	for _, definition := range definitions {
		for _, served := range definition.Spec.Versions {
			if served.Served && apiextensionshelpers.IsCRDConditionTrue(definition, apiextensionsv1.Established) {
				path, custom := "apis/"+definition.Spec.Group+"/"+served.Name, customVersion{definition, served.Name}
				byPath[path] = content{services: byPath[path].services, custom: append(byPath[path].custom, custom)}
				all.custom = append(all.custom, custom)
			}
		}
	}
	return byPath, all
}

// fingerprint changes whenever the document would. It is known without building the document, so
// listing the documents builds none.
func (c content) fingerprint() string {
	inputs := []byte(version.Kubernetes)
	for _, service := range c.services {
		var routes []string
		for _, route := range service.Routes() {
			routes = append(routes, route.Method+route.Path)
		}
		slices.Sort(routes)
		inputs = fmt.Append(inputs, routes)
	}
	for _, custom := range c.custom {
		inputs = fmt.Appendln(inputs, custom.definition.UID, custom.definition.Generation, custom.version)
	}
	for _, part := range c.parts {
		inputs = fmt.Appendln(inputs, part.Prefix, part.Hash)
	}
	return fmt.Sprintf("%X", sha256.Sum256(inputs))
}

func (m *Models) documentV3(c content) ([]byte, error) {
	var parts []*spec3.OpenAPI
	if len(c.services) > 0 {
		group, _, _ := strings.Cut(strings.TrimPrefix(c.services[0].RootPath(), "/apis/"), "/")
		builtIn, err := builder3.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(c.services), m.v3Config(openshift.IsGroup(group)))
		if err != nil {
			return nil, err
		}
		parts = append(parts, builtIn)
	}
	for _, custom := range c.custom {
		part, err := crdbuilder.BuildOpenAPIV3(custom.definition, custom.version, crdbuilder.Options{IncludeSelectableFields: true})
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	merged, err := crdbuilder.MergeSpecsV3(parts...)
	if err != nil {
		return nil, err
	}
	return json.Marshal(merged)
}

func (m *Models) documentV2(c content) ([]byte, error) {
	builtIn, err := builder.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(c.services), m.v2Config())
	if err != nil {
		return nil, err
	}
	var parts []*spec.Swagger
	for _, custom := range c.custom {
		part, err := crdbuilder.BuildOpenAPIV2(custom.definition, custom.version, crdbuilder.Options{V2: true, IncludeSelectableFields: true})
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	merged, err := crdbuilder.MergeSpecs(builtIn, parts...)
	if err != nil {
		return nil, err
	}
	for _, part := range c.parts {
		part.mergeInto(merged)
	}
	merged.Definitions = handler.PruneDefaults(merged.Definitions)
	return json.Marshal(merged)
}
