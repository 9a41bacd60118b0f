package workload

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// SelectorUnusable is a selector that is missing, matches everything or does not parse.
type SelectorUnusable struct{ Selector *metav1.LabelSelector }

func (SelectorUnusable) Code() reason.Code { return "SelectorUnusable" }
func (r SelectorUnusable) Message() string { return r.Explain() }
func (r SelectorUnusable) Explain() string {
	if _, err := metav1.LabelSelectorAsSelector(r.Selector); err != nil {
		return fmt.Sprintf("The selector is not valid: %v.", err)
	}
	return "The selector is empty, so it cannot tell the workload's pods from others."
}

// Resizing means that pods are about to be made or deleted.
type Resizing struct{ Want, Have int32 }

func (Resizing) Code() reason.Code { return "Resizing" }
func (r Resizing) Message() string { return r.Explain() }
func (r Resizing) Explain() string {
	return fmt.Sprintf("It has %s and wants %d.", podCount(int(r.Have)), r.Want)
}

// PodsRefused means that the API server would not make, or delete, a pod.
type PodsRefused struct {
	Want, Have int32
	Refusal    string
}

func (PodsRefused) Code() reason.Code { return "PodsRefused" }
func (r PodsRefused) Message() string { return r.Refusal }
func (r PodsRefused) Explain() string {
	return fmt.Sprintf("It has %s and wants %d, but the API server refuses: %s", podCount(int(r.Have)), r.Want, r.Refusal)
}

type PodsNotReady struct {
	Want int32
	Pods []*corev1.Pod
}

func (PodsNotReady) Code() reason.Code      { return "PodsNotReady" }
func (r PodsNotReady) Message() string      { return r.Explain() }
func (r PodsNotReady) WaitsFor() []view.Key { return podKeys(r.Pods) }
func (r PodsNotReady) Explain() string {
	return fmt.Sprintf("It waits for %s to become ready, of %d wanted.", podCount(len(r.Pods)), r.Want)
}

// PodsWarming are ready, but not yet for as long as minReadySeconds asks. Only time is waited for.
type PodsWarming struct {
	MinReady time.Duration
	Pods     []*corev1.Pod
}

func (PodsWarming) Code() reason.Code { return "PodsWarming" }
func (r PodsWarming) Message() string { return r.Explain() }
func (r PodsWarming) Explain() string {
	return fmt.Sprintf("It waits for %s to have been ready for %s.", podCount(len(r.Pods)), r.MinReady)
}

// PodsTerminating are in the way of new pods, or are all that is left of a workload.
type PodsTerminating struct{ Pods []*corev1.Pod }

func (PodsTerminating) Code() reason.Code      { return "PodsTerminating" }
func (r PodsTerminating) Message() string      { return r.Explain() }
func (r PodsTerminating) WaitsFor() []view.Key { return podKeys(r.Pods) }
func (r PodsTerminating) Explain() string {
	return fmt.Sprintf("It waits for %s to stop.", podCount(len(r.Pods)))
}

// ReplicasUnavailable is a ReplicaSet or a ReplicationController with fewer available pods than it should have by now.
type ReplicasUnavailable struct {
	Set             view.Key
	Want, Available int32
}

func (ReplicasUnavailable) Code() reason.Code      { return "ReplicasUnavailable" }
func (r ReplicasUnavailable) Message() string      { return r.Explain() }
func (r ReplicasUnavailable) WaitsFor() []view.Key { return []view.Key{r.Set} }
func (r ReplicasUnavailable) Explain() string {
	return fmt.Sprintf("%s %s has %d of %s available.", r.Set.Kind.Kind, r.Set.Name, r.Available, podCount(int(r.Want)))
}

// OldPodsRemain is a ReplicaSet or a ReplicationController that has been scaled down and still has the pods.
type OldPodsRemain struct {
	Set  view.Key
	Pods int32
}

func (OldPodsRemain) Code() reason.Code      { return "OldPodsRemain" }
func (r OldPodsRemain) Message() string      { return r.Explain() }
func (r OldPodsRemain) WaitsFor() []view.Key { return []view.Key{r.Set} }
func (r OldPodsRemain) Explain() string {
	return fmt.Sprintf("%s %s has yet to stop %s.", r.Set.Kind.Kind, r.Set.Name, podCount(int(r.Pods)))
}

// RollingOut is a rollout that is between two steps, with nothing in its way.
type RollingOut struct{ Want, Updated int32 }

func (RollingOut) Code() reason.Code { return "RollingOut" }
func (r RollingOut) Message() string { return r.Explain() }
func (r RollingOut) Explain() string {
	return fmt.Sprintf("The rollout has updated %d of %s.", r.Updated, podCount(int(r.Want)))
}

// RolloutPaused is a paused Deployment or DeploymentConfig whose template has not reached all its pods.
type RolloutPaused struct{ Want, Updated int32 }

func (RolloutPaused) Code() reason.Code { return "RolloutPaused" }
func (RolloutPaused) Message() string   { return "Deployment is paused" }
func (r RolloutPaused) Explain() string {
	return fmt.Sprintf("The rollout is paused with %d of %s updated.", r.Updated, podCount(int(r.Want)))
}

// RolloutStalled has made no progress for longer than its deadline. The other reasons say why.
type RolloutStalled struct {
	// Subject is the ReplicaSet that is being rolled out, or else the Deployment.
	Subject  view.Key
	Deadline time.Duration
}

func (RolloutStalled) Code() reason.Code { return "RolloutStalled" }
func (r RolloutStalled) Message() string {
	return fmt.Sprintf("%s %q has timed out progressing.", r.Subject.Kind.Kind, r.Subject.Name)
}
func (r RolloutStalled) Explain() string {
	return fmt.Sprintf("The rollout has made no progress within its deadline of %s.", r.Deadline)
}

// ReplicaSetRefused means that the API server would not make a Deployment's ReplicaSet.
type ReplicaSetRefused struct{ Refusal string }

func (ReplicaSetRefused) Code() reason.Code { return "ReplicaSetRefused" }
func (r ReplicaSetRefused) Message() string { return r.Refusal }
func (r ReplicaSetRefused) Explain() string { return r.Refusal }

func podKeys(pods []*corev1.Pod) []view.Key {
	keys := make([]view.Key, len(pods))
	for i, pod := range pods {
		keys[i] = core.Pod.KeyOf(pod)
	}
	return keys
}

func podCount(n int) string {
	if n == 1 {
		return "1 pod"
	}
	return fmt.Sprintf("%d pods", n)
}

// PodsKeepEnding is a set that waits before it replaces a pod, since so many before it have ended.
type PodsKeepEnding struct {
	Ended int
	Last  view.Key
	Until time.Time
}

func (PodsKeepEnding) Code() reason.Code { return "PodsKeepEnding" }

func (r PodsKeepEnding) Message() string { return r.Explain() }

func (r PodsKeepEnding) Explain() string {
	return fmt.Sprintf("%d of its pods have ended, so the next is not made before %s.", r.Ended, r.Until.UTC().Format(time.RFC3339))
}

func (r PodsKeepEnding) WaitsFor() []view.Key { return []view.Key{r.Last} }
