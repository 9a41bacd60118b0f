//go:build linux

package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// renewalsPerLease lets a few renewals fail before the node counts as lost.
const renewalsPerLease = 4

func (a *agent) leaseSeconds() int32 { return a.terms.Load().settings.LeaseSeconds }

func (a *agent) leaseRenewal() time.Duration {
	return time.Duration(a.leaseSeconds()) * time.Second / renewalsPerLease
}

// register keeps the Node object true: it is written at the start, and again only if the pressure, the
// volumes, the images, the settings or the address change, or another writer deletes it or changes what the agent reports.
func (a *agent) register(ctx context.Context, machine corev1.NodeStatus) {
	changed := make(chan struct{}, 1)
	defer a.Source.Subscribe(core.Node.Resource(), func(change plan.Change) {
		if change.Key().Name == a.Name {
			latest.Wake(changed)
		}
	})()
	if a.Source.AwaitKnown(ctx, core.Node.Key("", a.Name)) != nil {
		return
	}
	var failures retry
	for ctx.Err() == nil {
		var again <-chan time.Time
		if err := a.describeNode(ctx, machine); err != nil {
			again = time.After(failures.after(ctx, err, "register the node"))
		} else {
			failures = retry{}
		}
		select {
		case <-changed:
		case <-a.guard.changed:
		case <-a.volumesChanged:
		case <-a.termsChanged:
		case <-a.imagesChanged:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (a *agent) describeNode(ctx context.Context, machine corev1.NodeStatus) error {
	if err := a.mark(ctx); err != nil {
		return err
	}
	machine.Images = a.largestImages(ctx)
	node, _ := core.Node.Get(a.Source, "", a.Name)
	return loop.Carry(ctx, a.Client, a.Source, a.registration(node, machine, time.Now())).Err
}

// registration returns the writes that make stored, which is nil if there is none, describe this machine.
func (a *agent) registration(stored *corev1.Node, machine corev1.NodeStatus, now time.Time) (p plan.Plan) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: a.Name}}
	if stored != nil {
		node = stored.DeepCopy()
	}
	metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelHostname, a.Name)
	for _, domain := range []string{"kubernetes.io", "beta.kubernetes.io"} {
		metav1.SetMetaDataLabel(&node.ObjectMeta, domain+"/os", machine.NodeInfo.OperatingSystem)
		metav1.SetMetaDataLabel(&node.ObjectMeta, domain+"/arch", machine.NodeInfo.Architecture)
	}
	for key, value := range a.Volumes.Abilities() {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	terms := a.terms.Load()
	a.Mesh.Describe(node, terms.address)

	status := &node.Status
	// Extended resources that somebody has added to the capacity stay, and become allocatable.
	capacity := corev1.ResourceList{}
	maps.Copy(capacity, status.Capacity)
	maps.Copy(capacity, terms.capacity)
	status.Capacity, status.Allocatable = capacity, maps.Clone(capacity)
	maps.Copy(status.Allocatable, terms.host.Allocatable)
	status.VolumesInUse, status.Images = a.Volumes.InUse(), machine.Images
	status.NodeInfo, status.DaemonEndpoints = machine.NodeInfo, machine.DaemonEndpoints
	// The addresses are a cloud controller's to keep. Until it has come, its own pod needs one.
	if !a.Mesh.Cloud || len(status.Addresses) == 0 {
		status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: terms.host.IP}, {Type: corev1.NodeHostName, Address: a.Name}}
	}
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "kubelet is posting ready status",
		LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now),
	}
	for _, held := range append(a.guard.state.Load().Conditions(now), ready) {
		if i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == held.Type }); i < 0 {
			status.Conditions = append(status.Conditions, held)
		} else if status.Conditions[i].Status != held.Status {
			status.Conditions[i] = held
		}
	}

	if stored == nil {
		a.markNew(node)
		p.Write(core.Node.Create(node))
		return p
	}
	if !maps.Equal(node.Labels, stored.Labels) || !maps.Equal(node.Annotations, stored.Annotations) || node.Spec.PodCIDR != stored.Spec.PodCIDR {
		p.Write(core.Node.Update(node))
	}
	if !equality.Semantic.DeepEqual(status, &stored.Status) {
		p.Write(core.Node.UpdateStatus(node))
	}
	return p
}

// renewLease shows that the node is alive. It is the only write while nothing changes.
func (a *agent) renewLease(ctx context.Context) {
	registered := func(v view.View) bool {
		_, presence := core.Node.Get(v, "", a.Name)
		return presence == view.Found
	}
	var lease *coordinationv1.Lease
	var failures retry
	for a.Source.Until(ctx, registered) == nil {
		a.guard.tick()
		a.Volumes.Survey()
		wait := a.leaseRenewal()
		var err error
		if lease, err = a.renew(ctx, lease); err != nil {
			wait = min(wait, failures.after(ctx, err, "renew the node's lease"))
		} else {
			failures = retry{}
		}
		if !sleep(ctx, wait) {
			return
		}
	}
}

// renew writes the lease, which it reads first if last is nil. It returns nil with an error.
func (a *agent) renew(ctx context.Context, last *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, a.leaseRenewal())
	defer cancel()
	write := coordination.Lease.Update
	if last == nil {
		stored, err := a.Client.Get(ctx, coordination.Lease.Resource(), corev1.NamespaceNodeLease, a.Name)
		if apierrors.IsNotFound(err) {
			write, stored = coordination.Lease.Create, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: a.Name}}
		} else if err != nil {
			return nil, err
		}
		last = stored.(*coordinationv1.Lease)
	}
	if node, _ := core.Node.Get(a.Source, "", a.Name); node != nil {
		last.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	}
	last.Spec.HolderIdentity, last.Spec.LeaseDurationSeconds, last.Spec.RenewTime = &a.Name, new(a.leaseSeconds()), new(metav1.NowMicro())
	written, err := a.Client.Write(ctx, write(last))
	lease, _ := written.(*coordinationv1.Lease)
	return lease, err
}
