package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// podTemplate is a workload's template with the labels that its controller adds, as far as they are the same for all its pods.
func podTemplate(k kind.Kind, obj view.Object) *corev1.PodTemplateSpec {
	template, _ := k.Template(obj)
	if dc, is := obj.(*osappsv1.DeploymentConfig); is && template != nil {
		labelled := *template
		labelled.Labels = workload.PodLabels(dc, max(1, dc.Status.LatestVersion))
		return &labelled
	}
	return template
}

// failure is the latest rollout of a DeploymentConfig, as it was seen to have failed.
type failure struct {
	dc       *osappsv1.DeploymentConfig
	revision workload.Revision
	// pod is that of the hook which has ended it, if any.
	pod  *corev1.Pod
	hook openshift.Hook
}

func failuresIn(v view.View, namespace string) (failures []failure) {
	configs, _ := openshift.DeploymentConfig.List(v, namespace)
	for _, dc := range configs {
		revision, found := workload.RevisionOf(v, dc, dc.Status.LatestVersion)
		if !found || !revision.Failed() || dc.Spec.Template == nil {
			continue
		}
		f := failure{dc: dc, revision: revision}
		for _, hook := range openshift.Hooks(&revision.Config(dc).Spec.Strategy) {
			pod, _ := revision.PodOf(v, workload.Stage(hook.When))
			if pod != nil && pod.Status.Phase == corev1.PodFailed && hook.FailurePolicy != osappsv1.LifecycleHookFailurePolicyIgnore && !revision.Cancelled() {
				f.pod, f.hook = pod, hook
			}
		}
		failures = append(failures, f)
	}
	return failures
}

// retryRollouts has the simulation repeat those that timed out. Their pods are gone, and what held them up may not be.
func retryRollouts(start *view.Memory) {
	for _, f := range failuresIn(start, "") {
		if f.pod == nil && !f.revision.Cancelled() {
			again := f.revision.DeepCopy()
			again.Annotations[osappsv1.DeploymentStatusAnnotation] = string(osappsv1.DeploymentStatusNew)
			start.Put(f.revision.Key().Kind, again)
		}
	}
}

// rolloutOf returns the revision that a pod belongs to or helps, and its DeploymentConfig.
func (s *scene) rolloutOf(pod *corev1.Pod) (dc *osappsv1.DeploymentConfig, revision workload.Revision, found bool) {
	key, owned := makerOf(pod)
	if !owned || key.Kind != core.ReplicationController.Resource().Kind {
		return nil, revision, false
	}
	rc, _ := core.ReplicationController.Get(s.view, key.Namespace, key.Name)
	if rc == nil {
		return nil, revision, false
	}
	dc, _ = openshift.DeploymentConfig.Get(s.view, key.Namespace, rc.Labels[osappsv1.DeploymentConfigAnnotation])
	return dc, workload.Revision{ReplicationController: rc}, dc != nil && dc.Spec.Template != nil && rc.Spec.Template != nil
}

// makerOf is controllerOf, but for the pods of hooks and deployers, which have none.
func makerOf(obj view.Object) (view.Key, bool) {
	if key, controlled := controllerOf(obj); controlled {
		return key, true
	}
	if _, isPod := obj.(*corev1.Pod); isPod {
		return workload.RolloutOfPod(obj)
	}
	return view.Key{}, false
}

// ofEarlierRollout holds for a pod of a revision that its DeploymentConfig is leaving.
func (s *scene) ofEarlierRollout(pod *corev1.Pod) bool {
	dc, own, found := s.rolloutOf(pod)
	if !found || own.Version() == dc.Status.LatestVersion {
		return false
	}
	latest, made := workload.RevisionOf(s.view, dc, dc.Status.LatestVersion)
	return made && !latest.Failed()
}

// simulatedHelper holds for a hook's or a deployer's pod that only the simulation has run.
func (s *scene) simulatedHelper(pod *corev1.Pod) bool {
	_, helps := workload.RolloutOfPod(pod)
	return helps && s.asSeen(pod) == nil
}

