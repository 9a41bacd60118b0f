package cluster_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/store/etcd/etcdtest"
)

// servers share one etcd.
type servers struct {
	etcd    *etcd.Client
	running []*cluster.Cluster
	apis    []*kubernetes.Clientset
}

// smallRange has 13 addresses to give, so that servers often choose the same.
var smallRange = netip.MustParsePrefix("10.96.0.0/28")

// restoredAt is below every resource version of the servers' cluster, and far above etcd's revisions.
const restoredAt = 1_000_000

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startServers begins with a restore of nothing, so that no test passes by taking a revision for a resource version.
func startServers(t *testing.T, count int) (s servers) {
	where, first := etcd.Config{URLs: etcdtest.Start(t)}, must(pki.NewAuthority())
	identity := etcd.Identity{Authority: first.Fingerprint(), PodCIDR: netip.MustParsePrefix("10.244.0.0/16"), ServiceCIDR: smallRange}
	restorer := must(etcdtest.Open(t, where).Exclusive(t.Context()))
	if err := restorer.Switch(t.Context(), identity, must(apiserver.Seal(t.Context(), &encryption.Keys{}, first)), restoredAt); err != nil {
		t.Fatal(err)
	}
	restorer.Release(t.Context())
	for i := range count {
		shared := etcdtest.Open(t, where)
		authority, err := apiserver.SharedAuthority(t.Context(), shared, nil, identity, "")
		if err != nil {
			t.Fatal(err)
		}
		c := clustertest.StartWith(t, cluster.Config{Shared: &cluster.Shared{Etcd: shared, ID: fmt.Sprint(i)}, Authority: authority, ServiceCIDR: smallRange})
		// The first server's credentials must do for all.
		admin := *append(s.running, c)[0].Admin
		admin.Host = c.Admin.Host
		s.etcd = shared
		s.running, s.apis = append(s.running, c), append(s.apis, kubernetes.NewForConfigOrDie(&admin))
	}
	return s
}

// race makes requests all at once, spread over the servers, and returns how many succeeded. The others must say refusal.
func (s servers) race(t *testing.T, requests int, refusal string, request func(api *kubernetes.Clientset, name string) error) (succeeded int) {
	t.Helper()
	errs := make([]error, requests)
	var racing sync.WaitGroup
	for i := range requests {
		racing.Go(func() { errs[i] = request(s.apis[i%len(s.apis)], fmt.Sprint("n", i)) })
	}
	racing.Wait()
	for _, err := range errs {
		if err == nil {
			succeeded++
		} else if !strings.Contains(err.Error(), refusal) {
			t.Errorf("a request failed with %v, want %q", err, refusal)
		}
	}
	return succeeded
}

func (s servers) namespace(t *testing.T, name string) string {
	t.Helper()
	if _, err := s.apis[0].CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	return name
}

func await(t *testing.T, what string, holds func(context.Context) bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) { return holds(ctx), nil }) != nil {
		t.Fatalf("waited in vain for %s", what)
	}
}

func TestServersOnOneEtcd(t *testing.T) {
	s := startServers(t, 3)
	t.Run("no address is given twice", s.addresses)
	t.Run("no node port is given twice", s.nodePorts)
	t.Run("a quota is never passed", s.quota)
	t.Run("a deleted namespace leaves nothing", s.deletion)
	t.Run("resource versions hold on every server", s.versions)
	t.Run("a snapshot is of one moment", func(t *testing.T) {
		checkOneMoment(t, s.apis[0], func() store.Snapshot { return must(s.etcd.Read(t.Context())).Snapshot })
	})
	t.Run("another takes over from the leader", s.takeover)
}

func service(name string, kind corev1.ServiceType, nodePort int32) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: kind, Ports: []corev1.ServicePort{{Port: 80, NodePort: nodePort}}}}
}

func (s servers) deleteServices(t *testing.T, namespace string) {
	if err := s.apis[1].CoreV1().RESTClient().Delete().Namespace(namespace).Resource("services").Do(t.Context()).Error(); err != nil {
		t.Fatal(err)
	}
}

