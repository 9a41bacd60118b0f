package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/wherry-io/wherry/internal/store"
)

const (
	restoringKey = "restoring"
	// A transaction stays well within etcd's defaults of 128 operations and 1.5 MiB.
	batchObjects, batchBytes = 100, 512 << 10
	// expiryStep is how much longer than before an object may live, so that many share a lease.
	expiryStep = 60
)

// Restorer has a cluster to itself: no server runs, and none can start.
type Restorer struct {
	*Client
	lease clientv3.LeaseID
	stop  context.CancelFunc
}

// Exclusive fails if a server is running, or another restore. Release the result.
func (c *Client) Exclusive(ctx context.Context) (*Restorer, error) {
	lease, err := c.grant(ctx, presenceLife)
	if err != nil {
		return nil, err
	}
	held, stop := context.WithCancel(ctx)
	r := &Restorer{c, lease, stop}
	if _, err = c.etcd.KeepAlive(held, lease); err == nil {
		err = r.lock(ctx)
	}
	if err == nil {
		err = c.readRecord(ctx)
	}
	if err != nil {
		r.Release(ctx)
		return nil, err
	}
	return r, nil
}

// lock waits for those that were killed a moment ago to be counted out.
func (r *Restorer) lock(ctx context.Context) error {
	free := []clientv3.Cmp{unchanged(r.key(restoringKey), 0), unchanged(r.key(serversKey), 0).WithPrefix()}
	for deadline := time.Now().Add(outlive); time.Now().Before(deadline); pause(ctx) {
		if locked, err := r.change(ctx, free, clientv3.OpPut(r.key(restoringKey), "", clientv3.WithLease(r.lease))); locked || err != nil {
			return err
		}
	}
	servers, err := r.Servers(ctx)
	if err != nil {
		return err
	}
	if len(servers) == 0 {
		return fmt.Errorf("another restore into %s is under way", r.Client)
	}
	var names []string
	for _, server := range servers {
		names = append(names, server.ID)
	}
	return fmt.Errorf(`the cluster in %s is running: stop its servers with "wherry down" first (%s)`, r.Client, strings.Join(names, ", "))
}

func (r *Restorer) Release(ctx context.Context) {
	r.stop()
	r.revoke(ctx, r.lease)
}

func (r *Restorer) apply(ctx context.Context, operations ...clientv3.Op) error {
	held := clientv3.Compare(clientv3.LeaseValue(r.key(restoringKey)), "=", r.lease)
	done, err := r.change(ctx, []clientv3.Cmp{held}, operations...)
	if err == nil && !done {
		return errors.New("the restore lost touch with etcd for too long: run it again")
	}
	return err
}

func (r *Restorer) drop(generation int) []clientv3.Op {
	return []clientv3.Op{
		clientv3.OpDelete(r.objects(generation)+"/", clientv3.WithPrefix()), clientv3.OpDelete(r.turnKeys(generation)+"/", clientv3.WithPrefix()),
	}
}

// Stage writes objects where no server looks.
func (r *Restorer) Stage(ctx context.Context, objects []store.Value) error {
	next := r.record.Generation + 1
	if err := r.apply(ctx, r.drop(next)...); err != nil {
		return err
	}
	leases := map[int64]clientv3.LeaseID{0: clientv3.NoLease}
	for len(objects) > 0 {
		var puts []clientv3.Op
		for size := 0; len(puts) < min(batchObjects, len(objects)); {
			object := objects[len(puts)]
			if size += len(object.Key) + len(object.Data); size > batchBytes && len(puts) > 0 {
				break
			}
			lease, err := r.leaseUntil(ctx, leases, object.Expires)
			if err != nil {
				return err
			}
			puts = append(puts, clientv3.OpPut(r.objects(next)+object.Key, string(object.Data), clientv3.WithLease(lease)))
		}
		if err := r.apply(ctx, puts...); err != nil {
			if tooLarge(err) {
				err = fmt.Errorf("the object %q takes %d bytes, which is more than etcd's --max-request-bytes allows: raise that", objects[0].Key, len(objects[0].Data))
			}
			_ = r.apply(ctx, r.drop(next)...) // the next restore begins with the same
			return err
		}
		objects = objects[len(puts):]
	}
	return nil
}

// leaseUntil returns a lease that lasts a step beyond what it must, and so outlasts the transaction that uses it.
func (r *Restorer) leaseUntil(ctx context.Context, leases map[int64]clientv3.LeaseID, expires int64) (_ clientv3.LeaseID, err error) {
	if expires != 0 {
		expires = (max(expires, time.Now().Unix()+expiryStep)/expiryStep + 1) * expiryStep
	}
	if _, granted := leases[expires]; !granted {
		leases[expires], err = r.grant(ctx, time.Until(time.Unix(expires, 0)))
	}
	return leases[expires], err
}

// Switch makes the staged objects the cluster's, and deletes the former ones, all at once. Resource versions
// go on above base. With no authority, the first server to start must have it.
func (r *Restorer) Switch(ctx context.Context, identity Identity, authority []byte, base uint64) error {
	setAuthority := clientv3.OpPut(r.key(authorityKey), string(authority))
	if authority == nil {
		setAuthority = clientv3.OpDelete(r.key(authorityKey))
	}
	record := r.putRecord(Record{Identity: identity, Generation: r.record.Generation + 1, Offset: base})
	return r.apply(ctx, append(r.drop(r.record.Generation), record, setAuthority)...)
}
