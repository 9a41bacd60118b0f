package podlife

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
)

// Memory is what the agent has seen of a pod that neither the API nor the runtime records.
// Losing it costs a repeated probe or retry, and never a restart.
type Memory struct {
	deferredSince time.Time
	endingSince   time.Time
	status        *corev1.PodStatus
	reported      *corev1.Pod
	told          []notice

	busy     map[Step]pending
	failures map[Step]failure
	// done holds the steps that are taken once and leave no trace in the runtime.
	done       map[Step]bool
	volumes    map[string]string     // the version that is mounted
	tokens     map[string]Tokens     // by volume
	images     map[string]lookup     // by container
	tallies    map[Step]tally        // by probe and container
	restart    map[string]string     // by container, the run that must be replaced
	sizes      map[string]runSize    // by container
	fileValues map[string]FileValues // by container, for its next run
	// published are the external volumes, and doubts counts the calls of Remount.
	published map[string]publication
	doubts    int
	// jumped is when the clock last did.
	jumped time.Time
	// bounds are what the pod's own cgroup was last given.
	bounds *corev1.ResourceRequirements
}

type notice struct{ field, reason, message string }

type pending struct {
	Action
	began      time.Time
	generation int64
}

type failure struct {
	message string
	fault   Fault
	count   int32
	at      time.Time
	// image is the one that the container named at the time, and generation the pod's.
	image      string
	generation int64
}

// lookup is the last answer about the image for a container's next run.
type lookup struct {
	name   string
	image  *Image
	pulled bool
	at     time.Time
}

// NewMemory returns the memory of a pod that is seen for the first time.
func NewMemory() *Memory {
	return &Memory{
		busy: map[Step]pending{}, failures: map[Step]failure{}, done: map[Step]bool{},
		volumes: map[string]string{}, tokens: map[string]Tokens{},
		images: map[string]lookup{}, tallies: map[Step]tally{}, restart: map[string]string{},
		sizes: map[string]runSize{}, fileValues: map[string]FileValues{}, published: map[string]publication{},
	}
}

// doubling is first, doubled for each failure after the first, up to limit.
func doubling(first, limit time.Duration, failures int32) time.Duration {
	return min(first<<min(max(failures-1, 0), 16), limit)
}

func (f failure) retryAt(verb Verb) time.Time {
	switch verb {
	case PullImage:
		return f.at.Add(doubling(10*time.Second, 5*time.Minute, f.count))
	case Publish, Expand:
		// People mend a server or a path by hand, and watch for the pod to start.
		return f.at.Add(doubling(500*time.Millisecond, 15*time.Second, f.count))
	case Report, Delete:
		// Mostly a conflict, and the newer pod is on its way.
		return f.at.Add(doubling(5*time.Millisecond, 10*time.Second, f.count))
	}
	return f.at.Add(doubling(500*time.Millisecond, time.Minute, f.count))
}

func (m *Memory) isBusy(verbs ...Verb) bool {
	for step := range m.busy {
		if slices.Contains(verbs, step.Verb) {
			return true
		}
	}
	return false
}

// Began notes that a decision is being carried out, and returns the events that are news.
func (m *Memory) Began(pod *corev1.Pod, d Decision, now time.Time) []plan.Event {
	m.status = &d.Status
	if d.ending && m.endingSince.IsZero() {
		m.endingSince = now
	}
	if !d.deferred {
		m.deferredSince = time.Time{}
	} else if m.deferredSince.IsZero() {
		m.deferredSince = now
	}
	var events []plan.Event
	var lasting []notice
	for _, event := range d.Events {
		n := notice{event.Field, event.Reason, event.Message}
		if !slices.Contains(m.told, n) && !slices.Contains(lasting, n) {
			events = append(events, event)
		}
		lasting = append(lasting, n)
	}
	m.told = lasting
	for _, a := range d.Actions {
		m.busy[a.Step] = pending{a, now, pod.Generation}
		switch a.Verb {
		case Start:
			m.sizes[a.Target] = a.size
			delete(m.fileValues, a.Target)
		case PullImage:
			events = append(events, normal(pod, a.Target, "Pulling", fmt.Sprintf("Pulling image %q", a.Container.Image)))
		case Stop:
			message := "Stopping container " + a.Run.Container
			if a.cause != "" {
				message = "Container " + a.Run.Container + " " + a.cause
			}
			if a.restart {
				m.restart[a.Run.Container] = a.Run.ID
				message += ", will be restarted"
			}
			events = append(events, normal(pod, a.Run.Container, "Killing", message))
		}
	}
	return events
}

