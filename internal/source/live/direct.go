package live

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/view"
)

// Direct is a view that asks the server, for one decision on one goroutine. It asks each question
// once. What the server fails to answer is unknown, and Err tells why.
type Direct struct {
	ctx     context.Context
	client  *client.Client
	cached  view.View
	objects map[view.Key]view.Object
	lists   map[view.Key][]view.Object
	err     error
}

// NewDirect takes the kinds that exist from cached, and all else from the server.
func NewDirect(ctx context.Context, c *client.Client, cached view.View) *Direct {
	return &Direct{ctx: ctx, client: c, cached: cached, objects: map[view.Key]view.Object{}, lists: map[view.Key][]view.Object{}}
}

// Err is the last failure to read.
func (d *Direct) Err() error { return d.err }

func (d *Direct) Resources() ([]view.Resource, bool) { return d.cached.Resources() }

func (d *Direct) resource(kind schema.GroupKind) (view.Resource, bool) {
	resources, _ := d.Resources()
	if i := slices.IndexFunc(resources, func(r view.Resource) bool { return r.Kind == kind }); i >= 0 {
		return resources[i], true
	}
	return view.Resource{}, false
}

func (d *Direct) Get(key view.Key) (view.Object, view.Presence) {
	obj, asked := d.objects[key]
	// No object has a name that does not fit in a URL, and the client refuses to ask for one.
	if !asked && key.Name != "" && len(content.IsPathSegmentName(key.Name)) == 0 {
		resource, served := d.resource(key.Kind)
		if !served {
			// There is nowhere to ask, but the cached view may have seen the kind's definition go.
			return d.cached.Get(key)
		}
		var err error
		if obj, err = d.client.Get(d.ctx, resource, key.Namespace, key.Name); err != nil && !isAbsent(err, key.Name) {
			d.err = err
			return nil, view.Unknown
		}
		d.objects[key] = obj
	}
	if obj == nil {
		return nil, view.Absent
	}
	return obj, view.Found
}

// isAbsent tells a missing object from a missing route, which is a 404 too.
func isAbsent(err error, name string) bool {
	status, ok := err.(apierrors.APIStatus)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name
}

func (d *Direct) List(kind schema.GroupKind, namespace string) ([]view.Object, bool) {
	question := view.Key{Kind: kind, Namespace: namespace}
	objects, asked := d.lists[question]
	if !asked {
		resource, served := d.resource(kind)
		if !served {
			return nil, false
		}
		var err error
		if objects, err = d.client.List(d.ctx, resource, client.Query{Namespace: namespace}); err != nil {
			d.err = err
			return nil, false
		}
		view.Sort(objects)
		d.lists[question] = objects
	}
	return slices.Clone(objects), true
}

// Select lists the whole kind. Where a namespace will do, List costs less.
func (d *Direct) Select(kind schema.GroupKind, index *view.Index, value string) ([]view.Object, bool) {
	objects, complete := d.List(kind, "")
	return slices.DeleteFunc(objects, func(obj view.Object) bool { return !slices.Contains(index.Values(obj), value) }), complete
}
