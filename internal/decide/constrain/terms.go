package constrain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	securityv1 "github.com/openshift/api/security/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

// terms are one constraint as it holds in one namespace.
type terms struct {
	*Constraint
	given allotment
}

// users is nil unless the user must be in a range.
func (t terms) users() []span {
	switch rule := t.RunAsUser; {
	case rule.Type == securityv1.RunAsUserStrategyMustRunAs && rule.UID != nil:
		return []span{{Min: *rule.UID, Max: *rule.UID}}
	case rule.Type != securityv1.RunAsUserStrategyMustRunAsRange:
		return nil
	case rule.UIDRangeMin != nil && rule.UIDRangeMax != nil:
		return []span{{Min: *rule.UIDRangeMin, Max: *rule.UIDRangeMax}}
	}
	return t.given.users
}

// fsGroups is nil if any will do. Of a namespace's groups, only the first will.
func (t terms) fsGroups() []span {
	switch first := t.given.groups[0].Min; {
	case t.FSGroup.Type != securityv1.FSGroupStrategyMustRunAs:
		return nil
	case len(t.FSGroup.Ranges) == 0:
		return []span{{Min: first, Max: first}}
	}
	return t.FSGroup.Ranges
}

func (t terms) supplementalGroups() []span {
	switch {
	case t.SupplementalGroups.Type != securityv1.SupplementalGroupsStrategyMustRunAs:
		return nil
	case len(t.SupplementalGroups.Ranges) == 0:
		return t.given.groups
	}
	return t.SupplementalGroups.Ranges
}

// fill sets what the pod leaves open. Of a running pod, only new containers can change.
func (t terms) fill(pod, running *corev1.Pod) {
	pod.Spec.SecurityContext = cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	shared := pod.Spec.SecurityContext
	if running == nil {
		if allowed := t.fsGroups(); allowed != nil && shared.FSGroup == nil {
			shared.FSGroup = new(allowed[0].Min)
		}
		if allowed := t.supplementalGroups(); allowed != nil && len(shared.SupplementalGroups) == 0 {
			shared.SupplementalGroups = []int64{allowed[0].Min}
		}
		if slices.Contains(t.SeccompProfiles, runtimeDefault) && shared.SeccompProfile == nil {
			shared.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
		}
	}
	for slot, c := range podspec.Containers(&pod.Spec) {
		if running != nil && (slot.Role != podspec.Ephemeral || slot.Index < len(running.Spec.EphemeralContainers)) {
			continue
		}
		own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
		if t.fillContainer(&own, shared); own != (corev1.SecurityContext{}) {
			c.SecurityContext = &own
		}
	}
}

func (t terms) fillContainer(own *corev1.SecurityContext, shared *corev1.PodSecurityContext) {
	if allowed := t.users(); allowed != nil && cmp.Or(own.RunAsUser, shared.RunAsUser) == nil {
		own.RunAsUser = new(allowed[0].Min)
	}
	mustNotBeRoot := t.RunAsUser.Type == securityv1.RunAsUserStrategyMustRunAsNonRoot || t.users() != nil
	if mustNotBeRoot && cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot) == nil && ptr.Deref(cmp.Or(own.RunAsUser, shared.RunAsUser), 1) != 0 {
		own.RunAsNonRoot = new(true)
	}
	if own.AllowPrivilegeEscalation == nil && !ptr.Deref(cmp.Or(t.DefaultAllowPrivilegeEscalation, t.AllowPrivilegeEscalation), true) {
		own.AllowPrivilegeEscalation = new(false)
	}
	if t.ReadOnlyRootFilesystem && own.ReadOnlyRootFilesystem == nil {
		own.ReadOnlyRootFilesystem = new(true)
	}
	capabilities := ptr.Deref(own.Capabilities, corev1.Capabilities{})
	for _, name := range t.DefaultAddCapabilities {
		if !slices.Contains(capabilities.Add, name) && !slices.Contains(capabilities.Drop, name) {
			capabilities.Add = append(capabilities.Add, name)
		}
	}
	capabilities.Drop = append(capabilities.Drop, t.undropped(capabilities)...)
	if len(capabilities.Add)+len(capabilities.Drop) > 0 {
		own.Capabilities = &capabilities
	}
}

func (t terms) undropped(has corev1.Capabilities) []corev1.Capability {
	return slices.DeleteFunc(slices.Clone(t.RequiredDropCapabilities), func(name corev1.Capability) bool {
		return slices.Contains(has.Drop, name) || slices.Contains(has.Drop, "ALL")
	})
}

// verdict gathers faults, each at the field that the pod's author would change.
type verdict struct{ faults field.ErrorList }

func (v *verdict) forbid(forbidden bool, at *field.Path, value any, why string) {
	if forbidden && !slices.ContainsFunc(v.faults, func(known *field.Error) bool { return known.Field == at.String() }) {
		v.faults = append(v.faults, field.Invalid(at, value, why))
	}
}

func (v *verdict) within(allowed []span, at *field.Path, id *int64) {
	if allowed == nil || id != nil && slices.ContainsFunc(allowed, func(s span) bool { return s.Min <= *id && *id <= s.Max }) {
		return
	}
	var ranges []string
	for _, s := range allowed {
		ranges = append(ranges, fmt.Sprintf("[%d, %d]", s.Min, s.Max))
	}
	v.forbid(true, at, id, "must be in the ranges: "+strings.Join(ranges, ", "))
}

