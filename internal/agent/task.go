//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/agent/crispec"
	"github.com/wherry-io/wherry/internal/agent/podfiles"
	"github.com/wherry-io/wherry/internal/agent/probe"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/survive"
)

const (
	// callTimeout bounds each call that has no length of its own, so that a stuck runtime shows as an error.
	callTimeout = 2 * time.Minute
	// hookExtension is the time to stop that a container gets when its preStop hook has used up the rest.
	hookExtension = 2 * time.Second
)

// task is one action being taken.
type task struct {
	agent *agent
	files podfiles.Pod
	pod   *corev1.Pod
	podlife.Action
}

func changesRuntime(verb podlife.Verb) bool {
	switch verb {
	case podlife.RunSandbox, podlife.StopSandbox, podlife.RemoveSandbox, podlife.Start, podlife.Stop, podlife.Kill, podlife.RemoveRun:
		return true
	}
	return false
}

// perform takes the action. wanted ends when its result is of no more use: that cuts short a pull, a mount or
// a hook, but never a change that the runtime is in the middle of.
func (t task) perform(ctx, wanted context.Context) podlife.Outcome {
	switch t.Verb {
	case podlife.Mount:
		return t.mount(ctx)
	case podlife.Publish:
		mounted, err := t.agent.Volumes.Publish(wanted, t.pod, t.Target, t.Source)
		return podlife.Outcome{Mounted: mounted, Err: err}
	case podlife.Expand:
		return podlife.Outcome{Err: t.expand(wanted)}
	case podlife.FindImage:
		return t.findImage(ctx)
	case podlife.PullImage:
		return t.pullImage(wanted)
	case podlife.ReadEnv:
		return t.readEnv()
	case podlife.Start:
		return t.start(ctx, wanted)
	case podlife.Stop:
		return t.stop(ctx)
	case podlife.ProbeStartup, podlife.ProbeLiveness, podlife.ProbeReadiness:
		err := t.target(t.Run.ID).Probe(ctx, t.Probe)
		if _, notMade := errors.AsType[probe.NotMade](err); notMade {
			return failed(podlife.NotProbed, err)
		}
		return podlife.Outcome{Err: err}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return podlife.Outcome{Err: t.simple(ctx)}
}

func (t task) simple(ctx context.Context) (err error) {
	runtime := t.agent.runtime
	switch t.Verb {
	case podlife.Unmount:
		return t.unmount(ctx)
	case podlife.Purge:
		if err := t.unmount(ctx); err != nil {
			return err
		}
		return t.files.Purge()
	case podlife.Report, podlife.Delete:
		return t.write(ctx)
	case podlife.RunSandbox:
		return t.runSandbox(ctx)
	case podlife.Resize:
		return t.resize(ctx)
	case podlife.ResizePod:
		return t.resizePod(ctx)
	case podlife.Kill:
		return t.stopRun(ctx, t.Target, 0)
	case podlife.RemoveRun:
		_, err = runtime.RemoveContainer(ctx, &cri.RemoveContainerRequest{ContainerId: t.Target})
	case podlife.StopSandbox:
		_, err = runtime.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: t.Target})
	case podlife.RemoveSandbox:
		_, err = runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: t.Target})
	default:
		return fmt.Errorf("no way to %s", t.Verb)
	}
	return unlessGone(err)
}

func (t task) write(ctx context.Context) error {
	if pod, reports := t.Write.Object.(*corev1.Pod); reports {
		listed, err := t.listed(pod)
		if err != nil {
			return err
		}
		t.Write = core.Pod.UpdateStatus(listed)
	}
	err := loop.Carry(ctx, t.agent.Client, t.agent.Source, plan.Plan{Writes: []plan.Write{t.Write}}).Err
	// Other errors pass by themselves.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		klog.FromContext(ctx).Error(err, "The API server refuses what the node says of a pod", "pod", klog.KObj(t.pod))
	}
	return err
}

func failed(fault podlife.Fault, err error) podlife.Outcome {
	return podlife.Outcome{Fault: fault, Err: plain(err)}
}

// panicked is a failure, but for a probe: the container is not to blame.
func panicked(action podlife.Action, caught *survive.Panic) podlife.Outcome {
	if action.Probe != nil {
		return failed(podlife.NotProbed, caught.Brief())
	}
	return podlife.Outcome{Err: caught.Brief()}
}

// plain strips gRPC's framing from the runtime's words, which go to users.
func plain(err error) error {
	if answer, ok := status.FromError(err); ok && err != nil {
		return errors.New(answer.Message())
	}
	return err
}

func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return plain(err)
}

func (t task) target(id string) probe.Target {
	return probe.Target{Runtime: t.agent.runtime, Container: t.Container, ID: id, IP: t.Sandbox.IP}
}

func (t task) sandboxConfig() (*cri.PodSandboxConfig, error) {
	resolver, err := t.agent.site().ResolverOf(t.pod, t.agent.DNS)
	if err != nil {
		return nil, err
	}
	hostname, err := t.agent.site().Hostname(t.pod)
	if err != nil {
		return nil, err
	}
	config, err := crispec.Sandbox(t.pod, t.Sandbox.Attempt, t.files.LogDir(), hostname, resolver)
	if err != nil {
		return nil, err
	}
	return config, t.mapUsers(config.Linux.SecurityContext.NamespaceOptions, nil)
}

func (t task) runSandbox(ctx context.Context) error {
	config, err := t.sandboxConfig()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(config.LogDirectory, 0o700); err != nil {
		return err
	}
	handler, err := t.handler(ctx)
	if err != nil {
		return err
	}
	_, err = t.agent.runtime.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	return plain(err)
}

func (t task) stop(ctx context.Context) podlife.Outcome {
	var outcome podlife.Outcome
	least := time.Second
	if c := t.Container; c != nil && c.Lifecycle != nil && c.Lifecycle.PreStop != nil && time.Now().Before(t.Deadline) {
		inTime, cancel := context.WithDeadline(ctx, t.Deadline)
		if err := t.target(t.Target).Hook(inTime, c.Lifecycle.PreStop); err != nil {
			outcome = failed(podlife.PreStopFailed, err)
		}
		cancel()
		least = hookExtension
	}
	if err := t.stopRun(ctx, t.Target, max(time.Until(t.Deadline), least)); err != nil {
		return podlife.Outcome{Err: err}
	}
	return outcome
}

// stopRun signals a run, and kills it if it is still there after grace.
func (t task) stopRun(ctx context.Context, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+callTimeout)
	defer cancel()
	_, err := t.agent.runtime.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: int64(math.Ceil(grace.Seconds()))})
	return unlessGone(err)
}
