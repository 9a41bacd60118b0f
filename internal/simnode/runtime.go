package simnode

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/podlife"
)

// Behavior is what the containers of a pod do. Init containers succeed and sidecars run, unless their images cannot be pulled.
type Behavior uint8

const (
	Run Behavior = iota
	Succeed
	Crash
	Unready
	FailPull
)

var (
	errUnready = errors.New("the test has told this pod not to be ready")
	errNoImage = errors.New("the test has told this pod that its image is not found")
)

// failingProbe fails once and for all.
var failingProbe = &corev1.Probe{PeriodSeconds: math.MaxInt32, FailureThreshold: 1, SuccessThreshold: 1}

// probed returns a pod without its own probes, whose delays no test wants to wait for.
func (b Behavior) probed(pod *corev1.Pod) *corev1.Pod {
	copied := *pod
	copied.Spec.InitContainers, copied.Spec.Containers = slices.Clone(pod.Spec.InitContainers), slices.Clone(pod.Spec.Containers)
	for c := range podlife.Containers(&copied) {
		c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = nil, nil, nil
	}
	if b == Unready {
		for i := range copied.Spec.Containers {
			copied.Spec.Containers[i].ReadinessProbe = failingProbe
		}
	}
	return &copied
}

// runtime holds one pod's sandboxes and runs.
type runtime struct {
	podlife.Shown
	ip   string
	made int
}

// play ends the runs that are to end by themselves.
func (r *runtime) play(pod *corev1.Pod, behavior Behavior, now time.Time) {
	among := func(containers []corev1.Container) func(podlife.Run) bool {
		return func(run podlife.Run) bool {
			return slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == run.Container })
		}
	}
	r.exit(among(slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), isSidecar)), 0, now)
	switch behavior {
	case Succeed:
		r.exit(among(pod.Spec.Containers), 0, now)
	case Crash:
		r.exit(among(pod.Spec.Containers), 1, now)
	}
}

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func (r *runtime) exit(matches func(podlife.Run) bool, code int32, now time.Time) {
	for i := range r.Runs {
		if run := &r.Runs[i]; run.State == podlife.Running && matches(*run) {
			run.State, run.ExitCode, run.FinishedAt, run.Reason = podlife.Exited, code, now, "Error"
			if code == 0 {
				run.Reason = "Completed"
			}
		}
	}
}

func (r *runtime) newID(pod *corev1.Pod) string {
	r.made++
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, pod.UID, r.made)))
}

// perform takes an action at once. Those that leave no trace in a runtime simply succeed.
func (r *runtime) perform(pod *corev1.Pod, behavior Behavior, a podlife.Action, now time.Time) podlife.Outcome {
	isTarget := func(run podlife.Run) bool { return run.ID == a.Target }
	inTarget := func(run podlife.Run) bool { return run.Sandbox == a.Target }
	switch a.Verb {
	case podlife.FindImage, podlife.PullImage:
		if behavior != FailPull {
			// Its user is not root, for the pods that ask for runAsNonRoot.
			return podlife.Outcome{Image: &podlife.Image{ID: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(a.Container.Image))), UID: new(int64(65532))}}
		} else if a.Verb == podlife.PullImage {
			return podlife.Outcome{Err: errNoImage}
		}
	case podlife.ReadEnv:
		return podlife.Outcome{FileValues: podlife.FileValues{}}
	case podlife.ProbeReadiness:
		return podlife.Outcome{Err: errUnready}
	case podlife.RunSandbox:
		r.Sandboxes = append(r.Sandboxes, podlife.Sandbox{ID: r.newID(pod), Attempt: a.Sandbox.Attempt, Ready: true, IP: r.ip})
	case podlife.StopSandbox:
		r.exit(inTarget, 0, now)
		for i := range r.Sandboxes {
			r.Sandboxes[i].Ready = r.Sandboxes[i].Ready && r.Sandboxes[i].ID != a.Target
		}
	case podlife.RemoveSandbox:
		r.Sandboxes = slices.DeleteFunc(r.Sandboxes, func(s podlife.Sandbox) bool { return s.ID == a.Target })
		r.Runs = slices.DeleteFunc(r.Runs, inTarget)
	case podlife.Start:
		a.Run.ID, a.Run.State, a.Run.StartedAt, a.Run.ImageID = r.newID(pod), podlife.Running, now, a.Image.ID
		r.Runs = append(r.Runs, a.Run)
	case podlife.Stop, podlife.Kill:
		r.exit(isTarget, 0, now)
	case podlife.RemoveRun:
		r.Runs = slices.DeleteFunc(r.Runs, isTarget)
	}
	return podlife.Outcome{}
}
