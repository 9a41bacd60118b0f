package etcd

import (
	"context"
	"hash/fnv"
	"slices"
	"strconv"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A server decides some things about a request before it stores the object: that its namespace is
// open, that it fits a quota, that its address is free. Another server may undo that in between.
// A guard makes the decision part of the transaction that stores the object.
type guard struct {
	// key is an object's, or else turn names one that each guarded write changes.
	key, turn string
	// version is that of the object when it was found good.
	version string
	check   func(ctx context.Context, version string) error
}

type guards struct {
	mu  sync.Mutex
	all []guard
}

type guardsKey struct{}

// Guardable returns a context, for one request, whose writes can be given guards.
func Guardable(ctx context.Context) context.Context {
	return context.WithValue(ctx, guardsKey{}, &guards{})
}

// Shared reports whether a request is served from a store that other servers write to. If not, guards do nothing.
func Shared(ctx context.Context) bool { return ctx.Value(guardsKey{}) != nil }

// WhileUnchanged has the request's write made only while the object under key has the given resource
// version, or a later one after which recheck has passed.
func WhileUnchanged(ctx context.Context, key, version string, recheck func(context.Context) error) {
	add(ctx, guard{key: key, version: version, check: func(ctx context.Context, _ string) error { return recheck(ctx) }})
}

// InTurn has the request's write made only if check passes and no other write of that turn comes in between,
// on any server. check gets the resource version of the last one, which is empty before the first.
// A turn is a key that stays, so their number must be bounded.
func InTurn(ctx context.Context, turn string, check func(ctx context.Context, last string) error) {
	add(ctx, guard{turn: turn, check: check})
}

func add(ctx context.Context, g guard) {
	if held, shared := ctx.Value(guardsKey{}).(*guards); shared {
		held.mu.Lock()
		defer held.mu.Unlock()
		// An update that meets a conflict is decided again.
		held.all = append(slices.DeleteFunc(held.all, func(old guard) bool { return old.key == g.key && old.turn == g.turn }), g)
	}
}

func guardsOf(ctx context.Context) []guard {
	held, shared := ctx.Value(guardsKey{}).(*guards)
	if !shared {
		return nil
	}
	held.mu.Lock()
	defer held.mu.Unlock()
	return slices.Clone(held.all)
}

// turnstiles keep one server's writes of a turn from spoiling each other's transactions.
type turnstiles struct {
	once  sync.Once
	locks [64]chan struct{}
}

func (t *turnstiles) pass(ctx context.Context, guards []guard) (leave func(), err error) {
	t.once.Do(func() {
		for i := range t.locks {
			t.locks[i] = make(chan struct{}, 1)
		}
	})
	var needed, held []int
	for _, g := range guards {
		if g.turn != "" {
			needed = append(needed, Bucket(g.turn, len(t.locks)))
		}
	}
	leave = func() {
		for _, i := range held {
			<-t.locks[i]
		}
	}
	slices.Sort(needed)
	for _, i := range slices.Compact(needed) {
		select {
		case t.locks[i] <- struct{}{}:
			held = append(held, i)
		case <-ctx.Done():
			leave()
			return nil, ctx.Err()
		}
	}
	return leave, nil
}

// Bucket gives a name one of count numbers, the same on every server.
func Bucket(name string, count int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name)) // it never fails
	return int(hash.Sum32()>>1) % count
}

// transactions are the calls that the library's storage makes, each with a time limit, and its puts with their guards.
type transactions struct {
	kubernetes.Interface
	client *Client
}

func (t transactions) Get(ctx context.Context, key string, options kubernetes.GetOptions) (kubernetes.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	found, err := t.Interface.Get(ctx, key, options)
	return found, readError(err)
}

func (t transactions) OptimisticDelete(ctx context.Context, key string, expected int64, options kubernetes.DeleteOptions) (kubernetes.DeleteResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	answer, err := t.Interface.OptimisticDelete(ctx, key, expected, options)
	return answer, writeError(err)
}

func (t transactions) OptimisticPut(ctx context.Context, key string, value []byte, expected int64, options kubernetes.PutOptions) (kubernetes.PutResponse, error) {
	c, guards := t.client, guardsOf(ctx)
	leave, err := c.turns.pass(ctx, guards)
	if err != nil {
		return kubernetes.PutResponse{}, err
	}
	defer leave()
	for first := true; ; first = false {
		conditions := []clientv3.Cmp{unchanged(key, expected), c.sameCluster()}
		puts := []clientv3.Op{clientv3.OpPut(key, string(value), clientv3.WithLease(options.LeaseID))}
		for _, g := range guards {
			guarded := c.objects(c.record.Generation) + g.key
			if g.turn != "" {
				guarded = c.turnKeys(c.record.Generation) + "/" + g.turn
				puts = append(puts, clientv3.OpPut(guarded, ""))
			}
			revision, err := t.satisfy(ctx, g, guarded, first)
			if err != nil {
				return kubernetes.PutResponse{}, err
			}
			conditions = append(conditions, unchanged(guarded, revision))
		}
		call, cancel := context.WithTimeout(ctx, callLimit)
		answer, err := c.etcd.Txn(call).If(conditions...).Then(puts...).Else(clientv3.OpGet(key), clientv3.OpGet(c.key(recordKey))).Commit()
		cancel()
		if err != nil {
			return kubernetes.PutResponse{}, writeError(err)
		}
		result := kubernetes.PutResponse{Succeeded: answer.Succeeded, Revision: answer.Header.Revision}
		if answer.Succeeded {
			return result, nil
		}
		if only(answer, 1).GetModRevision() != c.recorded {
			return result, apierrors.NewServiceUnavailable(ErrReplaced.Error())
		}
		if result.KV = only(answer, 0); result.KV.GetModRevision() != expected {
			return result, nil
		}
	}
}

// satisfy returns a revision of the guarded key at which the guard holds.
func (t transactions) satisfy(ctx context.Context, g guard, guarded string, first bool) (int64, error) {
	offset := t.client.record.Offset
	if version, err := strconv.ParseUint(g.version, 10, 64); first && err == nil {
		return int64(version - offset), nil
	}
	found, err := t.Get(ctx, guarded, kubernetes.GetOptions{})
	if err != nil {
		return 0, err
	}
	revision, version := found.KV.GetModRevision(), ""
	if revision != 0 {
		version = strconv.FormatUint(uint64(revision)+offset, 10)
	}
	return revision, g.check(ctx, version)
}

// only returns what one read of a transaction found, or nil.
func only(answer *clientv3.TxnResponse, read int) *mvccpb.KeyValue {
	if found := answer.Responses[read].GetResponseRange().Kvs; len(found) > 0 {
		return found[0]
	}
	return nil
}
