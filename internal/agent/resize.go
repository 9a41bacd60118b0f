//go:build linux

package agent

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/agent/crispec"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/latest"
)

// sized returns the pod with the size that the node grants it, and why that is not the one it asks for, if it is not.
func (w *worker) sized(pod *corev1.Pod) (*corev1.Pod, *podlife.ResizePending) {
	if w.granted == nil || w.granted.Of(pod) == pod {
		w.wantsRoom.Store(false)
		return pod, nil
	}
	a := w.agent
	// Set first, so that room that is made meanwhile is not missed.
	w.wantsRoom.Store(true)
	a.admission.Lock()
	pending := podlife.Grant(pod, *w.granted, a.host().Allocatable, a.others(pod))
	if pending == nil {
		*w.granted = podlife.Asked(pod)
		a.admitted[pod.UID] = *w.granted
	}
	a.admission.Unlock()
	if pending == nil {
		w.wantsRoom.Store(false)
		a.offerRoom()
	}
	return w.granted.Of(pod), pending
}

// offerRoom has the resizes that were put off judged again.
func (a *agent) offerRoom() {
	a.eachWorker(func(w *worker) {
		if w.wantsRoom.Load() {
			latest.Wake(w.wake)
		}
	})
}

func (t task) resize(ctx context.Context) error {
	limits := crispec.Resources(t.agent.specNode(), t.pod, t.Container)
	if err := t.checkMemory(ctx, &cri.ContainerStatsFilter{Id: t.Run.ID}, limits); err != nil {
		return err
	}
	_, err := t.agent.runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{ContainerId: t.Run.ID, Linux: limits})
	return plain(err)
}

func (t task) resizePod(ctx context.Context) error {
	limits := crispec.PodResources(t.pod, t.Bounds)
	if err := t.checkMemory(ctx, &cri.ContainerStatsFilter{PodSandboxId: t.Sandbox.ID}, limits); err != nil {
		return err
	}
	_, err := t.agent.runtime.UpdatePodSandboxResources(ctx, &cri.UpdatePodSandboxResourcesRequest{
		PodSandboxId: t.Sandbox.ID, Resources: limits, Overhead: crispec.Overhead(t.pod),
	})
	if status.Code(err) == codes.Unimplemented {
		return nil // such a runtime does not bound the pod either
	}
	return plain(err)
}

// checkMemory refuses a limit that the kernel would meet by killing. Use may still grow between the check and the change.
func (t task) checkMemory(ctx context.Context, of *cri.ContainerStatsFilter, limits *cri.LinuxContainerResources) error {
	if !t.LowersMemory {
		return nil
	}
	all, err := t.agent.runtime.ListContainerStats(ctx, &cri.ListContainerStatsRequest{Filter: of})
	if err != nil {
		return fmt.Errorf("measure the memory in use: %w", plain(err))
	}
	var used uint64
	for _, stats := range all.Stats {
		used += stats.GetMemory().GetWorkingSetBytes().GetValue()
	}
	if used >= uint64(limits.MemoryLimitInBytes) {
		return fmt.Errorf("cannot decrease memory limits: more than the new limit of %d bytes is in use", limits.MemoryLimitInBytes)
	}
	return nil
}
