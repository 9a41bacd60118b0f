// Package marks decides how the labels and taints in a node's settings get onto its Node.
package marks

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotation holds the marks that were last applied, which tells them from those that others set.
const Annotation = "wherry.io/configured-marks"

// Marks are labels and taints.
type Marks struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []corev1.Taint    `json:"taints,omitempty"`
}

// Over returns other with m laid over it.
func (m Marks) Over(other Marks) Marks {
	both := Marks{Labels: map[string]string{}, Taints: slices.Clone(m.Taints)}
	maps.Copy(both.Labels, other.Labels)
	maps.Copy(both.Labels, m.Labels)
	for _, taint := range other.Taints {
		if !slices.ContainsFunc(both.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			both.Taints = append(both.Taints, taint)
		}
	}
	return both
}

// Rights say what the writer may change.
type Rights struct {
	Label  func(key string) bool
	Taints bool
}

// Apply makes on a Node the changes that the settings have had since they were last applied. What an
// administrator has changed meanwhile stays, unless the settings changed it too. It returns the
// labels and taints that the rights do not reach.
func Apply(node *corev1.Node, wanted Marks, rights Rights) (withheld []string) {
	var last Marks
	_ = json.Unmarshal([]byte(node.Annotations[Annotation]), &last) // what cannot be read claims nothing
	keys := slices.AppendSeq(slices.Collect(maps.Keys(last.Labels)), maps.Keys(wanted.Labels))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		switch want := labelOf(wanted.Labels, key); {
		case want == labelOf(last.Labels, key), want == labelOf(node.Labels, key):
		case !rights.Label(key):
			withheld = append(withheld, "label "+key)
		case want.set:
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, want.value)
		default:
			delete(node.Labels, key)
		}
	}
	for _, taint := range slices.Concat(last.Taints, wanted.Taints) {
		switch want := taintOf(wanted.Taints, taint); {
		case want == taintOf(last.Taints, taint), want == taintOf(node.Spec.Taints, taint):
		case !rights.Taints:
			withheld = append(withheld, "taint "+taint.Key+":"+string(taint.Effect))
		default:
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
			if taint.Value = want.value; want.set {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
		}
	}
	if delete(node.Annotations, Annotation); len(wanted.Labels)+len(wanted.Taints) > 0 {
		applied, _ := json.Marshal(wanted) // strings always can be
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, Annotation, string(applied))
	}
	slices.Sort(withheld)
	return slices.Compact(withheld)
}

type mark struct {
	value string
	set   bool
}

func labelOf(labels map[string]string, key string) mark {
	value, set := labels[key]
	return mark{value, set}
}

func taintOf(taints []corev1.Taint, like corev1.Taint) mark {
	if i := slices.IndexFunc(taints, func(taint corev1.Taint) bool { return taint.MatchTaint(&like) }); i >= 0 {
		return mark{taints[i].Value, true}
	}
	return mark{}
}
