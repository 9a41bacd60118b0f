package podlife

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// keptRuns is the newest run and the one before, for lastState and `logs --previous`.
	keptRuns = 2
	// LostReason is given for a run that vanished, which is reported as Kubernetes does: as if killed.
	LostReason   = "ContainerStatusUnknown"
	lostExitCode = 137
)

type role uint8

const (
	initializer role = iota
	sidecar
	regular
	ephemeral
)

// member is one of a pod's containers, with its history.
type member struct {
	spec *corev1.Container
	role role
	// target is the container whose processes an ephemeral one sees, if any.
	target string
	prior  corev1.ContainerStatus
	// last and before are the two newest runs. One that only the status remembers has no Sandbox.
	last, before *Run
	// spare are runs to remove: old ones, and those that were made but never started.
	spare []Run
	// waiting is set when something keeps the next run from starting.
	waiting *corev1.ContainerStateWaiting
}

func (m *member) running() bool { return m.last != nil && m.last.State == Running }

func (m *member) exited() bool { return m.last != nil && m.last.State == Exited }

func (m *member) succeeded() bool { return m.exited() && m.last.ExitCode == 0 }

func (d *decider) gather() {
	for i := range d.Pod.Spec.InitContainers {
		m := &member{spec: &d.Pod.Spec.InitContainers[i], role: initializer}
		if policy := m.spec.RestartPolicy; policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			m.role = sidecar
		}
		d.recall(m, d.prior.InitContainerStatuses)
	}
	for i := range d.Pod.Spec.Containers {
		d.recall(&member{spec: &d.Pod.Spec.Containers[i], role: regular}, d.prior.ContainerStatuses)
	}
	for i := range d.Pod.Spec.EphemeralContainers {
		c := &d.Pod.Spec.EphemeralContainers[i]
		d.recall(&member{spec: asContainer(c), role: ephemeral, target: c.TargetContainerName}, d.prior.EphemeralContainerStatuses)
	}
}

// recall adds a member, with the runs that the runtime shows and those that only the status remembers.
func (d *decider) recall(m *member, statuses []corev1.ContainerStatus) {
	d.members = append(d.members, m)
	if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == m.spec.Name }); i >= 0 {
		m.prior = statuses[i]
	}
	start, starting := d.memory.busy[Step{Start, m.spec.Name}]
	var runs []Run
	for _, run := range d.Runs {
		switch {
		case run.Container != m.spec.Name:
		case starting && run.Attempt >= start.Run.Attempt: // It counts once its postStart hook is over.
		case run.State == Created:
			m.spare = append(m.spare, run)
		default:
			runs = append(runs, run)
		}
	}
	for _, lost := range remembered(&m.prior) {
		if !slices.ContainsFunc(runs, func(run Run) bool { return run.Attempt == lost.Attempt }) {
			runs = append(runs, lost)
		}
	}
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Compare(b.Attempt, a.Attempt) })
	for i := range runs {
		switch {
		case i == 0:
			m.last = &runs[i]
		case i < keptRuns:
			m.before = &runs[i]
		case runs[i].Sandbox != "":
			m.spare = append(m.spare, runs[i])
		}
	}
}

// remembered returns the runs that a status tells of, as they stand if the runtime has lost them.
func remembered(status *corev1.ContainerStatus) []Run {
	var runs []Run
	add := func(ended *corev1.ContainerStateTerminated) {
		_, id, _ := strings.Cut(ended.ContainerID, "://")
		runs = append(runs, Run{
			ID: id, Container: status.Name, Attempt: status.RestartCount - int32(len(runs)), State: Exited,
			Image: status.Image, ImageID: status.ImageID, User: status.User,
			StartedAt: ended.StartedAt.Time, FinishedAt: ended.FinishedAt.Time,
			ExitCode: ended.ExitCode, Reason: ended.Reason, Message: ended.Message,
		})
	}
	if running := status.State.Running; running != nil {
		add(&corev1.ContainerStateTerminated{
			ContainerID: status.ContainerID, StartedAt: running.StartedAt, ExitCode: lostExitCode, Reason: LostReason,
			Message: "The container was running, and is gone: the node was stopped, or the container removed from it.",
		})
	} else if status.State.Terminated != nil {
		add(status.State.Terminated)
	}
	if status.LastTerminationState.Terminated != nil {
		add(status.LastTerminationState.Terminated)
	}
	return runs
}

func (d *decider) member(name string) *member {
	if i := slices.IndexFunc(d.members, func(m *member) bool { return m.spec.Name == name }); i >= 0 {
		return d.members[i]
	}
	return nil
}

func (d *decider) initMembers() []*member { return d.members[:len(d.Pod.Spec.InitContainers)] }

func (d *decider) regularMembers() []*member { return d.ownMembers()[len(d.Pod.Spec.InitContainers):] }

// ownMembers are those that the pod was made with.
func (d *decider) ownMembers() []*member {
	return d.members[:len(d.Pod.Spec.InitContainers)+len(d.Pod.Spec.Containers)]
}

func (d *decider) ephemeralMembers() []*member { return d.members[len(d.ownMembers()):] }

func (d *decider) policy(m *member) corev1.RestartPolicy {
	if m.role == ephemeral {
		return corev1.RestartPolicyNever
	}
	if m.spec.RestartPolicy != nil {
		return corev1.RestartPolicy(*m.spec.RestartPolicy)
	}
	return d.Pod.Spec.RestartPolicy
}

// restarts reports whether a member whose last run has exited gets another.
func (d *decider) restarts(m *member) bool {
	if id, found := d.memory.restart[m.spec.Name]; found && id == m.last.ID || m.role != ephemeral && m.last.Round < d.round {
		return true
	}
	if m.role == initializer && m.succeeded() {
		return false
	}
	if ruled(m) != "" {
		return true
	}
	policy := d.policy(m)
	return policy != corev1.RestartPolicyNever && (policy != corev1.RestartPolicyOnFailure || !m.succeeded())
}

// over reports whether a member has had its last run.
func (d *decider) over(m *member) bool { return m.exited() && !d.restarts(m) }

// progress is the index of the init container whose turn it is in the live sandbox, or their number
// once all are through. Each new sandbox goes through all of them.
func (d *decider) progress() int {
	if !d.sandbox.Ready {
		return 0
	}
	inits, turn := d.initMembers(), 0
	for i, m := range d.ownMembers() {
		if d.starting(m) || d.ranHere(m) {
			turn = min(i, len(inits))
		}
	}
	for ; turn < len(inits); turn++ {
		if m := inits[turn]; !d.ranHere(m) || !d.through(m) {
			break
		}
	}
	return turn
}

func (d *decider) ranHere(m *member) bool {
	return d.sandbox.Ready && m.last != nil && m.last.Sandbox == d.sandbox.ID && m.last.Round == d.round
}

// through reports whether an init container lets the next one start.
func (d *decider) through(m *member) bool {
	if m.role == sidecar {
		return d.started(m)
	}
	return m.succeeded() && !d.restarts(m)
}
