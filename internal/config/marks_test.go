package config

import (
	"testing"
)

func FuzzParseTaints(f *testing.F) {
	f.Add("example.com/dedicated=db:NoSchedule")
	f.Add("a=:NoExecute:")
	f.Fuzz(func(t *testing.T, text string) {
		if taints, err := ParseTaints("taints", []string{text}); err == nil {
			if again, err := ParseTaints("taints", []string{taints[0].ToString()}); err != nil || again[0] != taints[0] {
				t.Errorf("%q is read as %v, and once written as %v, %v", text, taints, again, err)
			}
		}
	})
}
