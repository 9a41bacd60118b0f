package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// CheckNodeName checks the name that a flag or a key gives.
func CheckNodeName(name, given string) error {
	if len(validation.IsDNS1123Subdomain(given))+len(validation.IsValidLabelValue(given)) > 0 {
		return fmt.Errorf("%s %q cannot name a node: use at most 63 lower-case letters, digits, dots and hyphens", name, given)
	}
	return nil
}

// CheckLabels checks the labels that a flag or a key gives a node.
func CheckLabels(name string, labels map[string]string) error {
	own := []string{corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, "beta." + corev1.LabelOSStable, "beta." + corev1.LabelArchStable}
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if slices.Contains(own, key) {
			problems = append(problems, fmt.Errorf("%s has %q, which the node sets itself", name, key))
		} else if err := checkPair(key, labels[key]); err != nil {
			problems = append(problems, fmt.Errorf("%s has %q, %w", name, key, err))
		}
	}
	return errors.Join(problems...)
}

func checkPair(key, value string) error {
	if len(validation.IsQualifiedName(key)) > 0 {
		return errors.New("whose key is not NAME or DOMAIN/NAME, with a name of at most 63 letters, digits, dots, hyphens and underscores")
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return errors.New("whose value is not at most 63 letters, digits, dots, hyphens and underscores, with a letter or digit at each end")
	}
	return nil
}

// ParseTaints reads the taints that a flag or a key gives, each KEY[=VALUE]:EFFECT.
func ParseTaints(name string, texts []string) (taints []corev1.Taint, _ error) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	var problems []error
	for _, text := range texts {
		pair, effect, _ := strings.Cut(text, ":")
		taint := corev1.Taint{Effect: corev1.TaintEffect(effect)}
		taint.Key, taint.Value, _ = strings.Cut(pair, "=")
		err := checkPair(taint.Key, taint.Value)
		switch {
		case !slices.Contains(effects, taint.Effect):
			err = errors.New("which does not end in :NoSchedule, :PreferNoSchedule or :NoExecute")
		case slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }):
			err = errors.New("whose key and effect an earlier taint has")
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s has %q, %w", name, text, err))
		}
		taints = append(taints, taint)
	}
	return taints, errors.Join(problems...)
}
