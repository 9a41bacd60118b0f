//go:build linux

package node_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"sigs.k8s.io/yaml"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	_ "github.com/wherry-io/wherry/internal/earlyinit"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/image/imagetest"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/testhost"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	busybox  = "example.test/busybox:1"
	patience = time.Minute
	// idle runs until it is asked to stop, and then stops at once.
	idle = "trap 'exit 0' TERM; sleep 999 & wait"
)

func TestMain(m *testing.M) {
	if os.Getenv("CNI_COMMAND") != "" {
		network.PluginMain() // containerd calls this binary
	}
	testhost.Main(m)
}

// machine is a cluster with one node, which a test can stop and start under the running control plane.
type machine struct {
	config    node.Config
	authority *pki.Authority
	admin     *rest.Config
	client    *client.Client
	source    *live.Source
	// containerd is nil with the built-in runtime.
	containerd *daemon

	link member.Link
	stop func() error
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMachine(t testing.TB, adjust ...func(*node.Config)) *machine {
	testhost.Require(t)
	m := &machine{authority: must(pki.NewAuthority())(t), config: node.Config{
		Name: testhost.Name, DataDir: t.TempDir(),
		PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: netip.MustParsePrefix(cluster.DefaultServiceCIDR),
	}}
	m.config.Settings.KubeletDir = filepath.Join(m.config.DataDir, "kubelet")
	if usesContainerd(t) {
		m.containerd = newDaemon(t)
		m.config.Containerd = m.containerd.socket()
	}
	for _, change := range adjust {
		change(&m.config)
	}
	check(t, errors.Join(node.Check(m.config)...))
	t.Cleanup(func() { check(t, node.Down(m.config)) })
	m.load(t, busybox)
	started := make(chan struct{})
	m.admin = clustertest.StartWith(t, cluster.Config{Authority: m.authority, Node: &cluster.Node{
		Name: m.config.Name, BridgeAddress: node.BridgeAddress(m.config),
		Run: func(_ context.Context, link member.Link) error {
			m.link = link
			defer close(started)
			return m.start()
		},
	}}).Admin
	<-started
	t.Cleanup(func() { check(t, m.stop()) })
	m.client = must(client.New(m.admin))(t)
	m.source = live.New(m.client)
	t.Cleanup(m.source.Close)
	m.source.Follow(core.Pod.Resource(), core.Event.Resource(), core.Node.Resource(), core.ServiceAccount.Resource())
	return m
}

func (m *machine) start() error {
	prepared, err := node.Prepare(m.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		ended <- prepared.Run(ctx, m.link)
		close(ended)
	}()
	m.stop = func() error {
		cancel()
		return <-ended
	}
	return nil
}

func (m *machine) load(t testing.TB, name string) {
	if m.containerd != nil {
		m.containerd.load(t, imagetest.Busybox(t, name))
		return
	}
	archive := must(os.Open(imagetest.Busybox(t, name)))(t)
	must(must(image.Open(filepath.Join(m.config.DataDir, "images")))(t).Load(t.Context(), archive, nil))(t)
	check(t, archive.Close())
}

// space is one test's namespace.
type space struct {
	*machine
	t    testing.TB
	name string
}

func (m *machine) space(t testing.TB) *space {
	s := &space{m, t, "t-" + strings.ToLower(rand.Text()[:8])}
	s.write(core.Namespace.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}))
	s.await("the default account", func(v view.View) bool {
		_, presence := core.ServiceAccount.Get(v, s.name, "default")
		return presence == view.Found
	})
	return s
}

func (s *space) write(w plan.Write) view.Object {
	s.t.Helper()
	return must(s.client.Write(s.t.Context(), w))(s.t)
}

func (s *space) create(declared kind.Kind, name, manifest string) view.Object {
	s.t.Helper()
	obj := declared.New()
	check(s.t, yaml.UnmarshalStrict([]byte(manifest), obj))
	obj.SetNamespace(s.name)
	obj.SetName(name)
	if pod, ok := obj.(*corev1.Pod); ok {
		for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if list[i].Image == "" {
					list[i].Image = busybox
				}
			}
		}
	}
	return s.write(plan.Write{Verb: plan.Create, Resource: declared.Resource(), Namespace: s.name, Object: obj})
}

