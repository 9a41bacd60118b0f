package templating_test

import (
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/decide/templating"
)

func FuzzGenerate(f *testing.F) {
	f.Add(`user[a-zA-Z0-9]{16}-[\w\d]{255}`)
	f.Add(`[\A]{1}[z-a]{0}`)
	f.Fuzz(func(t *testing.T, expression string) {
		draws := 0
		value, err := templating.Generate(expression, func(below int) int { draws++; return below - 1 })
		if literal, _, _ := strings.Cut(expression, "["); err == nil && (draws == 0 || len(value) < draws || !strings.HasPrefix(value, literal)) {
			t.Errorf("%q gives %q with %d random characters", expression, value, draws)
		}
	})
}
