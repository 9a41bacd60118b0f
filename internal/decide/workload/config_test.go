package workload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

const passingHook = "{failurePolicy: Abort, execNewPod: {containerName: c, command: [x]}}"

func configOf(replicas int, strategy string) string {
	return fmt.Sprintf(`{apiVersion: apps.openshift.io/v1, kind: DeploymentConfig, metadata: {name: web}, spec: {replicas: %d, strategy: %s, revisionHistoryLimit: 1,
		triggers: [{type: ConfigChange}, {type: ImageChange, imageChangeParams: {automatic: true, containerNames: [c], from: {name: web}}}],
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c}]}}}}`, replicas, strategy)
}

func pushImage(s *transcript.Session, image int) {
	s.Do("apply", fmt.Sprintf(`{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {name: web},
		status: {tags: [{tag: latest, items: [{dockerImageReference: "web:%d"}]}]}}`, image))
}

func isHook(pod *corev1.Pod) bool {
	_, helps := workload.RolloutOfPod(pod)
	return helps
}

// nudgeAny is nudge for the pods of hooks too, which end with a code.
func (c trial) nudgeAny(pod *corev1.Pod, code int32) bool {
	switch {
	case pod.DeletionTimestamp != nil || !isHook(pod):
		return nudge(c.Session, pod)
	case core.PodFinished(pod):
		return false
	}
	c.Exit(pod, code)
	return true
}

func (c trial) finishConfig() {
	for moved := true; moved; {
		c.Advance(0)
		c.Do("settle quietly", "")
		moved = false
		for _, pod := range podsOf(c.Session) {
			moved = c.nudgeAny(pod, 0) || moved
		}
	}
}

func (c trial) revisions() (revisions []workload.Revision) {
	controllers, _ := core.ReplicationController.List(c.View(), "")
	for _, rc := range controllers {
		revisions = append(revisions, workload.Revision{ReplicationController: rc})
	}
	return revisions
}

// wantAtRest checks that the newest complete revision has all pods, and returns it.
func (c trial) wantAtRest(want int) (active workload.Revision) {
	for _, r := range c.revisions() {
		if !r.Ended() {
			c.Fatalf("%s is still %s", r.Name, r.Phase())
		}
		if r.Complete() && (active.ReplicationController == nil || r.Version() > active.Version()) {
			active = r
		}
	}
	pods := slices.DeleteFunc(podsOf(c.Session), isHook)
	if len(pods) != want || count(pods, func(pod *corev1.Pod) bool { return pod.Labels["deployment"] == active.Name }) != want || len(c.revisions()) > 3 {
		c.Fatalf("%d pods and %d revisions are left, want %d pods of %s", len(pods), len(c.revisions()), want, active.Name)
	}
	return active
}

func TestARollingConfigStaysWithinSurgeAndUnavailability(t *testing.T) {
	eachSeed(t, 30, planners, func(c trial) {
		want, surge, unavailable, image := 1+c.random.IntN(6), c.random.IntN(3), c.random.IntN(3), 0
		if surge == 0 {
			unavailable++
		}
		hooks := pick(c.random, "", "pre: "+passingHook+",", "post: "+passingHook+",")
		pushImage(c.Session, image)
		c.Do("apply", configOf(want, fmt.Sprintf("{rollingParams: {%s maxSurge: %d, maxUnavailable: %d}}", hooks, surge, unavailable)))
		c.finishConfig()
		c.watch(func(simulate.Record) {
			pods := slices.DeleteFunc(podsOf(c.Session), isHook)
			active, ready := count(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }), count(pods, serving)
			if active > want+surge || ready < want-unavailable {
				c.Fatalf("%d pods, %d of them ready, with %d replicas, a surge of %d and %d unavailable", active, ready, want, surge, unavailable)
			}
		})
		c.churn(400, func() {
			image = c.random.IntN(3)
			pushImage(c.Session, image)
		}, func(pod *corev1.Pod) { c.nudgeAny(pod, 0) })
		c.finishConfig()
		if got := c.wantAtRest(want).Spec.Template.Spec.Containers[0].Image; got != fmt.Sprint("web:", image) {
			c.Fatalf("%s runs, and the tag has web:%d", got, image)
		}
		c.wantNoReasons(openshift.DeploymentConfig.Key("default", "web"))
	})
}

