package admission

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/lru"

	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// settleWait bounds how long an admitted object stays charged for while the view does not show it.
	settleWait = 30 * time.Second
	// keptTerms bounds Quota.caughtUp. Forgetting one costs a list.
	keptTerms = 4096
)

// Quota refuses what would take a namespace past a ResourceQuota.
//
// It counts the objects in the view, and those that it has admitted and the view does not show yet.
// So a request that fails later leaves nothing charged, and nothing is written to admit one.
type Quota struct {
	*admission.Handler
	current *Current
	// caughtUp holds the terms that have been charged by before.
	caughtUp *lru.Cache

	mu sync.Mutex
	// ledgers has a key with no name for each kind and namespace that has requests in hand.
	ledgers map[view.Key]*ledger
}

type ledger struct {
	// users counts the requests that hold the ledger, under Quota.mu.
	users int
	// mu is held from counting until the object is entered.
	mu       sync.Mutex
	admitted []*entry
}

type entry struct {
	object view.Object
	// request ends when the object has been stored, or never will be.
	request context.Context
}

func NewQuota(current *Current) *Quota {
	return &Quota{
		Handler: admission.NewHandler(admission.Create, admission.Update),
		current: current, caughtUp: lru.New(keptTerms), ledgers: map[view.Key]*ledger{},
	}
}

func (q *Quota) Validate(ctx context.Context, attributes admission.Attributes, _ admission.ObjectInterfaces) error {
	request := requestOf(attributes)
	charge := quota.ChargeFor(q.current, request, time.Now())
	if charge == nil {
		return nil
	}
	if err := q.catchUp(ctx, request, charge.Terms()); err != nil {
		return err
	}
	if etcd.Shared(ctx) {
		return q.checkInTurn(ctx, request, charge)
	}
	l, release := q.open(request.Resource.Key(request.Namespace, ""))
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := q.check(ctx, request, charge, l); err != nil || attributes.IsDryRun() {
		release()
		return err
	}
	admitted := &entry{request.Object.DeepCopyObject().(view.Object), ctx}
	l.admitted = append(l.admitted, admitted)
	context.AfterFunc(ctx, func() {
		q.awaitShown(request.Resource, admitted.object)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.admitted = slices.DeleteFunc(l.admitted, func(e *entry) bool { return e == admitted })
		release()
	})
	return nil
}

// catchUp waits, the first time that a quota counts a kind, for the objects that came just before it and are in no ledger.
func (q *Quota) catchUp(ctx context.Context, request admit.Request, terms string) error {
	if _, done := q.caughtUp.Get(terms); done || terms == "" {
		return nil
	}
	stored, complete := q.current.Direct(ctx).List(request.Resource.Kind, request.Namespace)
	for _, obj := range stored {
		if err := q.current.AwaitWrite(ctx, plan.Write{Resource: request.Resource}, obj); err != nil {
			return err
		}
	}
	if complete {
		q.caughtUp.Add(terms, nil)
	}
	return nil
}

func (q *Quota) open(key view.Key) (l *ledger, release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l = q.ledgers[key]; l == nil {
		l = &ledger{}
		q.ledgers[key] = l
	}
	l.users++
	return l, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(q.ledgers, key)
		}
	}
}

func (q *Quota) check(ctx context.Context, request admit.Request, charge *quota.Charge, l *ledger) error {
	var all, inFlight []view.Object
	for _, e := range l.admitted {
		all = append(all, e.object)
		if e.request.Err() == nil {
			inFlight = append(inFlight, e.object)
		}
	}
	if charge.Check(q.current, all) == nil {
		return nil
	}
	// The room may have been freed a moment ago. The store also shows what came of the requests that have ended.
	return q.checkStored(ctx, request, charge, inFlight)
}

func (q *Quota) checkStored(ctx context.Context, request admit.Request, charge *quota.Charge, inFlight []view.Object) error {
	switch refusal := charge.Check(q.current.Direct(ctx), inFlight).(type) {
	case nil:
		return nil
	case reason.Unseen:
		return apierrors.NewTooManyRequests(fmt.Sprintf("status unknown for quota: the %s in namespace %s cannot be counted yet", request.Resource.Plural, request.Namespace), 1)
	default:
		return request.Refusal(refusal)
	}
}

// awaitShown returns when the view has caught up with what is stored under an object's name.
func (q *Quota) awaitShown(resource view.Resource, obj view.Object) {
	ctx, cancel := context.WithTimeout(context.Background(), settleWait)
	defer cancel()
	if stored, presence := q.current.Direct(ctx).Get(resource.KeyOf(obj)); presence == view.Found {
		_ = q.current.AwaitWrite(ctx, plan.Write{Resource: resource}, stored) // a view that is this far behind is not waited for
	}
}
