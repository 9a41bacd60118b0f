// Package client makes API requests for any kind, declared or custom.
package client

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// Definitions is where CustomResourceDefinitions are served.
var Definitions = apiextensions.Definition.Resource()

var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := kinds.NewScheme()
	openshift.AddToScheme(s, "v1")
	s.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Binding{})
	s.AddKnownTypes(autoscalingv1.SchemeGroupVersion, &autoscalingv1.Scale{})
	utilruntime.Must(authenticationv1.AddToScheme(s))
	utilruntime.Must(apiextensionsv1.AddToScheme(s))
	utilruntime.Must(metav1.AddMetaToScheme(s))
	return s
})

var codecs = sync.OnceValue(func() serializer.CodecFactory { return serializer.NewCodecFactory(scheme()) })

// Client speaks to one API server as one user. Objects of declared kinds come as their Go types;
// of any other kind, only the metadata comes.
type Client struct {
	config *rest.Config
	http   *http.Client
	groups sync.Map // schema.GroupVersion to *rest.RESTClient
}

// New returns a client that uses protobuf and has no rate limit of its own.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.DisableCompression = true
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.NegotiatedSerializer = codecs().WithoutConversion()
	config.WarningHandler = rest.NoWarnings{}
	if config.UserAgent == "" {
		config.UserAgent = "wherry"
	}
	if _, _, err := rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{config: config, http: httpClient}, nil
}

// Request starts a request on a resource, for what the other methods do not cover.
func (c *Client) Request(method string, resource view.Resource, namespace string) *rest.Request {
	return c.group(resource.GroupVersion()).Verb(method).
		NamespaceIfScoped(namespace, resource.Namespaced && namespace != "").Resource(resource.Plural)
}

// Raw gets a path that is no resource, such as /readyz. A refusal has a body too.
func (c *Client) Raw(ctx context.Context, uri string) ([]byte, error) {
	return c.group(corev1.SchemeGroupVersion).Get().RequestURI(uri).SetHeader("Accept", "*/*").DoRaw(ctx)
}

// JSON gets a path as JSON. A refusal is the server's own status.
func (c *Client) JSON(ctx context.Context, uri string) ([]byte, error) {
	result := c.group(corev1.SchemeGroupVersion).Get().RequestURI(uri).SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

func (c *Client) group(version schema.GroupVersion) *rest.RESTClient {
	if known, found := c.groups.Load(version); found {
		return known.(*rest.RESTClient)
	}
	config := *c.config
	config.GroupVersion, config.APIPath = &version, "/apis"
	if version.Group == "" {
		config.APIPath = "/api"
	}
	// A CustomResourceDefinition may serve these, and takes no protobuf.
	if openshift.IsGroup(version.Group) {
		config.ContentType = runtime.ContentTypeJSON
	}
	group, err := rest.RESTClientForConfigAndClient(&config, c.http)
	// It fails only on a bad host, which New has refused.
	utilruntime.Must(err)
	c.groups.Store(version, group)
	return group
}

// Query narrows a list or a watch.
type Query struct {
	// Namespace is empty for all.
	Namespace    string
	MetadataOnly bool
	metav1.ListOptions
}

// Typed reports whether objects of a kind come whole.
func Typed(resource view.Resource) bool { return scheme().Recognizes(resource.GroupVersionKind()) }

func accept(request *rest.Request, metadataOnly bool, as string) *rest.Request {
	if !metadataOnly {
		return request
	}
	as = ";as=" + as + ";g=meta.k8s.io;v=v1"
	return request.SetHeader("Accept", runtime.ContentTypeProtobuf+as+","+runtime.ContentTypeJSON+as)
}

func (c *Client) Get(ctx context.Context, resource view.Resource, namespace, name string) (view.Object, error) {
	request := c.Request(http.MethodGet, resource, namespace).Name(name)
	return object(accept(request, !Typed(resource), "PartialObjectMetadata").Do(ctx))
}

// ListObject returns a list as the server sent it.
func (c *Client) ListObject(ctx context.Context, resource view.Resource, query Query) (runtime.Object, error) {
	return c.query(resource, query, "PartialObjectMetadataList").Do(ctx).Get()
}

func (c *Client) List(ctx context.Context, resource view.Resource, query Query) ([]view.Object, error) {
	list, err := c.ListObject(ctx, resource, query)
	if err != nil {
		return nil, err
	}
	objects := make([]view.Object, 0, meta.LenList(list))
	err = meta.EachListItem(list, func(item runtime.Object) error {
		objects = append(objects, item.(view.Object))
		return nil
	})
	return objects, err
}

func (c *Client) Watch(ctx context.Context, resource view.Resource, query Query) (watch.Interface, error) {
	query.Watch = true
	return c.query(resource, query, "PartialObjectMetadata").Watch(ctx)
}

func (c *Client) query(resource view.Resource, query Query, as string) *rest.Request {
	request := c.Request(http.MethodGet, resource, query.Namespace).
		SpecificallyVersionedParams(&query.ListOptions, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	return accept(request, query.MetadataOnly || !Typed(resource), as)
}

var methods = map[plan.Verb]string{
	plan.Create: http.MethodPost, plan.Update: http.MethodPut, plan.Patch: http.MethodPatch,
	plan.Delete: http.MethodDelete, plan.DeleteCollection: http.MethodDelete,
}

// Write makes one write, without its Then. The object is nil when the server answers with none.
func (c *Client) Write(ctx context.Context, w plan.Write) (view.Object, error) {
	request := c.Request(methods[w.Verb], w.Resource, w.Namespace)
	if w.Subresource != "" {
		request.Name(w.Name).SubResource(w.Subresource)
	} else if w.Verb != plan.Create && w.Verb != plan.DeleteCollection {
		request.Name(w.Name)
	}
	switch w.Verb {
	case plan.Create, plan.Update:
		request.Body(toStamp(w.Object))
	case plan.Patch:
		request.SetHeader("Content-Type", string(w.PatchType)).Body(w.PatchData)
	case plan.Delete, plan.DeleteCollection:
		options, err := runtime.Encode(codecs().LegacyCodec(corev1.SchemeGroupVersion), &w.DeleteOptions)
		if err != nil {
			return nil, err
		}
		request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(options)
	}
	if w.Verb == plan.DeleteCollection {
		return nil, accept(request, true, "PartialObjectMetadataList").Do(ctx).Error()
	}
	return object(accept(request, !Typed(w.Resource), "PartialObjectMetadata").Do(ctx))
}

// toStamp copies as much of an object as encoding changes, which is its kind. Others may be reading it.
func toStamp(obj view.Object) runtime.Object {
	if _, inMap := obj.(runtime.Unstructured); inMap {
		return obj.DeepCopyObject()
	}
	copied := reflect.New(reflect.TypeOf(obj).Elem())
	copied.Elem().Set(reflect.ValueOf(obj).Elem())
	return copied.Interface().(runtime.Object)
}

func object(result rest.Result) (view.Object, error) {
	decoded, err := result.Get()
	if err != nil {
		return nil, err
	}
	switch obj := decoded.(type) {
	case view.Object:
		return obj, nil
	case *metav1.Status:
		return nil, nil
	default:
		return nil, fmt.Errorf("the server answered with a %T", decoded)
	}
}
