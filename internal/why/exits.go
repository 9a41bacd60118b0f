package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// exitMeanings follow the shell's convention, in which 128 and a number is death by that signal.
var exitMeanings = map[int32]string{
	126: "a command cannot be executed",
	127: "a command or a library is not found",
	129: "SIGHUP",
	130: "SIGINT",
	132: "SIGILL: the program needs instructions that this processor lacks",
	134: "SIGABRT: the program aborted",
	135: "SIGBUS: often a full /dev/shm, or huge pages that it may not use",
	136: "SIGFPE",
	137: "SIGKILL",
	139: "SIGSEGV: a segmentation fault",
	141: "SIGPIPE",
	143: "SIGTERM: it was told to stop",
	159: "SIGSYS: seccomp forbids a system call",
}

func exitMeaning(ended *corev1.ContainerStateTerminated) string {
	meaning := exitMeanings[ended.ExitCode]
	if !slices.Contains([]string{"", "Error", "Completed"}, ended.Reason) {
		meaning = ended.Reason
	}
	if meaning == "" {
		return ""
	}
	return " (" + meaning + ")"
}

// runs tells what the container was given to do.
func (c *suspect) runs() string {
	if len(c.argv()) == 0 {
		return "It runs the default command of image " + c.Image + "."
	}
	return "It runs: " + c.excerpt(strings.Join(c.argv(), " "), 240)
}

func containerCompletes(c *suspect) *draft {
	if ended := c.ended(); !c.crashing() || c.once || ended == nil || ended.ExitCode != 0 {
		return nil
	}
	return c.observed(c.completion())
}

// commandFinishes foresees that for a container that has not run yet.
func commandFinishes(c *suspect) *draft {
	if c.once || c.well || c.status.Name != "" || c.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways || c.RestartPolicy != nil || len(c.Command) == 0 || len(c.steps) == 0 {
		return nil
	}
	script := strings.TrimSpace(c.script())
	lasts := func(step shellStep) bool {
		return !step.daemonizes() && !slices.Contains([]string{"echo", "printf", "true", "date", "mkdir", "touch", "cp", "chmod", "chown", "ls", "env"}, step.program()) ||
			step.program() == "env" && len(step.words) > 1
	}
	steps := c.steps
	if strings.HasSuffix(script, "&") {
		steps = steps[:len(steps)-1]
	}
	if holdsAny(script, "while", "until", "<<") || slices.ContainsFunc(steps, lasts) {
		return nil
	}
	return c.likely(c.completion(), false)
}

func (c *suspect) completion() *draft {
	d := &draft{
		code: "ContainerCompletes", cause: c.at("command"), evidence: []string{c.runs()},
		summary: c.who() + " finishes with exit code 0, and restartPolicy Always starts it again and again.",
		advice:  "Keep the program in the foreground. If it is meant to finish, make it a Job or an init container.",
	}
	switch script := strings.TrimSpace(c.script()); {
	case strings.HasSuffix(script, "&"), len(c.steps) > 0 && c.steps[len(c.steps)-1].daemonizes():
		d.evidence = append(d.evidence, "Its last command goes into the background as a daemon, and a container ends with its first process.")
	case len(c.argv()) == 0 || len(c.argv()) == 1 && namesShell(c.argv()[0]):
		d.evidence = append(d.evidence, "A shell with no script and no stdin ends at once.")
	}
	return d
}

func (s shellStep) daemonizes() bool {
	line := strings.Join(s.words, " ")
	switch s.program() {
	case "nginx":
		// A file of settings may turn it off too.
		return !holdsAny(line, "daemon off", " -c")
	case "httpd", "crond":
		return !foregroundFlag.MatchString(line)
	case "sshd":
		return !strings.Contains(line, " -D")
	}
	return s.program() == "service"
}

var foregroundFlag = regexp.MustCompile(` -[a-z]*[fX]|FOREGROUND`)

