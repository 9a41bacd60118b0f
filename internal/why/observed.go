package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
)

const (
	// startGrace is how long a pod may take to start or stop before it is called stuck.
	startGrace = time.Minute
	// warnedGrace is that time for a pod that the cluster warns about.
	warnedGrace = 15 * time.Second
	// recentCrash is how long a container that runs again is still said to be crashing.
	recentCrash = 2 * time.Minute
)

var warningsAbout = kind.Index(func(event *corev1.Event) []string {
	if event.Type != corev1.EventTypeWarning {
		return nil
	}
	return []string{string(event.InvolvedObject.UID)}
})

// symptom is what a pod's status shows to be wrong.
type symptom struct {
	severity report.Severity
	// state is the same for pods that fail alike; phrase completes "A pod of X ...".
	state, phrase string
	details       []string
	// container has logs worth reading, if set.
	container string
}

func lastSeen(e *corev1.Event) time.Time {
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// warningsOn returns the latest first.
func (s *scene) warningsOn(obj view.Object) []*corev1.Event {
	events, _ := core.Event.Select(s.world.Objects, warningsAbout, string(obj.GetUID()))
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	return events
}

// warnings returns the events that tell of something in a pod's way, the latest first.
func (s *scene) warnings(pod *corev1.Pod) []*corev1.Event {
	return slices.DeleteFunc(s.warningsOn(pod), func(e *corev1.Event) bool {
		// The scheduler's word is in the pod's condition, and a pull is tried without its secret.
		return e.Reason == "FailedScheduling" || e.Reason == "FailedToRetrieveImagePullSecret" ||
			!strings.HasPrefix(e.Reason, "Failed") && e.Reason != "Unhealthy" && e.Reason != "NetworkNotReady"
	})
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// complains reports whether a pod's status or events hold a message.
func (s *scene) complains(pod *corev1.Pod, message string) bool {
	return slices.ContainsFunc(s.warnings(pod), func(e *corev1.Event) bool { return strings.Contains(e.Message, message) }) ||
		slices.ContainsFunc(statuses(pod), func(c corev1.ContainerStatus) bool {
			return c.State.Waiting != nil && strings.Contains(c.State.Waiting.Message, message)
		})
}

// symptomOf returns nil for a pod that is well, or too young to tell.
func (s *scene) symptomOf(pod *corev1.Pod) *symptom {
	switch {
	case pod.DeletionTimestamp != nil:
		late := s.now.Sub(pod.DeletionTimestamp.Time)
		if late <= startGrace {
			return nil
		}
		stuck := &symptom{severity: report.Warning, state: "Terminating", phrase: "should have been gone " + duration.HumanDuration(late) + " ago"}
		if len(pod.Finalizers) > 0 {
			stuck.details = []string{"It has the finalizers " + report.Some(pod.Finalizers) + "."}
		}
		return stuck
	case pod.Status.Phase == corev1.PodSucceeded:
		return nil
	case pod.Status.Phase == corev1.PodFailed:
		failed := cmp.Or(s.containerSymptom(pod), &symptom{})
		failed.severity, failed.state, failed.phrase = report.Error, "Failed", "has failed"
		if pod.Status.Reason != "" {
			failed.details = append(failed.details, pod.Status.Reason+": "+pod.Status.Message)
		}
		// Its controller may well have made another.
		if _, controlled := controllerOf(pod); controlled {
			failed.severity = report.Warning
		}
		return failed
	}
	if failing := s.containerSymptom(pod); failing != nil || core.PodReady(pod) {
		return failing
	}
	return s.slowSymptom(pod)
}

// awaitsReturn holds for a container that was lost with its node's state, as in a reboot, and is to be made again. It did not crash.
func awaitsReturn(pod *corev1.Pod, c corev1.ContainerStatus) bool {
	return c.State.Terminated != nil && c.State.Terminated.Reason == podlife.LostReason && pod.Status.Phase != corev1.PodFailed
}

// containerSymptom leaves out a container's own last words: they may hold a secret.
func (s *scene) containerSymptom(pod *corev1.Pod) *symptom {
	for _, c := range statuses(pod) {
		found := &symptom{severity: report.Error}
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		switch waiting := c.State.Waiting; {
		case awaitsReturn(pod, c):
			continue
		case ended != nil && c.State.Running == nil && (ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun"):
			found.state, found.phrase = "start", "cannot start its container "+c.Name
		case waiting != nil && waiting.Reason == "CrashLoopBackOff", c.State.Terminated != nil && ended.ExitCode != 0:
			found.state, found.phrase = "crash", "has a container, "+c.Name+", that keeps exiting"
		case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
			found.state, found.phrase = waiting.Reason, fmt.Sprintf("cannot start its container %s: %s", c.Name, waiting.Reason)
			if waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff" {
				found.state, found.phrase = "pull", "cannot pull the image "+c.Image
			}
			if waiting.Message != "" {
				found.details = []string{waiting.Message}
			}
		case c.State.Terminated != nil && c.RestartCount > 0 && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && !c.Ready:
			found.state, found.phrase = "crash", "has a container, "+c.Name+", that keeps exiting"
		case c.State.Running != nil && ended != nil && c.RestartCount > 1 && s.now.Sub(ended.FinishedAt.Time) < recentCrash:
			found.severity, found.state, found.phrase = report.Warning, "crash", "has a container, "+c.Name+", that keeps exiting"
		default:
			continue
		}
		found.state += " " + c.Name
		if ended != nil {
			found.container = c.Name
			found.details = append(found.details, fmt.Sprintf("Container %s last exited with code %d (%s), after %s.", c.Name, ended.ExitCode, ended.Reason, report.Count(int(c.RestartCount), "restart")))
			if ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun" {
				found.container, found.details = "", append(found.details, ended.Message)
			}
		}
		return found
	}
	return nil
}

// slowSymptom is for a pod that is not ready and shows no failure.
func (s *scene) slowSymptom(pod *corev1.Pod) *symptom {
	since, grace := pod.CreationTimestamp.Time, startGrace
	if ready := core.PodCondition(&pod.Status, corev1.PodReady); ready != nil && ready.LastTransitionTime.After(since) {
		since = ready.LastTransitionTime.Time
	}
	slow := &symptom{severity: report.Warning, state: string(cmp.Or(pod.Status.Phase, corev1.PodPending))}
	scheduled := core.PodCondition(&pod.Status, corev1.PodScheduled)
	unschedulable := pod.Spec.NodeName == "" && scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable
	if unschedulable || len(s.warnings(pod)) > 0 {
		slow.severity, grace = report.Error, warnedGrace
	}
	if pod.Status.Phase == corev1.PodRunning {
		slow.state, grace = "not ready", grace+probeAllowance(pod)
	}
	waitsOn := func(c corev1.ContainerStatus) bool { return c.State.Running != nil && !c.Ready }
	if i := slices.IndexFunc(pod.Status.InitContainerStatuses, waitsOn); i >= 0 && pod.Status.Phase == corev1.PodPending {
		slow.container = pod.Status.InitContainerStatuses[i].Name
		slow.details = []string{"Its init container " + slow.container + " is still running."}
	}
	if unschedulable {
		slow.state, slow.details = "unschedulable", []string{"The scheduler reports: " + scheduled.Message}
	}
	age := s.now.Sub(since)
	// Time is given only while the recomputation, too, says that waiting will cure it.
	if age <= grace && (!unschedulable || s.wouldBePlaced(pod)) {
		return nil
	}
	if slow.phrase = "is " + slow.state; age > 0 && !since.IsZero() {
		slow.phrase = "has been " + slow.state + " for " + duration.HumanDuration(age)
	}
	return slow
}

func (s *scene) wouldBePlaced(pod *corev1.Pod) bool {
	later, presence := core.Pod.Get(s.view, pod.Namespace, pod.Name)
	return presence != view.Found || later.Spec.NodeName != "" || pod.Status.NominatedNodeName != ""
}

// probeAllowance is the time that a pod's own probes give it to come up.
func probeAllowance(pod *corev1.Pod) time.Duration {
	var longest int64
	for _, c := range pod.Spec.Containers {
		var seconds int64
		if p := c.StartupProbe; p != nil {
			seconds += int64(p.InitialDelaySeconds) + int64(p.PeriodSeconds)*int64(p.FailureThreshold)
		}
		if p := c.ReadinessProbe; p != nil {
			seconds += int64(p.InitialDelaySeconds) + int64(p.PeriodSeconds)
		}
		longest = max(longest, seconds)
	}
	const day = 24 * 60 * 60
	return time.Duration(min(longest, day)) * time.Second
}

// explained returns the pods and workloads for which a cause is known.
func explained(found []*draft) map[view.Key]bool {
	known := map[view.Key]bool{}
	waits := []reason.Code{place.Gated{}.Code(), place.OtherScheduler{}.Code(), place.AwaitsRoom{}.Code()}
	for _, d := range found {
		if d.severity == report.Error || d.severity == report.Warning && d.basis == report.Observed && len(d.pods) > 0 || slices.Contains(waits, d.code) {
			for _, key := range slices.Concat(d.pods, d.affects) {
				known[key] = true
			}
		}
	}
	return known
}

// failingPods keeps a cluster from being called healthy while a pod fails for a cause that has no diagnosis.
func failingPods(s *scene, found []*draft) (drafts []*draft) {
	known := explained(found)
	for _, pod := range s.seenPods() {
		key := core.Pod.KeyOf(pod)
		symptom := s.symptomOf(pod)
		if symptom == nil || known[key] || s.ofFinishedJob(pod) && key != s.scope.target || s.spentHelper(pod) {
			continue
		}
		workload := s.workload(pod)
		if known[workload] && s.superseded(pod) {
			continue
		}
		d := &draft{
			code: "PodFailing", severity: symptom.severity, basis: report.Observed, subject: symptom.state,
			cause: site{key: workload}, evidence: symptom.details,
			summary: fmt.Sprintf("A pod of %s %s.", named(workload), symptom.phrase),
		}
		if workload == key {
			d.summary = named(key) + " " + symptom.phrase + "."
		}
		if events := s.warnings(pod); len(events) > 0 && (len(d.evidence) == 0 || events[0].Reason == "Unhealthy") {
			d.evidence = append(d.evidence, "The last warning is "+events[0].Reason+": "+events[0].Message)
		}
		look := []string{"describe", fix.Name(key)}
		if symptom.container != "" {
			look = []string{"logs", fix.Name(key), "--container=" + symptom.container}
		}
		d.advice = "No fix is known. Look further with: " + s.editor.Kubectl.Command(pod.Namespace, look...)
		drafts = append(drafts, s.holdsUp(d, key, pod))
	}
	return drafts
}

// starting counts the pods that are neither ready nor in any finding.
func (s *scene) starting(found []*draft) (count int) {
	named := map[view.Key]bool{}
	for _, d := range found {
		for _, key := range d.pods {
			named[key] = named[key] || d.severity != report.Note
		}
	}
	for _, pod := range s.seenPods() {
		if !core.PodReady(pod) && !core.PodFinished(pod) && pod.DeletionTimestamp == nil && !named[core.Pod.KeyOf(pod)] {
			count++
		}
	}
	return count
}
