package world

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParsePath(f *testing.F) {
	f.Add("spec.ports[0].name")
	f.Add("data[a.b][c")
	f.Fuzz(func(t *testing.T, text string) {
		path := ParsePath(text)
		// A bracket in a key cannot be written.
		if again := ParsePath(path.String()); !slices.Equal(again, path) && !strings.Contains(strings.Join(path, ""), "]") {
			t.Errorf("%q is read as %q, and once written as %q", text, []string(path), []string(again))
		}
	})
}
