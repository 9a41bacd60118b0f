package why

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// containerRule returns nil for a container that does not have its fault.
type containerRule func(*suspect) *draft

// containerRules has a row for each thing that can be wrong independently. In a row, the first rule that finds something speaks.
var containerRules = [][]containerRule{
	{imageNameInvalid, imagePullForced, imageRegistryRetired, imageAbsent, streamNotLookedUp, streamPullDenied, pullSecretUnusable, imageNotPulled},
	{runsAsRoot},
	{
		commandUnsplit, commandIsFlag, shellArgumentsLost, shellSyntaxUnread, scriptUnrunnable, mountsCollide,
		subPathMissing, mountIsFolder, fileNotMounted, mountHidesImage, commandNotStarted, commandFinishes,
	},
	{fileModeDecimal, fileUnreadable},
	{writeRefused},
	{hostPathUnfit},
	{variableUnexpanded, optionalInputMissed, variableUnset},
	{variableOverridden},
	{serviceLinkCollides},
	{secretEndsInNewline},
	{probePortUnnamed, probeHostWrong, probeMissesListener, probeSchemeWrong, probeCommandMissing, probePathMissing, probeTooEarly},
	{portTakenInPod, portPrivileged},
	{memoryLimitTiny, heapOverLimit, outOfMemory},
	{initContainerEndless, hookFailed},
}

// containerSymptoms say what is seen of a container whose fault no rule has found.
var containerSymptoms = []containerRule{podEvicted, probeKills, containerCompletes, containerCrashing, initContainerBlocks, probeFailing, readinessGateUnmet}

// suspect is one container, standing for the same container of all pods that are made and behave alike.
type suspect struct {
	*corev1.Container
	s    *scene
	pod  *corev1.Pod
	pods []view.Key
	path world.Path
	// once is set for an init container that must end before the next starts.
	once bool
	// seen is nil, and status empty, unless a cluster reported on this very container.
	seen   *corev1.Pod
	status corev1.ContainerStatus
	// well is set when it is seen to work, here or in another pod of the same template.
	well bool
	logs []string

	steps     []shellStep
	variables map[string]variable
	// allVariables is false when some come from an object that cannot be seen.
	allVariables bool
	mounts       []mounted
}

func containerFaults(s *scene) (drafts []*draft) {
	for _, c := range s.suspects() {
		for _, row := range containerRules {
			if d := c.first(row); d != nil {
				drafts = append(drafts, d)
			}
		}
	}
	return drafts
}

func failingContainers(s *scene, found []*draft) (drafts []*draft) {
	known := explained(found)
	for _, c := range s.suspects() {
		if c.seen == nil || known[c.pods[0]] || !slices.ContainsFunc(c.pods, s.scope.holds) {
			continue
		}
		if d := c.first(containerSymptoms); d != nil {
			drafts = append(drafts, d)
		}
	}
	return drafts
}

func (c *suspect) first(rules []containerRule) *draft {
	for _, rule := range rules {
		if d := rule(c); d != nil {
			d.affects, d.pods = []view.Key{c.s.workload(c.pod)}, slices.Clip(c.pods)
			if d.root == (view.Key{}) && d.subject == "" {
				d.subject = c.Name
			}
			return d
		}
	}
	return nil
}

