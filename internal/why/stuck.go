package why

import (
	osappsv1 "github.com/openshift/api/apps/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

// RootCauseEvent is the reason of the events in which a wherry cluster tells of findings.
const RootCauseEvent = "RootCause"

// Stuck reports whether a pod or a workload lacks what it asks for, by its own status. It may just be starting.
func Stuck(obj view.Object) bool {
	if obj.GetDeletionTimestamp() != nil {
		return false
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		return !core.PodFinished(obj) && !core.PodReady(obj)
	case *appsv1.Deployment:
		return min(obj.Status.ReadyReplicas, obj.Status.UpdatedReplicas) < ptr.Deref(obj.Spec.Replicas, 1) || obj.Status.UnavailableReplicas > 0
	case *appsv1.ReplicaSet:
		return obj.Status.ReadyReplicas < ptr.Deref(obj.Spec.Replicas, 1)
	case *corev1.ReplicationController:
		return obj.Status.ReadyReplicas < ptr.Deref(obj.Spec.Replicas, 1)
	case *osappsv1.DeploymentConfig:
		return !obj.Spec.Test && min(obj.Status.ReadyReplicas, obj.Status.UpdatedReplicas) < obj.Spec.Replicas || obj.Status.UnavailableReplicas > 0
	case *appsv1.StatefulSet:
		return obj.Status.ReadyReplicas < ptr.Deref(obj.Spec.Replicas, 1)
	case *appsv1.DaemonSet:
		return obj.Status.NumberReady < obj.Status.DesiredNumberScheduled
	case *batchv1.Job:
		return !batch.Finished(obj) && !ptr.Deref(obj.Spec.Suspend, false) && ptr.Deref(obj.Status.Ready, 0) < max(obj.Status.Active, 1)
	}
	return false
}
