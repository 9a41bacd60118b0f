package routes_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func planners() []plan.Planner { return []plan.Planner{routes.Admission()} }

func TestScenarios(t *testing.T) { transcript.Run(t, planners) }

func TestEachHostHasOneOwnerAndNoRouteIsPushedOut(t *testing.T) {
	hosts := []string{"a.test", "a.other", "b.test"}
	for seed := range uint64(20) {
		random, s := rand.New(rand.NewPCG(seed, 0)), transcript.NewSession(t, planners)
		s.Do("apply", "{apiVersion: v1, kind: Namespace, metadata: {name: rival}}")
		held := map[string]bool{}
		for range 30 {
			namespace := []string{"default", "rival"}[random.IntN(2)]
			s.Do("apply", fmt.Sprintf("{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: r%d, namespace: %s}, spec: {host: %s, path: /%d, to: {name: web}}}",
				random.IntN(3), namespace, hosts[random.IntN(len(hosts))], random.IntN(2)))
			s.Advance(time.Duration(random.IntN(2)) * time.Second)
			s.Do("settle quietly", "")
			all, _ := openshift.Route.List(s.View(), "")
			before := held
			held = map[string]bool{}
			for _, host := range hosts {
				var asking, served, paths []string
				for _, route := range all {
					if route.Spec.Host != host {
						continue
					}
					claim := fmt.Sprint(route.UID, host, route.Spec.Path)
					held[claim] = openshift.RouteAdmission(&route.Status.Ingress[0]).Status == "True"
					if asking = append(asking, route.Namespace); held[claim] {
						served, paths = append(served, route.Namespace), append(paths, route.Spec.Path)
					} else if before[claim] && route.Namespace != namespace {
						t.Fatalf("seed %d: %s/%s lost %s to another namespace", seed, route.Namespace, route.Name, host)
					}
				}
				slices.Sort(paths)
				owner := strings.Join(slices.Compact(slices.Clone(served)), " and ")
				if len(slices.Compact(paths)) != len(served) || len(asking) > 0 && !slices.Contains(asking, owner) {
					t.Fatalf("seed %d: %s is asked for by %v, and serves %v at %v", seed, host, asking, served, paths)
				}
			}
		}
	}
}

func TestPickGoesByWeight(t *testing.T) {
	shares, picked := []routes.Share{{Service: "a", Weight: 3}, {Service: "b", Weight: 1}, {Service: "c", Weight: 2}}, ""
	for at := range 6 {
		picked += routes.Pick(shares, func(int) int { return at }).Service
	}
	if picked != "aaabcc" {
		t.Errorf("got %s", picked)
	}
}

func TestOnlyTheRoutersNodesReadItsSecrets(t *testing.T) {
	s := transcript.Holding(t, node("infra", "192.0.2.10", "role: infra"), node("plain", "192.0.2.11", ""),
		strings.Replace(class, "name: wherry", `name: wherry, annotations: {wherry.io/placement: '{"nodeSelector": {"role": "infra"}}'}`, 1),
		"{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: shop}, spec: {host: shop.test, to: {name: web}, tls: {externalCertificate: {name: used}}}}")
	for asked, want := range map[[2]string]bool{{"infra", "used"}: true, {"infra", "other"}: false, {"plain", "used"}: false} {
		if got := routes.NodeReads(s.View(), asked[0], core.Secret.Key("default", asked[1])); got != want {
			t.Errorf("%v: got %t", asked, got)
		}
	}
}
