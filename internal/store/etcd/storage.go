package etcd

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
)

const (
	// compactEvery leaves between one and two such periods of history.
	compactEvery = 5 * time.Minute
	listLimit    = 30 * time.Second
	// statsLife spares etcd a count for each list that fairness puts a price on.
	statsLife = 10 * time.Second
)

// Decorator returns the function by which the API server gets storage for a resource, and compacts
// etcd's history until Close. The cluster must exist.
//
// There is no watch cache. It would hold every object decoded, and before etcd 3.4.31 it cannot serve
// a consistent list or a watch's initial events.
func (c *Client) Decorator() generic.StorageDecorator {
	compactor := etcd3.NewCompactor(c.etcd.Client, compactEvery, clock.RealClock{}, nil)
	c.closers = append(c.closers, compactor.Stop)
	root, versions := c.objects(c.record.Generation), shifted{offset: c.record.Offset}
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		transformer := config.Transformer
		if transformer == nil {
			transformer = identity.NewEncryptCheckTransformer()
		}
		raw, err := etcd3.New(c.etcd, compactor, config.Codec, newObject, newList, root, prefix, config.GroupResource,
			etcd3.WithCorruptObjErrorHandlingTransformer(portable{transformer, []byte(root)}), etcd3.NewDefaultLeaseManagerConfig(),
			etcd3.WithCorruptObjErrorHandlingDecoder(etcd3.NewDefaultDecoder(config.Codec, versions)), versions)
		if err != nil {
			return nil, nil, err
		}
		alive, destroy := context.WithCancel(c.etcd.Ctx())
		return &resource{Interface: etcd3.NewStoreWithUnsafeCorruptObjectDeletion(raw, config.GroupResource), offset: versions.offset, alive: alive},
			factory.DestroyFunc(destroy), nil
	}
}

// portable binds an encrypted value to its key as the embedded store spells that, so a backup moves between the two with no keys at hand.
type portable struct {
	value.Transformer
	root []byte
}

func (p portable) bare(key value.Context) value.Context {
	return value.DefaultContext(bytes.TrimPrefix(key.AuthenticatedData(), p.root))
}

func (p portable) TransformFromStorage(ctx context.Context, stored []byte, key value.Context) ([]byte, bool, error) {
	return p.Transformer.TransformFromStorage(ctx, stored, p.bare(key))
}

func (p portable) TransformToStorage(ctx context.Context, plain []byte, key value.Context) ([]byte, error) {
	return p.Transformer.TransformToStorage(ctx, plain, p.bare(key))
}

// shifted turns etcd's revisions into resource versions. resource does the reverse.
type shifted struct {
	storage.APIObjectVersioner
	offset uint64
}

func (s shifted) UpdateObject(obj runtime.Object, revision uint64) error {
	if revision != 0 {
		revision += s.offset
	}
	return s.APIObjectVersioner.UpdateObject(obj, revision)
}

func (s shifted) UpdateList(list runtime.Object, revision uint64, next string, remaining *int64) error {
	return s.APIObjectVersioner.UpdateList(list, revision+s.offset, next, remaining)
}

// resource is the library's storage for one resource, in resource versions that a restore never takes back.
type resource struct {
	storage.Interface
	offset uint64
	alive  context.Context
	stats  recent[counted]
}

type counted struct {
	storage.Stats
	err error
}

func (r *resource) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }

// revision gives a resource version in etcd's terms. One from before the last restore has none, and becomes "any".
func (r *resource) revision(version string) (revision string, outdated bool) {
	number, err := strconv.ParseUint(version, 10, 64)
	switch {
	case err != nil || number == 0:
		return version, false
	case number <= r.offset:
		return "0", true
	}
	return strconv.FormatUint(number-r.offset, 10), false
}

func (r *resource) Get(ctx context.Context, key string, options storage.GetOptions, out runtime.Object) error {
	options.ResourceVersion, _ = r.revision(options.ResourceVersion)
	return r.Interface.Get(ctx, key, options, out)
}

func (r *resource) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	exact, _, err := storage.ValidateListOptions(key, r.Versioner(), options)
	if err != nil {
		return err
	}
	if exact > 0 && uint64(exact) <= r.offset {
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old. The cluster was restored from a backup since.")
	}
	options.ResourceVersion, _ = r.revision(options.ResourceVersion)
	options.Predicate.Continue = shiftToken(options.Predicate.Continue, -int64(r.offset))
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	if err := r.Interface.GetList(ctx, key, options, list); err != nil {
		return readError(err)
	}
	listed, err := meta.ListAccessor(list)
	if err == nil {
		listed.SetContinue(shiftToken(listed.GetContinue(), int64(r.offset)))
	}
	return err
}

// shiftToken moves the revision in a continue token. It leaves one that is empty, malformed or for the latest revision.
func shiftToken(token string, by int64) string {
	if token == "" || by == 0 {
		return token
	}
	key, revision, err := storage.DecodeContinue(token, "/")
	if err != nil || revision <= 0 {
		return token
	}
	moved, _ := storage.EncodeContinue(key, "/", revision+by) // the key is as it was decoded
	return moved
}

func (r *resource) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	from, err := r.Versioner().ParseResourceVersion(options.ResourceVersion)
	if err != nil {
		return nil, err
	}
	var outdated bool
	options.ResourceVersion, outdated = r.revision(options.ResourceVersion)
	if afresh := options.SendInitialEvents != nil && *options.SendInitialEvents; outdated && !afresh {
		return failedWatch(apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", from, r.offset+1))), nil
	}
	// etcd would wait in silence for a revision that it has not reached.
	if from > r.offset {
		current, err := r.GetCurrentResourceVersion(ctx)
		if err != nil {
			return nil, err
		}
		if from > current {
			return failedWatch(storage.NewTooLargeResourceVersionError(from, current, 1)), nil
		}
	}
	options.ProgressNotify = options.ProgressNotify || options.Predicate.AllowWatchBookmarks
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(r.alive, cancel)
	context.AfterFunc(ctx, func() { forget() })
	return r.Interface.Watch(ctx, key, options)
}

func failedWatch(err error) watch.Interface {
	status := metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	if known, is := err.(apierrors.APIStatus); is {
		status = known.Status()
	}
	events := make(chan watch.Event, 1)
	events <- watch.Event{Type: watch.Error, Object: &status}
	close(events)
	return watch.NewProxyWatcher(events)
}

// GuaranteedUpdate and Delete pass no cached object on, since its version would be taken for a revision.
func (r *resource) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, _ runtime.Object,
) error {
	return r.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, func(obj runtime.Object, stored storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if stored.ResourceVersion != 0 {
			stored.ResourceVersion += r.offset
		}
		return update(obj, stored)
	}, nil)
}

func (r *resource) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, options storage.DeleteOptions,
) error {
	return r.Interface.Delete(ctx, key, out, preconditions, validate, nil, options)
}

func (r *resource) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	revision, err := r.Interface.GetCurrentResourceVersion(ctx)
	return revision + r.offset, err
}

func (r *resource) CompactRevision() int64 { return r.Interface.CompactRevision() + int64(r.offset) }

func (r *resource) Stats(ctx context.Context) (storage.Stats, error) {
	last := r.stats.get(statsLife, func() (c counted) {
		ctx, cancel := context.WithTimeout(ctx, healthLimit)
		defer cancel()
		c.Stats, c.err = r.Interface.Stats(ctx)
		return c
	})
	return last.Stats, last.err
}