func (s servers) addresses(t *testing.T) {
	namespace := s.namespace(t, "addresses")
	// Each round finds free what another server has released.
	for range 3 {
		made := s.race(t, 13, "none may fail", func(api *kubernetes.Clientset, name string) error {
			_, err := api.CoreV1().Services(namespace).Create(t.Context(), service(name, corev1.ServiceTypeClusterIP, 0), metav1.CreateOptions{})
			// A server counts what its requests in flight have chosen as taken, though they may yet lose it.
			for try := 0; try < 50 && err != nil && strings.Contains(err.Error(), "range is full"); try++ {
				_, err = api.CoreV1().Services(namespace).Create(t.Context(), service(name, corev1.ServiceTypeClusterIP, 0), metav1.CreateOptions{})
			}
			return err
		})
		more := s.race(t, 3, "range is full", func(api *kubernetes.Clientset, name string) error {
			_, err := api.CoreV1().Services(namespace).Create(t.Context(), service("more-"+name, corev1.ServiceTypeClusterIP, 0), metav1.CreateOptions{})
			return err
		})
		list, err := s.apis[2].CoreV1().Services(namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		distinct := map[string]bool{}
		for _, stored := range list.Items {
			distinct[stored.Spec.ClusterIP] = true
		}
		if made != 13 || more != 0 || len(distinct) != 13 {
			t.Fatalf("%d Services and %d more were made, with %d addresses; want 13, 0 and 13", made, more, len(distinct))
		}
		s.deleteServices(t, namespace)
	}
}

func (s servers) nodePorts(t *testing.T) {
	namespace := s.namespace(t, "ports")
	for port := int32(31000); port < 31005; port++ {
		created := s.race(t, 6, "provided port is already allocated", func(api *kubernetes.Clientset, name string) error {
			_, err := api.CoreV1().Services(namespace).Create(t.Context(), service(name, corev1.ServiceTypeNodePort, port), metav1.CreateOptions{})
			return err
		})
		s.deleteServices(t, namespace)
		s.race(t, 3, "none may fail", func(api *kubernetes.Clientset, name string) error {
			_, err := api.CoreV1().Services(namespace).Create(t.Context(), service(name, corev1.ServiceTypeClusterIP, 0), metav1.CreateOptions{})
			return err
		})
		patched := s.race(t, 3, "provided port is already allocated", func(api *kubernetes.Clientset, name string) error {
			patch := fmt.Appendf(nil, `{"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": %d}]}}`, port)
			_, err := api.CoreV1().Services(namespace).Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		if created != 1 || patched != 1 {
			t.Fatalf("the port %d went to %d creates and %d patches, want one of each", port, created, patched)
		}
		s.deleteServices(t, namespace)
	}
}

func (s servers) quota(t *testing.T) {
	namespace := s.namespace(t, "quota")
	limit := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "few"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"secrets": resource.MustParse("7"), "count/podtemplates": resource.MustParse("0")}}}
	if _, err := s.apis[0].CoreV1().ResourceQuotas(namespace).Create(t.Context(), limit, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	// A policy reaches the other servers a moment later.
	for _, api := range s.apis {
		await(t, "the quota to hold", func(ctx context.Context) bool {
			template := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}}}
			_, err := api.CoreV1().PodTemplates(namespace).Create(ctx, template, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return apierrors.IsForbidden(err)
		})
	}
	for range 3 {
		made := s.race(t, 30, "exceeded quota", func(api *kubernetes.Clientset, name string) error {
			_, err := api.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			return err
		})
		if made != 7 {
			t.Fatalf("%d Secrets were made under a quota of 7", made)
		}
		if err := s.apis[1].CoreV1().Secrets(namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Fatal(err)
		}
	}
}

// deletion checks the rule that lets a namespace go with no pause: nothing is stored in it after it was marked.
func (s servers) deletion(t *testing.T) {
	for round := range 5 {
		namespace := s.namespace(t, fmt.Sprint("doomed-", round))
		var mu sync.Mutex
		var versions []string
		var writers sync.WaitGroup
		busy := make(chan struct{})
		for i := range 8 {
			writers.Go(func() {
				for {
					made, err := s.apis[1+i%2].CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "s-"}}, metav1.CreateOptions{})
					if err != nil {
						if !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) && !apierrors.IsNotFound(err) {
							t.Errorf("a create failed with %v", err)
						}
						return
					}
					mu.Lock()
					if versions = append(versions, made.ResourceVersion); len(versions) == 16 {
						close(busy)
					}
					mu.Unlock()
				}
			})
		}
		select {
		case <-busy:
		case <-time.After(time.Minute):
		}
		var marked corev1.Namespace
		if err := s.apis[0].CoreV1().RESTClient().Delete().Resource("namespaces").Name(namespace).Do(t.Context()).Into(&marked); err != nil {
			t.Fatal(err)
		}
		writers.Wait()
		if slices.ContainsFunc(versions, func(version string) bool { return newer(version, marked.ResourceVersion) }) {
			t.Errorf("the namespace was marked at %s, and Secrets were stored at %v", marked.ResourceVersion, versions)
		}
		await(t, "the namespace to go", func(ctx context.Context) bool {
			_, err := s.apis[2].CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
		if left, err := s.apis[2].CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{}); err != nil || len(left.Items) > 0 {
			t.Fatalf("%d Secrets outlast their namespace (%v)", len(left.Items), err)
		}
	}
}

