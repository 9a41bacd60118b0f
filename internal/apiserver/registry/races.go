package registry

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/store/etcd"
)

// ErrRaced fails a write when another server was first to give away what Allocate chose. The request is then decided again.
var ErrRaced = errors.New("another server has just allocated the same")

func (r *Resource) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	if r.Allocate == nil || !etcd.Shared(ctx) {
		return r.Store.Create(ctx, obj, admit, options)
	}
	for {
		if created, err := r.Store.Create(ctx, obj.DeepCopyObject(), admit, options); !errors.Is(err, ErrRaced) {
			return created, err
		}
	}
}