func containerCrashing(c *suspect) *draft {
	ended := c.ended()
	if !c.crashing() || ended == nil {
		return nil
	}
	verb := "keeps exiting"
	if c.status.RestartCount == 0 {
		verb = "has exited"
	}
	d := &draft{
		code: "ContainerCrashing", cause: c.at(), evidence: []string{c.runs()},
		summary: fmt.Sprintf("%s %s with code %d%s.", c.who(), verb, ended.ExitCode, exitMeaning(ended)),
		advice:  "Read its whole log with: " + c.logsCommand(),
	}
	// Without a log, what sets this container apart from a plain run of its image is the best lead.
	if security := podlife.Security(c.pod, c.Container); len(c.lastWords()) == 0 {
		if ptr.Deref(security.ReadOnlyRootFilesystem, false) && c.mountAt("/tmp") == nil {
			d.evidence = append(d.evidence, "It has readOnlyRootFilesystem, and no volume at /tmp.")
		}
		if user := c.user(); user != 0 {
			d.evidence = append(d.evidence, fmt.Sprintf("It has runAsUser %d.", user))
		}
		if security.Capabilities != nil && len(security.Capabilities.Drop) > 0 {
			d.evidence = append(d.evidence, fmt.Sprintf("It drops the capabilities %v, and adds %v.", security.Capabilities.Drop, security.Capabilities.Add))
		}
		var mounts []string
		for _, m := range c.mounts {
			if !strings.HasPrefix(m.Name, "kube-api-access-") {
				mounts = append(mounts, m.origin()+" at "+m.MountPath)
			}
		}
		if len(mounts) > 0 {
			d.evidence = append(d.evidence, "It mounts "+report.Some(mounts)+".")
		}
	}
	if limit := podlife.Limit(c.pod, c.Container, corev1.ResourceMemory); ended.ExitCode == 137 && !limit.IsZero() {
		d.evidence = append(d.evidence, "Not every runtime tells of a kill for lack of memory (OOM). Its memory limit is "+limit.String()+".")
	}
	if c.said("root", "permission", "not permitted", "eacces") != "" {
		c.underConstraint(d)
	}
	return c.observed(d)
}

func initContainerBlocks(c *suspect) *draft {
	if !c.once || !c.unready() {
		return nil
	}
	d := &draft{
		code: "InitContainerBlocks", cause: c.at(), evidence: []string{c.runs()},
		summary: c.who() + " has not finished, and the pod's other containers start only after it.",
		advice:  "See what it waits for with: " + c.logsCommand() + " If it is meant to keep running, make it a sidecar with restartPolicy: Always.",
	}
	if since := c.status.State.Running.StartedAt; !since.IsZero() && c.s.now.After(since.Time) {
		d.evidence = append(d.evidence, "It has run for "+duration.HumanDuration(c.s.now.Sub(since.Time))+".")
	}
	// It may yet finish.
	d = c.observed(d)
	d.severity = report.Warning
	return d
}

// endless reports whether the command plainly never ends.
func (c *suspect) endless() bool {
	if script := c.script(); holdsAny(script, "while true", "while :") {
		return !holdsAny(script, "break", "exit", "&\n", "& ")
	}
	if len(c.steps) == 0 || strings.HasSuffix(strings.TrimSpace(c.script()), "&") {
		return false
	}
	last := c.steps[len(c.steps)-1]
	follows := slices.Contains(last.words, "-f") || slices.Contains(last.words, "-F")
	return !last.guarded && (last.program() == "sleep" && slices.Contains(last.words, "infinity") || follows && (last.program() == "tail" || last.program() == "httpd"))
}

func initContainerEndless(c *suspect) *draft {
	if !c.once || c.well || c.crashing() || !c.endless() {
		return nil
	}
	return c.likely(&draft{
		code: "InitContainerBlocks", cause: c.at("restartPolicy"), evidence: []string{c.runs()},
		summary:  c.who() + " never exits, and the pod's other containers start only after it.",
		remedies: c.set("Make it a sidecar, with restartPolicy: Always.", corev1.ContainerRestartPolicyAlways, "restartPolicy"),
	}, c.unready())
}