// spentHelper holds for a hook's or a deployer's pod that was seen to have ended, unless it is why the latest rollout has failed.
func (s *scene) spentHelper(pod *corev1.Pod) bool {
	if _, helps := workload.RolloutOfPod(pod); !helps || !core.PodFinished(pod) || s.asSeen(pod) == nil || core.Pod.KeyOf(pod) == s.scope.target {
		return false
	}
	if _, _, found := s.rolloutOf(pod); !found {
		return false
	}
	return !slices.ContainsFunc(failuresIn(s.view, pod.Namespace), func(f failure) bool { return f.pod != nil && f.pod.Name == pod.Name })
}

// hookOf returns the hook that a pod runs.
func (s *scene) hookOf(pod *corev1.Pod) (hook openshift.Hook, found bool) {
	if _, helps := workload.RolloutOfPod(pod); !helps {
		return hook, false
	}
	dc, revision, found := s.rolloutOf(pod)
	if !found {
		return hook, false
	}
	for _, hook := range openshift.Hooks(&dc.Spec.Strategy) {
		if hook.ExecNewPod != nil && workload.Stage(hook.When).PodName(revision.Name) == pod.Name {
			return hook, true
		}
	}
	return hook, false
}

// blameHelper finds a field of a hook's or a deployer's pod in the strategy. For what a hook takes from
// the template, it returns the pod as the template would name its container.
func (s *scene) blameHelper(owner view.Key, pod *corev1.Pod, field world.Path) (at site, like *corev1.Pod) {
	hook, found := s.hookOf(pod)
	if !found {
		return site{key: owner, path: world.Path{"spec", "strategy"}}, nil
	}
	exec := world.ParsePath(hook.Path().Child("execNewPod").String())
	if len(field) >= 3 && field[1] == "containers" {
		if within := field[3:]; len(within) == 0 || within[0] == "name" || within[0] == "args" {
			return site{key: owner, path: exec}, nil
		} else if within[0] == "command" {
			return site{key: owner, path: exec.Child(within...), written: true}, nil
		}
	}
	like = pod.DeepCopy()
	for i := range like.Spec.Containers[:min(1, len(like.Spec.Containers))] {
		like.Spec.Containers[i].Name = hook.ExecNewPod.ContainerName
	}
	return site{}, like
}

// failedRollouts tells of a rollout that has failed, unless its cause is known. Then that finding says how to go on.
func failedRollouts(s *scene, found []*draft) (drafts []*draft) {
	for _, f := range failuresIn(s.world.Objects, s.namespace) {
		key := openshift.DeploymentConfig.KeyOf(f.dc)
		later, _ := openshift.DeploymentConfig.Get(s.view, key.Namespace, key.Name)
		if later == nil || later.Status.LatestVersion != f.dc.Status.LatestVersion || !s.scope.holds(key) {
			continue
		}
		retry := oc(key.Namespace, "rollout", "retry", fix.Name(key))
		cause := slices.IndexFunc(found, func(d *draft) bool {
			return d.severity == report.Error && slices.Contains(d.affects, key) && (f.pod == nil || slices.Contains(d.pods, core.Pod.KeyOf(f.pod)))
		})
		if cause >= 0 && !f.revision.Cancelled() {
			found[cause].evidence = append(found[cause].evidence, fmt.Sprintf("Rollout %s has failed. Unless the fix starts another, follow it with: %s", f.revision.Name, retry))
			continue
		}
		d := &draft{severity: report.Error, basis: report.Observed, cause: site{key: key, path: world.Path{"spec", "strategy"}}, affects: []view.Key{key}}
		switch {
		case f.revision.Cancelled():
			d.code, d.severity = "RolloutCancelled", report.Warning
			d.summary, d.advice = fmt.Sprintf("The latest rollout of %s, %s, was cancelled.", named(key), f.revision.Name), "To take it up again: "+retry
		case f.pod != nil:
			s.rolloutHookFailed(d, f)
			d.advice += ". Then change the template, or try again with: " + retry
		default:
			s.rolloutFailed(d, f)
			d.advice = "If its pods are just slow to start, raise timeoutSeconds and roll out anew. To watch them fail: " + retry
		}
		if d.evidence = append(d.evidence, "It has no pods."); f.dc.Status.AvailableReplicas > 0 {
			d.evidence[len(d.evidence)-1] = "The pods of an earlier rollout serve."
		}
		drafts = append(drafts, d)
	}
	return drafts
}

