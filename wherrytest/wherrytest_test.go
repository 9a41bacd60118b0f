package wherrytest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/wherrytest"
)

// byImage has a pod do what its image is named.
var byImage = wherrytest.Pods(func(pod *corev1.Pod) wherrytest.Behavior {
	if behavior, named := strings.CutPrefix(pod.Spec.Containers[0].Image, "does:"); named {
		return wherrytest.Behavior(behavior)
	}
	return wherrytest.Default
})

func TestWorkloads(t *testing.T) {
	t.Parallel()
	config := wherrytest.Start(t, byImage)
	api := kubernetes.NewForConfigOrDie(config)
	run := func(name string, test func(*testing.T, space)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSpace(api))
		})
	}

	run("a Deployment rolls out, and its garbage is collected", func(t *testing.T, s space) {
		s.deploy(2, template("web:1"))
		eventually(t, "Ready web:1, Ready web:1", s.states)
		if pods := s.pods(); pods[0].Status.PodIP == pods[1].Status.PodIP {
			t.Errorf("two pods have the address %q", pods[0].Status.PodIP)
		}
		must(api.AppsV1().Deployments(s.name).Patch(t.Context(), "web", types.StrategicMergePatchType,
			[]byte(`{"spec": {"template": {"spec": {"containers": [{"name": "web", "image": "web:2"}]}}}}`), metav1.PatchOptions{}))
		eventually(t, "Ready web:2, Ready web:2", s.states)
		must(0, api.AppsV1().Deployments(s.name).Delete(t.Context(), "web", metav1.DeleteOptions{}))
		eventually(t, "", s.states)
	})

	run("a StatefulSet's claims bind and grow, and its namespace goes", func(t *testing.T, s space) {
		pods := template("db:1")
		pods.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		must(api.AppsV1().StatefulSets(s.name).Create(t.Context(), &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(2)), Selector: selector, Template: pods,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
			}}},
		}}, metav1.CreateOptions{}))
		eventually(t, "Ready db:1, Ready db:1", s.states)
		claims := api.CoreV1().PersistentVolumeClaims(s.name)
		must(claims.Patch(t.Context(), "data-db-0", types.MergePatchType, []byte(`{"spec": {"resources": {"requests": {"storage": "2Gi"}}}}`), metav1.PatchOptions{}))
		eventually(t, "2Gi", func() string {
			return must(claims.Get(t.Context(), "data-db-0", metav1.GetOptions{})).Status.Capacity.Storage().String()
		})
		must(0, api.CoreV1().Namespaces().Delete(t.Context(), s.name, metav1.DeleteOptions{}))
		eventually(t, "gone true, 0 volumes", func() string {
			_, err := api.CoreV1().Namespaces().Get(t.Context(), s.name, metav1.GetOptions{})
			return fmt.Sprintf("gone %t, %d volumes", apierrors.IsNotFound(err), len(must(api.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{})).Items))
		})
	})

	run("a DaemonSet has a pod on each node", func(t *testing.T, s space) {
		must(api.AppsV1().DaemonSets(s.name).Create(t.Context(), &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template("d")},
		}, metav1.CreateOptions{}))
		eventually(t, "Ready d, Ready d, Ready d", s.states)
	})

	for image, wanted := range map[string]batchv1.JobConditionType{"job": batchv1.JobComplete, "does:Crash": batchv1.JobFailed} {
		run("a Job is "+string(wanted), func(t *testing.T, s space) {
			pods := template(image)
			pods.Spec.RestartPolicy = corev1.RestartPolicyNever
			jobs := api.BatchV1().Jobs(s.name)
			must(jobs.Create(t.Context(), &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "j"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: pods}}, metav1.CreateOptions{}))
			eventually(t, string(wanted), func() (last string) {
				for _, condition := range must(jobs.Get(t.Context(), "j", metav1.GetOptions{})).Status.Conditions {
					last = string(condition.Type)
				}
				return last
			})
		})
	}

	for behavior, wanted := range map[wherrytest.Behavior]string{
		wherrytest.Crash: "CrashLoopBackOff", wherrytest.Succeed: "CrashLoopBackOff", wherrytest.Unready: "Running", wherrytest.FailPull: "PodInitializing",
	} {
		run("a pod told to "+string(behavior)+" can be deleted", func(t *testing.T, s space) {
			s.deploy(1, template("does:"+string(behavior)))
			eventually(t, wanted, s.states)
			if behavior == wherrytest.FailPull {
				eventually(t, "ImagePullBackOff", func() string { return s.pods()[0].Status.InitContainerStatuses[0].State.Waiting.Reason })
			}
			must(0, api.AppsV1().Deployments(s.name).Delete(t.Context(), "web", metav1.DeleteOptions{}))
			eventually(t, "", s.states)
		})
	}

	run("a running pod does as it is told", func(t *testing.T, s space) {
		s.deploy(1, template("web"))
		eventually(t, "Ready web", s.states)
		pod := types.NamespacedName{Namespace: s.name, Name: s.pods()[0].Name}
		for _, step := range []struct {
			tell   wherrytest.Behavior
			wanted string
		}{{wherrytest.Unready, "Running"}, {wherrytest.Default, "Ready web"}, {wherrytest.Unready, "Running"}, {wherrytest.Crash, "CrashLoopBackOff"}} {
			wherrytest.Tell(t, config, pod, step.tell)
			eventually(t, step.wanted, s.states)
		}
		eventually(t, "true", func() string {
			return fmt.Sprint(len(must(api.CoreV1().Events(s.name).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=BackOff"})).Items) > 0)
		})
	})

	run("a pod waits for its ConfigMap", func(t *testing.T, s space) {
		s.deploy(1, needing("settings"))
		eventually(t, "CreateContainerConfigError", s.states)
		must(api.CoreV1().ConfigMaps(s.name).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}, metav1.CreateOptions{}))
		eventually(t, "Ready web", s.states)
	})
}