func hookFailed(c *suspect) *draft {
	if c.Lifecycle == nil || c.Lifecycle.PostStart == nil || c.well {
		return nil
	}
	d := &draft{code: "HookFailed", cause: c.at("lifecycle", "postStart")}
	var hook suspect
	if exec := c.Lifecycle.PostStart.Exec; exec != nil {
		d.evidence = []string{"The hook runs: " + c.excerpt(strings.Join(exec.Command, " "), 240)}
		hook.Container = &corev1.Container{Command: exec.Command}
		hook.readSteps()
	}
	blocked := c.waits("ContainerCreating", "PodInitializing") && c.s.symptomOf(c.seen) != nil && len(c.s.warnings(c.seen)) == 0 &&
		!slices.ContainsFunc(c.seen.Status.InitContainerStatuses, func(init corev1.ContainerStatus) bool { return !init.Ready })
	switch events := slices.Concat(c.complaints("PostStartHook"), c.complaints("Exec lifecycle hook"), c.complaints("HTTP lifecycle hook")); {
	case c.waits("PostStartHookError"), len(events) > 0 && c.crashing():
		d.summary = "The postStart hook of " + c.whom() + " fails, so the node kills the container."
		d.advice = "The hook starts at the same time as the program: have it wait for what it needs, and exit with 0."
		if len(events) > 0 {
			d.evidence = append(d.evidence, "The node reports: "+c.excerpt(events[0], 300))
		}
		return c.observed(d)
	case hook.Container != nil && hook.endless():
		d.code, d.advice = "HookBlocks", "Start it in the background with its output redirected, or in a container of its own."
		d.summary = "The postStart hook of " + c.whom() + " never ends, and the container counts as running only after it."
		return c.likely(d, blocked)
	case blocked:
		d.code, d.advice = "HookBlocks", "See whether the hook waits for something that starts after it."
		d.summary = c.who() + " is still being created with no warning from the node, as happens while its postStart hook has not ended."
		return c.likely(d, false)
	}
	return nil
}

var memoryLimitField = world.Path{"resources", "limits", "memory"}

func memoryLimitTiny(c *suspect) *draft {
	// Runtimes need some megabytes of the container's own to start it.
	const least = 1 << 20
	limit := c.Resources.Limits.Memory()
	if limit.IsZero() || limit.CmpInt64(least) >= 0 {
		return nil
	}
	meant, unit := limit.Value(), "A number with no unit counts bytes."
	if limit.MilliValue()%1000 != 0 || limit.Value() <= 4 {
		meant, unit = limit.MilliValue(), "The unit m is a thousandth of a byte (millibytes)."
	} else if meant%1024 == 0 && limit.Format == resource.BinarySI {
		meant, unit = meant/1024, "The unit Ki is 1,024 bytes."
	}
	size := strconv.FormatInt(meant, 10) + "Mi"
	d := &draft{
		code: "MemoryLimitTiny", cause: c.at(memoryLimitField...), evidence: []string{unit}, advice: "Give the limit in Mi or Gi.",
		summary: fmt.Sprintf("%s has a memory limit of %s, in which no process can start; %s was probably meant.", c.who(), limit, size),
	}
	if d.cause.written {
		d.remedies = c.patch("Set it to "+size+".", func(container, _ world.Path) []fix.Change {
			changes := []fix.Change{fix.Set(container.Child(memoryLimitField...), size)}
			if request := c.at("resources", "requests", "memory"); request.written && c.Resources.Requests.Memory().Equal(*limit) {
				changes = append(changes, fix.Set(request.path, size))
			}
			return changes
		})
	}
	return c.surely(d)
}

func (c *suspect) killedForMemory() bool {
	ended := c.ended()
	return c.crashing() && ended != nil && ended.Reason == "OOMKilled" || holdsAny(c.startError(), "OOM-killed", "memory limit too low")
}

func (c *suspect) raiseMemory(bytes int64) func() []remedy {
	size := resource.NewQuantity((bytes+1<<20-1)>>20<<20, resource.BinarySI).String()
	return c.set("Raise the limit, to "+size+" for a start, or have the program use less.", size, memoryLimitField...)
}

var heapFlag = regexp.MustCompile(`-Xm[xs](\d{1,6})([mMgG])\b|--max[-_]old[-_]space[-_]size=(\d{1,6})\b`)

func heapOverLimit(c *suspect) *draft {
	limit := podlife.Limit(c.pod, c.Container, corev1.ResourceMemory)
	if limit.IsZero() {
		return nil
	}
	check := func(text, where string) *draft {
		if !holdsAny(text, "-Xm", "--max") {
			return nil
		}
		for _, m := range heapFlag.FindAllStringSubmatch(text, -1) {
			heap, _ := strconv.ParseInt(m[1]+m[3], 10, 64)
			if heap <<= 20; strings.EqualFold(m[2], "g") {
				heap <<= 10
			}
			if heap >= limit.Value() {
				d := &draft{
					code: "HeapOverLimit", cause: c.at(memoryLimitField...), remedies: guessed(c.raiseMemory(heap + heap/2)),
					summary: fmt.Sprintf("%s has %s in %s and a memory limit of %s, so it is OOMKilled before its heap is full.", c.who(), m[0], where, &limit),
				}
				d.evidence = c.s.origin(d.cause)
				return c.likely(d, c.killedForMemory())
			}
		}
		return nil
	}
	d := check(strings.Join(c.argv(), " "), "its arguments")
	for _, name := range c.variableNames() {
		if v := c.variables[name]; d == nil && v.plain {
			d = check(v.value, name)
		}
	}
	return d
}

