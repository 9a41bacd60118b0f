package apiserver

import (
	"net/http"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/registry/generic"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/wherry-io/wherry/internal/apiserver/reach"
)

// customServer serves CustomResourceDefinitions and their objects. It gets the requests that no declared kind takes.
type customServer struct {
	*apiextensions.CustomResourceDefinitions
}

func newCustomServer(config genericserver.Config, decorator generic.StorageDecorator, services webhook.ServiceResolver, alone bool) (customServer, error) {
	config.Serializer = apiextensions.Codecs
	config.RESTOptionsGetter = asProtobuf(decorator, apiextensions.Codecs, apiextensionsv1.SchemeGroupVersion)
	config.MergedResourceConfig = apiextensions.DefaultAPIResourceConfigSource()
	config.OpenAPIV3Config = new(*sharedTypes().models.V3Config())
	// The server keeps its configuration, but needs the definitions only while it is built.
	defer func() { config.OpenAPIV3Config.Definitions = nil }()
	config.EnableIndex, config.EnableMetrics = false, false
	config.AdmissionControl = admission.NewChainHandler(trueDate{admission.NewHandler(admission.Update)}, config.AdmissionControl)
	// Its requests have been through the chain of the server in front.
	config.BuildHandlerChainFunc = func(handler http.Handler, _ *genericserver.Config) http.Handler { return handler }
	server, err := (&apiextensions.Config{
		GenericConfig: &genericserver.RecommendedConfig{Config: config},
		ExtraConfig: apiextensions.ExtraConfig{
			CRDRESTOptionsGetter: storageOptions{decorator: decorator, codec: unstructured.UnstructuredJSONScheme, root: "custom/"},
			MasterCount:          1,
			ServiceResolver:      services,
			AuthResolverWrapper:  reach.Directly,
		},
	}).Complete().New(genericserver.NewEmptyDelegate())
	if err != nil || !alone {
		return customServer{server}, err
	}
	return customServer{server}, server.Informers.Apiextensions().V1().CustomResourceDefinitions().Informer().SetTransform(backdate)
}

func (c customServer) definitions() ([]*apiextensionsv1.CustomResourceDefinition, error) {
	return c.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister().List(labels.Everything())
}
