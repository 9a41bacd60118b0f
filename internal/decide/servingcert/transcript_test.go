package servingcert_test

import (
	"strings"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/decide/servingcert"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func TestScenarios(t *testing.T) {
	transcript.Check(t, func(t *testing.T, script string) string {
		var s *transcript.Session
		s = transcript.NewSession(t, func() []plan.Planner {
			return []plan.Planner{servingcert.Bundles([]byte("authority")), servingcert.Certificates([]byte("authority"), func(hosts []string) (_, _ []byte, _ time.Time, _ error) {
				return []byte(strings.Join(hosts, " ")), []byte("key"), s.Now().Add(2 * time.Hour), nil
			})}
		})
		return s.Play(script)
	})
}
