// Package enrol decides which machine may become which node, and says what a node and a server tell each other for it.
package enrol

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/reason"
)

// AgentPort is where a node answers servers on other machines.
const AgentPort = 10250

// AgentDomain holds the names in nodes' serving certificates. No name server knows it. A certificate
// names no address, since a node could claim that of a server.
const AgentDomain = ".node.wherry.internal"

// AgentHost is the name that a node's port proves.
func AgentHost(node string) string { return node + AgentDomain }

// KeyAnnotation binds a joined Node to the one key that may act as it.
const KeyAnnotation = "wherry.io/node-key"

// TokenAnnotation has the ID of the token that a Node joined with.
const TokenAnnotation = "wherry.io/joined-with"

// Joined reports whether a Node, which may be nil, came by a token.
func Joined(node *corev1.Node) bool { return node != nil && node.Annotations[KeyAnnotation] != "" }

// Holds returns nil if the key with some pin may act as the named node. stored is nil if there is no such Node.
func Holds(name, pin string, stored *corev1.Node) reason.Reason {
	if Joined(stored) && stored.Annotations[KeyAnnotation] == pin {
		return nil
	}
	return Removed{name}
}

// Admit returns the Node to create for a machine that has a grant and the key with some pin. stored is
// the Node of that name, if there is one. With neither a Node nor a reason, the machine has joined already.
func Admit(asked Request, grant Grant, pin string, stored *corev1.Node) (*corev1.Node, reason.Reason) {
	if Holds(asked.Node, pin, stored) == nil {
		return nil, nil
	}
	if stored != nil {
		return nil, NameTaken{asked.Node}
	}
	for _, label := range slices.Sorted(maps.Keys(asked.Labels)) {
		if value, granted := grant.Marks.Labels[label]; granted && value != asked.Labels[label] {
			return nil, LabelFixed{label, value}
		} else if !granted && !mayAskFor(label) {
			return nil, LabelReserved{label, asked.Labels[label]}
		}
	}
	marks := grant.Marks.Over(asked.Marks)
	marks.Labels[corev1.LabelHostname] = asked.Node
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: asked.Node, Labels: marks.Labels, Annotations: map[string]string{KeyAnnotation: pin, TokenAnnotation: grant.ID}},
		Spec:       corev1.NodeSpec{Taints: marks.Taints},
	}, nil
}
