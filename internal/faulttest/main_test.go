//go:build linux && cgo

// Package faulttest puts the real program through faults, and watches it from outside. See docs/faults.md.
package faulttest

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/cli"
	_ "github.com/wherry-io/wherry/internal/earlyinit"
	"github.com/wherry-io/wherry/internal/fleettest"
	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/testhost"
)

var (
	kills = flag.Int("kills", 10, "how often the server is killed")
	churn = flag.Duration("churn", 0, "how long the churn lasts, if longer than its fewest rounds")
)

const (
	busybox = "busybox.test/busybox:1"
	mib     = 1 << 20
	// patience bounds a failure, and measures nothing.
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "wherry" {
		os.Exit(cli.Main())
	}
	klog.SetLogger(klog.Logger{}) // client-go logs each connection that a fault cuts
	testhost.Main(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// server is a wherry process on a machine of its own.
type server struct {
	*fleettest.Machine
	t     *testing.T
	fleet *fleettest.Fleet
	api   *kubernetes.Clientset
}

func newServer(t *testing.T) *server {
	fleet := fleettest.New(t)
	return &server{Machine: fleet.Add("server"), t: t, fleet: fleet}
}

func (s *server) up(flags ...string) *server {
	s.t.Helper()
	s.Wherry("up", append(flags, "--detach")...)
	s.api = s.connect()
	return s
}

// upWithNode takes the lines of the configuration's section for the node.
func (s *server) upWithNode(settings string) *server {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "config.yaml")
	check(s.t, os.WriteFile(file, []byte("version: 1\nnode: {"+settings+"}\n"), 0o600))
	s.up("--config", file).Wherry("image", "load", imagetest.Busybox(s.t, busybox))
	return s
}

// connect returns a client with connections of its own.
func (s *server) connect() *kubernetes.Clientset {
	api, err := kubernetes.NewForConfig(s.Admin())
	check(s.t, err)
	return api
}

func (s *server) configMaps() typedcorev1.ConfigMapInterface {
	return s.api.CoreV1().ConfigMaps(metav1.NamespaceDefault)
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": value}}
}

func (s *server) get(path string) (string, error) {
	path, query, _ := strings.Cut(path, "?")
	request := s.api.RESTClient().Get().AbsPath(path).Timeout(patience)
	if name, value, given := strings.Cut(query, "="); given {
		request.Param(name, value)
	}
	body, err := request.DoRaw(s.t.Context())
	return string(body), err
}

// metrics returns a reader of the sum of the series that begin with a text.
func (s *server) metrics() func(prefix string) int {
	s.t.Helper()
	text, err := s.get("/metrics")
	check(s.t, err)
	return func(prefix string) (sum int) {
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); strings.HasPrefix(line, prefix) {
				value, err := strconv.ParseFloat(words[len(words)-1], 64)
				check(s.t, err)
				sum += int(value)
			}
		}
		return sum
	}
}

// holdings are what the process has, after it has collected its garbage.
type holdings struct{ heap, resident, goroutines, files int }

func (s *server) holdings() holdings {
	s.t.Helper()
	for range 2 { // pools take two collections to empty
		_, err := s.get("/debug/pprof/heap?gc=1")
		check(s.t, err)
	}
	read := s.metrics()
	h := holdings{read("go_gc_heap_live_bytes"), read("process_resident_memory_bytes"), read("go_goroutines"), read("process_open_fds")}
	if min(h.heap, h.resident, h.goroutines, h.files) == 0 {
		s.t.Fatalf("a metric is missing: %+v", h)
	}
	return h
}

// expectHeapWithin fails if the live heap has grown by more than a limit.
func (s *server) expectHeapWithin(before holdings, limit int, during string) {
	s.t.Helper()
	now := s.holdings()
	s.t.Logf("%s: heap %.1f to %.1f MiB, resident %d to %d MiB, goroutines %d to %d",
		during, float64(before.heap)/mib, float64(now.heap)/mib, before.resident/mib, now.resident/mib, before.goroutines, now.goroutines)
	if now.heap-before.heap > limit {
		s.t.Errorf("%s the heap grew by more than %d MiB", during, limit/mib)
	}
}

// expectAnswers has the API take a write, read it back, and list.
func (s *server) expectAnswers() {
	s.t.Helper()
	ctx, secrets := s.t.Context(), s.api.CoreV1().Secrets(metav1.NamespaceDefault)
	made, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, metav1.CreateOptions{})
	check(s.t, err)
	listed, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + made.Name})
	check(s.t, err)
	if len(listed.Items) != 1 {
		s.t.Errorf("the list has %d of the Secret that was just made", len(listed.Items))
	}
	check(s.t, secrets.Delete(ctx, made.Name, metav1.DeleteOptions{}))
}

func (s *server) await(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("it never came about that %s", what)
		}
	}
}

// runPod returns once a pod that runs a script is ready.
func (s *server) runPod(name, script string) {
	s.t.Helper()
	_, err := s.api.CoreV1().Pods(metav1.NamespaceDefault).Create(s.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}, Spec: podSpec(script),
	}, metav1.CreateOptions{})
	check(s.t, err)
	s.await(name+" is ready", func() bool { return ready(s.pod(name)) })
}

func podSpec(script string) corev1.PodSpec {
	return corev1.PodSpec{
		TerminationGracePeriodSeconds: new(int64(0)),
		Containers:                    []corev1.Container{{Name: "main", Image: busybox, Command: []string{"sh", "-c", script}}},
	}
}

func (s *server) pod(name string) *corev1.Pod {
	s.t.Helper()
	pod, err := s.api.CoreV1().Pods(metav1.NamespaceDefault).Get(s.t.Context(), name, metav1.GetOptions{})
	check(s.t, err)
	return pod
}

func ready(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
