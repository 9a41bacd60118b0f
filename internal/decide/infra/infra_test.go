package infra_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/infra"
	"github.com/wherry-io/wherry/internal/reason"
)

func TestPlacement(t *testing.T) {
	const storage = "node.ocs.openshift.io/storage"
	labelled := map[string]string{"node-role.kubernetes.io/infra": ""}
	node := func(labels map[string]string, taint string) *corev1.Node {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: taint, Value: "true", Effect: corev1.TaintEffectNoSchedule}}},
		}
	}
	tolerant := infra.Placement{NodeSelector: labelled, Tolerations: []corev1.Toleration{{Key: storage, Value: "true"}}}
	for name, c := range map[string]struct {
		placement infra.Placement
		node      *corev1.Node
		refusal   reason.Code
	}{
		"none takes all":      {infra.Placement{}, node(nil, storage), ""},
		"selected, tolerated": {tolerant, node(labelled, storage), ""},
		"not selected":        {tolerant, node(nil, storage), "InfraNodeUnselected"},
		"another taint":       {tolerant, node(labelled, "gpu"), "InfraNodeTainted"},
		"cordoned":            {tolerant, node(labelled, corev1.TaintNodeUnschedulable), ""},
	} {
		var carrier metav1.ObjectMeta
		c.placement.Annotate(&carrier)
		var got reason.Code
		if refusal := infra.Of(&carrier).Refuses(c.node); refusal != nil {
			got = refusal.Code()
		}
		if got != c.refusal {
			t.Errorf("%s: got %q, want %q", name, got, c.refusal)
		}
	}
	if infra.Of(&metav1.ObjectMeta{Annotations: map[string]string{infra.Annotation: "{"}}).Refuses(node(labelled, "")) == nil {
		t.Error("a placement that cannot be read took a node")
	}
}
