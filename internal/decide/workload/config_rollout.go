package workload

import (
	"fmt"
	"maps"
	"slices"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// Stage is one part of the rollout of a DeploymentConfig.
type Stage string

const (
	PreHook  Stage = "pre"
	StopOld  Stage = "stop"
	MidHook  Stage = "mid"
	StartNew Stage = "start"
	Replace  Stage = "replace"
	PostHook Stage = "post"
	// Deploy is all of a Custom strategy.
	Deploy Stage = "deploy"
)

// Stages returns those of a strategy, in order.
func Stages(strategy *osappsv1.DeploymentStrategy) []Stage {
	if openshift.HasOwnDeployer(strategy) {
		return []Stage{Deploy}
	}
	stages := []Stage{PreHook, Replace, PostHook}
	if strategy.Type == osappsv1.DeploymentStrategyTypeRecreate {
		stages = []Stage{PreHook, StopOld, MidHook, StartNew, PostHook}
	}
	return slices.DeleteFunc(stages, func(stage Stage) bool {
		_, given := stage.Hook(strategy)
		return stage.isHook() && !given
	})
}

func (s Stage) isHook() bool { return s == PreHook || s == MidHook || s == PostHook }

// Hook returns the hook that the stage runs, if any.
func (s Stage) Hook(strategy *osappsv1.DeploymentStrategy) (openshift.Hook, bool) {
	for _, hook := range openshift.Hooks(strategy) {
		if hook.When == string(s) {
			return hook, true
		}
	}
	return openshift.Hook{}, false
}

// attempt is a rollout that has not ended. It keeps the strategy that it began with, and follows today's replicas.
type attempt struct {
	*config
	revision Revision
	made     *osappsv1.DeploymentConfig
	strategy *osappsv1.DeploymentStrategy
	stages   []Stage
	progress Progress
}

func (c *config) rollOut(r Revision) {
	made := r.Config(c.DeploymentConfig)
	a := &attempt{config: c, revision: r, made: made, strategy: &made.Spec.Strategy, stages: Stages(&made.Spec.Strategy), progress: r.Progress()}
	allowed := longSeconds(*a.strategy.ActiveDeadlineSeconds)
	switch {
	case r.Cancelled():
		c.p.Write(announced(core.ReplicationController.Update(r.in(osappsv1.DeploymentStatusFailed, a.progress)),
			openshift.DeploymentConfig.Normal(c.DeploymentConfig, "RolloutCancelled", fmt.Sprintf("Rollout for %q cancelled", r.Name))))
	case !slices.Contains(a.stages, a.progress.Stage):
		a.begin()
	case a.overdue(a.progress.Started, allowed):
		c.p.Write(a.fail(fmt.Sprintf("it took longer than its activeDeadlineSeconds, %d", *a.strategy.ActiveDeadlineSeconds)))
	case a.progress.Stage == StopOld:
		a.stopOld()
	case a.progress.Stage == StartNew:
		a.scale(func() { a.resize(r, a.Spec.Replicas) })
	case a.progress.Stage == Replace:
		a.scale(a.replace)
	default:
		a.runHook()
	}
}

// begin first clears away the pods of an earlier try, and waits for the hooks of other rollouts to stop.
func (a *attempt) begin() {
	var left []*corev1.Pod
	for _, stage := range a.stages {
		if pod, _ := a.revision.PodOf(a.view, stage); pod != nil && a.revision.Phase() == osappsv1.DeploymentStatusNew {
			if left = append(left, pod); pod.DeletionTimestamp == nil {
				a.p.Write(core.Pod.Delete(pod))
			}
		}
	}
	if slices.ContainsFunc(a.stages, Stage.isHook) {
		left = append(left, a.strayHooks()...)
	}
	if len(left) > 0 {
		a.p.Because(PodsTerminating{Pods: left})
		return
	}
	now := timestamp(a.now).UTC()
	begun := a.revision.in(osappsv1.DeploymentStatusRunning, Progress{Stage: a.stages[0], Started: now, Since: now})
	if cause := a.made.Status.Details; cause != nil {
		// `oc rollout history` shows this.
		begun.Annotations[osappsv1.DeploymentStatusReasonAnnotation] = cause.Message
	}
	a.p.Write(core.ReplicationController.Update(begun))
}

// overdue also has the rollout planned again when it will be. A stored time is rounded down, and no time is cut short.
func (a *attempt) overdue(since time.Time, allowed time.Duration) bool {
	deadline := since.Add(allowed + time.Second)
	if a.now.Before(deadline) {
		a.p.AgainAt(deadline)
		return false
	}
	return true
}

func (a *attempt) timedOut() bool {
	return a.overdue(a.progress.Since, longSeconds(openshift.RolloutTimeout(a.strategy)))
}

func (a *attempt) save(progress Progress) plan.Write {
	return core.ReplicationController.Update(a.revision.in(osappsv1.DeploymentStatusRunning, progress))
}

// next ends the stage, and after the last one the rollout.
func (a *attempt) next() plan.Write {
	if i := slices.Index(a.stages, a.progress.Stage) + 1; i < len(a.stages) {
		return a.save(Progress{Stage: a.stages[i], Started: a.progress.Started, Since: timestamp(a.now).UTC()})
	}
	complete := a.revision.in(osappsv1.DeploymentStatusComplete, a.progress)
	delete(complete.Annotations, osappsv1.DesiredReplicasAnnotation)
	return core.ReplicationController.Update(complete)
}

func (a *attempt) fail(cause string) plan.Write {
	progress := a.progress
	progress.Failure = cause
	failed := a.revision.in(osappsv1.DeploymentStatusFailed, progress)
	failed.Annotations[osappsv1.DeploymentStatusReasonAnnotation] = cause
	return announced(core.ReplicationController.Update(failed),
		openshift.DeploymentConfig.Warning(a.DeploymentConfig, "RolloutFailed", fmt.Sprintf("Rollout for %q failed: %s", a.revision.Name, cause)))
}

func (a *attempt) others() []Revision {
	return slices.DeleteFunc(slices.Clone(a.revisions), func(r Revision) bool { return r == a.revision })
}

func (a *attempt) stopOld() {
	for _, r := range a.others() {
		a.resize(r, 0)
	}
	if a.stopped(a.others()) {
		a.p.Write(a.next())
	} else if a.timedOut() {
		a.p.Write(a.fail(fmt.Sprintf("the old pods did not stop within timeoutSeconds, %d", openshift.RolloutTimeout(a.strategy))))
	}
}

// scale takes steps until the new pods are all there are, for as long as more of them become available in time.
func (a *attempt) scale(step func()) {
	r, want := a.revision, a.Spec.Replicas
	available := min(r.Status.AvailableReplicas, r.size())
	a.awaitPods(r, r.size())
	switch {
	case r.size() == want && available == want && !slices.ContainsFunc(a.others(), func(old Revision) bool { return !old.idle() }):
		a.p.Write(a.next())
	case available > a.progress.Available:
		progress := a.progress
		progress.Available, progress.Since = available, timestamp(a.now).UTC()
		a.p.Write(a.save(progress))
	case a.timedOut():
		a.p.Write(a.fail(a.stall(available)))
	default:
		step()
	}
	if len(a.p.Reasons) == 0 {
		a.p.Because(RollingOut{Want: want, Updated: r.Status.Replicas})
	}
}

// stall keeps what is known of the new pods, which are about to be deleted.
func (a *attempt) stall(available int32) string {
	cause := fmt.Sprintf("no further pod became available within timeoutSeconds, %d; %d of %d were", openshift.RolloutTimeout(a.strategy), available, a.Spec.Replicas)
	for _, condition := range a.revision.Status.Conditions {
		if condition.Type == corev1.ReplicationControllerReplicaFailure {
			return cause + ": " + brief(condition.Message)
		}
	}
	pods, _ := core.Pod.OwnedBy(a.view, a.revision)
	for _, pod := range pods {
		if metav1.IsControlledBy(pod, a.revision) && !core.PodReady(pod) && pod.DeletionTimestamp == nil {
			return fmt.Sprintf("%s: pod %s %s", cause, pod.Name, lastState(pod))
		}
	}
	return cause
}

func lastState(pod *corev1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if ended := status.LastTerminationState.Terminated; ended != nil && !status.Ready {
			return fmt.Sprintf("kept restarting, as container %s exited with code %d", status.Name, ended.ExitCode)
		}
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return fmt.Sprintf("had container %s in %s", status.Name, waiting.Reason)
		}
	}
	if pod.Spec.NodeName == "" {
		return "had no node"
	}
	return "was not ready"
}

