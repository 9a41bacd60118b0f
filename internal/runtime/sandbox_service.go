//go:build linux && cgo

package runtime

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/runtime/oci"
)

func (s *service) RunPodSandbox(ctx context.Context, request *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	if request.GetConfig().GetMetadata() == nil {
		return nil, status.Error(codes.InvalidArgument, "the sandbox has no metadata")
	}
	if err := refuseHandler(request.RuntimeHandler); err != nil {
		return nil, err
	}
	sb := s.config.newSandbox(newID(), sandboxRecord{Config: request.Config, CreatedAt: time.Now().UnixNano()})
	if err := sb.validate(); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := s.reserve(sb.name(), sb.id); err != nil {
		return nil, err
	}
	s.limitProcesses()
	ready, err := s.config.startSandbox(ctx, sb)

	s.podGroups.Lock()
	if err == nil {
		err = s.bound(sb, sb.Config.GetLinux().GetResources(), sb.Config.GetLinux().GetOverhead())
	}
	s.mu.Lock()
	// One that failed is listed until it is removed, so that what cannot be undone at once is not forgotten.
	s.sandboxes[sb.id] = sb
	if err == nil {
		sb.ready = ready
		s.publish(sb, sb.id, cri.ContainerEventType_CONTAINER_STARTED_EVENT)
	}
	s.mu.Unlock()
	s.podGroups.Unlock()

	if err != nil {
		return nil, errors.Join(err, s.removeSandbox(context.WithoutCancel(ctx), sb))
	}
	return &cri.RunPodSandboxResponse{PodSandboxId: sb.id}, nil
}

func refuseHandler(name string) error {
	if name != "" {
		return status.Errorf(codes.InvalidArgument, "there is no runtime handler %q, only the default one", name)
	}
	return nil
}

// bound gives the pod's cgroup the CPU shares of its containers together, without which theirs
// would count only against each other, and the limits that they must keep to together.
func (s *service) bound(sb *sandbox, resources, overhead *cri.LinuxContainerResources) error {
	sum := &cri.LinuxContainerResources{CpuShares: max(resources.GetCpuShares()+overhead.GetCpuShares(), 0)}
	if quota := resources.GetCpuQuota(); quota > 0 {
		sum.CpuPeriod, sum.CpuQuota = resources.GetCpuPeriod(), quota+overhead.GetCpuQuota()
	}
	if limit := resources.GetMemoryLimitInBytes(); limit > 0 {
		sum.MemoryLimitInBytes = limit + overhead.GetMemoryLimitInBytes()
	}
	if sum.CpuShares+sum.CpuQuota+sum.MemoryLimitInBytes == 0 || !sb.hasOwnGroup() {
		return nil
	}
	limits, err := oci.Resources(sum)
	if err != nil {
		return err
	}
	if err := sb.group.Create(); err != nil {
		return err
	}
	return setLimits(sb.group, limits)
}

func (s *service) UpdatePodSandboxResources(_ context.Context, request *cri.UpdatePodSandboxResourcesRequest) (*cri.UpdatePodSandboxResourcesResponse, error) {
	s.podGroups.Lock()
	defer s.podGroups.Unlock()
	sb, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &cri.UpdatePodSandboxResourcesResponse{}, s.bound(sb, request.Resources, request.Overhead)
}

func (s *service) StopPodSandbox(ctx context.Context, request *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	sb, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return &cri.StopPodSandboxResponse{}, ignoreNotFound(err)
	}
	sb.changing.Lock()
	defer sb.changing.Unlock()
	return &cri.StopPodSandboxResponse{}, s.stopSandbox(ctx, sb)
}

// stopSandbox needs sb.changing.
func (s *service) stopSandbox(ctx context.Context, sb *sandbox) error {
	if sb.stopped {
		return nil
	}
	for _, c := range s.containersOf(sb) {
		if err := s.stopContainer(ctx, c, 0); err != nil {
			return err
		}
	}
	s.mu.Lock()
	if sb.ready != nil {
		sb.ready = nil
		s.publish(sb, sb.id, cri.ContainerEventType_CONTAINER_STOPPED_EVENT)
	}
	s.mu.Unlock()
	err := s.config.stopSandbox(ctx, sb)
	sb.stopped = err == nil
	return err
}

func (s *service) RemovePodSandbox(ctx context.Context, request *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	sb, err := s.sandbox(request.PodSandboxId)
	if err != nil {
		return &cri.RemovePodSandboxResponse{}, ignoreNotFound(err)
	}
	if err := s.removeSandbox(ctx, sb); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(sb, sb.id, cri.ContainerEventType_CONTAINER_DELETED_EVENT)
	return &cri.RemovePodSandboxResponse{}, nil
}

func (s *service) removeSandbox(ctx context.Context, sb *sandbox) error {
	sb.changing.Lock()
	defer sb.changing.Unlock()
	if err := s.stopSandbox(ctx, sb); err != nil {
		return err
	}
	for _, c := range s.containersOf(sb) {
		if err := s.removeContainer(ctx, c); err != nil {
			return err
		}
	}
	s.podGroups.Lock()
	defer s.podGroups.Unlock()
	if sb.hasOwnGroup() && !s.sharesGroup(sb) {
		// It is busy if it holds the cgroups of other pods, and then Down removes it.
		if err := sb.group.Prune(); err != nil && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	if err := sb.delete(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sandboxes[sb.id] != nil {
		delete(s.sandboxes, sb.id)
		delete(s.names, sb.name())
	}
	return nil
}

// sharesGroup reports whether another sandbox's cgroup is this one's, or lies under it.
func (s *service) sharesGroup(sb *sandbox) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.sandboxes {
		if other != sb && strings.HasPrefix(string(other.group)+"/", string(sb.group)+"/") {
			return true
		}
	}
	return false
}

func (s *service) containersOf(sb *sandbox) []*container {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(sb.containers))
}

func (s *service) requireReady(sb *sandbox) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sb.ready == nil {
		return status.Errorf(codes.FailedPrecondition, "the sandbox %s is not ready", sb.id)
	}
	return nil
}
