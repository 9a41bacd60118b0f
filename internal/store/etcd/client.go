// Package etcd keeps a cluster in etcd, where several servers can share it.
//
// Under the prefix are these keys:
//
//	cluster            the Record
//	authority          the certificate authority, encrypted if Secrets are
//	servers/ID         each live server, on a lease
//	objects/N/...      the objects of generation N; a restore fills the next one and then switches the Record
//	turns/N/...        see InTurn
//	restoring          the lock of a restore, on a lease
package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const (
	// callLimit is beyond the 7 s after which etcd itself gives a write up.
	callLimit   = 10 * time.Second
	healthLimit = 2 * time.Second
	// maxMessage leaves the limit on an object's size to etcd's --max-request-bytes.
	maxMessage = 16 << 20
)

// Client reaches one cluster's keys.
type Client struct {
	config Config
	etcd   *kubernetes.Client
	// record is what was read at Open, and recorded its revision: 0 while there is no cluster.
	record   Record
	recorded int64

	closers []func()
	turns   turnstiles
	health  recent[error]
}

// Open returns once etcd has answered, or says for each member why it has not. Close the client.
func Open(ctx context.Context, config Config) (*Client, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	secure, err := config.tls()
	if err != nil {
		return nil, err
	}
	connection, err := kubernetes.New(clientv3.Config{
		Endpoints: config.members(), TLS: secure, Logger: zap.NewNop(), MaxCallSendMsgSize: maxMessage,
		// A member whose machine has gone says nothing. The timeout also bounds how long sent data may go unacknowledged.
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithChainUnaryInterceptor(onlyWithLeader), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 5 * time.Second,
		})},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config, err)
	}
	c := &Client{config: config, etcd: connection}
	connection.Kubernetes = transactions{connection.Kubernetes, c}
	if err = c.reach(ctx, secure); err == nil {
		err = c.readRecord(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// onlyWithLeader has a member that is cut off from its peers turn a call down, where it would sit on it, and takes that call to the next.
func onlyWithLeader(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx = clientv3.WithRequireLeader(ctx)
	for wait := time.Millisecond; ; wait = min(2*wait, 200*time.Millisecond) {
		err := invoke(ctx, method, request, reply, connection, options...)
		if !errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}

func (c *Client) Close() {
	for _, closer := range c.closers {
		closer()
	}
	_ = c.etcd.Close() // it only reports that its calls were cancelled
}

func (c *Client) String() string { return c.config.String() }

func (c *Client) key(name string) string { return c.config.root() + "/" + name }

func (c *Client) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	found, err := c.etcd.KV.Get(ctx, key, options...)
	if err != nil {
		return nil, fmt.Errorf("reading from %s: %w", c, err)
	}
	return found, nil
}

// change reports whether the conditions held, and so the operations were made.
func (c *Client) change(ctx context.Context, conditions []clientv3.Cmp, operations ...clientv3.Op) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	answer, err := c.etcd.Txn(ctx).If(conditions...).Then(operations...).Commit()
	if err != nil {
		return false, fmt.Errorf("writing to %s: %w", c, err)
	}
	return answer.Succeeded, nil
}

func (c *Client) grant(ctx context.Context, life time.Duration) (clientv3.LeaseID, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	lease, err := c.etcd.Grant(ctx, int64(life.Seconds()))
	if err != nil {
		return 0, fmt.Errorf("writing to %s: %w", c, err)
	}
	return lease.ID, nil
}

// revoke is for the way out, when ctx may have ended.
func (c *Client) revoke(ctx context.Context, lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), healthLimit)
	defer cancel()
	_, _ = c.etcd.Revoke(ctx, lease) // it runs out by itself
}

// unchanged holds while a key is as of a revision. With 0, it holds while there is no such key.
func unchanged(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

// Healthy returns why this server cannot write, or nil. Anyone may ask /readyz, so an answer serves for a second.
func (c *Client) Healthy() error {
	return c.health.get(time.Second, func() error {
		ctx, cancel := context.WithTimeout(c.etcd.Ctx(), healthLimit)
		defer cancel()
		if _, err := c.etcd.KV.Get(ctx, c.key(recordKey), clientv3.WithCountOnly()); err != nil {
			return fmt.Errorf("no majority of %s answers: %w", c, err)
		}
		// Only root may ask this of an etcd that has users.
		if status, err := pb.NewMaintenanceClient(c.etcd.ActiveConnection()).Status(ctx, &pb.StatusRequest{}); err == nil && len(status.Errors) > 0 {
			return errors.New("etcd reports: " + strings.Join(status.Errors, "; "))
		}
		return nil
	})
}

// recent keeps an answer for a while.
type recent[T any] struct {
	mu    sync.Mutex
	at    time.Time
	value T
}

func (r *recent[T]) get(life time.Duration, ask func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at.IsZero() || time.Since(r.at) > life {
		r.value = ask()
		r.at = time.Now()
	}
	return r.value
}
