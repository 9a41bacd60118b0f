package store

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/tools/cache"
)

// resource is the storage.Interface for one version of one resource. It holds no objects, so
// several can share a table, and come and go as a CustomResourceDefinition changes.
type resource struct {
	db    *DB
	table *table
	id    uint64          // marks what this resource has worked out and cached
	alive context.Context // ends when it is destroyed or the store is closed

	name        schema.GroupResource
	codec       runtime.Codec
	transformer value.Transformer
	versioner   storage.APIObjectVersioner
	newObject   func() runtime.Object
	getAttrs    storage.AttrFunc
	rendered    renderedSlot
}

// Decorator returns the function by which the API server gets storage for a resource. Of the
// configuration it uses the codec and the transformer. The resource prefix names the objects on
// disk, so it must never change, and none may be a folder of another.
//
// Watch events may hold a runtime.CacheableObject, whose GetObject gives the object itself.
func (db *DB) Decorator() generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, _ func() runtime.Object, getAttrs storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		if !strings.HasPrefix(prefix, "/") || prefix == "/" {
			return nil, nil, fmt.Errorf("storage for %s: the prefix %q is not a path below /", config.GroupResource, prefix)
		}
		if config.Codec == nil {
			return nil, nil, fmt.Errorf("storage for %s: there is no codec", config.GroupResource)
		}
		transformer := config.Transformer
		if transformer == nil {
			transformer = identity.NewEncryptCheckTransformer()
		}
		alive, destroy := context.WithCancel(db.open)
		db.mu.Lock()
		defer db.mu.Unlock()
		db.resources++
		return &resource{
			db:          db,
			table:       db.table(strings.TrimSuffix(prefix, "/") + "/"),
			id:          db.resources,
			alive:       alive,
			name:        config.GroupResource,
			codec:       config.Codec,
			transformer: corruptionMarker{transformer},
			newObject:   newObject,
			getAttrs:    getAttrs,
		}, factory.DestroyFunc(destroy), nil
	}
}

func (s *resource) scope(key string, recursive bool) (scope, error) {
	key, err := storage.PrepareKey(s.table.prefix, key, recursive)
	return scope{key, recursive}, err
}

// current returns an object's record, or nil, and the revision of the store.
func (s *resource) current(key string) (*record, uint64) {
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	return s.table.get(key), s.db.revision
}

func (s *resource) Versioner() storage.Versioner { return s.versioner }

func (s *resource) Stats(context.Context) (storage.Stats, error) {
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	count := int64(s.table.records.Len())
	return storage.Stats{ObjectCount: count, EstimatedAverageObjectSizeBytes: s.table.bytes / max(count, 1)}, nil
}

// EnableResourceSizeEstimation has nothing to do: Stats always knows the sizes.
func (s *resource) EnableResourceSizeEstimation(storage.KeysFunc) error { return nil }

// ReadinessCheck passes on a full disk too, since reads go on. DB.Healthy tells of that.
func (s *resource) ReadinessCheck() error {
	if s.db.open.Err() != nil {
		return errClosed
	}
	return nil
}

func (s *resource) RequestWatchProgress(context.Context) error {
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	s.table.requestBookmarks()
	return nil
}

func (s *resource) GetCurrentResourceVersion(context.Context) (uint64, error) {
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	return s.db.revision, nil
}

func (s *resource) CompactRevision() int64 {
	s.db.mu.RLock()
	defer s.db.mu.RUnlock()
	if s.table.floor == firstRevision {
		return 0
	}
	return int64(s.table.floor)
}
