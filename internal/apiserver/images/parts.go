package images

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// streamImages shows an Image to those who may see a stream that holds it.
type streamImages struct {
	registry.Declared
	server *Server
}

func (i streamImages) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	streamName, digest, _ := strings.Cut(name, "@")
	if streamName == "" || digest == "" {
		return nil, apierrors.NewBadRequest("the name of an ImageStreamImage is STREAM@DIGEST")
	}
	stream, err := i.server.stream(ctx, streamName)
	if err != nil {
		return nil, err
	}
	event := streams.FindImage(stream, digest)
	if event != nil {
		digest = event.Image
	} else if layers, err := i.server.layersOf(ctx, stream); err != nil {
		return nil, err
	} else if _, inIndex := layers.Images[digest]; inIndex {
		event, _ = streams.Holder(stream, layers, digest)
	}
	if event == nil {
		return nil, apierrors.NewNotFound(i.Kind.Resource().GroupResource(), name)
	}
	shown := &imagev1.ImageStreamImage{ObjectMeta: metav1.ObjectMeta{Namespace: stream.Namespace, Name: stream.Name + "@" + digest, CreationTimestamp: event.Created}}
	shown.Image.Name, shown.Image.DockerImageReference = digest, strings.Replace(event.DockerImageReference, event.Image, digest, 1)
	return shown, i.server.fillIn(ctx, &shown.Image)
}

// layers is what the registry serves a stream's pulls by.
type layers struct{ server *Server }

func (layers) New() runtime.Object { return &imagev1.ImageStreamLayers{} }
func (layers) Destroy()            {}

func (l layers) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	stream, err := l.server.stream(ctx, name)
	if err != nil {
		return nil, err
	}
	return l.server.layersOf(ctx, stream)
}

func (s *Server) layersOf(ctx context.Context, stream *imagev1.ImageStream) (_ *imagev1.ImageStreamLayers, failed error) {
	listed := streams.LayersOf(stream, func(digest string) *imagev1.Image {
		image, err := s.image(ctx, digest)
		failed = cmp.Or(failed, err)
		return image
	})
	return listed, failed
}

// secrets shows the pull secrets with which a stream's images are fetched.
type secrets struct{ server *Server }

func (secrets) New() runtime.Object { return &imagev1.SecretList{} }
func (secrets) Destroy()            {}

func (s secrets) Get(ctx context.Context, _ string, _ *metav1.GetOptions) (runtime.Object, error) {
	found, err := s.server.pullSecrets(ctx)
	return &imagev1.SecretList{Items: found}, err
}

func (s *Server) pullSecrets(ctx context.Context) ([]corev1.Secret, error) {
	listed, err := s.Secrets.List(ctx, &metainternalversion.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(listed.(*corev1.SecretList).Items), func(secret corev1.Secret) bool {
		return secret.Type != corev1.SecretTypeDockerConfigJson && secret.Type != corev1.SecretTypeDockercfg ||
			secret.Annotations[imagev1.ExcludeImageSecretAnnotation] == "true"
	}), nil
}

// mappings records a push. Its author is believed about the image, so no role but the registry's has it.
type mappings struct {
	registry.Declared
	server *Server
}

func (m mappings) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	mapping := obj.(*imagev1.ImageStreamMapping)
	if err := accept(ctx, m.Kind, mapping, admit); err != nil {
		return nil, err
	}
	if len(options.DryRun) == 0 {
		if err := m.server.keep(ctx, &mapping.Image); err != nil {
			return nil, err
		}
	}
	_, err := m.server.edit(ctx, mapping.Name, edit{creates: true, dryRun: options.DryRun, status: func(stream *imagev1.ImageStream) error {
		if target, isAlias := openshift.AliasOf(stream, openshift.SpecTag(stream, mapping.Tag)); isAlias {
			return apierrors.NewBadRequest("the tag " + mapping.Tag + " follows the tag " + target + ": push to that one")
		}
		streams.Record(stream, mapping.Tag, mapping.Image.DockerImageReference, mapping.Image.Name, time.Now())
		return nil
	}})
	return &metav1.Status{Status: metav1.StatusSuccess}, err
}
