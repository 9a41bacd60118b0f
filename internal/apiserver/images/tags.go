package images

import (
	"cmp"
	"context"
	"errors"
	"maps"

	imagev1 "github.com/openshift/api/image/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// tags shows each tag that has an image as an object, and writes to the spec of its stream.
type tags struct {
	registry.Declared
	server *Server
}

func (t tags) missing(name string) error {
	return apierrors.NewNotFound(t.Kind.Resource().GroupResource(), name)
}

// address refuses a name that leaves the tag out, so that a deletion never hits latest by accident.
func (tags) address(name string) (openshift.TagAddress, error) {
	address := openshift.ParseTagAddress("", name)
	if address.Name() != name {
		return address, apierrors.NewBadRequest("the name of an ImageStreamTag is STREAM:TAG")
	}
	return address, nil
}

// outline is a tag as an object, less what the Image knows. It is empty for a tag that the stream lacks.
func outline(stream *imagev1.ImageStream, tag string) *imagev1.ImageStreamTag {
	spec, history := openshift.SpecTag(stream, tag).DeepCopy(), openshift.TagHistory(stream, tag).DeepCopy()
	if spec == nil && history == nil {
		return &imagev1.ImageStreamTag{}
	}
	shown := &imagev1.ImageStreamTag{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: stream.Namespace, Name: stream.Name + ":" + tag, UID: stream.UID, ResourceVersion: stream.ResourceVersion, Labels: maps.Clone(stream.Labels),
		},
		Tag: spec, LookupPolicy: stream.Spec.LookupPolicy,
	}
	if spec != nil {
		shown.Annotations = maps.Clone(spec.Annotations)
	}
	if history != nil {
		shown.Conditions = history.Conditions
	}
	if head := streams.Head(stream, tag); head != nil {
		shown.CreationTimestamp, shown.Generation = head.Created, head.Generation
		shown.Image.Name, shown.Image.DockerImageReference = head.Image, streams.Reference(stream, tag, head)
	}
	return shown
}

// fillIn adds what is stored of an image. The reference stays: the stored one may be another namespace's.
func (s *Server) fillIn(ctx context.Context, image *imagev1.Image) error {
	stored, err := s.image(ctx, image.Name)
	if stored != nil {
		stored.DockerImageReference, stored.ManagedFields = image.DockerImageReference, nil
		*image = *stored
	}
	return err
}

func (t tags) show(ctx context.Context, stream *imagev1.ImageStream, tag string) (*imagev1.ImageStreamTag, error) {
	shown := outline(stream, tag)
	return shown, t.server.fillIn(ctx, &shown.Image)
}

func (t tags) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	address, err := t.address(name)
	if err != nil {
		return nil, err
	}
	stream, err := t.server.stream(ctx, address.Stream)
	if apierrors.IsNotFound(err) || err == nil && streams.Head(stream, address.Tag) == nil {
		return nil, t.missing(name)
	} else if err != nil {
		return nil, err
	}
	return t.show(ctx, stream, address.Tag)
}

func (t tags) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	listed, err := t.server.Streams.List(ctx, &metainternalversion.ListOptions{LabelSelector: options.LabelSelector})
	if err != nil {
		return nil, err
	}
	all := listed.(*imagev1.ImageStreamList)
	list := &imagev1.ImageStreamTagList{ListMeta: metav1.ListMeta{ResourceVersion: all.ResourceVersion}, Items: []imagev1.ImageStreamTag{}}
	for _, stream := range all.Items {
		for _, history := range stream.Status.Tags {
			shown := outline(&stream, history.Tag)
			if len(history.Items) == 0 || options.FieldSelector != nil && !options.FieldSelector.Matches(t.Kind.Fields(shown)) {
				continue
			}
			if err := t.server.fillIn(ctx, &shown.Image); err != nil {
				return nil, err
			}
			list.Items = append(list.Items, *shown)
		}
	}
	return list, nil
}

// specOf is what a written object asks of its tag. Annotations may be set on either.
func specOf(written, old *imagev1.ImageStreamTag, tag string) imagev1.TagReference {
	spec := *cmp.Or(written.Tag, old.Tag, &imagev1.TagReference{}).DeepCopy()
	spec.Name = tag
	if !maps.Equal(written.Annotations, old.Annotations) && (len(written.Annotations) > 0 || maps.Equal(spec.Annotations, old.Annotations)) {
		spec.Annotations = written.Annotations
	}
	// Tagging again, as oc does with no generation, asks the source again.
	spec.Generation = new(ptr.Deref(spec.Generation, 0))
	return spec
}

func (t tags) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	written := obj.(*imagev1.ImageStreamTag)
	if err := accept(ctx, t.Kind, written, admit); err != nil {
		return nil, err
	}
	address := openshift.ParseTagAddress("", written.Name)
	stream, err := t.server.edit(ctx, address.Stream, edit{creates: true, dryRun: options.DryRun, spec: func(stream *imagev1.ImageStream) error {
		old := outline(stream, address.Tag)
		if old.Name != "" {
			return apierrors.NewAlreadyExists(t.Kind.Resource().GroupResource(), written.Name)
		}
		streams.SetTag(stream, specOf(written, old, address.Tag))
		return nil
	}})
	if err != nil {
		return nil, err
	}
	return t.show(ctx, stream, address.Tag)
}

// Update creates the tag, and its stream, if need be: oc tag sends nothing else.
func (t tags) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, admitNew rest.ValidateObjectFunc,
	admitChange rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (_ runtime.Object, created bool, _ error) {
	address, err := t.address(name)
	if err != nil {
		return nil, false, err
	}
	stream, err := t.server.edit(ctx, address.Stream, edit{creates: true, dryRun: options.DryRun, spec: func(stream *imagev1.ImageStream) error {
		old := outline(stream, address.Tag)
		obj, err := info.UpdatedObject(ctx, old.DeepCopy())
		if err != nil {
			return err
		}
		written := obj.(*imagev1.ImageStreamTag)
		if written.ResourceVersion != "" && written.ResourceVersion != stream.ResourceVersion {
			return apierrors.NewConflict(t.Kind.Resource().GroupResource(), name, errors.New("its ImageStream has changed; get the tag again, and repeat the change"))
		}
		admit := admitNew
		if created = old.Name == ""; !created {
			admit = func(ctx context.Context, obj runtime.Object) error { return admitChange(ctx, obj, old) }
		}
		if err := accept(ctx, t.Kind, written, admit); err != nil {
			return err
		}
		streams.SetTag(stream, specOf(written, old, address.Tag))
		return nil
	}})
	if err != nil {
		return nil, false, err
	}
	shown, err := t.show(ctx, stream, address.Tag)
	return shown, created, err
}

func (t tags) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	address, err := t.address(name)
	if err != nil {
		return nil, false, err
	}
	remove := func(stream *imagev1.ImageStream) error {
		streams.RemoveTag(stream, address.Tag)
		return nil
	}
	_, err = t.server.edit(ctx, address.Stream, edit{dryRun: options.DryRun, status: remove, spec: func(stream *imagev1.ImageStream) error {
		old := outline(stream, address.Tag)
		if old.Name == "" {
			return t.missing(name)
		}
		if err := admit(ctx, old); err != nil {
			return err
		}
		return remove(stream)
	}})
	if apierrors.IsNotFound(err) {
		err = t.missing(name)
	}
	return &metav1.Status{Status: metav1.StatusSuccess}, true, err
}
