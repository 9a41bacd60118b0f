// Package infra decides which nodes run a part that is built into every node, such as the router.
package infra

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Annotation carries a placement from the servers' configuration to the nodes.
const Annotation = "wherry.io/placement"

// Placement chooses nodes as a DaemonSet does. The zero value takes every node, whatever its taints.
type Placement struct {
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
}

func (p Placement) everywhere() bool { return len(p.NodeSelector)+len(p.Tolerations) == 0 }

// Annotate writes the placement on an object, or takes it off.
func (p Placement) Annotate(obj *metav1.ObjectMeta) {
	delete(obj.Annotations, Annotation)
	if text, err := json.Marshal(p); err == nil && !p.everywhere() {
		metav1.SetMetaDataAnnotation(obj, Annotation, string(text))
	}
}

// Of reads what Annotate wrote. A placement that cannot be read takes no node.
func Of(obj metav1.Object) (p Placement) {
	if text, found := obj.GetAnnotations()[Annotation]; found && json.Unmarshal([]byte(text), &p) != nil {
		return Placement{NodeSelector: map[string]string{Annotation: "is not readable"}}
	}
	return p
}

// Refuses returns why a node is not one of the placement's, or nil if it is.
func (p Placement) Refuses(node *corev1.Node) reason.Reason {
	if p.everywhere() {
		return nil
	}
	if !labels.SelectorFromValidatedSet(p.NodeSelector).Matches(labels.Set(node.Labels)) {
		return Unselected{Node: node.Name, Selector: labels.Set(p.NodeSelector).String()}
	}
	for _, taint := range node.Spec.Taints {
		// A cordon or a full disk keeps new pods away, and stops nothing that runs.
		if taint.Effect == corev1.TaintEffectPreferNoSchedule || strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			continue
		}
		if !slices.ContainsFunc(p.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, false) }) {
			return Untolerated{Node: node.Name, Taint: taint.ToString()}
		}
	}
	return nil
}

// Nodes returns the placement's nodes, ready or not.
func (p Placement) Nodes(v view.View) (nodes []*corev1.Node, complete bool) {
	nodes, complete = core.Node.List(v, "")
	return slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return p.Refuses(node) != nil }), complete
}

// Address is where clients outside the cluster find a node. It is empty for one that has none yet.
func Address(node *corev1.Node) string {
	for _, preferred := range []corev1.NodeAddressType{corev1.NodeExternalIP, corev1.NodeInternalIP} {
		if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == preferred }); i >= 0 {
			return node.Status.Addresses[i].Address
		}
	}
	return ""
}

type Unselected struct{ Node, Selector string }

func (Unselected) Code() reason.Code { return "InfraNodeUnselected" }
func (r Unselected) Message() string { return r.Explain() }
func (r Unselected) Explain() string {
	return fmt.Sprintf("Node %s lacks the labels %s.", r.Node, r.Selector)
}

type Untolerated struct{ Node, Taint string }

func (Untolerated) Code() reason.Code { return "InfraNodeTainted" }
func (r Untolerated) Message() string { return r.Explain() }
func (r Untolerated) Explain() string {
	return fmt.Sprintf("Node %s has the taint %s, which is not tolerated.", r.Node, r.Taint)
}
