package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// format is the version of the keys' layout. A cluster with a higher one is refused untouched.
const format = 1

const recordKey, authorityKey = "cluster", "authority"

// Identity is what all servers of a cluster must agree on.
type Identity struct {
	// Authority is the fingerprint of its public key.
	Authority   string       `json:"authority"`
	PodCIDR     netip.Prefix `json:"podCIDR"`
	ServiceCIDR netip.Prefix `json:"serviceCIDR"`
	// Domain is empty for cluster.local.
	Domain string `json:"domain,omitempty"`
}

// Record describes a cluster. Only a restore changes it.
type Record struct {
	Format int `json:"format"`
	Identity
	Generation int `json:"generation"`
	// Offset is added to etcd's revisions to make resource versions. All from before the last restore are at or below it.
	Offset uint64 `json:"offset"`
}

func (c *Client) objects(generation int) string { return c.key(fmt.Sprint("objects/", generation)) }

func (c *Client) turnKeys(generation int) string { return c.key(fmt.Sprint("turns/", generation)) }

func (c *Client) readRecord(ctx context.Context) error {
	found, err := c.get(ctx, c.key(recordKey))
	if err != nil || len(found.Kvs) == 0 {
		return err
	}
	// The format is read alone first: a later one may have changed the other fields.
	var header struct{ Format int }
	if json.Unmarshal(found.Kvs[0].Value, &header) == nil && header.Format > format {
		return fmt.Errorf("the cluster in %s has format %d, and this wherry reads up to %d: use a newer wherry", c, header.Format, format)
	}
	var r Record
	if json.Unmarshal(found.Kvs[0].Value, &r) != nil || r.Format < 1 || r.Authority == "" || !r.PodCIDR.IsValid() || !r.ServiceCIDR.IsValid() {
		return fmt.Errorf("the key %s in etcd is damaged, or is not wherry's: choose another prefix with --etcd-prefix", c.key(recordKey))
	}
	c.record, c.recorded = r, found.Kvs[0].ModRevision
	return nil
}

// Identity returns that of the cluster, if there is one.
func (c *Client) Identity() (_ Identity, exists bool) { return c.record.Identity, c.recorded != 0 }

// Revision returns a resource version that none of the cluster's is above.
func (c *Client) Revision(ctx context.Context) (uint64, error) {
	found, err := c.get(ctx, c.key(recordKey))
	if err != nil {
		return 0, err
	}
	return uint64(found.Header.Revision) + c.record.Offset, nil
}

func (c *Client) putRecord(r Record) clientv3.Op {
	r.Format = format
	data, _ := json.Marshal(r) // none of its fields can fail
	return clientv3.OpPut(c.key(recordKey), string(data))
}

// Create makes a cluster unless another server has just done so. Identity then tells whose it is.
func (c *Client) Create(ctx context.Context, identity Identity, authority []byte) error {
	// Objects with no record would be served under another authority, or be what a restore left unfinished.
	empty := unchanged(c.key("objects/"), 0).WithPrefix()
	_, err := c.change(ctx, []clientv3.Cmp{unchanged(c.key(recordKey), 0), unchanged(c.key(restoringKey), 0), empty},
		c.putRecord(Record{Identity: identity}), clientv3.OpPut(c.key(authorityKey), string(authority)))
	if err == nil {
		err = c.readRecord(ctx)
	}
	if err == nil && c.recorded == 0 {
		return fmt.Errorf("%s holds a restore that is under way or was cut short: wait for it, or run it again", c)
	}
	return err
}

// Authority returns the authority as it was stored. It is nil if a restore has left that to the first server.
func (c *Client) Authority(ctx context.Context) ([]byte, error) {
	found, err := c.get(ctx, c.key(authorityKey))
	if err != nil || len(found.Kvs) == 0 {
		return nil, err
	}
	return found.Kvs[0].Value, nil
}

// SetAuthority stores another form of the same authority.
func (c *Client) SetAuthority(ctx context.Context, authority []byte) error {
	done, err := c.change(ctx, []clientv3.Cmp{c.sameCluster()}, clientv3.OpPut(c.key(authorityKey), string(authority)))
	if err == nil && !done {
		return ErrReplaced
	}
	return err
}

func (c *Client) sameCluster() clientv3.Cmp { return unchanged(c.key(recordKey), c.recorded) }