// pod creates a pod whose container "main" runs a script. spec and container are more fields, in YAML's flow style.
func (s *space) pod(name, script, spec, container string) *corev1.Pod {
	s.t.Helper()
	manifest := fmt.Sprintf("{metadata: {labels: {app: %s}}, spec: {containers: [{name: main, command: [sh, -c, %q], %s}], %s}}", name, script, container, spec)
	return s.create(core.Pod, name, manifest).(*corev1.Pod)
}

func (s *space) patch(resource view.Resource, name, patch string) {
	s.t.Helper()
	s.write(plan.PatchOf(resource, &metav1.ObjectMeta{Namespace: s.name, Name: name}, types.MergePatchType, []byte(patch)))
}

func (s *space) await(what string, holds func(view.View) bool) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	if s.source.Until(ctx, holds) == nil {
		return
	}
	pods, _ := core.Pod.List(s.source, s.name)
	for _, pod := range pods {
		s.t.Logf("%s:\n%s\n%s", pod.Name, must(yaml.Marshal(pod.Status))(s.t), s.logs(pod.Name, "container=main"))
	}
	events, _ := core.Event.List(s.source, s.name)
	for _, event := range events {
		s.t.Log(event.InvolvedObject.Name, event.Reason, event.Message)
	}
	s.t.Fatalf("waited in vain for %s", what)
}

func (s *space) awaitPod(name, what string, holds func(*corev1.Pod) bool) (pod *corev1.Pod) {
	s.t.Helper()
	s.await("pod "+name+": "+what, func(v view.View) bool {
		pod, _ = core.Pod.Get(v, s.name, name)
		return pod != nil && holds(pod)
	})
	return pod
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (s *space) ready(name string) *corev1.Pod {
	s.t.Helper()
	return s.awaitPod(name, "ready", isReady)
}

func (s *space) finished(name string) *corev1.Pod {
	s.t.Helper()
	return s.awaitPod(name, "finished", core.PodFinished)
}

func (s *space) gone(name string) {
	s.t.Helper()
	s.await("pod "+name+" to go", func(v view.View) bool {
		_, presence := core.Pod.Get(v, s.name, name)
		return presence == view.Absent
	})
}

// waits returns the message with which a pod's first container waits for a reason.
func (s *space) waits(name, reason string) string {
	s.t.Helper()
	return s.awaitPod(name, reason, func(pod *corev1.Pod) bool {
		all := pod.Status.ContainerStatuses
		return len(all) > 0 && all[0].State.Waiting != nil && all[0].State.Waiting.Reason == reason
	}).Status.ContainerStatuses[0].State.Waiting.Message
}

func (s *space) event(reason, part string) {
	s.t.Helper()
	s.await(fmt.Sprintf("an event %s with %q", reason, part), func(v view.View) bool {
		events, _ := core.Event.List(v, s.name)
		return slices.ContainsFunc(events, func(e *corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, part) })
	})
}

// eventually is for what the API does not show.
func (s *space) eventually(what string, holds func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (s *space) request(method, pod, subresource string, params ...string) *rest.Request {
	request := s.client.Request(method, core.Pod.Resource(), s.name).Name(pod).SubResource(subresource)
	for _, param := range params {
		name, value, _ := strings.Cut(param, "=")
		request.Param(name, value)
	}
	return request
}

// logs returns a log, or the words with which it is refused.
func (s *space) logs(pod string, params ...string) string {
	result := s.request(http.MethodGet, pod, "log", params...).Do(s.t.Context())
	if err := result.Error(); err != nil {
		return err.Error()
	}
	return string(must(result.Raw())(s.t))
}

func (s *space) stream(pod, subresource, input string, params ...string) (string, error) {
	request := s.request(http.MethodPost, pod, subresource, append(params, "stdin=true", "stdout=true", "container=main")...)
	var output bytes.Buffer
	err := must(remotecommand.NewSPDYExecutor(s.admin, http.MethodPost, request.URL()))(s.t).
		StreamWithContext(s.t.Context(), remotecommand.StreamOptions{Stdin: strings.NewReader(input), Stdout: &output})
	return output.String(), err
}

// sh returns all that a script prints in a pod.
func (s *space) sh(pod, script string) string {
	s.t.Helper()
	return must(s.stream(pod, "exec", "", "command=sh", "command=-c", "command=exec 2>&1; "+script+"; true"))(s.t)
}

func (s *space) equal(got, want string) {
	s.t.Helper()
	if strings.TrimSpace(got) != want {
		s.t.Errorf("got %q, want %q", got, want)
	}
}

func (s *space) contains(got string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.t.Errorf("%q lacks %q", got, part)
		}
	}
}
