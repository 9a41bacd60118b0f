package triggers_test

import (
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func TestScenarios(t *testing.T) {
	transcript.Run(t, func() []plan.Planner {
		return []plan.Planner{triggers.Annotations(), workload.DeploymentConfigs(), workload.ReplicationControllers()}
	})
}

const podSpec = "spec.template.spec"

func TestParseFieldPath(t *testing.T) {
	for path, want := range map[string]triggers.Target{
		".containers[12].image":                   {Index: 12},
		`.initContainers[?(@.name=="a-b")].image`: {Init: true, Name: "a-b"},
	} {
		if got, err := triggers.ParseFieldPath(podSpec, podSpec+path); got != want || err != nil {
			t.Errorf("%s is read as %+v, %v", path, got, err)
		}
	}
	for _, path := range []string{
		"", ".containers[0]", ".containers[].image", ".containers[-1].image", ".containers[*].image", ".containers[0].name", ".ephemeralContainers[0].image",
		".containers[?(@.name=='a')].image", `.containers[?(@.name == "a")].image`, `.containers[?(@.name=="")].image`, `.containers[?(@.name==")].image`,
	} {
		if got, err := triggers.ParseFieldPath(podSpec, podSpec+path); err == nil {
			t.Errorf("%s is read as %+v", path, got)
		}
	}
}

func FuzzParseFieldPath(f *testing.F) {
	for _, seed := range []string{".containers[0].image", `.initContainers[?(@.name=="a")].image`, ".containers[99999999999999999999].image", ".containers["} {
		f.Add(podSpec + seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		target, err := triggers.ParseFieldPath(podSpec, path)
		if err != nil {
			return
		}
		if target.Index < 0 || !strings.HasPrefix(path, podSpec) || !strings.HasSuffix(path, "].image") {
			t.Fatalf("%q is read as %+v", path, target)
		}
		if again, err := triggers.ParseFieldPath(podSpec, target.FieldPath(podSpec)); again != target || err != nil {
			t.Fatalf("%+v is written as %q, which is read as %+v, %v", target, target.FieldPath(podSpec), again, err)
		}
	})
}
