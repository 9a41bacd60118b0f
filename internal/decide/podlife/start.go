package podlife

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	firstBackOff   = 10 * time.Second
	longestBackOff = 5 * time.Minute
	// steadyRun is how long a run must last for the crashes before it to be forgotten.
	steadyRun = 10 * time.Minute
	// imageRecheck is how often a missing image is looked for, since CRI has no event for one that is loaded.
	imageRecheck = 2 * time.Second
	// pullErrorShown is how long a failed pull reads ErrImagePull before it reads ImagePullBackOff.
	pullErrorShown = 5 * time.Second
)

// advance starts the containers whose turn it is, one at a time and in order. One that is held up
// does not hold up the next, unless it is an init container.
func (d *decider) advance() {
	turn := d.progress()
	mayStart := d.sandbox.Ready && !slices.ContainsFunc(d.ownMembers(), d.starting)
	for i, m := range d.ownMembers() {
		switch {
		case m.running():
			d.replaceIfDue(m)
		case m.role == initializer && i != turn, m.role == sidecar && i > turn:
		case m.role == regular && (turn < len(d.initMembers()) || d.over(m)):
		default:
			d.start(m, mayStart)
			mayStart = mayStart && m.waiting != nil && !slices.ContainsFunc(d.Actions, func(a Action) bool { return a.Verb == Start })
		}
	}
	if inits := d.initMembers(); turn < len(inits) && inits[turn].running() {
		d.Reasons = append(d.Reasons, Initializing{Container: inits[turn].spec.Name})
	}
}

func (d *decider) starting(m *member) bool {
	_, busy := d.memory.busy[Step{Start, m.spec.Name}]
	return busy
}

// hold records why a member does not start.
func (d *decider) hold(m *member, r reason.Reason, waiting, event string) {
	m.waiting = &corev1.ContainerStateWaiting{Reason: waiting, Message: r.Message()}
	d.Reasons = append(d.Reasons, r)
	d.Events = append(d.Events, warning(d.Pod, m.spec.Name, event, "Error: "+r.Message()))
}

func (d *decider) start(m *member, mayStart bool) {
	a := Action{
		Step: Step{Start, m.spec.Name}, Container: m.spec, Sandbox: d.sandbox,
		Run: Run{Container: m.spec.Name, Sandbox: d.sandbox.ID, Image: m.spec.Image, Round: d.round},
	}
	f, failed := d.failure(a.Step, m.spec)
	if failed {
		m.waiting = &corev1.ContainerStateWaiting{Reason: string(f.fault), Message: f.message}
		d.Reasons = append(d.Reasons, StartFailed{Container: m.spec.Name, Fault: f.fault, Cause: f.message})
	}
	if m.last != nil {
		a.Run.Attempt = m.last.Attempt + 1
		if a.Run.Streak = d.streak(m); d.backsOff(m, a.Run.Streak) {
			return
		}
	}
	a.size = d.granted(m, a.Run.Attempt)
	if m.target != "" {
		a.Joins = d.member(m.target).last.ID
	}
	if d.starting(m) || failed && !d.reached(f.retryAt(Start)) {
		return
	}
	image := d.image(m)
	volumes, complete := d.volumeImages(m)
	mounted, ready := d.mountedFor(m)
	if image == nil || !complete || !ready {
		return
	}
	a.Image, a.VolumeImages, a.Mounted = *image, volumes, mounted
	if !d.configure(m, &a, mayStart) {
		return
	}
	// A leftover of the same attempt holds the name.
	if mayStart && !slices.ContainsFunc(m.spare, func(run Run) bool { return run.State == Created }) && !d.lookAgain(m) {
		d.do(a)
	}
}

// lookAgain reports whether a member has waited so long that its image's name may stand for another
// image by now, and has that looked up.
func (d *decider) lookAgain(m *member) bool {
	known := d.memory.images[m.spec.Name]
	stale := !known.pulled && d.reached(known.at.Add(imageRecheck))
	if stale {
		d.do(Action{Step: Step{FindImage, m.spec.Name}, Container: m.spec})
	}
	return stale
}