// Rollouts fail here too: by their hooks, by time and by being cancelled.
func TestARecreatedConfigNeverRunsTwoRevisionsOrAHookTwice(t *testing.T) {
	eachSeed(t, 30, planners, func(c trial) {
		want := 1 + c.random.IntN(3)
		pushImage(c.Session, 0)
		c.Do("apply", configOf(want, fmt.Sprintf("{type: Recreate, recreateParams: {timeoutSeconds: 30, mid: %s, post: %[1]s}}", passingHook)))
		c.finishConfig()
		made := map[string]bool{}
		c.watch(func(record simulate.Record) {
			pods := slices.DeleteFunc(podsOf(c.Session), isHook)
			if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels["deployment"] != pods[0].Labels["deployment"] }) {
				c.Fatalf("pods of two revisions exist together after %s wrote %s", record.Planner, record.Write.Key())
			}
			if w := record.Write; w.Verb == plan.Create && strings.Contains(w.Name, "-hook-") {
				if made[w.Name] || strings.HasSuffix(w.Name, "-mid") && len(pods) > 0 {
					c.Fatalf("%s is made again, or beside %d pods", w.Name, len(pods))
				}
				made[w.Name] = true
			}
		})
		c.churn(600, func() {
			switch r := pick(c.random, c.revisions()...); c.random.IntN(5) {
			case 0:
				c.Advance(20 * time.Second)
			case 1:
				if !r.Ended() {
					c.Do("patch replicationcontroller/"+r.Name, fmt.Sprintf(`metadata: {annotations: {%s: "true"}}`, osappsv1.DeploymentCancelledAnnotation))
				}
			default:
				pushImage(c.Session, c.random.IntN(3))
			}
		}, func(pod *corev1.Pod) { c.nudgeAny(pod, pick[int32](c.random, 0, 0, 1)) })
		c.finishConfig()
		c.wantAtRest(want)
	})
}

func TestRequestsForARollout(t *testing.T) {
	c := trial{T: t, Session: transcript.NewSession(t, planners)}
	current := func() *osappsv1.DeploymentConfig {
		dc, _ := openshift.DeploymentConfig.Get(c.View(), "default", "web")
		return dc
	}
	refused := func(_ *osappsv1.DeploymentConfig, err error) string { return fmt.Sprint(err) }
	want := func(got, part string) {
		t.Helper()
		if !strings.Contains(got, part) {
			t.Errorf("got %q, want %q in it", got, part)
		}
	}
	forced := &osappsv1.DeploymentRequest{Latest: true, Force: true}
	back := func(revision int64) (*osappsv1.DeploymentConfig, error) {
		return workload.Rollback(c.View(), current(), &osappsv1.DeploymentConfigRollback{Spec: osappsv1.DeploymentConfigRollbackSpec{Revision: revision, IncludeTemplate: true}})
	}

	c.Do("apply", configOf(1, "{}"))
	want(refused(workload.Instantiate(c.View(), current(), forced)), `"web" not found`)
	want(refused(workload.Instantiate(c.View(), current(), &osappsv1.DeploymentRequest{Force: true})), "container c has no image")
	want(refused(back(0)), "undeployed")
	for image := range 3 {
		pushImage(c.Session, image)
		c.finishConfig()
	}
	want(refused(back(3)), "already the latest")
	want(refused(back(1)), `no replication controller "web-1"`)
	if same, err := workload.Instantiate(c.View(), current(), &osappsv1.DeploymentRequest{Latest: true}); err != nil || same.Status.LatestVersion != 3 {
		t.Errorf("a request that is not forced, with nothing changed, gives %v, %v", same, err)
	}

	undone, err := back(0)
	if err == nil {
		err = c.Apply(undone)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.finishConfig()
	active := c.wantAtRest(1)
	want(active.Name+" "+active.Spec.Template.Spec.Containers[0].Image, "web-4 web:1")
	if next, err := workload.Instantiate(c.View(), current(), forced); err != nil || next.Spec.Template.Spec.Containers[0].Image != "web:2" {
		t.Errorf("a forced request does not fire the manual trigger: %v, %v", next, err)
	}
	c.Do("patch deploymentconfig/web", "spec: {paused: true}")
	want(refused(workload.Instantiate(c.View(), current(), forced)), "paused")
}
