package wherrytest

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/simnode"
)

// A Behavior is what the containers of a pod do on a simulated node. Whatever it is, a pod waits for its
// ConfigMaps, Secrets and claims, its init containers succeed, its own probes are not run, and it stops at once.
// Restarts, back-offs and events are those of a real node.
type Behavior string

const (
	// Default is Run for a pod whose restartPolicy is Always, and Succeed for the others, such as a Job's.
	Default Behavior = ""
	// Run has the containers run and be ready until the pod is deleted.
	Run Behavior = "Run"
	// Succeed has the containers exit with code 0.
	Succeed Behavior = "Succeed"
	// Crash has the containers exit with code 1: the pod fails, or goes into CrashLoopBackOff.
	Crash Behavior = "Crash"
	// Unready has the containers run and not be ready.
	Unready Behavior = "Unready"
	// FailPull has the pull of each image fail. A container that is running already goes on.
	FailPull Behavior = "FailPull"
)

const behaviorAnnotation = "wherry.io/behavior"

var simulated = map[Behavior]simnode.Behavior{
	Run: simnode.Run, Succeed: simnode.Succeed, Crash: simnode.Crash, Unready: simnode.Unready, FailPull: simnode.FailPull,
}

// Tell changes the behavior of a pod that exists, by setting its annotation wherry.io/behavior, which a manifest may
// set too. [Default] hands the pod back to [Pods]. Tell does not wait for the pod's status to follow.
// It ends the test with t.Fatal if it fails.
func Tell(t testing.TB, config *rest.Config, pod types.NamespacedName, behavior Behavior) {
	t.Helper()
	if _, known := simulated[behavior]; !known && behavior != Default {
		t.Fatalf("wherrytest: %v", unknown(behavior))
	}
	api, err := corev1client.NewForConfig(config)
	if err == nil {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, behaviorAnnotation, behavior)
		_, err = api.Pods(pod.Namespace).Patch(context.Background(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		t.Fatalf("wherrytest: telling pod %s to %s: %v", pod, cmp.Or(behavior, "do the default"), err)
	}
}

func unknown(behavior Behavior) error {
	return fmt.Errorf("%q is no behavior: give Run, Succeed, Crash, Unready or FailPull", behavior)
}

// behaviors fails the test, once, for a behavior that is misspelt.
func behaviors(t testing.TB, decide func(*corev1.Pod) Behavior) func(*corev1.Pod) simnode.Behavior {
	var complaint sync.Once
	return func(pod *corev1.Pod) simnode.Behavior {
		behavior := Behavior(pod.Annotations[behaviorAnnotation])
		if behavior == Default && decide != nil {
			behavior = decide(pod.DeepCopy())
		}
		if chosen, known := simulated[behavior]; known {
			return chosen
		}
		if behavior != Default {
			complaint.Do(func() { t.Errorf("wherrytest: pod %s/%s: %v", pod.Namespace, pod.Name, unknown(behavior)) })
		}
		if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
			return simnode.Run
		}
		return simnode.Succeed
	}
}
