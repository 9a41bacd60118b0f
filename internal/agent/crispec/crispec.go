// Package crispec words a pod in the terms of the container runtime interface. It does no I/O.
package crispec

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/agent/podnet"
	"github.com/wherry-io/wherry/internal/decide/mounts"
	"github.com/wherry-io/wherry/internal/decide/podlife"
)

// The labels are those that crictl and log collectors know. The annotations are what a later agent
// must know of a run that it did not start.
const (
	PodUID        = "io.kubernetes.pod.uid"
	podName       = "io.kubernetes.pod.name"
	podNamespace  = "io.kubernetes.pod.namespace"
	containerName = "io.kubernetes.container.name"

	ImageAnnotation  = "io.wherry.image"
	StreakAnnotation = "io.wherry.streak"
	RoundAnnotation  = "io.wherry.round"
)

// Node is what the wording needs to know of the node.
type Node struct {
	// Memory is its capacity in bytes.
	Memory int64
	// SeccompDir holds the profiles of type Localhost.
	SeccompDir string
	// Processes is the most that a container may have, or 0 for any number.
	Processes int64
}

func labels(pod *corev1.Pod) map[string]string {
	return map[string]string{PodUID: string(pod.UID), podName: pod.Name, podNamespace: pod.Namespace}
}

// Sandbox describes one attempt at a pod's sandbox.
func Sandbox(pod *corev1.Pod, attempt int32, logDir, hostname string, resolver podnet.Resolver) (*cri.PodSandboxConfig, error) {
	config := &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: pod.Name, Namespace: pod.Namespace, Uid: string(pod.UID), Attempt: uint32(attempt)},
		Hostname: hostname, LogDirectory: logDir, Labels: labels(pod),
		DnsConfig: &cri.DNSConfig{Servers: resolver.Servers, Searches: resolver.Searches, Options: resolver.Options},
		Linux:     &cri.LinuxPodSandboxConfig{SecurityContext: sandboxSecurity(pod), Sysctls: sysctls(pod)},
	}
	// Containers weigh the same side by side as in a cgroup for each pod, which takes time to make.
	if whole := pod.Spec.Resources; whole != nil {
		config.Linux.CgroupParent = "/pod" + string(pod.UID)
		config.Linux.Resources, config.Linux.Overhead = PodResources(pod, whole), Overhead(pod)
	}
	if !pod.Spec.HostNetwork {
		for _, port := range podlife.HostPorts(pod) {
			config.PortMappings = append(config.PortMappings, &cri.PortMapping{
				Protocol:      cri.Protocol(cri.Protocol_value[string(port.Protocol)]),
				ContainerPort: port.ContainerPort, HostPort: port.HostPort, HostIp: port.HostIP,
			})
		}
	}
	return config, nil
}

// Container describes the run that a Start asks for.
func Container(node Node, pod *corev1.Pod, start podlife.Action, logName string, mounts []*cri.Mount) (*cri.ContainerConfig, error) {
	c := start.Container
	config := &cri.ContainerConfig{
		Metadata:   &cri.ContainerMetadata{Name: c.Name, Attempt: uint32(start.Run.Attempt)},
		Image:      &cri.ImageSpec{Image: start.Image.ID, UserSpecifiedImage: c.Image},
		WorkingDir: c.WorkingDir, Mounts: mounts, LogPath: logName, Stdin: c.Stdin, StdinOnce: c.StdinOnce, Tty: c.TTY,
		Labels:      labels(pod),
		Annotations: map[string]string{ImageAnnotation: c.Image, StreakAnnotation: strconv.Itoa(int(start.Run.Streak))},
		Linux:       &cri.LinuxContainerConfig{Resources: Resources(node, pod, c), SecurityContext: security(node, pod, c, start.Image)},
	}
	config.Labels[containerName] = c.Name
	if node.Processes > 0 {
		config.Linux.Resources.Unified = map[string]string{"pids.max": strconv.FormatInt(node.Processes, 10)}
	}
	config.Devices = devices(c, start.Mounted)
	for _, volume := range slices.Sorted(maps.Keys(start.Mounted)) {
		if group := start.Mounted[volume].Group; group != nil {
			config.Linux.SecurityContext.SupplementalGroups = append(config.Linux.SecurityContext.SupplementalGroups, *group)
		}
	}
	config.Annotations[RoundAnnotation] = strconv.Itoa(int(start.Run.Round))
	if start.Joins != "" {
		shared := config.Linux.SecurityContext.NamespaceOptions
		shared.Pid, shared.TargetId = cri.NamespaceMode_TARGET, start.Joins
	}
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		config.StopSignal = cri.Signal(cri.Signal_value["SIGNAL_"+signalName(*c.Lifecycle.StopSignal)])
	}
	for _, name := range slices.Sorted(maps.Keys(start.Env)) {
		config.Envs = append(config.Envs, &cri.KeyValue{Key: name, Value: []byte(start.Env[name])})
	}
	var err error
	if config.Command, err = start.Env.ExpandAll(c.Command); err != nil {
		return nil, fmt.Errorf("command: %w", err)
	}
	if config.Args, err = start.Env.ExpandAll(c.Args); err != nil {
		return nil, fmt.Errorf("args: %w", err)
	}
	return config, nil
}

