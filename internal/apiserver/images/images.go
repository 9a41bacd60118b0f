// Package images serves the resources of image.openshift.io that show or change a part of an ImageStream.
package images

import (
	"context"
	"fmt"
	"slices"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// Sources is where imports find images.
type Sources struct {
	Registries func() map[string]config.Registry
	// Loaded returns the image that was loaded from an archive under a full name, or nil. It is unset on a server with no node.
	Loaded func(name string) (*imagev1.Image, error)
}

// Server is what these resources need of the API server.
type Server struct {
	Streams, Images, Secrets *registry.Resource
	Sources                  Sources
	Authorizer               authorizer.Authorizer
	// View may be a moment behind, and Direct is not.
	View   view.View
	Direct func(context.Context) view.View
}

// Routes returns the resources by path, and has writes to an ImageStream itself checked as theirs are.
func (s *Server) Routes() map[string]rest.Storage {
	s.Streams.Allocate = func(ctx context.Context, obj, old view.Object) field.ErrorList {
		stream := obj.(*imagev1.ImageStream)
		streams.Locate(s.View, stream)
		before, _ := old.(*imagev1.ImageStream)
		return s.checkSources(ctx, stream, before)
	}
	return map[string]rest.Storage{
		"imagestreamtags":      tags{registry.Declared{Kind: openshift.ImageStreamTag}, s},
		"imagestreamimages":    streamImages{registry.Declared{Kind: openshift.ImageStreamImage}, s},
		"imagestreamimports":   imports{registry.Declared{Kind: openshift.ImageStreamImport}, s},
		"imagestreammappings":  mappings{registry.Declared{Kind: openshift.ImageStreamMapping}, s},
		"imagestreams/layers":  layers{s},
		"imagestreams/secrets": secrets{s},
	}
}

// checkSources refuses a tag that would take an image from a stream that its author may not pull.
func (s *Server) checkSources(ctx context.Context, stream, old *imagev1.ImageStream) (faults field.ErrorList) {
	who, _ := request.UserFrom(ctx)
	for i, source := range streams.ForeignSources(stream, old) {
		if streams.PullsUnasked(who.GetName(), source.Namespace) {
			continue
		}
		asked := streams.Layers(streams.PullVerb, source.Namespace, source.Stream)
		decision, _, _ := s.Authorizer.Authorize(ctx, authorizer.AttributesRecord{ // a failure to decide is a refusal
			User: who, ResourceRequest: true, Verb: asked.Verb, APIGroup: asked.Group,
			Resource: asked.Resource, Subresource: asked.Subresource, Namespace: asked.Namespace, Name: asked.Name,
		})
		if decision != authorizer.DecisionAllow {
			faults = append(faults, field.Forbidden(field.NewPath("spec", "tags").Index(i).Child("from"),
				fmt.Sprintf("user %q may not pull from %s/%s: that takes get on imagestreams/layers there", who.GetName(), source.Namespace, source.Stream)))
		}
	}
	return faults
}

func (s *Server) stream(ctx context.Context, name string) (*imagev1.ImageStream, error) {
	stored, err := s.Streams.Read(ctx, request.NamespaceValue(ctx), name)
	stream, _ := stored.(*imagev1.ImageStream)
	return stream, err
}

// edit is a change to a stream's spec and then to its status, which are stored as one. Either may be nil, and may be called again.
type edit struct {
	spec, status func(*imagev1.ImageStream) error
	// creates makes the stream if there is none.
	creates bool
	dryRun  []string
}

func (s *Server) edit(ctx context.Context, name string, e edit) (*imagev1.ImageStream, error) {
	for {
		changed, err := s.Streams.Change(ctx, name, nil, len(e.dryRun) > 0, func(obj view.Object) error {
			return s.apply(ctx, obj.(*imagev1.ImageStream), e)
		})
		if stream, _ := changed.(*imagev1.ImageStream); !e.creates || !isMissing(err, openshift.ImageStream) {
			return stream, err
		}
		if stream, err := s.create(ctx, name, e); !storage.IsExist(err) {
			return stream, err
		}
	}
}

func isMissing(err error, k kind.Kind) bool {
	status, isStatus := err.(apierrors.APIStatus)
	return isStatus && apierrors.IsNotFound(err) && status.Status().Details != nil && status.Status().Details.Kind == k.Resource().Plural
}

func (s *Server) create(ctx context.Context, name string, e edit) (*imagev1.ImageStream, error) {
	stream, created := &imagev1.ImageStream{ObjectMeta: metav1.ObjectMeta{Namespace: request.NamespaceValue(ctx), Name: name}}, &imagev1.ImageStream{}
	rest.FillObjectMetaSystemFields(stream)
	if err := s.apply(ctx, stream, e); err != nil {
		return nil, err
	}
	stream.Generation = 1
	key, err := s.Streams.KeyFunc(ctx, name)
	if err != nil {
		return nil, err
	}
	return created, s.Streams.Storage.Create(ctx, key, stream, created, 0, len(e.dryRun) > 0)
}

// apply holds an edit to the rules of an update, and gives its image to each tag that can have it at once.
func (s *Server) apply(ctx context.Context, stream *imagev1.ImageStream, e edit) error {
	old := stream.DeepCopy()
	if e.spec != nil {
		if err := e.spec(stream); err != nil {
			return err
		}
	}
	openshift.ImageStream.Default(stream)
	whole, _ := openshift.ImageStream.Updater("")
	whole.Prepare(stream, old)
	if err := invalid(openshift.ImageStream, stream, slices.Concat(whole.Validate(stream, old), s.checkSources(ctx, stream, old))); err != nil {
		return err
	}
	if e.status != nil {
		if err := e.status(stream); err != nil {
			return err
		}
	}
	streams.Locate(s.View, stream)
	streams.Settle(s.Direct(ctx), stream, time.Now())
	if !equality.Semantic.DeepEqual(stream.Spec, old.Spec) {
		for _, text := range openshift.ImageStream.Warnings(stream) {
			warning.AddWarning(ctx, "", text)
		}
	}
	status, _ := openshift.ImageStream.Updater("status")
	return invalid(openshift.ImageStream, stream, status.Validate(stream, old))
}

func invalid(k kind.Kind, obj view.Object, faults field.ErrorList) error {
	if len(faults) == 0 {
		return nil
	}
	return apierrors.NewInvalid(k.Resource().Kind, obj.GetName(), faults)
}

// accept does for a request's body what storing it would: defaults, validation and admission.
func accept(ctx context.Context, k kind.Kind, obj view.Object, admit rest.ValidateObjectFunc) error {
	obj.SetNamespace(request.NamespaceValue(ctx))
	k.Default(obj)
	if err := invalid(k, obj, k.ValidateCreate(obj)); err != nil || admit == nil {
		return err
	}
	return admit(ctx, obj.DeepCopyObject())
}

// image returns nil for one that is not stored.
func (s *Server) image(ctx context.Context, digest string) (*imagev1.Image, error) {
	if digest == "" {
		return nil, nil
	}
	stored, err := s.Images.Read(ctx, metav1.NamespaceNone, digest)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	image, _ := stored.(*imagev1.Image)
	return image, err
}

// keep stores images that are about to enter a stream. One that is there already is marked, so that it is not collected meanwhile.
func (s *Server) keep(ctx context.Context, images ...*imagev1.Image) error {
	ctx = request.WithNamespace(ctx, metav1.NamespaceNone)
	for _, image := range images {
		_, err := s.Images.Change(ctx, image.Name, nil, false, func(obj view.Object) error {
			metav1.SetMetaDataAnnotation(&obj.(*imagev1.Image).ObjectMeta, streams.WantedAnnotation, time.Now().UTC().Format(time.RFC3339))
			return nil
		})
		if apierrors.IsNotFound(err) {
			fresh := image.DeepCopy()
			fresh.ObjectMeta = metav1.ObjectMeta{Name: image.Name, Annotations: fresh.Annotations}
			rest.FillObjectMetaSystemFields(fresh)
			_, err = s.Images.Create(ctx, fresh, func(context.Context, runtime.Object) error { return nil }, &metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}
