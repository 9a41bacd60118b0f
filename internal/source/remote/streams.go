package remote

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

// followStreams reads the ImageStreams of other namespaces that triggers follow, as most do those of "openshift".
func followStreams(ctx context.Context, c *client.Client, w *world.World) {
	const most = 200
	keys := slices.DeleteFunc(triggers.Streams(w.Objects), w.Sees)
	keys = keys[:min(len(keys), most)]
	known := make([]bool, len(keys))
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, key := range keys {
		group.Go(func() error {
			stream, err := c.Get(ctx, openshift.ImageStream.Resource(), key.Namespace, key.Name)
			if known[i] = err == nil || apierrors.IsNotFound(err); err == nil {
				stream.SetManagedFields(nil)
				openshift.ImageStream.Default(stream)
				w.Objects.Put(key.Kind, stream)
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	for i, key := range keys {
		_, presence := w.Objects.Get(key)
		w.Followed[key] = known[i] && presence != view.Unknown
	}
}