func (t terms) judge(pod *corev1.Pod) field.ErrorList {
	var v verdict
	spec, shared := field.NewPath("spec"), ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	v.forbid(pod.Spec.HostNetwork && !t.AllowHostNetwork, spec.Child("hostNetwork"), true, "Host network is not allowed to be used")
	v.forbid(pod.Spec.HostPID && !t.AllowHostPID, spec.Child("hostPID"), true, "Host PID is not allowed to be used")
	v.forbid(pod.Spec.HostIPC && !t.AllowHostIPC, spec.Child("hostIPC"), true, "Host IPC is not allowed to be used")
	for i := range pod.Spec.Volumes {
		source := sourceOf(&pod.Spec.Volumes[i])
		allowed := slices.ContainsFunc(t.Volumes, func(listed securityv1.FSType) bool {
			return listed == anything || strings.EqualFold(string(listed), source)
		})
		v.forbid(!allowed && source != "" || source == "hostPath" && !t.AllowHostDirVolumePlugin, spec.Child("volumes").Index(i), source, source+" volumes are not allowed to be used")
	}
	sharedAt := spec.Child("securityContext")
	for slot, c := range podspec.Containers(&pod.Spec) {
		at := slot.Under(spec)
		own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
		t.judgeIdentity(&v, &own, at.Child("securityContext"), &shared, sharedAt)
		t.judgePowers(&v, &own, at.Child("securityContext"))
		for i, port := range c.Ports {
			v.forbid(port.HostPort != 0 && !t.AllowHostPorts, at.Child("ports").Index(i).Child("hostPort"), port.HostPort, "Host ports are not allowed to be used")
		}
	}
	v.within(t.fsGroups(), sharedAt.Child("fsGroup"), shared.FSGroup)
	for _, group := range shared.SupplementalGroups {
		v.within(t.supplementalGroups(), sharedAt.Child("supplementalGroups"), &group)
	}
	return v.faults
}

// sourceOf names a volume's type as its manifest does.
func sourceOf(volume *corev1.Volume) string {
	var fields map[string]json.RawMessage
	if text, err := json.Marshal(volume.VolumeSource); err != nil || json.Unmarshal(text, &fields) != nil || len(fields) == 0 {
		return ""
	}
	return slices.Sorted(maps.Keys(fields))[0]
}

// effective returns a container's setting, or else the pod's, and where it is written.
func effective[T any](name string, own *T, ownAt *field.Path, shared *T, sharedAt *field.Path) (*T, *field.Path) {
	if own == nil && shared != nil {
		return shared, sharedAt.Child(name)
	}
	return own, ownAt.Child(name)
}

func (t terms) judgeIdentity(v *verdict, own *corev1.SecurityContext, ownAt *field.Path, shared *corev1.PodSecurityContext, sharedAt *field.Path) {
	uid, uidAt := effective("runAsUser", own.RunAsUser, ownAt, shared.RunAsUser, sharedAt)
	v.within(t.users(), uidAt, uid)
	if t.RunAsUser.Type == securityv1.RunAsUserStrategyMustRunAsNonRoot {
		nonRoot, at := effective("runAsNonRoot", own.RunAsNonRoot, ownAt, shared.RunAsNonRoot, sharedAt)
		v.forbid(uid != nil && *uid == 0, uidAt, 0, "running with the root UID is forbidden")
		v.forbid(!ptr.Deref(nonRoot, uid != nil), at, false, "must be true")
	}
	if label, at := effective("seLinuxOptions", own.SELinuxOptions, ownAt, shared.SELinuxOptions, sharedAt); label != nil && t.SELinuxContext.Type == securityv1.SELinuxStrategyMustRunAs {
		wanted := ptr.Deref(t.SELinuxContext.SELinuxOptions, corev1.SELinuxOptions{})
		wanted.Level = cmp.Or(wanted.Level, t.given.level)
		v.forbid(*label != wanted && *label != corev1.SELinuxOptions{}, at, *label, "must be left to the namespace")
	}
	if profile, at := effective("seccompProfile", own.SeccompProfile, ownAt, shared.SeccompProfile, sharedAt); profile != nil {
		name := map[corev1.SeccompProfileType]string{
			corev1.SeccompProfileTypeRuntimeDefault: runtimeDefault, corev1.SeccompProfileTypeUnconfined: "unconfined",
			corev1.SeccompProfileTypeLocalhost: "localhost/" + ptr.Deref(profile.LocalhostProfile, ""),
		}[profile.Type]
		v.forbid(!slices.Contains(t.SeccompProfiles, name) && !slices.Contains(t.SeccompProfiles, anything), at, name, "this seccomp profile may not be set")
	}
}

func (t terms) judgePowers(v *verdict, own *corev1.SecurityContext, at *field.Path) {
	v.forbid(ptr.Deref(own.Privileged, false) && !t.AllowPrivilegedContainer, at.Child("privileged"), true, "Privileged containers are not allowed")
	v.forbid(ptr.Deref(own.AllowPrivilegeEscalation, true) && !ptr.Deref(t.AllowPrivilegeEscalation, true),
		at.Child("allowPrivilegeEscalation"), true, "Allowing privilege escalation for containers is not allowed")
	v.forbid(t.ReadOnlyRootFilesystem && !ptr.Deref(own.ReadOnlyRootFilesystem, false), at.Child("readOnlyRootFilesystem"), false, "must be true")
	capabilities := ptr.Deref(own.Capabilities, corev1.Capabilities{})
	for _, name := range capabilities.Add {
		allowed := slices.Contains(t.AllowedCapabilities, name) || slices.Contains(t.AllowedCapabilities, anything) || slices.Contains(t.DefaultAddCapabilities, name)
		v.forbid(!allowed, at.Child("capabilities", "add"), name, "capability may not be added")
	}
	for _, name := range t.undropped(capabilities) {
		v.forbid(true, at.Child("capabilities", "drop"), capabilities.Drop, string(name)+" is required to be dropped but was not found")
	}
}
