package config

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/decide/infra"
)

// Placement keeps a built-in part to some nodes.
type Placement struct {
	NodeSelector map[string]string `yaml:"nodeSelector" doc:"The labels that a node must have to run it." example:"{node-role.kubernetes.io/infra: ''}"`
	Tolerations  []Toleration      `yaml:"tolerations" doc:"The taints that such a node may have." example:"[{key: node.ocs.openshift.io/storage, operator: Exists}]"`
}

// Toleration is written as in a pod.
type Toleration struct {
	Key      string                    `yaml:"key"`
	Operator corev1.TolerationOperator `yaml:"operator"`
	Value    string                    `yaml:"value"`
	Effect   corev1.TaintEffect        `yaml:"effect"`
}

func (p Placement) Rule() infra.Placement {
	rule := infra.Placement{NodeSelector: p.NodeSelector}
	for _, t := range p.Tolerations {
		rule.Tolerations = append(rule.Tolerations, corev1.Toleration{Key: t.Key, Operator: t.Operator, Value: t.Value, Effect: t.Effect})
	}
	return rule
}

// Check takes the name of the section that the placement is in.
func (p Placement) Check(section string) error {
	if _, err := labels.ValidatedSelectorFromSet(p.NodeSelector); err != nil {
		return fmt.Errorf("%s.nodeSelector has a bad label: %w", section, err)
	}
	for _, t := range p.Tolerations {
		exists := t.Operator == corev1.TolerationOpExists
		switch {
		case !exists && t.Operator != "" && t.Operator != corev1.TolerationOpEqual:
			return fmt.Errorf("%s.tolerations has the operator %q: it must be Equal or Exists", section, t.Operator)
		case exists && t.Value != "", !exists && t.Key == "":
			return fmt.Errorf("%s.tolerations takes a key with its value, or the operator Exists with no value", section)
		case !slices.Contains([]corev1.TaintEffect{"", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, t.Effect):
			return fmt.Errorf("%s.tolerations has the effect %q: it must be NoSchedule, PreferNoSchedule or NoExecute", section, t.Effect)
		}
	}
	return nil
}
