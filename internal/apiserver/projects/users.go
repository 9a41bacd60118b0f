package projects

import (
	"context"
	"slices"

	userv1 "github.com/openshift/api/user/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// Users returns the resources of user.openshift.io, by path.
func Users() map[string]rest.Storage {
	return map[string]rest.Storage{"users": users{registry.Declared{Kind: openshift.User}}}
}

type users struct{ registry.Declared }

func (u users) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	who, known := request.UserFrom(ctx)
	if !known || name != openshift.Self && name != who.GetName() {
		return nil, apierrors.NewNotFound(u.Kind.Resource().GroupResource(), name)
	}
	return &userv1.User{
		ObjectMeta: metav1.ObjectMeta{Name: who.GetName(), UID: types.UID(who.GetUID())},
		Groups:     slices.Sorted(slices.Values(who.GetGroups())),
	}, nil
}
