package system_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/infra"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func TestTheRegistryIsPlaced(t *testing.T) {
	registry := &system.Registry{
		Placement: infra.Placement{NodeSelector: map[string]string{"role": "infra"}, Tolerations: []corev1.Toleration{{Key: "reserved", Operator: corev1.TolerationOpExists}}},
		Listen:    netip.MustParseAddrPort("0.0.0.0:5000"), Lifetime: 2 * time.Hour,
		Issue: func(hosts []string) (certificate, key []byte, err error) {
			return []byte(strings.Join(hosts, " ")), []byte("key"), nil
		},
	}
	transcript.Run(t, func() []plan.Planner { return []plan.Planner{registry.Planner()} })
}
