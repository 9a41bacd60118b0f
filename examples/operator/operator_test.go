package main

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/wherry-io/wherry/wherrytest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// start gives a test a cluster of its own, with the operator running against it.
func start(t *testing.T, options ...wherrytest.Option) (client.Client, *rest.Config) {
	t.Parallel()
	mux := http.NewServeMux()
	cluster := wherrytest.Start(t, append(options, wherrytest.CRDs("config/crd"), wherrytest.Webhooks(mux, "config/webhook"))...)

	manager, err := ctrl.NewManager(cluster, ctrl.Options{
		// wherrytest serves mux, so the manager needs no port and no certificate.
		WebhookServer: webhook.NewServer(webhook.Options{WebhookMux: mux, Port: -1}),
		Metrics:       metrics.Options{BindAddress: "0"},
		Controller:    config.Controller{SkipNameValidation: new(true)},
	})
	check(t, err)
	check(t, setUp(manager))
	stopped := make(chan error)
	go func() { stopped <- manager.Start(t.Context()) }()
	t.Cleanup(func() { check(t, <-stopped) })

	api, err := client.New(cluster, client.Options{})
	check(t, err)
	return api, cluster
}

func TestAWebsiteIsServedAndLeavesNothing(t *testing.T) {
	api, _ := start(t)
	site := website("shop:1")
	check(t, api.Create(t.Context(), site))
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:1", ReadyReplicas: 2})

	setImage(t, api, site, "shop:2")
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:2", ReadyReplicas: 2})

	check(t, api.Delete(t.Context(), site))
	await(t, "the pods to be collected", func() bool { return len(pods(t, api)) == 0 })
}

func TestAnImageThatCrashesIsNotServed(t *testing.T) {
	api, _ := start(t, wherrytest.Pods(func(pod *corev1.Pod) wherrytest.Behavior {
		if pod.Spec.Containers[0].Image == "shop:broken" {
			return wherrytest.Crash
		}
		return wherrytest.Default
	}))
	site := website("shop:1")
	check(t, api.Create(t.Context(), site))
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:1", ReadyReplicas: 2})

	setImage(t, api, site, "shop:broken")
	await(t, "a pod to crash", func() bool {
		return slices.ContainsFunc(pods(t, api), func(pod corev1.Pod) bool {
			return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0
		})
	})
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:1", ReadyReplicas: 2})
}

func TestTheStatusShowsAPodThatFallsIll(t *testing.T) {
	api, cluster := start(t)
	site := website("shop:1")
	check(t, api.Create(t.Context(), site))
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:1", ReadyReplicas: 2})

	wherrytest.Tell(t, cluster, client.ObjectKeyFromObject(&pods(t, api)[0]), wherrytest.Unready)
	awaitStatus(t, api, site, WebsiteStatus{Serving: "shop:1", ReadyReplicas: 1})
}

func TestTheWebhookRefusesLatest(t *testing.T) {
	api, _ := start(t)
	if err := api.Create(t.Context(), website("shop:latest")); err == nil || !strings.Contains(err.Error(), "not latest") {
		t.Errorf("got %v, want the webhook's refusal", err)
	}
}

func website(image string) *Website {
	return &Website{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop"}, Spec: WebsiteSpec{Image: image, Replicas: 2}}
}

func setImage(t *testing.T, api client.Client, site *Website, image string) {
	t.Helper()
	check(t, api.Patch(t.Context(), site, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"image": "`+image+`"}}`))))
}

func pods(t *testing.T, api client.Client) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	check(t, api.List(t.Context(), &list))
	return list.Items
}

func awaitStatus(t *testing.T, api client.Client, site *Website, wanted WebsiteStatus) {
	t.Helper()
	await(t, "the status", func() bool {
		var stored Website
		check(t, api.Get(t.Context(), client.ObjectKeyFromObject(site), &stored))
		return stored.Status == wanted
	})
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatalf("waited in vain for %s", what)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