// suspects returns the containers of one pod for each template and each way in which its pods behave.
func (s *scene) suspects() []*suspect {
	if s.containers != nil {
		return s.containers
	}
	type template struct {
		owner    view.Key
		revision string
	}
	type herd struct {
		template
		behaviour string
	}
	var order []herd
	herds, proven := map[herd][]*corev1.Pod{}, map[template]bool{}
	pods, _ := core.Pod.List(s.view, s.namespace)
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded && !s.simulatedHelper(pod) {
			continue
		}
		owner, controlled := controllerOf(pod)
		if !controlled {
			owner = core.Pod.KeyOf(pod)
		}
		h := herd{template: template{owner, pod.Labels[appsv1.ControllerRevisionHashLabelKey]}}
		if seen := s.asSeen(pod); seen != nil {
			h.behaviour = s.behaviour(seen)
			proven[h.template] = proven[h.template] || h.behaviour == "well"
		}
		if herds[h] == nil {
			order = append(order, h)
		}
		herds[h] = append(herds[h], pod)
	}
	s.containers = []*suspect{}
	made := map[view.Key]bool{}
	for _, h := range order {
		pod := herds[h][0]
		if s.superseded(pod) || s.madeGood(pod) || s.spentHelper(pod) {
			continue
		}
		keys := make([]view.Key, len(herds[h]))
		for i, member := range herds[h] {
			keys[i] = core.Pod.KeyOf(member)
			// Logs are read from one pod of a workload.
			if len(s.world.Logs) > 0 && slices.ContainsFunc(statuses(member), func(c corev1.ContainerStatus) bool {
				return s.world.Logs[world.Container{Pod: keys[i], Name: c.Name}] != nil
			}) {
				pod = member
			}
		}
		if _, helps := workload.RolloutOfPod(pod); !helps {
			made[s.workload(pod)] = true
		}
		s.containers = append(s.containers, s.suspectsIn(pod, keys, proven[h.template])...)
	}
	for _, pod := range s.unmade(func(key view.Key) bool { return !made[key] }) {
		s.containers = append(s.containers, s.suspectsIn(pod, nil, false)...)
	}
	return s.containers
}

// behaviour is the same for pods that fail alike.
func (s *scene) behaviour(pod *corev1.Pod) string {
	crashes := func(c corev1.ContainerStatus) bool { return s.endedLately(c) }
	if core.PodReady(pod) && !slices.ContainsFunc(pod.Status.ContainerStatuses, crashes) {
		return "well"
	}
	parts := []string{string(pod.Status.Phase), pod.Status.Reason, strconv.FormatBool(s.symptomOf(pod) == nil)}
	for _, c := range statuses(pod) {
		if ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); ended != nil {
			parts = append(parts, c.Name, ended.Reason, strconv.Itoa(int(ended.ExitCode)))
		} else if c.State.Waiting != nil {
			parts = append(parts, c.Name, strings.Replace(c.State.Waiting.Reason, "ErrImagePull", "ImagePullBackOff", 1))
		}
	}
	return strings.Join(parts, " ")
}

// endedLately holds for a container that runs again, and has not yet outlasted its previous run by much.
func (s *scene) endedLately(c corev1.ContainerStatus) bool {
	const longest = 10 * time.Minute
	last := c.LastTerminationState.Terminated
	return c.State.Running != nil && last != nil && (c.RestartCount > 1 || last.Reason == "OOMKilled") &&
		s.now.Sub(last.FinishedAt.Time) < max(recentCrash, 2*min(last.FinishedAt.Sub(last.StartedAt.Time), longest/2))
}

// madeGood reports whether a pod failed, and its Job or a later run of its CronJob has succeeded since.
func (s *scene) madeGood(pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodFailed || core.Pod.KeyOf(pod) == s.scope.target {
		return false
	}
	return slices.ContainsFunc(s.lineage(core.Pod.KeyOf(pod), pod), func(key view.Key) bool {
		switch owner, _ := s.world.Objects.Get(key); owner := owner.(type) {
		case *batchv1.Job:
			return owner.Status.CompletionTime != nil
		case *batchv1.CronJob:
			return pod.CreationTimestamp.Before(owner.Status.LastSuccessfulTime)
		}
		return false
	})
}

func (s *scene) suspectsIn(pod *corev1.Pod, pods []view.Key, proven bool) (suspects []*suspect) {
	var seen *corev1.Pod
	// A trial may change a pod in place, and what was seen of it then says nothing.
	sameImage := func(a, b corev1.Container) bool { return a.Image == b.Image }
	if was := s.asSeen(pod); pods != nil && was != nil &&
		slices.EqualFunc(was.Spec.Containers, pod.Spec.Containers, sameImage) && slices.EqualFunc(was.Spec.InitContainers, pod.Spec.InitContainers, sameImage) {
		seen = was
	}
	add := func(list string, containers []corev1.Container) {
		for i := range containers {
			c := &suspect{Container: &containers[i], s: s, pod: pod, pods: pods, seen: seen, path: world.Path{"spec", list}.Index(i)}
			c.once = list == "initContainers" && !podspec.IsSidecar(c.Container)
			if seen != nil {
				all := statuses(seen)
				if j := slices.IndexFunc(all, func(status corev1.ContainerStatus) bool { return status.Name == c.Name }); j >= 0 {
					c.status = all[j]
				}
				c.logs = s.world.Logs[world.Container{Pod: core.Pod.KeyOf(pod), Name: c.Name}]
			}
			c.well = (proven || c.status.Ready) && !c.failing()
			c.readVariables()
			c.readMounts()
			c.readSteps()
			suspects = append(suspects, c)
		}
	}
	add("initContainers", pod.Spec.InitContainers)
	add("containers", pod.Spec.Containers)
	return suspects
}

