package enrol

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// RolePrefix and a role make the label that `kubectl get nodes` shows it by.
const RolePrefix = "node-role.kubernetes.io/"

// mayAskFor is true of the labels that any token is good for. Add-ons with wide rights are sent to the control plane's roles.
func mayAskFor(label string) bool {
	role, isRole := strings.CutPrefix(label, RolePrefix)
	return MayLabelItself(label) || isRole && role != "control-plane" && role != "master"
}

// machineLabels are those of Kubernetes' own that describe a machine.
var machineLabels = []string{
	corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
	corev1.LabelInstanceType, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion,
}

// MayLabelItself is false of the labels by which administrators steer pods to nodes that they trust.
func MayLabelItself(label string) bool {
	domain, _, prefixed := strings.Cut(label, "/")
	under := func(parent string) bool { return prefixed && strings.HasSuffix("."+domain, "."+parent) }
	if under("kubernetes.io") || under("k8s.io") {
		return slices.Contains(machineLabels, label) || under(corev1.LabelNamespaceSuffixKubelet) || under(corev1.LabelNamespaceSuffixNode)
	}
	return true
}
