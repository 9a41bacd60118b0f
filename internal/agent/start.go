//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/agent/crispec"
	"github.com/wherry-io/wherry/internal/agent/podfiles"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	volumes "github.com/wherry-io/wherry/internal/volume"
)

const hostsFile = "/etc/hosts"

// start makes a run, starts it, and sees its postStart hook through.
func (t task) start(ctx, wanted context.Context) podlife.Outcome {
	request, err := t.createRequest()
	if err != nil {
		return failed(podlife.BadConfig, err)
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if address, err := netip.ParseAddr(t.Sandbox.IP); err == nil && !t.pod.Spec.HostNetwork {
		listed, err := t.listed(t.pod)
		if err == nil {
			err = t.agent.Fence(call, listed, address)
		}
		if err != nil {
			return failed(podlife.NotCreated, err)
		}
	}
	created, err := t.agent.runtime.CreateContainer(call, request)
	if err != nil {
		return failed(podlife.NotCreated, err)
	}
	if _, err := t.agent.runtime.StartContainer(call, &cri.StartContainerRequest{ContainerId: created.ContainerId}); err != nil {
		return failed(podlife.NotStarted, err)
	}
	if hooks := t.Container.Lifecycle; hooks != nil && hooks.PostStart != nil {
		// A hook that was cut short has not failed: the pod is ending, or the agent is.
		if err := t.target(created.ContainerId).Hook(wanted, hooks.PostStart); err != nil && wanted.Err() == nil {
			stopped := t.stopRun(ctx, created.ContainerId, podlife.GracePeriod(t.pod.Spec.TerminationGracePeriodSeconds))
			return failed(podlife.PostStartFailed, errors.Join(fmt.Errorf("PostStartHook failed: %w", err), stopped))
		}
	}
	return podlife.Outcome{}
}

func (t task) createRequest() (*cri.CreateContainerRequest, error) {
	sandbox, err := t.sandboxConfig()
	if err != nil {
		return nil, err
	}
	if err := t.files.PrepareRun(t.Target, t.Run.Attempt); err != nil {
		return nil, err
	}
	mounts, err := t.mounts()
	if err != nil {
		return nil, err
	}
	config, err := crispec.Container(t.agent.specNode(), t.pod, t.Action, podfiles.LogName(t.Target, t.Run.Attempt), mounts)
	if err == nil {
		err = t.mapUsers(config.Linux.SecurityContext.NamespaceOptions, config.Mounts)
	}
	return &cri.CreateContainerRequest{PodSandboxId: t.Sandbox.ID, SandboxConfig: sandbox, Config: config}, err
}

func (a *agent) specNode() crispec.Node {
	allocatable := a.host().Allocatable
	return crispec.Node{Memory: allocatable.Memory().Value(), SeccompDir: a.SeccompDir, Processes: a.processLimit()}
}

// processLimit is 0 where the runtime takes none: CRI carries it as a setting of cgroup v2.
func (a *agent) processLimit() int64 {
	const usualPercent = 15 // as systemd gives a service
	if a.host().Runtime != ownRuntime && !strings.Contains(fact("/sys/fs/cgroup/cgroup.controllers"), "pids") {
		return 0
	}
	return cmp.Or(int64(a.terms.Load().settings.ContainerMaxProcesses), mostTasks()*usualPercent/100)
}

func (t task) mounts() ([]*cri.Mount, error) {
	var mounts []*cri.Mount
	for i, mount := range t.Container.VolumeMounts {
		described, err := t.volumeMount(i, mount)
		if err != nil {
			return nil, fmt.Errorf("volume mount %q of container %q: %w", mount.Name, t.Target, err)
		}
		described.RecursiveReadOnly = t.agent.host().MountsRecursively(mount)
		mounts = append(mounts, described)
	}
	if !slices.ContainsFunc(mounts, func(m *cri.Mount) bool { return m.ContainerPath == hostsFile }) {
		content, err := t.agent.site().Hosts(t.pod, t.Sandbox.IP)
		if err != nil {
			return nil, err
		}
		file, err := t.files.WriteHosts(content)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, &cri.Mount{ContainerPath: hostsFile, HostPath: file, SelinuxRelabel: true})
	}
	if path := t.Container.TerminationMessagePath; path != "" {
		mounts = append(mounts, &cri.Mount{ContainerPath: path, HostPath: t.files.MessageFile(t.Target, t.Run.Attempt), SelinuxRelabel: true})
	}
	return mounts, nil
}

func (t task) volumeMount(index int, mount corev1.VolumeMount) (*cri.Mount, error) {
	i := slices.IndexFunc(t.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
	if i < 0 {
		return nil, errors.New("the pod has no volume of that name")
	}
	volume := &t.pod.Spec.Volumes[i]
	if volume.Image != nil {
		subPath, err := t.Env.SubPath(mount)
		return crispec.ImageMount(mount, volume.Image, t.VolumeImages[volume.Name], subPath), err
	}
	source, external := t.Mounted[volume.Name]
	if !external {
		source.Path = t.files.VolumePath(volume)
	}
	if volume.HostPath != nil {
		if err := volumes.EnsurePath(source.Path); err != nil {
			return nil, err
		}
	}
	subPath, err := t.Env.SubPath(mount)
	if err == nil && subPath != "" {
		source.Path, err = t.files.SubPath(source.Path, subPath, t.Target, index)
	}
	return crispec.Mount(mount, volume, source), err
}
