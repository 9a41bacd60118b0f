package podlife

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stamp is a time as the API stores it.
func stamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

func (d *decider) startTime() *metav1.Time {
	return cmp.Or(d.Pod.Status.StartTime, d.prior.StartTime, new(stamp(d.now)))
}

func (d *decider) containerID(run *Run) string { return d.Host.Runtime + "://" + run.ID }

func (d *decider) status() corev1.PodStatus {
	if Finished(d.Pod.Status.Phase) && !slices.ContainsFunc(
		slices.Concat(d.Pod.Status.InitContainerStatuses, d.Pod.Status.ContainerStatuses, d.Pod.Status.EphemeralContainerStatuses),
		func(s corev1.ContainerStatus) bool { return s.State.Running != nil }) {
		return d.Pod.Status
	}
	status := d.Pod.Status
	status.ObservedGeneration, status.StartTime = d.Pod.Generation, d.startTime()
	status.Phase, status.Reason, status.Message = d.phase()
	if d.Refusal != nil && len(status.ContainerStatuses) == 0 {
		return status
	}
	status.HostIP, status.HostIPs = d.Host.IP, []corev1.HostIP{{IP: d.Host.IP}}
	status.PodIP, status.PodIPs = "", nil
	ip := d.sandbox.IP
	if d.ending {
		ip = cmp.Or(ip, d.prior.PodIP)
	} else if !d.sandbox.Ready && !d.Pod.Spec.HostNetwork {
		// The address may be another pod's by now.
		ip = ""
	}
	if ip != "" {
		status.PodIP, status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
	}
	incomplete := d.incomplete()
	status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses = nil, nil, nil
	for _, m := range d.members {
		switch one := d.containerStatus(m, len(incomplete) == 0); m.role {
		case regular:
			status.ContainerStatuses = append(status.ContainerStatuses, one)
		case ephemeral:
			one.Ready, one.Started, one.Resources = false, nil, nil
			status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, one)
		default:
			status.InitContainerStatuses = append(status.InitContainerStatuses, one)
		}
	}
	d.reportSize(&status)
	status.Conditions = d.conditions(status.Phase, incomplete)
	d.markDisrupted(&status)
	return status
}

func (d *decider) phase() (phase corev1.PodPhase, reason, message string) {
	for _, known := range []*corev1.PodStatus{&d.Pod.Status, d.prior} {
		if Finished(known.Phase) {
			return known.Phase, known.Reason, known.Message
		}
	}
	switch {
	case !d.settled && slices.ContainsFunc(d.regularMembers(), func(m *member) bool { return m.last == nil }):
		return corev1.PodPending, "", ""
	case !d.settled:
		return corev1.PodRunning, "", ""
	case d.Refusal != nil:
		return corev1.PodFailed, string(d.Refusal.Code()), "Pod was rejected: " + d.Refusal.Message()
	case d.Eviction != nil:
		return corev1.PodFailed, string(d.Eviction.Code()), d.Eviction.Message()
	case d.overdue:
		return corev1.PodFailed, string(DeadlineExceeded{}.Code()), DeadlineExceeded{}.Message()
	case slices.ContainsFunc(d.regularMembers(), func(m *member) bool { return !m.succeeded() }):
		return corev1.PodFailed, "", ""
	}
	return corev1.PodSucceeded, "", ""
}

// incomplete names the init containers that the others have yet to get past for the first time.
func (d *decider) incomplete() []string {
	if slices.ContainsFunc(d.regularMembers(), func(m *member) bool { return m.last != nil }) {
		return nil
	}
	var names []string
	for _, m := range d.initMembers() {
		if !d.through(m) {
			names = append(names, m.spec.Name)
		}
	}
	return names
}