func outOfMemory(c *suspect) *draft {
	if !c.killedForMemory() {
		return nil
	}
	limit := podlife.Limit(c.pod, c.Container, corev1.ResourceMemory)
	d := &draft{code: "OutOfMemory", cause: c.at(memoryLimitField...)}
	if limit.IsZero() {
		d.summary = c.who() + " is OOMKilled, and has no memory limit: its node ran out of memory."
		d.advice = "Request the memory that it uses, so that it is placed where there is room."
		return c.observed(d)
	}
	d.summary = fmt.Sprintf("%s is OOMKilled: it needs more than its memory limit of %s.", c.who(), &limit)
	d.evidence, d.advice, d.remedies = c.s.origin(d.cause), "Raise the limit, or have the program use less.", guessed(c.raiseMemory(2*limit.Value()))
	if source := c.pod.Annotations["kubernetes.io/limit-ranger"]; !d.cause.written && strings.Contains(source, "limit for") {
		ranges := c.memoryDefaulters()
		d.evidence = []string{"The limit is the default of LimitRange " + cmp.Or(report.Some(ranges), "in this namespace") + "."}
	}
	for _, m := range c.mounts {
		if m.volume.EmptyDir != nil && m.volume.EmptyDir.Medium == corev1.StorageMediumMemory {
			d.evidence = append(d.evidence, fmt.Sprintf("Files in emptyDir %s, at %s, count towards the limit: its medium is Memory (tmpfs).", m.Name, m.MountPath))
		}
	}
	return c.observed(d)
}

func (c *suspect) memoryDefaulters() (names []string) {
	ranges, _ := core.LimitRange.List(c.s.view, c.pod.Namespace)
	for _, r := range ranges {
		if slices.ContainsFunc(r.Spec.Limits, func(item corev1.LimitRangeItem) bool { return !item.Default.Memory().IsZero() }) {
			names = append(names, r.Name)
		}
	}
	return names
}

func podEvicted(c *suspect) *draft {
	if c.seen.Status.Reason != "Evicted" {
		return nil
	}
	message, workload := c.seen.Status.Message, c.s.workload(c.pod)
	d := &draft{
		code: "PodEvicted", cause: site{key: workload}, subject: "node", evidence: []string{"The node reports: " + c.excerpt(message, 400)},
		summary: fmt.Sprintf("%s had a pod evicted from node %s, which ran short.", named(workload), c.pod.Spec.NodeName),
		advice:  "Request what the pod uses, or free the node. An evicted pod stays until you delete it.",
	}
	for i, volume := range c.pod.Spec.Volumes {
		if dir := volume.EmptyDir; dir != nil && dir.SizeLimit != nil && strings.Contains(message, `"`+volume.Name+`"`) {
			d.cause, d.subject = c.s.blame(c.pod, world.Path{"spec", "volumes"}.Index(i).Child("emptyDir", "sizeLimit")), volume.Name
			d.summary = fmt.Sprintf("%s had a pod evicted for writing more to emptyDir %s than its sizeLimit of %s.", named(workload), volume.Name, dir.SizeLimit)
			d.advice = "Raise the sizeLimit, or write less."
		}
	}
	for i, container := range c.pod.Spec.Containers {
		if limit := container.Resources.Limits.StorageEphemeral(); d.subject == "node" && !limit.IsZero() && strings.Contains(message, "limit") && strings.Contains(message, "ephemeral") {
			d.cause, d.subject = c.s.blame(c.pod, world.Path{"spec", "containers"}.Index(i).Child("resources", "limits", "ephemeral-storage")), "storage"
			d.summary = fmt.Sprintf("%s had a pod evicted for using more than its ephemeral-storage limit of %s.", named(workload), limit)
			d.advice = "Raise the limit, or write less: logs, emptyDirs and files outside volumes all count."
		}
	}
	return c.observed(d)
}
