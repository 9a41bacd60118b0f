package live

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// CatchUp returns once the view shows the newest object that each declared kind has now, and so all changes
// before it. It is for one who is about to take over from a writer elsewhere.
func (s *Source) CatchUp(ctx context.Context) error {
	s.mu.Lock()
	feeds := slices.Collect(maps.Values(s.feeds))
	s.mu.Unlock()
	for _, f := range feeds {
		if _, declared := kinds.Named(f.resource.Kind); !declared {
			continue
		}
		query := f.query
		query.MetadataOnly = true
		stored, err := s.client.List(ctx, f.resource, query)
		if err != nil {
			return err
		}
		if len(stored) == 0 {
			continue
		}
		newest := slices.MaxFunc(stored, func(a, b view.Object) int {
			order, _ := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion()) // those of a declared kind are numbers
			return order
		})
		if err := s.AwaitWrite(ctx, plan.Write{Resource: f.resource}, newest); err != nil {
			return err
		}
	}
	return nil
}

// AwaitVersion returns once the view shows the write to a kind that was given this resource version. An empty one is shown already.
func (s *Source) AwaitVersion(ctx context.Context, resource view.Resource, version string) error {
	return s.await(ctx, func() bool {
		f := s.feeds[resource.Kind]
		if f == nil || version == "" {
			return true
		}
		order, err := resourceversion.CompareResourceVersion(f.version, version)
		return err == nil && order >= 0
	})
}