// Ended notes the outcome of an action, and returns the events that tell of it.
func (m *Memory) Ended(pod *corev1.Pod, step Step, outcome Outcome, now time.Time) []plan.Event {
	a := m.busy[step]
	delete(m.busy, step)
	if a.Probe != nil {
		return m.probed(pod, a, outcome)
	}
	if outcome.Err != nil && outcome.Fault != PreStopFailed {
		return m.failed(pod, a, outcome, now)
	}
	delete(m.failures, step)
	switch a.Verb {
	case Mount:
		m.volumes[a.Target], m.tokens[a.Target] = a.version, outcome.Tokens
	case Publish:
		m.published[a.Target] = publication{outcome.Mounted, a.version}
	case Expand:
		return []plan.Event{normal(pod, "", "FileSystemResizeSuccessful", fmt.Sprintf("MountVolume.NodeExpandVolume succeeded for volume %q", a.Source.Volume.Name))}
	case FindImage:
		m.images[a.Target] = lookup{name: a.Container.Image, image: outcome.Image, at: now}
		if outcome.Image != nil {
			delete(m.failures, Step{PullImage, a.Target})
		}
	case PullImage:
		m.images[a.Target] = lookup{name: a.Container.Image, image: outcome.Image, pulled: true, at: now}
		return []plan.Event{normal(pod, a.Target, "Pulled", fmt.Sprintf("Successfully pulled image %q in %v. Image size: %d bytes.",
			a.Container.Image, now.Sub(a.began).Round(time.Millisecond), outcome.Image.Size))}
	case Start:
		return m.started(pod, a)
	case ReadEnv:
		m.fileValues[a.Target] = outcome.FileValues
	case Resize:
		m.sizes[a.Target] = a.size
		return []plan.Event{normal(pod, a.Target, "ResizeCompleted", "Resized container "+a.Target)}
	case RunSandbox, ResizePod:
		m.bounds = a.Bounds
	case Stop:
		if outcome.Err != nil {
			return []plan.Event{warning(pod, a.Run.Container, "FailedPreStopHook", "PreStopHook failed: "+outcome.Err.Error())}
		}
	case Report:
		m.reported = a.Write.Object.(*corev1.Pod)
	case RemoveSandbox:
		delete(m.done, Step{StopSandbox, a.Target})
	case StopSandbox, Unmount, Purge, Delete:
		m.done[step] = true
	}
	return nil
}

func (m *Memory) started(pod *corev1.Pod, a pending) []plan.Event {
	var events []plan.Event
	if !m.images[a.Target].pulled {
		events = append(events, normal(pod, a.Target, "Pulled", fmt.Sprintf("Container image %q already present on machine", a.Run.Image)))
	}
	delete(m.images, a.Target)
	return append(events,
		normal(pod, a.Target, "Created", "Created container: "+a.Target),
		normal(pod, a.Target, "Started", "Started container "+a.Target))
}

func (m *Memory) failed(pod *corev1.Pod, a pending, outcome Outcome, now time.Time) []plan.Event {
	f := failure{message: outcome.Err.Error(), fault: outcome.Fault, count: 1, at: now, generation: a.generation}
	if a.Container != nil {
		f.image = a.Container.Image
	}
	if before := m.failures[a.Step]; before.image == f.image {
		f.count += before.count
	}
	m.failures[a.Step] = f
	switch a.Verb {
	case Start:
		// The image may be what went away.
		delete(m.images, a.Target)
		for volume := range a.VolumeImages {
			delete(m.images, volumePrefix+volume)
		}
		if f.fault == PostStartFailed {
			return []plan.Event{warning(pod, a.Target, "FailedPostStartHook", f.message)}
		}
		return []plan.Event{warning(pod, a.Target, "Failed", "Error: "+f.message)}
	case Stop, Kill, StopSandbox:
		return []plan.Event{warning(pod, "", "FailedKillPod", "error killing pod: "+f.message)}
	case Expand:
		return []plan.Event{warning(pod, "", "VolumeResizeFailed", fmt.Sprintf("NodeExpandVolume.NodeExpandVolume failed for volume %q : %s", a.Source.Volume.Name, f.message))}
	case Unmount, Purge, RemoveSandbox:
		return []plan.Event{warning(pod, "", "FailedCleanup", f.message)}
	}
	// The others hold the pod up, and are told as reasons.
	return nil
}

func normal(pod *corev1.Pod, container, reason, message string) plan.Event {
	event := core.Pod.Normal(pod, reason, message)
	is := func(c corev1.Container) bool { return c.Name == container }
	switch {
	case slices.ContainsFunc(pod.Spec.Containers, is):
		event.Field = "spec.containers{" + container + "}"
	case slices.ContainsFunc(pod.Spec.InitContainers, is):
		event.Field = "spec.initContainers{" + container + "}"
	case slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == container }):
		event.Field = "spec.ephemeralContainers{" + container + "}"
	}
	return event
}

func warning(pod *corev1.Pod, container, reason, message string) plan.Event {
	event := normal(pod, container, reason, message)
	event.Warning = true
	return event
}