func (s *scene) rolloutHookFailed(d *draft, f failure) {
	pod := core.Pod.KeyOf(f.pod)
	d.code, d.cause.path, d.pods = "RolloutHookFailed", world.ParsePath(f.hook.Path().String()), []view.Key{pod}
	d.summary = fmt.Sprintf("The %s hook of %s %s, which has stopped rollout %s.", f.hook.When, named(d.cause.key), workload.HowItEnded(f.pod), f.revision.Name)
	d.evidence, d.advice = s.lastLines(f.pod), "Read its whole log with: "+s.editor.Kubectl.Command(pod.Namespace, "logs", fix.Name(pod))
}

func (s *scene) rolloutFailed(d *draft, f failure) {
	d.code, d.summary = "RolloutFailed", fmt.Sprintf("The latest rollout of %s, %s, has failed.", named(d.cause.key), f.revision.Name)
	if cause := f.revision.Cause(); cause != "" {
		d.summary = fmt.Sprintf("%s: %s.", strings.TrimSuffix(d.summary, "."), cause)
	} else {
		d.evidence = []string{fmt.Sprintf("Its pods have timeoutSeconds, %d, to become available.", openshift.RolloutTimeout(&f.dc.Spec.Strategy))}
	}
	if deployer, _ := f.revision.PodOf(s.world.Objects, workload.Deploy); deployer != nil {
		d.evidence = append(d.evidence, s.lastLines(deployer)...)
	}
	// Events outlive the pods that they are about.
	events, _ := core.Event.List(s.world.Objects, f.revision.Namespace)
	events = slices.DeleteFunc(events, func(e *corev1.Event) bool {
		about := e.InvolvedObject.Name
		suffix, ofPod := strings.CutPrefix(about, f.revision.Name+"-")
		return e.Type != corev1.EventTypeWarning || e.Reason == RootCauseEvent || about != f.revision.Name && (!ofPod || strings.Contains(suffix, "-") && !strings.HasPrefix(suffix, "hook-"))
	})
	if len(events) > 0 {
		last := slices.MaxFunc(events, func(a, b *corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
		gist := last.Message
		// What a node quotes, such as a probe's output, may hold a secret, and the pod whose Secrets would tell is gone.
		if !slices.Contains([]string{"FailedScheduling", "FailedMount", "FailedAttachVolume", "FailedCreate"}, last.Reason) {
			gist, _, _ = strings.Cut(strings.TrimPrefix(gist, "Error: "), ": ")
		}
		d.evidence = append(d.evidence, fmt.Sprintf("The last warning about %s is %s: %.300s", last.InvolvedObject.Name, last.Reason, gist))
	}
}

func (s *scene) lastLines(pod *corev1.Pod) (evidence []string) {
	const shown = 5
	for _, container := range pod.Spec.Containers {
		lines := s.world.Logs[world.Container{Pod: core.Pod.KeyOf(pod), Name: container.Name}]
		for _, line := range lines[max(0, len(lines)-shown):] {
			evidence = append(evidence, fmt.Sprintf("Log: %.180s", line))
		}
	}
	return evidence
}

// hookRunning tells of a hook that takes long, since nothing but activeDeadlineSeconds ends one.
func hookRunning(s *scene, dc *osappsv1.DeploymentConfig, r workload.HookRunning) *draft {
	const long = 10 * time.Minute
	pod, _ := core.Pod.Get(s.world.Objects, r.Pod.Namespace, r.Pod.Name)
	if pod == nil || !core.PodReady(pod) || s.now.Sub(pod.CreationTimestamp.Time) < long {
		return nil
	}
	key, path := openshift.DeploymentConfig.KeyOf(dc), world.Path{"spec", "strategy"}
	if hook, found := r.Stage.Hook(&dc.Spec.Strategy); found {
		path = world.ParsePath(hook.Path().String())
	}
	return &draft{
		severity: report.Warning, basis: report.Observed, cause: site{key: key, path: path},
		summary: fmt.Sprintf("The rollout of %s has waited %s for %s to end.", named(key), duration.HumanDuration(s.now.Sub(pod.CreationTimestamp.Time)), r.Stage.Title()),
		advice:  "See what it does, with: " + s.editor.Kubectl.Command(r.Pod.Namespace, "logs", fix.Name(r.Pod)),
	}
}

// hooksRefused finds the refusals of a hook that the simulation cannot repeat, such as those of webhooks.
func hooksRefused(s *scene, found []*draft) (drafts []*draft) {
	known := refusalsKnown(found)
	configs, _ := openshift.DeploymentConfig.List(s.world.Objects, s.namespace)
	for _, dc := range configs {
		key := openshift.DeploymentConfig.KeyOf(dc)
		revision, made := workload.RevisionOf(s.world.Objects, dc, dc.Status.LatestVersion)
		if !made || revision.Ended() || revision.Progress().Refusal == "" || known[key] || !s.scope.holds(key) {
			continue
		}
		drafts = append(drafts, &draft{
			code: workload.PodsRefused{}.Code(), severity: report.Error, basis: report.Observed, cause: site{key: key, path: world.Path{"spec", "strategy"}}, affects: []view.Key{key},
			summary:  fmt.Sprintf("The API server refuses %s of %s.", revision.Progress().Stage.Title(), named(key)),
			evidence: []string{revision.Progress().Refusal}, advice: "Remove the cause that the message names; the controller keeps trying.",
		})
	}
	return drafts
}

func revisionRefused(_ *scene, dc *osappsv1.DeploymentConfig, r workload.RevisionRefused) *draft {
	key := openshift.DeploymentConfig.KeyOf(dc)
	return &draft{
		cause: site{key: key}, evidence: []string{r.Refusal},
		summary: "The API server refuses the ReplicationController of " + named(key) + ".",
		advice:  "Remove the cause that the message names; the controller keeps trying.",
	}
}

// hooksMisnamed finds the hooks that take their image from a container which the template lacks.
func hooksMisnamed(s *scene) (drafts []*draft) {
	configs, _ := openshift.DeploymentConfig.List(s.view, s.namespace)
	for _, dc := range configs {
		for _, hook := range openshift.Hooks(&dc.Spec.Strategy) {
			at := world.ParsePath(hook.Path().String())
			if hook.ExecNewPod != nil {
				drafts = append(drafts, s.hookMisnamed(dc, hook, at.Child("execNewPod"), hook.ExecNewPod.ContainerName)...)
			}
			for i, tag := range hook.TagImages {
				drafts = append(drafts, s.hookMisnamed(dc, hook, at.Child("tagImages").Index(i), tag.ContainerName)...)
			}
		}
	}
	return drafts
}

func (s *scene) hookMisnamed(dc *osappsv1.DeploymentConfig, hook openshift.Hook, action world.Path, name string) []*draft {
	if dc.Spec.Template == nil || len(dc.Spec.Template.Spec.Containers) == 0 || openshift.ContainerNamed(dc.Spec.Template, name) != nil {
		return nil
	}
	var names []string
	for _, container := range dc.Spec.Template.Spec.Containers {
		names = append(names, container.Name)
	}
	near, _ := nearest(name, names)
	key, meant := openshift.DeploymentConfig.KeyOf(dc), cmp.Or(near, names[0])
	at := site{key: key, path: action.Child("containerName"), written: true}
	d := &draft{
		code: "HookNamesNoContainer", cause: at, subject: at.path.String(), affects: []view.Key{key},
		summary:  fmt.Sprintf("The %s hook of %s fails in every rollout: the template has no container named %s.", hook.When, named(key), name),
		evidence: []string{"The template has " + report.Some(names) + "."},
		remedies: func() []remedy { return s.change(at, meant, "Take the image from the container "+meant+".") },
	}
	if hook.FailurePolicy == osappsv1.LifecycleHookFailurePolicyIgnore {
		d.severity = report.Warning
	}
	return []*draft{d}
}
