package triggers_test

import (
	"testing"

	"github.com/wherry-io/wherry/internal/decide/triggers"
)

func FuzzAnnotation(f *testing.F) {
	f.Add(`[{"from":{"kind":"ImageStreamTag","name":"a:b"},"fieldPath":"spec.containers[?(@.name==\"web\")].image"}]`)
	f.Add(`[{"fieldPath":"spec.initContainers[01].image","paused":true},null]`)
	f.Fuzz(func(t *testing.T, text string) {
		list, _ := triggers.Parse(text) // one that is refused is empty
		for _, trigger := range list {
			if target, err := triggers.ParseFieldPath("spec", trigger.FieldPath); err == nil {
				if again, err := triggers.ParseFieldPath("spec", target.FieldPath("spec")); err != nil || again != target {
					t.Errorf("%q is read as %+v, and once written as %+v, %v", trigger.FieldPath, target, again, err)
				}
			}
		}
	})
}
