package migrate_test

import (
	"testing"

	"github.com/wherry-io/wherry/internal/migrate"
)

func FuzzParseVersion(f *testing.F) {
	f.Add("v1.29.3-eks-1")
	f.Fuzz(func(t *testing.T, text string) {
		if version, err := migrate.ParseVersion(text); err == nil {
			if again, err := migrate.ParseVersion(version.String()); err != nil || again != version {
				t.Errorf("%q is read as %v, and once written as %v, %v", text, version, again, err)
			}
		}
	})
}