func newer(a, b string) bool { return len(a) > len(b) || len(a) == len(b) && a > b }

func (s servers) versions(t *testing.T) {
	ctx, namespace := t.Context(), s.namespace(t, "versions")
	on := func(server int) typedv1.SecretInterface { return s.apis[server].CoreV1().Secrets(namespace) }
	create := func(name string) string {
		return must(on(0).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})).ResourceVersion
	}
	names := func(list *corev1.SecretList) (all string) {
		for _, secret := range list.Items {
			all += secret.Name
		}
		return all
	}
	events := func(options metav1.ListOptions, count int) (all []string) {
		options.TimeoutSeconds = new(int64(60))
		watcher := must(on(2).Watch(ctx, options))
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if secret, is := event.Object.(*corev1.Secret); is {
				all = append(all, fmt.Sprint(event.Type, " ", secret.Name, " ", newer(secret.ResourceVersion, fmt.Sprint(restoredAt))))
			} else {
				all = append(all, string(apierrors.ReasonForError(apierrors.FromObject(event.Object))))
			}
			if len(all) == count {
				break
			}
		}
		return all
	}
	a, b := create("a"), create("b")
	page := must(on(1).List(ctx, metav1.ListOptions{Limit: 1}))
	create("c")
	_, tooOld := on(1).List(ctx, metav1.ListOptions{ResourceVersion: "5", ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	afresh := metav1.ListOptions{ResourceVersion: "5", ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, SendInitialEvents: new(true), AllowWatchBookmarks: true}
	for what, c := range map[string][2]string{
		"a second page":        {names(page) + names(must(on(2).List(ctx, metav1.ListOptions{Continue: page.Continue}))), "ab"},
		"an exact list":        {names(must(on(1).List(ctx, metav1.ListOptions{ResourceVersion: b, ResourceVersionMatch: metav1.ResourceVersionMatchExact}))), "ab"},
		"a list not older":     {names(must(on(1).List(ctx, metav1.ListOptions{ResourceVersion: "5"}))), "abc"},
		"an old exact list":    {string(apierrors.ReasonForError(tooOld)), "Expired"},
		"a watch":              {fmt.Sprint(events(metav1.ListOptions{ResourceVersion: a}, 2)), "[ADDED b true ADDED c true]"},
		"an old watch":         {fmt.Sprint(events(metav1.ListOptions{ResourceVersion: "5"}, 1)), "[Expired]"},
		"a watch from later":   {fmt.Sprint(events(metav1.ListOptions{ResourceVersion: a + "0"}, 1)), "[Timeout]"},
		"a watch with a start": {fmt.Sprint(events(afresh, 4)), "[ADDED a true ADDED b true ADDED c true BOOKMARK  true]"},
	} {
		if c[0] != c[1] {
			t.Errorf("%s gave %s, want %s", what, c[0], c[1])
		}
	}
}

func (s servers) takeover(t *testing.T) {
	leader := func(ctx context.Context) string {
		lease, err := s.apis[2].CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, cluster.LeaderLease, metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil {
			return ""
		}
		return *lease.Spec.HolderIdentity
	}
	if first := leader(t.Context()); first != "0" {
		t.Fatalf("the leader is %q, want the server that started first", first)
	}
	if err := s.running[0].Close(); err != nil {
		t.Fatal(err)
	}
	await(t, "another leader", func(ctx context.Context) bool { return slices.Contains([]string{"1", "2"}, leader(ctx)) })
	deploy(t.Context(), t, s.apis[1], 3)
	await(t, "three pods that the scheduler has seen", func(ctx context.Context) bool {
		pods, err := s.apis[2].CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
		return err == nil && len(pods.Items) == 3 && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return len(pod.Status.Conditions) == 0 })
	})
}