// streak is how many short runs in a row lead up to a member's next.
func (d *decider) streak(m *member) int32 {
	switch last := m.last; {
	case last.Sandbox == "", last.Image != m.spec.Image, len(d.outgrown(m)) > 0, m.role == initializer && m.succeeded():
		return 0
	case !last.StartedAt.IsZero() && last.FinishedAt.Sub(last.StartedAt) >= steadyRun:
		return 1
	}
	return m.last.Streak + 1
}

// backsOff reports whether a member must wait. The first restart comes at once.
func (d *decider) backsOff(m *member, streak int32) bool {
	delay := doubling(firstBackOff, longestBackOff, streak-1)
	if streak < 2 || d.reached(d.past(m.last.FinishedAt).Add(delay)) {
		return false
	}
	r := CrashLoop{Pod: d.Pod, Container: m.spec.Name, ExitCode: m.last.ExitCode, Runs: streak, Delay: delay}
	m.waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: r.Message()}
	d.Reasons = append(d.Reasons, r)
	d.Events = append(d.Events, warning(d.Pod, m.spec.Name, "BackOff",
		"Back-off restarting failed container "+m.spec.Name+" in pod "+podLabel(d.Pod)))
	return true
}

// image returns the image for a member's next run, or nil while it is being fetched.
func (d *decider) image(m *member) *Image {
	name, policy := m.spec.Name, m.spec.ImagePullPolicy
	known := d.memory.images[name]
	if known.name != m.spec.Image {
		known = lookup{}
	}
	if known.image != nil && (known.pulled || policy != corev1.PullAlways) {
		return known.image
	}
	find := Action{Step: Step{FindImage, name}, Container: m.spec}
	if f, failed := d.failure(find.Step, m.spec); failed {
		waiting := cmp.Or(f.fault, "ImageInspectError")
		d.hold(m, ImageUnreadable{Container: name, Image: m.spec.Image, Cause: f.message}, string(waiting), "InspectFailed")
		if f.fault != BadImageName {
			d.do(find)
		}
		return nil
	}
	_, pulling := d.memory.busy[Step{PullImage, name}]
	if known.at.IsZero() || !pulling && policy != corev1.PullAlways && d.reached(known.at.Add(imageRecheck)) {
		d.do(find)
	}
	switch {
	case known.at.IsZero():
	case policy == corev1.PullNever:
		d.hold(m, ImageAbsent{Container: name, Image: m.spec.Image}, "ErrImageNeverPull", "ErrImageNeverPull")
	default:
		d.pull(m, pulling)
	}
	return nil
}

func (d *decider) pull(m *member, pulling bool) {
	a := Action{Step: Step{PullImage, m.spec.Name}, Container: m.spec, Sandbox: d.sandbox}
	// One answer about the image at a time, so that an older one cannot overwrite a newer.
	find := Step{FindImage, m.spec.Name}
	if _, finding := d.memory.busy[find]; !finding && !slices.ContainsFunc(d.Actions, func(a Action) bool { return a.Step == find }) {
		d.do(a)
	}
	f, failed := d.failure(a.Step, m.spec)
	if !failed {
		d.Reasons = append(d.Reasons, Pulling{Container: m.spec.Name, Image: m.spec.Image})
		return
	}
	r := PullFailed{Container: m.spec.Name, Image: m.spec.Image, Cause: f.message, BackOff: d.reached(f.at.Add(pullErrorShown))}
	m.waiting = &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: r.Message()}
	d.Reasons = append(d.Reasons, r)
	event := warning(d.Pod, m.spec.Name, "Failed", "Failed to pull image \""+r.Image+"\": "+r.Cause)
	if r.BackOff {
		m.waiting.Reason = "ImagePullBackOff"
		event = normal(d.Pod, m.spec.Name, "BackOff", "Back-off pulling image \""+r.Image+"\"")
	}
	if !pulling {
		d.Events = append(d.Events, event)
	}
}

