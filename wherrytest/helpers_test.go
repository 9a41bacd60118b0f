package wherrytest_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

// patience bounds a failure, and measures nothing.
const patience = 90 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv(freshProcess) == "" {
		klog.LogToStderr(false)
		klog.SetOutput(io.Discard)
	}
	os.Exit(m.Run())
}

// must is for a request that is no part of what is tested.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t testing.TB, wanted string, look func() string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		got := look()
		if got == wanted {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %q, want %q", got, wanted)
		}
	}
}

// space is a namespace of a test's own.
type space struct {
	*kubernetes.Clientset
	name string
}

func newSpace(api *kubernetes.Clientset) space {
	made := must(api.CoreV1().Namespaces().Create(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{}))
	return space{api, made.Name}
}

func template(image string) corev1.PodTemplateSpec {
	probe := &corev1.Probe{InitialDelaySeconds: 3600, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true)},
			InitContainers:  []corev1.Container{{Name: "setup", Image: "setup"}, {Name: "sidecar", Image: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}},
			Containers:      []corev1.Container{{Name: "web", Image: image, ReadinessProbe: probe}},
		},
	}
}

var selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}

func (s space) deploy(replicas int32, pods corev1.PodTemplateSpec) {
	must(s.AppsV1().Deployments(s.name).Create(context.Background(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: pods},
	}, metav1.CreateOptions{}))
}

func (s space) pods() []corev1.Pod {
	return must(s.CoreV1().Pods(s.name).List(context.Background(), metav1.ListOptions{})).Items
}

// states tells what each pod's first container does, in order of the words.
func (s space) states() string {
	var states []string
	for _, pod := range s.pods() {
		state := string(pod.Status.Phase)
		for _, c := range pod.Status.ContainerStatuses {
			switch {
			case c.State.Waiting != nil:
				state = c.State.Waiting.Reason
			case c.Ready:
				state = "Ready " + c.Image
			}
		}
		states = append(states, state)
	}
	slices.Sort(states)
	return strings.Join(states, ", ")
}

// recorder is a test whose failure, log and end can be looked at.
type recorder struct {
	testing.TB
	mu       sync.Mutex
	log      strings.Builder
	failed   bool
	cleanups []func()
}

// record runs a test to its end.
func record(t *testing.T, test func(testing.TB)) *recorder {
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(r) })
	running.Wait()
	r.end()
	return r
}

func (r *recorder) end() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}

func (r *recorder) Cleanup(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *recorder) Log(words ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintln(&r.log, words...)
}

func (r *recorder) Errorf(format string, arguments ...any) {
	r.Log(fmt.Sprintf(format, arguments...))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = true
}

func (r *recorder) Fatalf(format string, arguments ...any) {
	r.Errorf(format, arguments...)
	runtime.Goexit()
}

func (r *recorder) Failed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failed
}
