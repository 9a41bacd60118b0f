// Package remote reads any live cluster once, for `why`. It sends nothing but GET requests.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

const (
	pageSize       = 500
	requestTimeout = 30 * time.Second
	// A definition comes with its schemas, which can take a megabyte.
	definitionsPerPage = 50
)

// Read lists some kinds in one namespace, or in all for "". Placed pods, claims, accounts and roles are read from every
// namespace, since they fill the nodes, take the volumes and are named in bindings. A kind whose list is forbidden is
// unknown, and is one of the world's gaps. One that the server does not have is unknown too.
func Read(ctx context.Context, config *rest.Config, namespace string, wanted []kind.Kind) (*world.World, error) {
	var serverTime atomic.Int64
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return readOnly{next, &serverTime} })
	c, err := client.New(config)
	if err != nil {
		return nil, err
	}

	w := &world.World{Objects: &view.Memory{}, Confined: map[schema.GroupKind]string{}, Followed: map[view.Key]bool{}}
	w.Objects.SetResources(kinds.Resources(), false)
	gaps := make([]*world.Gap, len(wanted))
	group, listing := errgroup.WithContext(ctx)
	for i, k := range wanted {
		group.Go(func() (err error) {
			gaps[i], err = reader{c, k, namespace}.readInto(listing, w.Objects)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("cannot read the cluster at %s: %w", config.Host, err)
	}
	for i, gap := range gaps {
		if gap != nil {
			w.Gaps = append(w.Gaps, *gap)
		}
		if resource := wanted[i].Resource(); namespace != "" && resource.Namespaced && (gap != nil || !readEverywhere(resource)) {
			w.Confined[resource.Kind] = namespace
		}
	}
	followServices(ctx, c, w)
	followStreams(ctx, c, w)
	if slices.Contains(wanted, kind.Kind(core.Namespace)) {
		readDeleting(ctx, c, w, namespace)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	readLogs(ctx, c, w, namespace)
	// The ages of objects are on the server's clock.
	if w.Now = time.Now(); serverTime.Load() != 0 {
		w.Now = time.Unix(serverTime.Load(), 0)
	}
	return w, nil
}

type readOnly struct {
	next       http.RoundTripper
	serverTime *atomic.Int64
}

func (t readOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, errors.New("a diagnosis only reads: refusing to send " + request.Method)
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			t.serverTime.Store(date.Unix())
		}
	}
	return response, err
}

type reader struct {
	client    *client.Client
	kind      kind.Kind
	namespace string
}

func readEverywhere(resource view.Resource) bool {
	switch resource {
	case core.Pod.Resource(), core.PersistentVolumeClaim.Resource(), storage.CSIStorageCapacity.Resource(),
		core.ServiceAccount.Resource(), rbac.Role.Resource(), rbac.RoleBinding.Resource():
		return true
	}
	return false
}

func (r reader) readInto(ctx context.Context, memory *view.Memory) (gap *world.Gap, err error) {
	resource := r.kind.Resource()
	query := client.Query{Namespace: r.namespace}
	switch {
	case resource == core.Event.Resource():
		query.FieldSelector = "type=" + corev1.EventTypeWarning
	case readEverywhere(resource):
		query.Namespace = ""
	}
	objects, err := r.list(ctx, query)
	if err != nil && openshift.IsGroup(resource.Kind.Group) {
		// A refusal does not tell whether this is OpenShift, and there these kinds have a server of their own, which can be down.
		if _, unserved := r.client.JSON(ctx, "/apis/"+resource.GroupVersion().String()); apierrors.IsNotFound(unserved) {
			return nil, nil
		} else if apierrors.IsServiceUnavailable(err) {
			return &world.Gap{Resource: resource, Cause: err.Error()}, nil
		}
	}
	// The capacities of one namespace would pass for all that a driver has.
	if apierrors.IsForbidden(err) && query.Namespace != r.namespace && resource != storage.CSIStorageCapacity.Resource() {
		gap = &world.Gap{Resource: resource, OtherNamespaces: true, Cause: err.Error()}
		query.Namespace = r.namespace
		objects, err = r.list(ctx, query)
	}
	if apierrors.IsForbidden(err) {
		return &world.Gap{Resource: resource, Cause: err.Error()}, nil
	}
	// An older server does not have every kind. One without the core kinds is no cluster.
	if apierrors.IsNotFound(err) && resource.Kind.Group != corev1.GroupName {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", resource.Plural, err)
	}
	for _, obj := range objects {
		memory.Put(resource.Kind, obj)
	}
	memory.SetComplete(resource.Kind, true)
	return gap, nil
}

func (r reader) list(ctx context.Context, query client.Query) (objects []view.Object, err error) {
	if query.Limit = pageSize; r.kind.Resource() == client.Definitions {
		query.Limit = definitionsPerPage
	}
	for {
		page, err := r.client.ListObject(ctx, r.kind.Resource(), query)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			if obj, ok := item.(view.Object); ok && r.keeps(obj) {
				obj.SetManagedFields(nil)
				// A server of another version has other defaults, and the planners compare templates.
				r.kind.Default(obj)
				world.Redact(obj)
				if definition, is := obj.(*apiextensionsv1.CustomResourceDefinition); is {
					world.DropSchemas(definition)
				}
				objects = append(objects, obj)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		listed, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		if query.Continue = listed.GetContinue(); query.Continue == "" {
			return objects, nil
		}
	}
}

func (r reader) keeps(obj view.Object) bool {
	pod, isPod := obj.(*corev1.Pod)
	return !isPod || r.namespace == "" || pod.Namespace == r.namespace || pod.Spec.NodeName != ""
}