// configure fills in a Start's environment, and reports whether the container may run so.
func (d *decider) configure(m *member, a *Action, mayStart bool) bool {
	r := d.firstMissing(slices.DeleteFunc(slices.Clone(d.inputs), func(in Input) bool { return in.Container != m.spec.Name }))
	if r == nil {
		if r = runsAsRoot(d.Pod, m.spec, a.Image); r != nil {
			d.lookAgain(m)
		}
	}
	if _, complete := d.View.List(core.Service.Resource().Kind, d.Pod.Namespace); r == nil && !complete {
		r = reason.Unseen{Key: view.Key{Kind: core.Service.Resource().Kind}}
	}
	if r == nil {
		fromFiles, read := d.fileValues(m, mayStart)
		if !read {
			return false
		}
		var err error
		if a.Env, err = environment(d.View, d.Pod, m.spec, d.Host, d.sandbox.IP, fromFiles); err != nil {
			r = StartFailed{Container: m.spec.Name, Fault: BadConfig, Cause: err.Error()}
		}
	}
	switch r.(type) {
	case nil:
		return true
	case reason.Unseen:
		d.Reasons = append(d.Reasons, r)
	default:
		d.hold(m, r, string(BadConfig), "Failed")
	}
	return false
}

// runsAsRoot returns the reason why runAsNonRoot forbids a container, if it does.
func runsAsRoot(pod *corev1.Pod, c *corev1.Container, image Image) reason.Reason {
	security := Security(pod, c)
	if security.RunAsNonRoot == nil || !*security.RunAsNonRoot {
		return nil
	}
	r := RunsAsRoot{Pod: pod, Container: c.Name, Asked: security.RunAsUser != nil}
	switch uid := cmp.Or(security.RunAsUser, image.UID); {
	case uid == nil:
		r.Username = image.Username
	case *uid != 0:
		return nil
	}
	return r
}

// Security is a container's security context, with the pod's settings where it has none of its own.
func Security(pod *corev1.Pod, c *corev1.Container) corev1.SecurityContext {
	var own corev1.SecurityContext
	if c.SecurityContext != nil {
		own = *c.SecurityContext
	}
	if shared := pod.Spec.SecurityContext; shared != nil {
		own.RunAsUser = cmp.Or(own.RunAsUser, shared.RunAsUser)
		own.RunAsGroup = cmp.Or(own.RunAsGroup, shared.RunAsGroup)
		own.RunAsNonRoot = cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot)
		own.SELinuxOptions = cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)
		own.SeccompProfile = cmp.Or(own.SeccompProfile, shared.SeccompProfile)
		own.AppArmorProfile = cmp.Or(own.AppArmorProfile, shared.AppArmorProfile)
	}
	return own
}

// replaceIfDue stops a running member that has been given another image, has lost a volume, or has failed a probe.
func (d *decider) replaceIfDue(m *member) {
	if !d.ranHere(m) {
		return
	}
	grace := d.Pod.Spec.TerminationGracePeriodSeconds
	if m.last.Image != m.spec.Image {
		d.stop(*m.last, Action{Deadline: d.now.Add(GracePeriod(grace)), cause: "definition changed", restart: true})
		return
	}
	if volume := d.lostVolume(m); volume != "" && d.policy(m) != corev1.RestartPolicyNever {
		d.stop(*m.last, Action{Deadline: d.now.Add(GracePeriod(grace)), cause: "lost the mount of volume " + volume, restart: true})
		return
	}
	for _, verb := range []Verb{ProbeStartup, ProbeLiveness} {
		if d.tally(m, verb).verdict == failing {
			d.stop(*m.last, Action{
				Deadline: d.now.Add(GracePeriod(cmp.Or(probeOf(m.spec, verb).TerminationGracePeriodSeconds, grace))),
				cause:    "failed " + probeName(verb) + " probe", restart: d.policy(m) != corev1.RestartPolicyNever,
			})
		}
	}
}
