package images

import (
	"context"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/decide/streams"
)

// imports looks images up, and puts what it finds, or why it found nothing, into a stream.
type imports struct {
	registry.Declared
	server *Server
}

func (i imports) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	asked := obj.(*imagev1.ImageStreamImport)
	if err := accept(ctx, i.Kind, asked, admit); err != nil {
		return nil, err
	}
	stream, err := i.server.stream(ctx, asked.Name)
	if apierrors.IsNotFound(err) {
		stream = &imagev1.ImageStream{}
	} else if err != nil {
		return nil, err
	}
	finder, err := i.server.newFinder(ctx, stream)
	if err != nil {
		return nil, err
	}
	asked.Status = finder.findAll(ctx, asked.Spec)
	if !asked.Spec.Import {
		return asked, nil
	}
	if len(options.DryRun) == 0 {
		if err := i.keepNew(ctx, asked, stream); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	asked.Status.Import, err = i.server.edit(ctx, asked.Name, edit{
		creates: !streams.Refreshes(asked), dryRun: options.DryRun,
		spec: func(stream *imagev1.ImageStream) error {
			streams.DeclareImport(stream, asked, now)
			return nil
		},
		status: func(stream *imagev1.ImageStream) error {
			streams.RecordImport(stream, asked, now)
			return nil
		},
	})
	return asked, err
}

// keepNew leaves alone an image that the stream holds, so that an import that brings nothing new writes nothing.
func (i imports) keepNew(ctx context.Context, asked *imagev1.ImageStreamImport, stream *imagev1.ImageStream) error {
	for _, found := range streams.Outcomes(asked) {
		if found.Image == nil {
			continue
		}
		if stored, _ := i.server.image(ctx, found.Image.Name); stored != nil && streams.FindImage(stream, stored.Name) != nil {
			continue
		}
		all := []*imagev1.Image{found.Image}
		for j := range found.Manifests {
			all = append(all, &found.Manifests[j])
		}
		if err := i.server.keep(ctx, all...); err != nil {
			return err
		}
	}
	return nil
}
