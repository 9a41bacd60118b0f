package mesh

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Self is what a node says of its place in the pod network.
type Self struct {
	Network netip.Prefix
	// Range is the part that it uses, if it has one yet.
	Range netip.Prefix
	// Asks is set when only the planner may write the range, since another server could be giving it away.
	Asks bool
	// Cloud is set when a cloud controller sets the node up.
	Cloud bool
}

// Taints are those that the node must be made with. It cannot add any later.
func (s Self) Taints() []corev1.Taint {
	if !s.Cloud {
		return nil
	}
	return []corev1.Taint{{Key: UninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}}
}

// Describe writes it into a Node, for a machine at this address.
func (s Self) Describe(node *corev1.Node, address netip.Addr) {
	if node.UID == "" {
		node.Spec.Taints = append(node.Spec.Taints, s.Taints()...)
	}
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, NetworkAnnotation, s.Network.String())
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, AddressAnnotation, address.String())
	if delete(node.Annotations, ProvidedAddressAnnotation); s.Cloud {
		node.Annotations[ProvidedAddressAnnotation] = address.String()
	}
	switch {
	case node.Spec.PodCIDR != "" || !s.Range.IsValid():
	case s.Asks:
		node.Annotations[WishAnnotation] = s.Range.String()
	default:
		node.Spec.PodCIDR, node.Spec.PodCIDRs = s.Range.String(), []string{s.Range.String()}
	}
}
