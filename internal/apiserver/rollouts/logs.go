package rollouts

import (
	"context"
	"fmt"
	"slices"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/apiserver/pods"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// revisionWait is how long a log waits for a rollout that has just been asked for.
const revisionWait = 10 * time.Second

// logs gives the log of a pod once the latest rollout is complete, and otherwise that of the rollout.
type logs struct{ Config }

func (logs) New() runtime.Object { return &osappsv1.DeploymentLog{} }

func (logs) NewGetOptions() (runtime.Object, bool, string) {
	return &osappsv1.DeploymentLogOptions{}, false, ""
}

func (logs) ProducesMIMETypes(string) []string { return []string{"text/plain"} }

func (logs) ProducesObject(string) any { return "" }

// OverrideMetricsVerb keeps followed logs out of the latencies of reads.
func (logs) OverrideMetricsVerb(string) string { return "CONNECT" }

func (l logs) Get(ctx context.Context, name string, options runtime.Object) (runtime.Object, error) {
	asked := options.(*osappsv1.DeploymentLogOptions)
	ofPod := corev1.PodLogOptions{
		Container: asked.Container, Follow: asked.Follow, Timestamps: asked.Timestamps,
		SinceSeconds: asked.SinceSeconds, SinceTime: asked.SinceTime, TailLines: asked.TailLines, LimitBytes: asked.LimitBytes,
	}
	if faults := pods.ValidateLogOptions(&ofPod); len(faults) > 0 {
		return nil, apierrors.NewInvalid(osappsv1.GroupVersion.WithKind("DeploymentLogOptions").GroupKind(), name, faults)
	}
	dc, err := l.config(ctx, name)
	if err != nil {
		return nil, err
	}
	// A server that runs no controllers has not been following these.
	followed := []view.Resource{core.ReplicationController.Resource(), core.Pod.Resource()}
	l.Source.Follow(followed...)
	if err := l.Source.Sync(ctx, followed...); err != nil {
		return nil, err
	}
	revision, err := l.revision(ctx, dc, asked)
	if err != nil {
		return nil, err
	}
	if !revision.Complete() || asked.Version != nil || asked.Previous {
		ofPod.Container = ""
		return &story{logs: l, config: revision.Config(dc), revision: revision, options: ofPod}, nil
	}
	pod := l.bestPod(revision)
	if pod == nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s has no pods; --version=%d gives the log of its rollout", revision.Name, revision.Version()))
	}
	return l.PodLogs.Get(ctx, pod.Name, &ofPod)
}

func (l logs) revision(ctx context.Context, dc *osappsv1.DeploymentConfig, asked *osappsv1.DeploymentLogOptions) (none workload.Revision, err error) {
	latest := dc.Status.LatestVersion
	version := latest
	switch {
	case latest == 0:
		return none, apierrors.NewBadRequest(fmt.Sprintf("no deployment exists for deploymentConfig %q", dc.Name))
	case asked.Version != nil && asked.Previous:
		return none, apierrors.NewBadRequest("give a version or ask for the previous one, not both")
	case asked.Version != nil:
		version = *asked.Version
	case asked.Previous:
		version--
	}
	if version < 1 || version > latest {
		return none, apierrors.NewBadRequest(fmt.Sprintf("deploymentConfig %q has no version %d; its latest is %d", dc.Name, version, latest))
	}
	if version == latest && !asked.NoWait {
		waiting, cancel := context.WithTimeout(ctx, revisionWait)
		defer cancel()
		// The read below tells if it never came.
		_ = l.Source.Until(waiting, func(v view.View) bool {
			_, found := workload.RevisionOf(v, dc, version)
			return found
		})
	}
	direct := live.NewDirect(ctx, l.Own, l.Source)
	revision, found := workload.RevisionOf(direct, dc, version)
	if !found && direct.Err() == nil {
		return none, apierrors.NewNotFound(core.ReplicationController.Resource().GroupResource(), workload.RevisionKey(dc, version).Name)
	}
	return revision, direct.Err()
}

// bestPod prefers one that is ready, and then one that runs. It is nil if there is none.
func (l logs) bestPod(revision workload.Revision) *corev1.Pod {
	owned, _ := core.Pod.OwnedBy(l.Source, revision)
	owned = slices.DeleteFunc(owned, func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, revision) })
	for _, good := range []func(*corev1.Pod) bool{
		func(pod *corev1.Pod) bool { return core.PodReady(pod) && pod.DeletionTimestamp == nil },
		func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning },
		func(*corev1.Pod) bool { return true },
	} {
		if i := slices.IndexFunc(owned, good); i >= 0 {
			return owned[i]
		}
	}
	return nil
}
