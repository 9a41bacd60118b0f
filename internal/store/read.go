package store

import (
	"context"
	"fmt"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// maxUnreadable is how many unreadable objects a failed list names.
const maxUnreadable = 100

func (s *resource) parseRevision(resourceVersion string) (uint64, error) {
	revision, err := s.versioner.ParseResourceVersion(resourceVersion)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %v", err))
	}
	return revision, nil
}

// checkReached does not wait: no client can know of a revision before readers do.
func checkReached(wanted, current uint64) error {
	if wanted > current {
		return storage.NewTooLargeResourceVersionError(wanted, current, 1)
	}
	return nil
}

func (s *resource) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if _, err := s.scope(key, false); err != nil {
		return err
	}
	atLeast, err := s.parseRevision(opts.ResourceVersion)
	if err != nil {
		return err
	}
	r, revision := s.current(key)
	if err := checkReached(atLeast, revision); err != nil {
		return err
	}
	if r == nil {
		if opts.IgnoreNotFound {
			return runtime.SetZeroValue(out)
		}
		return storage.NewKeyNotFoundError(key, int64(revision))
	}
	plain, _, err := s.plain(ctx, r)
	if err != nil {
		return err
	}
	return s.decodeResult(key, plain, r.revision, out)
}

func (s *resource) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	scope, err := s.scope(key, opts.Recursive)
	if err != nil {
		return err
	}
	records, revision, err := s.snapshot(scope, opts)
	if err != nil {
		return err
	}
	examined, err := s.fill(ctx, list, records, opts.Predicate)
	if err != nil {
		return err
	}
	var token string
	var remaining *int64
	if examined < len(records) {
		token, remaining, err = storage.PrepareContinueToken(records[examined-1].key, scope.key, int64(revision), int64(len(records)), true, opts)
		if err != nil {
			return err
		}
	}
	opts.Predicate.SetShardInfoOnList(list)
	return s.versioner.UpdateList(list, revision, token, remaining)
}

// snapshot returns the records that a list has yet to look at, and the revision they are from.
func (s *resource) snapshot(scope scope, opts storage.ListOptions) ([]*record, uint64, error) {
	exact, from, err := storage.ValidateListOptions(scope.key, s.versioner, opts)
	if err != nil {
		return nil, 0, err
	}
	atLeast, err := s.parseRevision(opts.ResourceVersion)
	if err != nil {
		return nil, 0, err
	}
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	revision := s.db.revision
	if err := checkReached(max(atLeast, uint64(exact)), revision); err != nil {
		return nil, 0, err
	}
	if exact != 0 {
		revision = uint64(exact)
	}
	if revision < s.table.floor {
		return nil, 0, listExpired(scope, from)
	}
	return s.table.snapshot(scope, from, revision), revision, nil
}

// listExpired begins with the words that clients know. To a paged list it offers a token that goes
// on from the same key at the latest revision.
func listExpired(scope scope, from string) error {
	if from == "" {
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"List again from the start, or use the token in this response to get the remaining objects as they are now.")
	token, err := storage.EncodeContinue(from, scope.key, -1)
	if err != nil {
		return err
	}
	expired.ErrStatus.Continue = token
	return expired
}

// fill sets a list's items to the matching records, up to the limit, and returns how many it looked at.
func (s *resource) fill(ctx context.Context, list runtime.Object, records []*record, predicate storage.SelectionPredicate) (int, error) {
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return 0, err
	}
	items, err := conversion.EnforcePtr(pointer)
	if err != nil {
		return 0, err
	}
	limit := len(records)
	if predicate.Limit > 0 {
		limit = int(min(predicate.Limit, int64(limit)))
	}
	selector := s.selector(predicate)
	rendering := renderingOf(ctx, s)
	capacity := 0
	if selector.everything && rendering == nil {
		capacity = limit
	}
	items.Set(reflect.MakeSlice(items.Type(), 0, capacity))

	var unreadable []metav1.StatusCause
	examined := 0
	for ; examined < len(records) && items.Len()+rendering.count() < limit; examined++ {
		if err := ctx.Err(); err != nil {
			return 0, storage.NewTimeoutError(records[examined].key, "the request ended before the list was complete")
		}
		var obj runtime.Object
		if rendering != nil {
			err = rendering.add(ctx, selector, records[examined])
		} else {
			obj, err = selector.pick(ctx, records[examined])
		}
		switch {
		case storage.IsCorruptObject(err):
			unreadable = append(unreadable, metav1.StatusCause{Type: metav1.CauseTypeUnexpectedServerResponse, Field: records[examined].key, Message: err.Error()})
			if len(unreadable) == maxUnreadable {
				return 0, s.readError(append(unreadable, metav1.StatusCause{Type: metav1.CauseTypeTooMany, Message: "too many errors, the list is truncated"}))
			}
		case err != nil && unreadable != nil:
			return 0, s.readError(append(unreadable, metav1.StatusCause{Type: metav1.CauseTypeUnexpectedServerResponse, Message: err.Error()}))
		case err != nil:
			return 0, err
		case obj != nil:
			last := items.Len()
			items.Grow(1)
			items.SetLen(last + 1)
			items.Index(last).Set(reflect.ValueOf(obj).Elem())
		}
	}
	if unreadable != nil {
		return 0, s.readError(unreadable)
	}
	return examined, nil
}

// readError names the objects that cannot be read, so that they can be repaired or deleted.
func (s *resource) readError(causes []metav1.StatusCause) *apierrors.StatusError {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusInternalServerError,
		Reason:  metav1.StatusReasonStoreReadError,
		Message: fmt.Sprintf("cannot read stored %s: %s", s.name, causes[0].Message),
		Details: &metav1.StatusDetails{Group: s.name.Group, Kind: s.name.Resource, Causes: causes},
	}}
}
