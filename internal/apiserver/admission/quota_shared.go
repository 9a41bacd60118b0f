package admission

import (
	"context"
	"fmt"
	"time"

	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

const (
	// turnsPerKind bounds the keys that turns take in etcd. Namespaces that share one only wait for each other.
	turnsPerKind = 64
	// viewWait is how long the view is given to show another server's write, before the store is asked instead.
	viewWait = time.Second
)

// checkInTurn is for a server that does not see all requests, and so can keep no ledger. The writes that a
// namespace is charged for are made in turn, each after counting all before it.
func (q *Quota) checkInTurn(ctx context.Context, request admit.Request, charge *quota.Charge) error {
	turn := fmt.Sprintf("quota/%s/%d", request.Resource.GroupResource(), etcd.Bucket(request.Namespace, turnsPerKind))
	etcd.InTurn(ctx, turn, func(ctx context.Context, last string) error {
		waiting, cancel := context.WithTimeout(ctx, viewWait)
		defer cancel()
		if q.current.AwaitVersion(waiting, request.Resource, last) == nil && charge.Check(q.current, nil) == nil {
			return nil
		}
		return q.checkStored(ctx, request, charge, nil)
	})
	// A dry run makes no write.
	return q.check(ctx, request, charge, &ledger{})
}
