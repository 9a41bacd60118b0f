package constrain_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	security "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
	"github.com/wherry-io/wherry/internal/view"
)

func planners() []plan.Planner { return []plan.Planner{accounts.Planner(), constrain.Ranges()} }

func TestScenarios(t *testing.T) { transcript.Run(t, planners) }

func sometimes[T any](random *rand.Rand, values ...T) (picked T) {
	if random.IntN(6) == 0 {
		picked = values[random.IntN(len(values))]
	}
	return picked
}

func randomPod(r *rand.Rand) *corev1.Pod {
	ids, flags := []*int64{new(int64(0)), new(int64(1001)), new(int64(5000))}, []*bool{new(true), new(false)}
	profile := []*corev1.SeccompProfile{{Type: corev1.SeccompProfileTypeUnconfined}, {Type: corev1.SeccompProfileTypeRuntimeDefault}}
	container := func() []corev1.Container {
		return []corev1.Container{{Name: "c", Ports: sometimes(r, []corev1.ContainerPort{{HostPort: 80}}, nil), SecurityContext: &corev1.SecurityContext{
			RunAsUser: sometimes(r, ids...), Privileged: sometimes(r, flags...), AllowPrivilegeEscalation: sometimes(r, flags...), SeccompProfile: sometimes(r, profile...),
			Capabilities: sometimes(r, &corev1.Capabilities{Add: []corev1.Capability{"SYS_ADMIN"}}, &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}}),
		}}}
	}
	return &corev1.Pod{Spec: corev1.PodSpec{
		HostNetwork: sometimes(r, true, false), HostPID: sometimes(r, true, false), Containers: container(), InitContainers: sometimes(r, container()),
		Volumes:         sometimes(r, []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}}}, nil),
		SecurityContext: &corev1.PodSecurityContext{RunAsUser: sometimes(r, ids...), FSGroup: sometimes(r, ids...), SeccompProfile: sometimes(r, profile...)},
	}}
}

// Pod Security is a second opinion: what everybody may run is within its restricted level.
func TestWhatIsLetInIsRestrictedAndStaysAsItIs(t *testing.T) {
	checks, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		t.Fatal(err)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Annotations: map[string]string{constrain.UsersAnnotation: "5000/10"}}}
	random, admitted := rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		request := constrain.Request{Namespace: namespace, Pod: randomPod(random)}
		if refusal, denied := constrain.Apply(&view.Memory{}, request).(constrain.Denied); denied {
			if !slices.Contains(refusal.WouldFit, "privileged") {
				t.Fatalf("not even privileged would do: %s", refusal.Message())
			}
			continue
		}
		admitted++
		once := request.Pod.DeepCopy()
		if constrain.Check(&view.Memory{}, request) != nil || constrain.Apply(&view.Memory{}, request) != nil || !equality.Semantic.DeepEqual(once, request.Pod) {
			t.Fatalf("a second round differs on %v", once)
		}
		// Pod Security also minds a setting of the pod that every container overrides.
		for _, c := range podspec.Containers(&once.Spec) {
			own, shared := c.SecurityContext, once.Spec.SecurityContext
			own.RunAsUser, own.SeccompProfile = cmp.Or(own.RunAsUser, shared.RunAsUser), cmp.Or(own.SeccompProfile, shared.SeccompProfile)
		}
		once.Spec.SecurityContext = nil
		level := security.LevelVersion{Level: security.LevelRestricted, Version: security.LatestVersion()}
		if result := policy.AggregateCheckResults(checks.EvaluatePod(level, &once.ObjectMeta, &once.Spec)); !result.Allowed {
			t.Fatalf("%s in %v", result.ForbiddenDetail(), once)
		}
	}
	if admitted < 100 || admitted > 1900 {
		t.Errorf("%d were let in, which tests one side only", admitted)
	}
}

func TestRangesNeverOverlap(t *testing.T) {
	random, s := rand.New(rand.NewPCG(3, 4)), transcript.NewSession(t, planners)
	s.Do("apply", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:openshift:scc:restricted-v2"}}`)
	var taken [][2]int
	for i := range 8 {
		first, count := 1_000_000_000+random.IntN(200_000), 1+random.IntN(25_000)
		taken = append(taken, [2]int{first, first + count})
		s.Do("apply", fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: own%d, annotations: {%s: %d/%d}}}", i, constrain.UsersAnnotation, first, count))
	}
	for i := range 30 {
		s.Do("apply", fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: p%d, annotations: {openshift.io/requester: ann}}}", i))
		if random.IntN(4) == 0 || i == 29 {
			s.Do("settle quietly", "")
		}
	}
	for i := range 30 {
		namespace, _ := core.Namespace.Get(s.View(), "", fmt.Sprint("p", i))
		var first, count int
		if _, err := fmt.Sscanf(namespace.Annotations[constrain.UsersAnnotation], "%d/%d", &first, &count); err != nil ||
			slices.ContainsFunc(taken, func(other [2]int) bool { return first < other[1] && other[0] < first+count }) {
			t.Fatalf("%s has %v, beside %v", namespace.Name, namespace.Annotations, taken)
		}
		taken = append(taken, [2]int{first, first + count})
	}
}

func FuzzRange(f *testing.F) {
	for _, seed := range []string{"1000/10", "5-9, 20/1", "9-5", "1/0", "/", "99999999999/1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{constrain.UsersAnnotation: text}}}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}
		switch refusal := constrain.Apply(&view.Memory{}, constrain.Request{Namespace: namespace, Pod: pod}).(type) {
		case constrain.RangeUnusable:
		case nil:
			if user := *pod.Spec.Containers[0].SecurityContext.RunAsUser; user < 0 || user >= 1<<31 {
				t.Errorf("got the user %d", user)
			}
		default:
			t.Errorf("a plain pod is refused: %s", refusal.Message())
		}
	})
}
