package ignite

import (
	"slices"
	"strings"
	"testing"
)

func FuzzParseKeys(f *testing.F) {
	f.Add("# mine\r\nssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA me\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		if keys, err := ParseKeys("keys", []byte(text)); err == nil {
			if again, err := ParseKeys("keys", []byte(strings.Join(keys, "\n"))); err != nil || !slices.Equal(again, keys) {
				t.Errorf("%q is read as %q, and once written as %q, %v", text, keys, again, err)
			}
		}
	})
}