// signalName spells SIGRTMIN+1 as CRI does.
func signalName(signal corev1.Signal) string {
	return strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(string(signal))
}

// devices describes a container's block volumes.
func devices(c *corev1.Container, mounted map[string]mounts.Mounted) (all []*cri.Device) {
	for _, asked := range c.VolumeDevices {
		device := &cri.Device{ContainerPath: asked.DevicePath, HostPath: mounted[asked.Name].Path, Permissions: "mrw"}
		if mounted[asked.Name].ReadOnly {
			device.Permissions = "r"
		}
		all = append(all, device)
	}
	return all
}

// Mount describes a volume mount.
func Mount(mount corev1.VolumeMount, volume *corev1.Volume, source mounts.Mounted) *cri.Mount {
	described := &cri.Mount{
		ContainerPath: path.Join("/", mount.MountPath), HostPath: source.Path,
		Readonly: mount.ReadOnly || source.ReadOnly || podlife.HoldsFiles(volume), SelinuxRelabel: volume.HostPath == nil && !mounts.External(volume),
	}
	switch ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone) {
	case corev1.MountPropagationHostToContainer:
		described.Propagation = cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
	case corev1.MountPropagationBidirectional:
		described.Propagation = cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
	}
	return described
}

// ImageMount describes a mount of an image volume.
func ImageMount(mount corev1.VolumeMount, source *corev1.ImageVolumeSource, image podlife.Image, subPath string) *cri.Mount {
	return &cri.Mount{
		ContainerPath: path.Join("/", mount.MountPath), Readonly: true,
		Image: &cri.ImageSpec{Image: image.ID, UserSpecifiedImage: source.Reference}, ImageSubPath: subPath,
	}
}

// The kernel's units and bounds for CPU.
const (
	cpuPeriod    = 100_000 // microseconds
	minQuota     = 1000
	sharesPerCPU = 1024
	minShares    = 2
	maxShares    = 262_144
)

func cgroup(cpuRequest, cpuLimit, memoryLimit resource.Quantity) *cri.LinuxContainerResources {
	r := &cri.LinuxContainerResources{
		CpuShares:          min(max(cpuRequest.MilliValue()*sharesPerCPU/1000, minShares), maxShares),
		MemoryLimitInBytes: memoryLimit.Value(),
		// It counts memory and swap together, so this allows no swap.
		MemorySwapLimitInBytes: memoryLimit.Value(),
	}
	if !cpuLimit.IsZero() {
		r.CpuPeriod, r.CpuQuota = cpuPeriod, max(cpuLimit.MilliValue()*cpuPeriod/1000, minQuota)
	}
	return r
}

// PodResources describes the cgroup of a pod that has resources of its own.
func PodResources(pod *corev1.Pod, bounds *corev1.ResourceRequirements) *cri.LinuxContainerResources {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
	return cgroup(*requests.Cpu(), *bounds.Limits.Cpu(), *bounds.Limits.Memory())
}

// Overhead is what a pod's cgroup gets on top, or nil.
func Overhead(pod *corev1.Pod) *cri.LinuxContainerResources {
	more := pod.Spec.Overhead
	if len(more) == 0 {
		return nil
	}
	return cgroup(*more.Cpu(), *more.Cpu(), *more.Memory())
}

// Resources describes a container's cgroup.
func Resources(node Node, pod *corev1.Pod, c *corev1.Container) *cri.LinuxContainerResources {
	r := cgroup(*c.Resources.Requests.Cpu(), podlife.Limit(pod, c, corev1.ResourceCPU), podlife.Limit(pod, c, corev1.ResourceMemory))
	// When the node runs out of memory, those that were promised least go first.
	switch pod.Status.QOSClass {
	case corev1.PodQOSGuaranteed:
		r.OomScoreAdj = -997
	case corev1.PodQOSBurstable:
		r.OomScoreAdj = min(max(1000-1000*c.Resources.Requests.Memory().Value()/max(node.Memory, 1), 3), 999)
	default:
		r.OomScoreAdj = 1000
	}
	return r
}
