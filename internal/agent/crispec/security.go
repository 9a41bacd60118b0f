package crispec

import (
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

func podSecurity(pod *corev1.Pod) corev1.PodSecurityContext {
	return ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
}

func sysctls(pod *corev1.Pod) map[string]string {
	all := map[string]string{}
	// OpenShift keeps low ports to root, and a constrained pod is to fail here as it would there.
	if pod.Annotations[constrain.Annotation] != "" && !pod.Spec.HostNetwork {
		all["net.ipv4.ip_unprivileged_port_start"] = "1024"
	}
	for _, setting := range podSecurity(pod).Sysctls {
		all[sysctl.NormalizeName(setting.Name)] = setting.Value
	}
	return all
}

func namespaces(pod *corev1.Pod) *cri.NamespaceOption {
	option := &cri.NamespaceOption{Network: cri.NamespaceMode_POD, Ipc: cri.NamespaceMode_POD, Pid: cri.NamespaceMode_CONTAINER}
	if pod.Spec.HostNetwork {
		option.Network = cri.NamespaceMode_NODE
	}
	if pod.Spec.HostIPC {
		option.Ipc = cri.NamespaceMode_NODE
	}
	if pod.Spec.HostPID {
		option.Pid = cri.NamespaceMode_NODE
	} else if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		option.Pid = cri.NamespaceMode_POD
	}
	return option
}

// MapUsers asks for a user namespace of count IDs from first, in which the mounts' files keep their owners' numbers.
func MapUsers(namespaces *cri.NamespaceOption, mounts []*cri.Mount, first, count uint32) {
	ids := []*cri.IDMapping{{HostId: first, Length: count}}
	namespaces.UsernsOptions = &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: ids, Gids: ids}
	for _, mount := range mounts {
		if mount.HostPath != "" {
			mount.UidMappings, mount.GidMappings = ids, ids
		}
	}
}

func sandboxSecurity(pod *corev1.Pod) *cri.LinuxSandboxSecurityContext {
	context := &cri.LinuxSandboxSecurityContext{NamespaceOptions: namespaces(pod), SelinuxOptions: seLinux(podSecurity(pod).SELinuxOptions)}
	for _, c := range podspec.Containers(&pod.Spec) {
		context.Privileged = context.Privileged || ptr.Deref(podlife.Security(pod, c).Privileged, false)
	}
	return context
}

func security(node Node, pod *corev1.Pod, c *corev1.Container, image podlife.Image) *cri.LinuxContainerSecurityContext {
	asked, shared := podlife.Security(pod, c), podSecurity(pod)
	context := &cri.LinuxContainerSecurityContext{
		NamespaceOptions: namespaces(pod),
		RunAsUser:        number(asked.RunAsUser), RunAsGroup: number(asked.RunAsGroup),
		SupplementalGroups: slices.Clone(shared.SupplementalGroups),
		Privileged:         ptr.Deref(asked.Privileged, false),
		ReadonlyRootfs:     ptr.Deref(asked.ReadOnlyRootFilesystem, false),
		NoNewPrivs:         !ptr.Deref(asked.AllowPrivilegeEscalation, true),
		Seccomp:            seccomp(node, asked.SeccompProfile), Apparmor: appArmor(asked.AppArmorProfile),
		SelinuxOptions: seLinux(asked.SELinuxOptions),
	}
	// CRI takes a group only together with a user. Otherwise the runtime reads both from the image.
	if asked.RunAsUser == nil && asked.RunAsGroup != nil {
		if context.RunAsUsername = image.Username; image.Username == "" {
			context.RunAsUser = &cri.Int64Value{Value: ptr.Deref(image.UID, 0)}
		}
	}
	if shared.FSGroup != nil {
		context.SupplementalGroups = append(context.SupplementalGroups, *shared.FSGroup)
	}
	if ptr.Deref(shared.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		context.SupplementalGroupsPolicy = cri.SupplementalGroupsPolicy_Strict
	}
	if asked.Capabilities != nil {
		context.Capabilities = &cri.Capability{AddCapabilities: capabilities(asked.Capabilities.Add), DropCapabilities: capabilities(asked.Capabilities.Drop)}
	}
	if ptr.Deref(asked.ProcMount, corev1.DefaultProcMount) == corev1.DefaultProcMount {
		context.MaskedPaths = []string{
			"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
			"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
		}
		context.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
	}
	return context
}

func number(n *int64) *cri.Int64Value {
	if n == nil {
		return nil
	}
	return &cri.Int64Value{Value: *n}
}

func capabilities(all []corev1.Capability) []string {
	names := make([]string, len(all))
	for i, one := range all {
		names[i] = string(one)
	}
	return names
}

func seccomp(node Node, profile *corev1.SeccompProfile) *cri.SecurityProfile {
	switch {
	case profile == nil || profile.Type == corev1.SeccompProfileTypeUnconfined:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case profile.Type == corev1.SeccompProfileTypeLocalhost:
		file := filepath.Join(node.SeccompDir, filepath.Join("/", ptr.Deref(profile.LocalhostProfile, "")))
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: file}
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
}

func appArmor(profile *corev1.AppArmorProfile) *cri.SecurityProfile {
	switch {
	case profile == nil:
		return nil
	case profile.Type == corev1.AppArmorProfileTypeUnconfined:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	case profile.Type == corev1.AppArmorProfileTypeLocalhost:
		return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Localhost, LocalhostRef: ptr.Deref(profile.LocalhostProfile, "")}
	}
	return &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault}
}

func seLinux(options *corev1.SELinuxOptions) *cri.SELinuxOption {
	if options == nil || *options == (corev1.SELinuxOptions{}) {
		return nil
	}
	return &cri.SELinuxOption{User: options.User, Role: options.Role, Type: options.Type, Level: options.Level}
}