func (d *decider) containerStatus(m *member, initialized bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: m.spec.Name, Image: m.spec.Image, Ready: d.ready(m), Started: new(d.started(m))}
	for _, mount := range m.spec.VolumeMounts {
		mounted := corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.ReadOnly {
			mounted.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
		if d.Host.MountsRecursively(mount) {
			mounted.RecursiveReadOnly = new(corev1.RecursiveReadOnlyEnabled)
		}
		status.VolumeMounts = append(status.VolumeMounts, mounted)
	}
	waiting := cmp.Or(m.waiting, d.held)
	if m.last == nil {
		switch {
		case d.settled && initialized:
			status.State.Terminated = &corev1.ContainerStateTerminated{
				ExitCode: lostExitCode, Reason: LostReason, Message: "The pod ended before this container had started.",
			}
		case waiting != nil:
			status.State.Waiting = waiting
		case len(d.Pod.Spec.InitContainers) > 0 && m.role != ephemeral:
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
		default:
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		}
		return status
	}
	status.RestartCount, status.ContainerID, status.User = m.last.Attempt, d.containerID(m.last), m.last.User
	status.Image, status.ImageID = m.last.Image, m.last.ImageID
	status.AllocatedResources, status.Resources = m.spec.Resources.Requests, &m.spec.Resources
	if !d.over(m) {
		status.Resources = new(d.applied(m).own)
	}
	if waiting == nil && m.prior.RestartCount == m.last.Attempt && m.prior.LastTerminationState.Terminated != nil {
		// Between the end of a wait and the next run there is nothing new to say.
		waiting = m.prior.State.Waiting
	}
	if waiting != nil && m.exited() && !d.ending {
		status.State.Waiting, status.LastTerminationState = waiting, d.state(m.last)
		return status
	}
	if status.State = d.state(m.last); m.before != nil {
		status.LastTerminationState = d.state(m.before)
	}
	return status
}

func (d *decider) state(run *Run) corev1.ContainerState {
	if run.State == Running {
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: stamp(run.StartedAt)}}
	}
	why := "Error"
	if run.ExitCode == 0 {
		why = "Completed"
	}
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: run.ExitCode, Reason: cmp.Or(run.Reason, why), Message: run.Message,
		StartedAt: stamp(run.StartedAt), FinishedAt: stamp(run.FinishedAt), ContainerID: d.containerID(run),
	}}
}

// conditions returns the pod's conditions, with those of other writers left as they are.
func (d *decider) conditions(phase corev1.PodPhase, incomplete []string) []corev1.PodCondition {
	var unready []string
	for _, m := range d.ownMembers() {
		if m.role != initializer && !d.ready(m) {
			unready = append(unready, m.spec.Name)
		}
	}
	sandbox := corev1.PodCondition{Status: corev1.ConditionFalse}
	if d.sandbox.Ready {
		sandbox.Status = corev1.ConditionTrue
	}
	initialized := trueUnless(incomplete, "ContainersNotInitialized", "containers with incomplete status: %v")
	containers := trueUnless(unready, "ContainersNotReady", "containers with unready status: %v")
	switch phase {
	case corev1.PodSucceeded:
		initialized.Reason = "PodCompleted"
		containers = corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "PodCompleted"}
	case corev1.PodFailed:
		containers = corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "PodFailed"}
	}
	ready := containers
	if ready.Status == corev1.ConditionTrue {
		ready = d.gates()
	}
	scheduled := corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}
	sandbox.Type, initialized.Type = corev1.PodReadyToStartContainers, corev1.PodInitialized
	ready.Type, containers.Type = corev1.PodReady, corev1.ContainersReady

	own := append(slices.Concat(d.resizeConditions(), d.roundConditions()), sandbox, initialized, ready, containers, scheduled)
	for i := range own {
		c := &own[i]
		c.ObservedGeneration, c.LastTransitionTime = d.Pod.Generation, stamp(d.now)
		if before := condition(d.prior.Conditions, c.Type); before != nil && before.Status == c.Status {
			c.LastTransitionTime = before.LastTransitionTime
		}
	}
	others := slices.DeleteFunc(slices.Clone(d.Pod.Status.Conditions), func(c corev1.PodCondition) bool {
		return condition(own, c.Type) != nil || c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
	})
	return append(others, own...)
}

func trueUnless(names []string, reason, format string) corev1.PodCondition {
	if len(names) == 0 {
		return corev1.PodCondition{Status: corev1.ConditionTrue}
	}
	return corev1.PodCondition{Status: corev1.ConditionFalse, Reason: reason, Message: fmt.Sprintf(format, names)}
}

func condition(conditions []corev1.PodCondition, kind corev1.PodConditionType) *corev1.PodCondition {
	if i := slices.IndexFunc(conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

func (d *decider) gates() corev1.PodCondition {
	var messages []string
	for _, gate := range d.Pod.Spec.ReadinessGates {
		r := GateClosed{Gate: gate.ConditionType}
		if c := condition(d.Pod.Status.Conditions, gate.ConditionType); c != nil {
			r.Status = c.Status
		}
		if r.Status != corev1.ConditionTrue {
			d.Reasons, messages = append(d.Reasons, r), append(messages, r.Message())
		}
	}
	if len(messages) == 0 {
		return corev1.PodCondition{Status: corev1.ConditionTrue}
	}
	return corev1.PodCondition{Status: corev1.ConditionFalse, Reason: "ReadinessGatesNotReady", Message: strings.Join(messages, ", ")}
}
