//go:build linux && cgo

package faulttest

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// watches counts those of ConfigMaps in a namespace, of which the server has none of its own.
func (s *server) watches() int {
	return s.metrics()(`apiserver_longrunning_requests{component="apiserver",group="",resource="configmaps",scope="namespace"`)
}

// awaitRest waits until the goroutines of a load have ended.
func (s *server) awaitRest(before holdings) {
	s.t.Helper()
	s.await("the goroutines have ended", func() bool { return s.metrics()("go_goroutines") < before.goroutines+100 })
}

func TestWatchersThatNeverRead(t *testing.T) {
	t.Parallel()
	const each, writes, size = 10, 600, 256 << 10
	s := newServer(t).up("--no-node")
	_, err := s.configMaps().Create(t.Context(), configMap("large", ""), metav1.CreateOptions{})
	check(t, err)
	before := s.holdings()
	for _, protocol := range []string{"http/1.1", "h2"} {
		config := s.Admin()
		config.NextProtos = []string{protocol}
		client, err := rest.HTTPClientFor(config)
		check(t, err)
		for range each {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+"/api/v1/namespaces/default/configmaps?watch=true", nil)
			check(t, err)
			response, err := client.Do(request)
			check(t, err)
			t.Cleanup(func() { _ = response.Body.Close() })
		}
	}
	reader, err := s.configMaps().Watch(t.Context(), metav1.ListOptions{LabelSelector: "read"})
	check(t, err)
	defer reader.Stop()
	s.await("all watch", func() bool { return s.watches() == 2*each+1 })

	for i := range writes {
		next := configMap("large", strconv.Itoa(i))
		next.Labels, next.BinaryData = map[string]string{"read": ""}, map[string][]byte{"padding": make([]byte, size)}
		_, err := s.configMaps().Update(t.Context(), next, metav1.UpdateOptions{})
		check(t, err)
		expectValue(t, reader, i)
	}
	s.expectAnswers()
	s.expectHeapWithin(before, writes*size*2/3, fmt.Sprintf("with %d watchers that have not read %d MiB", 2*each, writes*size/mib))
	s.await("only the reader watches", func() bool { return s.watches() == 1 })
	s.expectHeapWithin(before, 32*mib, "after they were ended")

	last := configMap("large", strconv.Itoa(writes))
	last.Labels = map[string]string{"read": ""}
	_, err = s.configMaps().Update(t.Context(), last, metav1.UpdateOptions{})
	check(t, err)
	expectValue(t, reader, writes)
}

func expectValue(t *testing.T, w watch.Interface, want int) {
	t.Helper()
	e := <-w.ResultChan()
	if got, is := e.Object.(*corev1.ConfigMap); !is || got.Data["value"] != strconv.Itoa(want) {
		t.Fatalf("the event is %.200s, want the value %d", fmt.Sprint(e), want)
	}
}

func TestFiveThousandWatchers(t *testing.T) {
	t.Parallel()
	const clients, each, writes = 25, 200, 5
	s := newServer(t).up("--no-node")
	first, err := s.configMaps().Create(t.Context(), configMap("followed", ""), metav1.CreateOptions{})
	check(t, err)
	before := s.holdings()
	ctx, hangUp := context.WithTimeout(t.Context(), 2*patience)
	defer hangUp()
	watches := make([]watch.Interface, clients*each)
	var opening errgroup.Group
	for client := range clients {
		api := s.connect().CoreV1().ConfigMaps(metav1.NamespaceDefault)
		opening.Go(func() (err error) {
			for i := 0; i < each && err == nil; i++ {
				watches[client*each+i], err = api.Watch(ctx, metav1.ListOptions{ResourceVersion: first.ResourceVersion})
			}
			return err
		})
	}
	check(t, opening.Wait())
	for i := range writes {
		_, err := s.configMaps().Update(ctx, configMap("followed", strconv.Itoa(i)), metav1.UpdateOptions{})
		check(t, err)
		s.expectAnswers()
	}
	for _, w := range watches {
		for i := range writes {
			expectValue(t, w, i)
		}
	}
	s.expectHeapWithin(before, len(watches)*64<<10, fmt.Sprintf("with %d watchers", s.watches()))
	hangUp()
	s.awaitRest(before)
	s.expectHeapWithin(before, 16*mib, "after they have gone")
}

func TestAWebhookThatHangs(t *testing.T) {
	t.Parallel()
	const requests = 200
	s := newServer(t).up("--no-node")
	var hanging atomic.Int32
	hook := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // only then is a hang-up noticed
		hanging.Add(1)
		defer hanging.Add(-1)
		<-r.Context().Done()
	}))
	check(t, hook.Listener.Close())
	check(t, s.Network().Do(func() (err error) {
		hook.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	hook.StartTLS()
	defer hook.Close()
	defer hook.CloseClientConnections()

	// Each webhook takes the ConfigMaps that have its name as a label.
	webhook := func(name string, seconds int32, policy admissionv1.FailurePolicyType) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: name + ".example.test", TimeoutSeconds: &seconds, FailurePolicy: &policy,
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig:   admissionv1.WebhookClientConfig{URL: &hook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw})},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{name: ""}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}
	}
	_, err := s.api.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "hangs"},
		Webhooks:   []admissionv1.ValidatingWebhook{webhook("fail", 1, admissionv1.Fail), webhook("ignore", 1, admissionv1.Ignore), webhook("long", 30, admissionv1.Fail)},
	}, metav1.CreateOptions{})
	check(t, err)
	create := func(ctx context.Context, label string) error {
		_, err := s.configMaps().Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "c-", Labels: map[string]string{label: ""}}}, metav1.CreateOptions{})
		return err
	}
	s.await("the webhook is in force", func() bool { err = create(t.Context(), "fail"); return err != nil })
	if !strings.Contains(err.Error(), `failed calling webhook "fail.example.test"`) {
		t.Errorf("the refusal does not name the webhook: %v", err)
	}
	check(t, create(t.Context(), "ignore"))

	before := s.holdings()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	var waiting errgroup.Group
	for range requests {
		waiting.Go(func() error {
			if err := create(ctx, "long"); ctx.Err() == nil {
				return fmt.Errorf("a request did not wait for the webhook: %w", err)
			}
			return nil
		})
	}
	s.await("all requests hang", func() bool { return hanging.Load() == requests })
	s.expectAnswers()
	check(t, create(ctx, "other"))
	s.expectHeapWithin(before, requests*256<<10, fmt.Sprintf("with %d requests in the webhook", requests))
	giveUp()
	check(t, waiting.Wait())
	s.await("the calls have ended", func() bool { return hanging.Load() == 0 })
	s.awaitRest(before)
}