// ended is the end of the latest run, if there was one.
func (c *suspect) ended() *corev1.ContainerStateTerminated {
	return cmp.Or(c.status.State.Terminated, c.status.LastTerminationState.Terminated)
}

func (c *suspect) waits(reasons ...string) bool {
	return c.status.State.Waiting != nil && slices.Contains(reasons, c.status.State.Waiting.Reason)
}

// crashing holds for a container that ends when it should not, or fails to start.
func (c *suspect) crashing() bool {
	if ended := c.status.State.Terminated; ended != nil {
		return c.seen.Status.Reason == "" && !awaitsReturn(c.seen, c.status) &&
			(ended.ExitCode != 0 || ended.Reason == "OOMKilled" || !c.once && c.status.RestartCount > 0 && c.pod.Spec.RestartPolicy == corev1.RestartPolicyAlways)
	}
	return c.waits("CrashLoopBackOff", "RunContainerError", "CreateContainerError", "PostStartHookError") || c.s.endedLately(c.status)
}

// unready holds for a container that has had its time to become ready, or to finish initializing.
func (c *suspect) unready() bool {
	return c.status.State.Running != nil && !c.status.Ready && c.s.symptomOf(c.seen) != nil
}

func (c *suspect) failing() bool { return c.crashing() || c.unready() }

// startError is the runtime's word on why the process was never started, if it was not.
func (c *suspect) startError() string {
	switch ended := c.ended(); {
	case c.waits("RunContainerError", "CreateContainerError") && c.status.State.Waiting.Message != "":
		return c.status.State.Waiting.Message
	case c.crashing() && ended != nil && (ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun"):
		return cmp.Or(ended.Message, ended.Reason)
	}
	return ""
}

// complaints returns the messages of the warnings about this container that start in some way, the latest first.
func (c *suspect) complaints(prefix string) (messages []string) {
	if c.seen == nil {
		return nil
	}
	for _, event := range c.s.warningsOn(c.seen) {
		if field := event.InvolvedObject.FieldPath; strings.HasPrefix(event.Message, prefix) && (field == "" || strings.HasSuffix(field, "{"+c.Name+"}")) {
			messages = append(messages, event.Message)
		}
	}
	return messages
}

// lastWords are the end of the log, or else the termination message. That one is as the node gave it,
// so it counts only for a container that has no Secret to give away.
func (c *suspect) lastWords() []string {
	ended := c.ended()
	if len(c.logs) > 0 || ended == nil || ended.Message == "" || c.startError() != "" || len(world.SecretsOf(c.pod)) > 0 {
		return c.logs
	}
	return world.NewCensor(c.s.world.Objects, c.pod, nil).Lines(ended.Message)
}

// said returns the last line of the container's own that holds one of some lower-case phrases.
func (c *suspect) said(phrases ...string) string {
	for _, line := range slices.Backward(c.lastWords()) {
		if holdsAny(strings.ToLower(line), phrases...) {
			return line
		}
	}
	return ""
}

func holdsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// excerpt makes text from a pod or a node fit to be shown: short, on one line, and without what looks secret.
func (c *suspect) excerpt(text string, most int) string {
	text = strings.Join(strings.Fields(world.NewCensor(c.s.world.Objects, c.pod, nil).Blank(text)), " ")
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most/2]) + " ... " + string(runes[len(runes)-most/2:])
	}
	return text
}

