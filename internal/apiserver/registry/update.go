package registry

import (
	"bytes"
	"context"
	"errors"
	"runtime/debug"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
)

func (r *Resource) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	for {
		if updated, created, err := r.Store.Update(ctx, name, blamingClients{info}, onCreate, onUpdate, mayCreate, options); !errors.Is(err, ErrRaced) {
			return updated, created, err
		}
	}
}

// blamingClients answers a malformed update with 400. The library has a 500 for some, which clients
// retry, and logs the values in them, which may be a Secret's.
type blamingClients struct{ rest.UpdatedObjectInfo }

func (b blamingClients) UpdatedObject(ctx context.Context, old runtime.Object) (runtime.Object, error) {
	obj, err := b.withoutMergePanics(ctx, old)
	if err != nil {
		var status apierrors.APIStatus
		if info, found := request.RequestInfoFrom(ctx); found && info.Verb == "patch" && ctx.Err() == nil && !errors.As(err, &status) {
			err = apierrors.NewBadRequest(err.Error())
		}
		return nil, err
	}
	if version := obj.(metav1.Object).GetResourceVersion(); version != "" {
		if _, err := strconv.ParseUint(version, 10, 64); err != nil {
			return nil, apierrors.NewBadRequest("metadata.resourceVersion " + strconv.Quote(version) + " is none that this server gave out")
		}
	}
	return obj, nil
}

// withoutMergePanics is there because the strategic merge takes the types in a patch on trust.
// Any other panic is a fault of ours, and stays one.
func (b blamingClients) withoutMergePanics(ctx context.Context, old runtime.Object) (obj runtime.Object, err error) {
	returned := false
	defer func() {
		if !returned && bytes.Contains(debug.Stack(), []byte("/util/strategicpatch.")) && recover() != nil {
			err = apierrors.NewBadRequest("the strategic merge patch does not fit this kind: a merge key, such as name, or a directive has a value of the wrong type")
		}
	}()
	obj, err = b.UpdatedObjectInfo.UpdatedObject(ctx, old)
	returned = true
	return obj, err
}
