package workload

import (
	"cmp"
	"fmt"
	"math"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
)

var configConditions = conditions[osappsv1.DeploymentCondition, osappsv1.DeploymentConditionType]{
	typeOf: func(c osappsv1.DeploymentCondition) osappsv1.DeploymentConditionType { return c.Type },
}

// configProgress returns the zero condition when there is none.
func configProgress(status osappsv1.DeploymentConfigStatus) osappsv1.DeploymentCondition {
	if condition := configConditions.find(status.Conditions, osappsv1.DeploymentProgressing); condition != nil {
		return *condition
	}
	return osappsv1.DeploymentCondition{}
}

// status is the DeploymentConfig's as its revisions were seen.
func (c *config) status() osappsv1.DeploymentConfigStatus {
	status := osappsv1.DeploymentConfigStatus{
		LatestVersion: c.Status.LatestVersion, Details: c.Status.Details, ObservedGeneration: c.Generation, Conditions: c.Status.Conditions,
	}
	var asked int64
	var failure *corev1.ReplicationControllerCondition
	for _, r := range c.revisions {
		status.Replicas += r.Status.Replicas
		status.ReadyReplicas += r.Status.ReadyReplicas
		status.AvailableReplicas += r.Status.AvailableReplicas
		asked += int64(r.size())
		for i, condition := range r.Status.Conditions {
			if condition.Type == corev1.ReplicationControllerReplicaFailure {
				failure = &r.Status.Conditions[i]
			}
		}
	}
	if c.latest != nil {
		status.UpdatedReplicas = c.latest.Status.Replicas
	}
	status.UnavailableReplicas = int32(min(math.MaxInt32, max(0, asked-int64(status.AvailableReplicas))))

	if _, spare := ConfigLeeway(&c.Spec.Strategy, c.Spec.Replicas); int64(status.AvailableReplicas) >= max(1, int64(c.Spec.Replicas)-spare) {
		c.setCondition(&status, osappsv1.DeploymentAvailable, corev1.ConditionTrue, "", "Deployment config has minimum availability.")
	} else {
		c.setCondition(&status, osappsv1.DeploymentAvailable, corev1.ConditionFalse, "", "Deployment config does not have minimum availability.")
	}
	if failure == nil {
		status.Conditions = configConditions.without(status.Conditions, osappsv1.DeploymentReplicaFailure)
	} else {
		c.setCondition(&status, osappsv1.DeploymentReplicaFailure, failure.Status, osappsv1.DeploymentConditionReason(failure.Reason), failure.Message)
	}
	c.noteProgress(&status)
	return status
}

// noteProgress uses the reasons by which `oc rollout status` decides whether to wait.
func (c *config) noteProgress(status *osappsv1.DeploymentConfigStatus) {
	note := func(state corev1.ConditionStatus, cause osappsv1.DeploymentConditionReason, message string) {
		c.setCondition(status, osappsv1.DeploymentProgressing, state, cause, message)
	}
	subject := fmt.Sprintf("replication controller %q", RevisionKey(c.DeploymentConfig, c.Status.LatestVersion).Name)
	switch r := c.latest; {
	case c.held && (r == nil || r.Ended()):
		note(corev1.ConditionUnknown, osappsv1.DeploymentConfigPausedReason, "deployment config is paused")
	case c.Status.LatestVersion == 0:
		status.Conditions = configConditions.without(status.Conditions, osappsv1.DeploymentProgressing)
	case c.refusal != "":
		note(corev1.ConditionFalse, osappsv1.ReplicationControllerCreateErrorReason, c.refusal)
	case r == nil || r.Phase() == osappsv1.DeploymentStatusNew:
		note(corev1.ConditionUnknown, osappsv1.NewReplicationControllerCreatedReason, subject+" has yet to start")
	case r.Complete():
		note(corev1.ConditionTrue, osappsv1.NewReplicationControllerAvailableReason, subject+" successfully rolled out")
	case !r.Failed():
		note(corev1.ConditionTrue, osappsv1.ReplicationControllerUpdatedReason, subject+" is progressing")
	case r.Cancelled():
		note(corev1.ConditionFalse, osappsv1.RolloutCancelledReason, "rollout of "+subject+" was cancelled")
	default:
		note(corev1.ConditionFalse, osappsv1.ProgressDeadlineExceededReason, RolloutFailed{Revision: r.Key(), Cause: r.Cause()}.Message())
	}
}

func (c *config) setCondition(status *osappsv1.DeploymentConfigStatus, conditionType osappsv1.DeploymentConditionType,
	state corev1.ConditionStatus, cause osappsv1.DeploymentConditionReason, message string,
) {
	condition := osappsv1.DeploymentCondition{
		Type: conditionType, Status: state, Reason: string(cause), Message: message, LastUpdateTime: timestamp(c.now), LastTransitionTime: timestamp(c.now),
	}
	if known := configConditions.find(status.Conditions, conditionType); known != nil && known.Status == state {
		if known.Reason == condition.Reason && known.Message == message {
			return
		}
		condition.LastTransitionTime = known.LastTransitionTime
	}
	status.Conditions = configConditions.with(status.Conditions, condition)
}

func (c *config) writeStatus(p *plan.Plan, status osappsv1.DeploymentConfigStatus) {
	if !equality.Semantic.DeepEqual(status, c.Status) {
		next := *c.DeploymentConfig
		next.Status = status
		p.Write(openshift.DeploymentConfig.UpdateStatus(&next))
	}
}

// refused follows a failure to make the latest revision. The first message is kept, since writing another would wake it at once.
func (c *config) refused(message string) (p plan.Plan) {
	p.Record(openshift.DeploymentConfig.Warning(c.DeploymentConfig, "DeploymentCreationFailed", message))
	c.refusal = cmp.Or(c.refusal, message)
	c.writeStatus(&p, c.status())
	return p
}
