//go:build linux

package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/decide/mounts"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/latest"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/volume"
	"github.com/wherry-io/wherry/internal/volume/csi"
)

// storageKinds are those that mounts.Resolve reads.
var storageKinds = []view.Resource{
	core.PersistentVolumeClaim.Resource(), core.PersistentVolume.Resource(), storage.CSIDriver.Resource(), storage.VolumeAttachment.Resource(),
}

// withStorage gets objects of the storageKinds from a view of their own.
type withStorage struct {
	view.View
	storage view.View
}

func (v withStorage) Get(key view.Key) (view.Object, view.Presence) {
	if slices.ContainsFunc(storageKinds, func(r view.Resource) bool { return r.Kind == key.Kind }) {
		return v.storage.Get(key)
	}
	return v.View.Get(key)
}

func (a *agent) view() view.View { return withStorage{a.Source, a.Storage} }

func hasExternalVolume(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return mounts.External(&v) })
}

// followStorage wakes the pods that have external volumes when anything about such volumes changes.
func (a *agent) followStorage() (cancel func()) {
	eachUser := func(visit func(*worker)) {
		a.eachWorker(func(w *worker) {
			if w.external {
				visit(w)
			}
		})
	}
	remount := func(w *worker) { w.tell(func(n *news) { n.remount = true }) }
	a.Volumes.Notify(volume.Listener{
		NodeChanged: func() { latest.Wake(a.volumesChanged) },
		Remount: func(pod types.UID) {
			if pod == "" {
				eachUser(remount)
			} else if w := a.worker(pod); w != nil {
				remount(w)
			}
		},
	})
	latest.Wake(a.volumesChanged)
	return a.Storage.Subscribe(plan.AnyResource, func(plan.Change) { eachUser(func(w *worker) { latest.Wake(w.wake) }) })
}

// unmount drops a pod's volumes. Its own go first, since they show parts of the others.
func (t task) unmount(ctx context.Context) error {
	if err := t.files.Unmount(); err != nil {
		return err
	}
	return t.agent.Volumes.Unpublish(ctx, t.pod.UID)
}

// expand has a CSI driver finish a volume's growth, and tells the claim.
func (t task) expand(ctx context.Context) error {
	size := *t.Source.Volume.Spec.Capacity.Storage()
	err := t.agent.Volumes.Expand(ctx, t.pod, t.Target, t.Source, size.Value())
	claim := mounts.Expanded(t.Source.Claim, size)
	if errors.Is(err, csi.ErrInfeasible) {
		claim = mounts.ExpansionRefused(t.Source.Claim, err.Error(), time.Now())
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	told := loop.Carry(ctx, t.agent.Client, t.agent.Storage, plan.Plan{Writes: []plan.Write{core.PersistentVolumeClaim.UpdateStatus(claim)}})
	return errors.Join(err, told.Err)
}