// who reads "Container app of Deployment web".
func (c *suspect) who() string {
	if hook, found := c.s.hookOf(c.pod); found {
		return "The " + hook.When + " hook of " + named(c.s.workload(c.pod))
	}
	if c.once {
		return "Init container " + c.Name + " of " + named(c.s.workload(c.pod))
	}
	return "Container " + c.Name + " of " + named(c.s.workload(c.pod))
}

// whom is who within a sentence.
func (c *suspect) whom() string { who := c.who(); return strings.ToLower(who[:1]) + who[1:] }

// at finds a field of the container in the object that the user wrote.
func (c *suspect) at(field ...string) site { return c.s.blame(c.pod, c.path.Child(field...)) }

// patch offers changes that are made from where the container and its pod's spec are written.
func (c *suspect) patch(summary string, changes func(container, spec world.Path) []fix.Change) func() []remedy {
	return func() []remedy {
		name := c.at("name")
		if !name.written {
			return nil
		}
		container := name.path[:len(name.path)-1]
		return []remedy{offer(summary)(c.s.editor.Patch(name.key, changes(container, container[:len(container)-2])...))}
	}
}

// set offers to give a field of the container a value.
func (c *suspect) set(summary string, value any, field ...string) func() []remedy {
	return c.patch(summary, func(container, _ world.Path) []fix.Change {
		return []fix.Change{fix.Set(container.Child(field...), value)}
	})
}

// replace offers to change a field that the user wrote.
func (c *suspect) replace(at site, value any, summary string) func() []remedy {
	return func() []remedy { return c.s.change(at, value, summary) }
}

// guessed marks remedies whose effect lies inside the container, where no trial can follow.
func guessed(remedies func() []remedy) func() []remedy {
	return func() []remedy {
		all := remedies()
		for i := range all {
			all[i].guess = true
		}
		return all
	}
}

// surely rates a fault that no container survives. One that is seen to work disproves it.
func (c *suspect) surely(d *draft) *draft {
	if c.well {
		return nil
	}
	d.severity, d.basis = report.Error, report.Recomputed
	return c.withRun(d)
}

// likely rates a fault that rests on a guess about the program, until what is seen bears it out.
func (c *suspect) likely(d *draft, borneOut bool) *draft {
	if borneOut {
		return c.observed(d)
	}
	d.severity, d.basis = report.Warning, report.Inferred
	return d
}

// observed rates what status, events or logs show. It is a warning where the container serves again, or its pod was replaced.
func (c *suspect) observed(d *draft) *draft {
	d.severity, d.basis = report.Error, report.Observed
	owner, controlled := controllerOf(c.pod)
	if c.status.Ready || c.seen.Status.Phase == corev1.PodFailed && controlled && owner.Kind != batch.Job.Resource().Kind {
		d.severity = report.Warning
	}
	return c.withRun(d)
}

func (c *suspect) withRun(d *draft) *draft {
	const linesShown, longestLine = 5, 180
	if failure := c.startError(); failure != "" {
		d.evidence = append(d.evidence, "It never started. The runtime reports: "+c.excerpt(gistOfStartError(failure), 300))
		return d
	}
	if ended := c.ended(); ended != nil && c.crashing() {
		d.evidence = append(d.evidence, fmt.Sprintf("It last exited with code %d%s, after %s.", ended.ExitCode, exitMeaning(ended), report.Count(int(c.status.RestartCount), "restart")))
	}
	lines := c.logs
	// A process that the kernel kills leaves no message.
	if ended := c.ended(); c.crashing() && ended != nil && ended.Reason != "OOMKilled" {
		lines = c.lastWords()
	}
	for _, line := range lines[max(0, len(lines)-linesShown):] {
		d.evidence = append(d.evidence, "Log: "+c.excerpt(line, longestLine))
	}
	return d
}

// logsCommand shows the run that failed.
func (c *suspect) logsCommand() string {
	args := []string{"logs", fix.Name(core.Pod.KeyOf(c.pod)), "--container=" + c.Name}
	if c.status.State.Running != nil && c.crashing() {
		args = append(args, "--previous")
	}
	return c.s.editor.Kubectl.Command(c.pod.Namespace, args...)
}
