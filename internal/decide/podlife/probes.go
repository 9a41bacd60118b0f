package podlife

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/plan"
)

// Until a run has first been ready, a failed readiness probe changes nothing, so it is tried again
// after eagerProbe, doubling up to its period. The first quietFailures of those are not told.
const (
	eagerProbe    = 50 * time.Millisecond
	quietFailures = 4
)

type verdict uint8

const (
	undecided verdict = iota
	passing
	failing
)

// tally is how one probe of one run has gone.
type tally struct {
	run                 string
	verdict             verdict
	successes, failures int32
	at                  time.Time
	output              string
}

func probeOf(c *corev1.Container, verb Verb) *corev1.Probe {
	switch verb {
	case ProbeStartup:
		return c.StartupProbe
	case ProbeLiveness:
		return c.LivenessProbe
	}
	return c.ReadinessProbe
}

func probeName(verb Verb) string { return strings.TrimPrefix(string(verb), "probe-") }

// tally returns the record of a probe of a running member. Where it has decided nothing yet, what the
// status says of the same run stands, so that a pod stays ready when the agent starts over.
func (d *decider) tally(m *member, verb Verb) tally {
	t := d.memory.tallies[Step{verb, m.spec.Name}]
	if t.run != m.last.ID {
		t = tally{}
	}
	if t.verdict == undecided && m.prior.State.Running != nil && m.prior.ContainerID == d.containerID(m.last) &&
		(verb == ProbeReadiness && m.prior.Ready || verb == ProbeStartup && m.prior.Started != nil && *m.prior.Started) {
		t.verdict = passing
	}
	return t
}

func (d *decider) passes(m *member, verb Verb) bool {
	return m.running() && (probeOf(m.spec, verb) == nil || d.tally(m, verb).verdict == passing)
}

func (d *decider) started(m *member) bool { return d.passes(m, ProbeStartup) }

func (d *decider) ready(m *member) bool {
	if m.role == initializer {
		return m.succeeded()
	}
	return d.ranHere(m) && d.started(m) && d.passes(m, ProbeReadiness)
}

// probe asks for the probes that are due. A run that is being stopped is asked only whether it is ready.
func (d *decider) probe() {
	for _, m := range d.members {
		if !m.running() || !d.ranHere(m) || m.role == initializer {
			continue
		}
		_, stopping := d.memory.busy[Step{Stop, m.last.ID}]
		stopping = stopping || d.ending
		if !d.started(m) {
			d.schedule(m, ProbeStartup, stopping)
			continue
		}
		d.schedule(m, ProbeLiveness, stopping)
		d.schedule(m, ProbeReadiness, false)
	}
}

func (d *decider) schedule(m *member, verb Verb, paused bool) {
	probe := probeOf(m.spec, verb)
	if probe == nil {
		return
	}
	t := d.tally(m, verb)
	if t.verdict == failing || t.verdict == undecided && verb != ProbeLiveness {
		d.Reasons = append(d.Reasons, ProbeUnmet{Container: m.spec.Name, Probe: probeName(verb), Output: t.output})
	}
	if paused || t.verdict == failing && verb != ProbeReadiness {
		return
	}
	due := d.past(m.last.StartedAt).Add(seconds(int64(probe.InitialDelaySeconds)))
	if period := seconds(int64(max(probe.PeriodSeconds, 1))); !t.at.IsZero() {
		if verb == ProbeReadiness && t.verdict == undecided && t.failures > 0 {
			period = doubling(eagerProbe, period, t.failures)
		}
		due = t.at.Add(period)
	}
	step := Step{verb, m.spec.Name}
	if _, busy := d.memory.busy[step]; !busy && d.reached(due) {
		d.do(Action{Step: step, Container: m.spec, Sandbox: d.sandbox, Run: *m.last, Probe: probe, wasPassing: t.verdict == passing})
	}
}

func (m *Memory) probed(pod *corev1.Pod, a pending, outcome Outcome) []plan.Event {
	t := m.tallies[a.Step]
	if t.run != a.Run.ID {
		t = tally{run: a.Run.ID}
	}
	if t.at = a.began; a.wasPassing {
		t.verdict = passing
	}
	defer func() { m.tallies[a.Step] = t }()
	if outcome.Err == nil {
		t.successes, t.failures, t.output = t.successes+1, 0, ""
		if t.successes >= a.Probe.SuccessThreshold {
			t.verdict = passing
		}
		return nil
	}
	t.output = outcome.Err.Error()
	name := probeName(a.Verb)
	name = strings.ToUpper(name[:1]) + name[1:]
	if outcome.Fault == NotProbed {
		return []plan.Event{warning(pod, a.Target, "Unhealthy", name+" probe errored: "+t.output)}
	}
	t.successes, t.failures = 0, t.failures+1
	eager := a.Verb == ProbeReadiness && t.verdict == undecided
	if !eager && t.failures >= a.Probe.FailureThreshold {
		t.verdict = failing
	}
	if eager && t.failures <= quietFailures {
		return nil
	}
	return []plan.Event{warning(pod, a.Target, "Unhealthy", name+" probe failed: "+t.output)}
}
