package live

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/survive"
)

type subscriber struct {
	kind   schema.GroupKind
	notify func(plan.Change)
}

// tell is called under s.delivery. A subscriber that panics is told again later, unless a newer change has come by then.
func (s *Source) tell(sub *subscriber, change plan.Change, panics int) {
	caught := survive.Catch(func() { sub.notify(change) })
	if caught == nil {
		return
	}
	klog.ErrorS(caught, "Will tell of a change again", "object", change.Key().String())
	time.AfterFunc(survive.Pause(panics+1), func() {
		s.delivery.Lock()
		defer s.delivery.Unlock()
		if held, _ := s.Get(change.Key()); held == change.New && s.ctx.Err() == nil && slices.Contains(s.subscribers, sub) {
			s.tell(sub, change, panics+1)
		}
	})
}