func needing(configMap string) corev1.PodTemplateSpec {
	pods := template("web")
	pods.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}}}
	return pods
}

func TestANodeIsLostAndReturns(t *testing.T) {
	t.Parallel()
	s := newSpace(kubernetes.NewForConfigOrDie(wherrytest.Start(t, wherrytest.Nodes(1))))
	s.deploy(1, template("web"))
	available := func() string {
		return fmt.Sprint(must(s.AppsV1().Deployments(s.name).Get(t.Context(), "web", metav1.GetOptions{})).Status.AvailableReplicas)
	}
	eventually(t, "1", available)
	for _, step := range [][2]string{{"Unknown", "0"}, {"True", "1"}, {"False", "0"}, {"True", "1"}} {
		patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": %q}]}}`, step[0], time.Now().Format(time.RFC3339))
		must(s.CoreV1().Nodes().PatchStatus(t.Context(), "node-1", patch))
		eventually(t, step[1], available)
	}
}

func TestClustersRunSideBySide(t *testing.T) {
	t.Parallel()
	const clusters = 6
	started := make(chan space, clusters)
	for range clusters {
		go func() {
			s := space{name: "default"}
			defer func() { started <- s }()
			s.Clientset = kubernetes.NewForConfigOrDie(wherrytest.Start(t))
		}()
	}
	var all []space
	for range clusters {
		all = append(all, <-started)
	}
	if t.Failed() {
		return
	}
	for i, s := range all {
		s.deploy(1, template(fmt.Sprint("web:", i)))
	}
	for i, s := range all {
		eventually(t, fmt.Sprint("Ready web:", i), s.states)
	}
}

func TestOnlyAFailedTestPrintsWhy(t *testing.T) {
	t.Parallel()
	for _, fails := range []bool{false, true} {
		r := record(t, func(t testing.TB) {
			api := kubernetes.NewForConfigOrDie(wherrytest.Start(t, byImage))
			missing, crashing := newSpace(api), newSpace(api)
			missing.deploy(1, needing("setings"))
			crashing.deploy(1, template("does:Crash"))
			eventually(t, "CreateContainerConfigError", missing.states)
			eventually(t, "CrashLoopBackOff", crashing.states)
			if fails {
				t.Errorf("not ready")
			}
		})
		log := r.log.String()
		t.Log(log)
		if named := strings.Contains(log, "setings") && strings.Contains(log, "code 1"); r.failed != fails || named != fails || !fails && log != "" {
			t.Errorf("a test that fails (%t) logged the above", fails)
		}
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		r := &recorder{TB: b}
		wherrytest.Start(r)
		b.StopTimer()
		r.end()
		b.StartTimer()
	}
}
