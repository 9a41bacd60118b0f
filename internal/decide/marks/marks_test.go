package marks

import (
	"fmt"
	"math/rand"
	"reflect"
	"slices"
	"testing"
	"testing/quick"

	corev1 "k8s.io/api/core/v1"
)

// marksOf makes one of a few marks from each byte.
func marksOf(choices []byte) Marks {
	m := Marks{Labels: map[string]string{}}
	for _, choice := range choices[:min(len(choices), 3)] {
		key, value := fmt.Sprint("key", choice%4), fmt.Sprint(choice/4%2)
		if _, taken := m.Labels[key]; !taken {
			m.Labels[key], m.Taints = value, append(m.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule})
		}
	}
	return m
}

func TestTheLastSettingsCountAndOthersMarksStay(t *testing.T) {
	all := Rights{Label: func(string) bool { return true }, Taints: true}
	foreign := corev1.Taint{Key: "foreign", Effect: corev1.TaintEffectNoExecute}
	holds := func(edits [][]byte) bool {
		node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{foreign}}}
		node.Labels = map[string]string{"foreign": "yes"}
		for _, edit := range edits {
			wanted := marksOf(edit)
			Apply(node, wanted, all)
			wanted.Labels["foreign"], wanted.Taints = "yes", append(wanted.Taints, foreign)
			lacks := func(taint corev1.Taint) bool { return !slices.Contains(node.Spec.Taints, taint) }
			if !reflect.DeepEqual(node.Labels, wanted.Labels) || len(node.Spec.Taints) != len(wanted.Taints) || slices.ContainsFunc(wanted.Taints, lacks) {
				return false
			}
		}
		return true
	}
	if err := quick.Check(holds, &quick.Config{Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

func TestWhatTheRightsDoNotReachIsNamed(t *testing.T) {
	node := &corev1.Node{}
	withheld := Apply(node, marksOf([]byte{0, 1}), Rights{Label: func(key string) bool { return key == "key0" }})
	if got := fmt.Sprint(withheld, node.Labels, node.Spec.Taints); got != "[label key1 taint key0:NoSchedule taint key1:NoSchedule] map[key0:0] []" {
		t.Error(got)
	}
}
