package mesh

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// UninitializedTaint keeps pods off a node until a cloud controller has set it up.
	UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	// ProvidedAddressAnnotation tells a cloud controller which of the machine's addresses to list
	// first. Only a node with an external cloud provider has it.
	ProvidedAddressAnnotation = "alpha.kubernetes.io/provided-node-ip"
)

// InCloud reports whether a node, which may be nil, leaves its set-up to a cloud controller.
func InCloud(node *corev1.Node) bool {
	return node != nil && node.Annotations[ProvidedAddressAnnotation] != ""
}

// HasCloudController reports whether any node counts on one.
func HasCloudController(v view.View) bool {
	nodes, _ := core.Node.List(v, "")
	return slices.ContainsFunc(nodes, InCloud)
}
