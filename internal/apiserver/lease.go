package apiserver

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/view"
)

// leaseCallLimit leaves time for another try when a member of etcd dies with the call in hand.
const leaseCallLimit = 2 * time.Second

// leaseLock is a Lease in kube-system that the servers contend for. It goes round admission: a webhook
// that died with the leader must not keep the others from taking over and starting it again.
type leaseLock struct {
	leases       *registry.Resource
	shared       *etcd.Client
	name, holder string
	// seen is the resource version that was last read or written.
	seen string
}

// LeaseLock returns a lock for one goroutine, to be held under the ID that this server has in etcd.
func (s *Server) LeaseLock(name, serverID string) resourcelock.Interface {
	return &leaseLock{leases: s.resources[coordination.Lease], shared: s.config.Etcd, name: name, holder: serverID}
}

func (l *leaseLock) Identity() string { return l.holder }

func (l *leaseLock) Describe() string { return metav1.NamespaceSystem + "/" + l.name }

func (l *leaseLock) RecordEvent(string) {}

func leaseCall(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(request.WithNamespace(ctx, metav1.NamespaceSystem), leaseCallLimit)
}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := leaseCall(ctx)
	defer cancel()
	stored, err := l.leases.Read(ctx, metav1.NamespaceSystem, l.name)
	if err != nil {
		return nil, nil, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&stored.(*coordinationv1.Lease).Spec)
	// A server that has just started cannot tell a Lease's age, and would wait out one from before a power cut or a restore.
	if l.seen == "" {
		live, err := l.shared.Servers(ctx)
		if err == nil && !slices.ContainsFunc(live, func(server etcd.Server) bool { return server.ID == record.HolderIdentity }) {
			record.HolderIdentity = ""
		}
	}
	l.seen = stored.GetResourceVersion()
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := leaseCall(ctx)
	defer cancel()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: l.name}, Spec: resourcelock.LeaderElectionRecordToLeaseSpec(&record)}
	rest.FillObjectMetaSystemFields(lease)
	created, err := l.leases.Create(ctx, lease, rest.ValidateAllObjectFunc, &metav1.CreateOptions{})
	if err == nil {
		l.seen = created.(view.Object).GetResourceVersion()
	}
	return err
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	ctx, cancel := leaseCall(ctx)
	defer cancel()
	changed, err := l.leases.Change(ctx, l.name, &storage.Preconditions{ResourceVersion: &l.seen}, false, func(stored view.Object) error {
		stored.(*coordinationv1.Lease).Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
		return nil
	})
	if err == nil {
		l.seen = changed.GetResourceVersion()
	}
	return err
}
