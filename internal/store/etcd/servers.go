package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"
)

const (
	serversKey = "servers/"
	// presenceLife is how long a server, or a restore, still counts as live after it has died.
	presenceLife = 8 * time.Second
	// outlive is how long it takes to be sure that it has not.
	outlive = presenceLife + 3*time.Second
)

// ErrReplaced means that the cluster in etcd is no longer the one that this client opened.
var ErrReplaced = errors.New("the cluster in etcd was restored or removed while this server ran: start it again")

// Server is what a live server tells the others.
type Server struct {
	ID string `json:"id"`
	// Node names the node in its process, if there is one.
	Node string `json:"node,omitempty"`
	// Loopback is set if other machines cannot reach it.
	Loopback bool `json:"loopback,omitempty"`
	// Address is unset while nobody is to be sent there.
	Address netip.AddrPort `json:"address,omitzero"`
	// Encrypts and Decrypts name the keys that it writes and reads objects with.
	Encrypts []string `json:"encrypts"`
	Decrypts []string `json:"decrypts"`
}

// Servers returns those that are live.
func (c *Client) Servers(ctx context.Context) ([]Server, error) {
	servers, _, err := c.servers(ctx)
	return servers, err
}

func (c *Client) servers(ctx context.Context) (servers []Server, revision int64, err error) {
	found, err := c.get(ctx, c.key(serversKey), clientv3.WithPrefix())
	if err != nil {
		return nil, 0, err
	}
	servers = make([]Server, len(found.Kvs))
	for i, kv := range found.Kvs {
		if err := json.Unmarshal(kv.Value, &servers[i]); err != nil {
			return nil, 0, fmt.Errorf("the key %q in etcd is damaged: %w", kv.Key, err)
		}
	}
	return servers, found.Header.Revision, nil
}

// awaitServers returns when a server has come or gone after a revision, or when that can no longer be told.
func (c *Client) awaitServers(ctx context.Context, after int64) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	<-c.etcd.Watch(ctx, c.key(serversKey), clientv3.WithPrefix(), clientv3.WithRev(after+1))
}

// FollowServers calls during with the live servers, and a context that ends when they change. It returns when ctx has ended.
func (c *Client) FollowServers(ctx context.Context, during func(context.Context, []Server) error) error {
	for ctx.Err() == nil {
		servers, revision, err := c.servers(ctx)
		if err != nil {
			pause(ctx)
			continue
		}
		current, changed := context.WithCancel(ctx)
		go func() {
			c.awaitServers(current, revision)
			changed()
		}()
		if err := during(current, servers); err != nil {
			changed()
			return err
		}
		<-current.Done()
	}
	return nil
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(500 * time.Millisecond):
	}
}

// Presence is a server's place among the live ones.
type Presence struct {
	client *Client
	clash  func(other Server) error

	mu    sync.Mutex
	self  Server
	lease clientv3.LeaseID
}

// refusal is a failure to enter that trying again will not cure.
type refusal struct{ error }

// Enter adds a server to the live ones, unless clash objects to one of them. Keep it there.
func (c *Client) Enter(ctx context.Context, self Server, clash func(other Server) error) (*Presence, error) {
	p := &Presence{client: c, self: self, clash: clash}
	// What stands in the way may have died a moment ago.
	for deadline := time.Now().Add(outlive); ; pause(ctx) {
		if err := p.enter(ctx); err == nil || errors.Is(err, ErrReplaced) || ctx.Err() != nil || time.Now().After(deadline) {
			return p, err
		}
	}
}

func (p *Presence) enter(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.client
	for {
		others, revision, err := c.servers(ctx)
		if err != nil {
			return err
		}
		for _, other := range others {
			if other.ID == p.self.ID {
				continue
			}
			if err := p.clash(other); err != nil {
				return refusal{err}
			}
		}
		if err := p.checkCluster(ctx); err != nil {
			return err
		}
		// One whose answer was lost may hold the key, so each try has a new lease.
		if p.lease, err = c.grant(ctx, presenceLife); err != nil {
			return err
		}
		data, _ := json.Marshal(p.self) // none of its fields can fail
		noNewcomer := clientv3.Compare(clientv3.ModRevision(c.key(serversKey)), "<", revision+1).WithPrefix()
		entered, err := c.change(ctx, []clientv3.Cmp{c.sameCluster(), unchanged(c.key(restoringKey), 0), noNewcomer},
			clientv3.OpPut(c.key(serversKey+p.self.ID), string(data), clientv3.WithLease(p.lease)))
		if entered || err != nil {
			return err
		}
	}
}

// Announce gives the server's address, once it is ready for clients.
func (p *Presence) Announce(ctx context.Context, address netip.AddrPort) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.self.Address = address
	data, _ := json.Marshal(p.self) // none of its fields can fail
	key := p.client.key(serversKey + p.self.ID)
	// If the lease has been lost, Keep enters the address with the next.
	held := clientv3.Compare(clientv3.LeaseValue(key), "=", p.lease)
	_, err := p.client.change(ctx, []clientv3.Cmp{held}, clientv3.OpPut(key, string(data), clientv3.WithIgnoreLease()))
	return err
}

func (p *Presence) checkCluster(ctx context.Context) error {
	c := p.client
	record, err := c.get(ctx, c.key(recordKey))
	if err != nil {
		return err
	}
	if len(record.Kvs) == 0 || record.Kvs[0].ModRevision != c.recorded {
		return ErrReplaced
	}
	restoring, err := c.get(ctx, c.key(restoringKey))
	if err == nil && restoring.Count > 0 {
		return fmt.Errorf("a backup is being restored into %s: wait until that has ended", c)
	}
	return err
}

// Keep holds the place until ctx ends, and then gives it up. It takes it again after losing touch with etcd,
// and fails if the server may no longer have it.
func (p *Presence) Keep(ctx context.Context) error {
	defer func() { p.client.revoke(ctx, p.lease) }()
	for {
		if renewals, err := p.client.etcd.KeepAlive(ctx, p.lease); err == nil {
			for range renewals { // the channel closes when the lease is lost
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		klog.FromContext(ctx).Info("This server has lost touch with etcd, and keeps trying")
		for err := p.enter(ctx); err != nil; err = p.enter(ctx) {
			if _, refused := errors.AsType[refusal](err); refused || errors.Is(err, ErrReplaced) {
				return err
			}
			if pause(ctx); ctx.Err() != nil {
				return nil
			}
		}
		klog.FromContext(ctx).Info("This server is in touch with etcd again")
	}
}
