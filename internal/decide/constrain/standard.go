package constrain

import (
	"slices"
	"sync"

	securityv1 "github.com/openshift/api/security/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

// Constraint is one set of things that a pod may do.
type Constraint = securityv1.SecurityContextConstraints

const (
	// Restricted is everybody's.
	Restricted = "restricted-v2"

	runtimeDefault = "runtime/default"
	anything       = "*"
)

// Standard returns the constraints that wherry has, which OpenShift has under the same names.
var Standard = sync.OnceValue(func() []*Constraint {
	restricted := &Constraint{
		RunAsUser:                securityv1.RunAsUserStrategyOptions{Type: securityv1.RunAsUserStrategyMustRunAsRange},
		SELinuxContext:           securityv1.SELinuxContextStrategyOptions{Type: securityv1.SELinuxStrategyMustRunAs},
		FSGroup:                  securityv1.FSGroupStrategyOptions{Type: securityv1.FSGroupStrategyMustRunAs},
		SupplementalGroups:       securityv1.SupplementalGroupsStrategyOptions{Type: securityv1.SupplementalGroupsStrategyRunAsAny},
		AllowedCapabilities:      []corev1.Capability{"NET_BIND_SERVICE"},
		RequiredDropCapabilities: []corev1.Capability{"ALL"},
		AllowPrivilegeEscalation: new(false),
		SeccompProfiles:          []string{runtimeDefault},
		Volumes:                  []securityv1.FSType{"configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim", "projected", "secret"},
	}
	from := func(base *Constraint, name string, change func(*Constraint)) *Constraint {
		c := base.DeepCopy()
		c.Name = name
		change(c)
		return c
	}
	anyUID := from(restricted, "anyuid", func(c *Constraint) {
		c.Priority, c.RunAsUser.Type, c.FSGroup.Type = new(int32(10)), securityv1.RunAsUserStrategyRunAsAny, securityv1.FSGroupStrategyRunAsAny
		c.AllowedCapabilities, c.RequiredDropCapabilities = nil, []corev1.Capability{"MKNOD"}
		c.AllowPrivilegeEscalation, c.SeccompProfiles = nil, nil
	})
	return []*Constraint{
		from(restricted, Restricted, func(c *Constraint) { c.Groups = []string{user.AllAuthenticated} }),
		from(restricted, "nonroot-v2", func(c *Constraint) {
			c.RunAsUser.Type, c.FSGroup.Type = securityv1.RunAsUserStrategyMustRunAsNonRoot, securityv1.FSGroupStrategyRunAsAny
		}),
		anyUID,
		from(restricted, "hostnetwork-v2", func(c *Constraint) {
			c.AllowHostNetwork, c.AllowHostPorts, c.SupplementalGroups.Type = true, true, securityv1.SupplementalGroupsStrategyMustRunAs
		}),
		from(anyUID, "hostmount-anyuid", func(c *Constraint) {
			c.Priority, c.AllowHostDirVolumePlugin, c.Volumes = nil, true, append(c.Volumes, "hostPath", "nfs")
		}),
		from(anyUID, "privileged", func(c *Constraint) {
			c.Priority, c.SELinuxContext.Type, c.RequiredDropCapabilities = nil, securityv1.SELinuxStrategyRunAsAny, nil
			c.AllowPrivilegedContainer, c.AllowHostDirVolumePlugin = true, true
			c.AllowHostNetwork, c.AllowHostPorts, c.AllowHostPID, c.AllowHostIPC = true, true, true, true
			c.AllowedCapabilities, c.Volumes, c.SeccompProfiles = []corev1.Capability{anything}, []securityv1.FSType{anything}, []string{anything}
		}),
	}
})

// laxity orders constraints by the worst that each allows.
func laxity(c *Constraint) (score int) {
	for _, allows := range []bool{
		c.AllowPrivilegedContainer,
		c.AllowHostPID || c.AllowHostIPC,
		c.AllowHostDirVolumePlugin,
		c.AllowHostNetwork || c.AllowHostPorts,
		c.SELinuxContext.Type == securityv1.SELinuxStrategyRunAsAny,
		c.RunAsUser.Type == securityv1.RunAsUserStrategyRunAsAny,
		c.RunAsUser.Type == securityv1.RunAsUserStrategyMustRunAsNonRoot,
		!slices.Contains(c.RequiredDropCapabilities, "ALL"),
		len(c.AllowedCapabilities) > 1,
	} {
		if score *= 2; allows {
			score++
		}
	}
	return score
}
