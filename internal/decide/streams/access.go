package streams

import (
	"iter"
	"strings"

	imagev1 "github.com/openshift/api/image/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// SharedNamespace holds the streams that templates name, and that every user may pull.
const SharedNamespace = "openshift"

// The cluster's registry has the name that OpenShift's has, since manifests spell it out.
const (
	RegistryNamespace = "openshift-image-registry"
	RegistryName      = "image-registry"
	RegistryPort      = 5000
	RegistryDomain    = RegistryName + "." + RegistryNamespace + ".svc"
	RegistryHost      = RegistryDomain + ":5000"
	RegistrySecret    = RegistryName + "-tls"

	// On the registry's Service: where clients outside the cluster find it, and who signs its certificate.
	PublicHostAnnotation = "wherry.io/public-host"
	AuthorityAnnotation  = "wherry.io/authority"
	// ListenAnnotation, on its EndpointSlice, tells its node where to listen for those clients.
	ListenAnnotation = "wherry.io/listen"
)

// RegistryService exists while the cluster has a registry.
func RegistryService() view.Key { return core.Service.Key(RegistryNamespace, RegistryName) }

// Locate writes into a stream's status where its images are pushed and pulled, which is nowhere without a registry.
func Locate(v view.View, stream *imagev1.ImageStream) {
	service, presence := core.Service.Get(v, RegistryNamespace, RegistryName)
	if presence == view.Unknown {
		return
	}
	status := &stream.Status
	status.DockerImageRepository, status.PublicDockerImageRepository = "", ""
	if presence == view.Found {
		status.DockerImageRepository = Repository(stream.Namespace, stream.Name)
		if host := service.Annotations[PublicHostAnnotation]; host != "" {
			status.PublicDockerImageRepository = host + "/" + stream.Namespace + "/" + stream.Name
		}
	}
}

// The verbs on imagestreams/layers.
const (
	PullVerb = "get"
	PushVerb = "update"
)

// Layers is what the authorizer is asked before a user pulls from a stream, tags from it, or pushes to it.
func Layers(verb, namespace, stream string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{
		Verb: verb, Group: imagev1.GroupName, Resource: "imagestreams", Subresource: "layers", Namespace: namespace, Name: stream,
	}
}

// PullsUnasked reports whether an authenticated user needs no role to pull from a namespace.
func PullsUnasked(user, namespace string) bool {
	return namespace == SharedNamespace || strings.HasPrefix(user, serviceaccount.MakeUsername(namespace, ""))
}

// ForeignSources yields the index and the source of each tag that is to take an image from another
// namespace, and was not in old. old is nil for a new stream.
func ForeignSources(stream, old *imagev1.ImageStream) iter.Seq2[int, openshift.TagAddress] {
	return func(yield func(int, openshift.TagAddress) bool) {
		for i, tag := range stream.Spec.Tags {
			if tag.From == nil || tag.From.Kind == openshift.FromDockerImage || old != nil && generationOf(stream, tag.Name) <= old.Generation {
				continue
			}
			if source := openshift.TagSource(stream, tag.From); source.Namespace != stream.Namespace && !yield(i, source) {
				return
			}
		}
	}
}

// Repository is a stream's in the cluster's registry.
func Repository(namespace, stream string) string {
	return RegistryHost + "/" + namespace + "/" + stream
}

// StreamOfImage returns the stream that the name of an image in the cluster's registry points into.
func StreamOfImage(image string) (namespace, stream string, inRegistry bool) {
	repository, inRegistry := strings.CutPrefix(image, RegistryHost+"/")
	if end := strings.IndexAny(repository, ":@"); end >= 0 {
		repository = repository[:end]
	}
	namespace, stream, _ = strings.Cut(repository, "/")
	return namespace, stream, inRegistry
}

// Pushed reports whether an entry's image lies in the cluster's registry. Only a push, or a tag from a
// stream that its author may pull, makes such an entry: a reference has no digest, and an import from there is refused.
func Pushed(event *imagev1.TagEvent) bool {
	_, _, inRegistry := StreamOfImage(event.DockerImageReference)
	return inRegistry && InRegistry(event)
}