// brief bounds a message that goes into an annotation.
func brief(message string) string { return fmt.Sprintf("%.1000s", message) }

// ConfigLeeway is Leeway for a DeploymentConfig's strategy.
func ConfigLeeway(strategy *osappsv1.DeploymentStrategy, want int32) (surge, unavailable int64) {
	if strategy.Type == osappsv1.DeploymentStrategyTypeRecreate {
		return 0, 0
	}
	limits, usual := ptr.Deref(strategy.RollingParams, osappsv1.RollingDeploymentStrategyParams{}), intstr.FromString("25%")
	return leeway(int(want), new(ptr.Deref(limits.MaxSurge, usual)), new(ptr.Deref(limits.MaxUnavailable, usual)))
}

// replace takes the step that a Deployment's rolling update would.
func (a *attempt) replace() {
	if until := a.pausedUntil(); a.now.Before(until) {
		a.p.AgainAt(until)
		return
	}
	step := &rollout{want: int64(a.Spec.Replicas)}
	step.surge, step.unavailable = ConfigLeeway(a.strategy, a.Spec.Replicas)
	for _, r := range a.revisions {
		g := &generation{ReplicaSet: *asReplicaSet(r.ReplicationController)}
		g.Annotations = maps.Clone(g.Annotations)
		if step.sets = append(step.sets, g); r == a.revision {
			step.current = g
		}
	}
	step.roll()
	for i, r := range a.revisions {
		a.resize(r, int32(step.sets[i].size()))
	}
}

// pausedUntil is when updatePeriodSeconds lets the next step follow a pod's readiness. The default, 1, is not waited for.
func (a *attempt) pausedUntil() (until time.Time) {
	period := ptr.Deref(ptr.Deref(a.strategy.RollingParams, osappsv1.RollingDeploymentStrategyParams{}).UpdatePeriodSeconds, 1)
	if period <= 1 {
		return until
	}
	pods, _ := core.Pod.OwnedBy(a.view, a.revision)
	for _, pod := range pods {
		if since, ready := readySince(pod); ready && metav1.IsControlledBy(pod, a.revision) {
			until = later(until, since.Add(longSeconds(min(period, openshift.RolloutTimeout(a.strategy)/2))))
		}
	}
	return until
}

// RolloutOfPod returns the ReplicationController whose rollout a hook's or a deployer's pod is part of.
func RolloutOfPod(pod metav1.Object) (rc view.Key, helps bool) {
	name := pod.GetLabels()[osappsv1.DeployerPodForDeploymentLabel]
	return core.ReplicationController.Key(pod.GetNamespace(), name), name != ""
}
