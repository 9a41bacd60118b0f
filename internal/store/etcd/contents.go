package etcd

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/wherry-io/wherry/internal/store"
)

const pageSize = 256

// Contents are all objects, as they were at one moment.
type Contents struct {
	store.Snapshot
	ctx       context.Context
	client    *Client
	revisions map[string]int64
}

// Read returns the cluster's objects. ctx also bounds their Rewrite.
func (c *Client) Read(ctx context.Context) (*Contents, error) {
	contents := &Contents{ctx: ctx, client: c, revisions: map[string]int64{}}
	root, expiries := c.objects(c.record.Generation), map[int64]int64{0: 0}
	var revision int64
	for from, more := root+"/", true; more; {
		page, err := c.get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(root+"/")), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return nil, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			if _, known := expiries[kv.Lease]; !known {
				if expiries[kv.Lease], err = c.expiry(ctx, kv.Lease); err != nil {
					return nil, err
				}
			}
			key := strings.TrimPrefix(string(kv.Key), root)
			prefix, _ := store.PrefixOf(key) // a backup names a key that has none
			contents.Objects = append(contents.Objects, store.Value{Prefix: prefix, Key: key, Data: kv.Value, Expires: expiries[kv.Lease]})
			contents.revisions[key], from = kv.ModRevision, string(kv.Key)+"\x00"
		}
		more = page.More
	}
	contents.Revision = uint64(revision) + c.record.Offset
	// A restore that ended meanwhile has emptied the generation that was read.
	if same, err := c.change(ctx, []clientv3.Cmp{c.sameCluster()}); err != nil {
		return nil, err
	} else if !same {
		return nil, ErrReplaced
	}
	return contents, nil
}

func (c *Client) expiry(ctx context.Context, lease int64) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	left, err := c.etcd.TimeToLive(ctx, clientv3.LeaseID(lease))
	if err != nil {
		return 0, err
	}
	return time.Now().Unix() + left.TTL, nil
}

func (c *Contents) Values() iter.Seq[store.Value] { return slices.Values(c.Objects) }

// Rewrite stores new bytes, by key, for objects whose content stays the same. It leaves those that have changed since they were read.
func (c *Contents) Rewrite(forms map[string][]byte) error {
	root := c.client.objects(c.client.record.Generation)
	for key, form := range forms {
		put := clientv3.OpPut(root+key, string(form), clientv3.WithIgnoreLease())
		if _, err := c.client.change(c.ctx, []clientv3.Cmp{unchanged(root+key, c.revisions[key])}, put); err != nil {
			return err
		}
	}
	return nil
}
