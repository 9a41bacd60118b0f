package cluster_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/store"
)

func TestASnapshotOfTheEmbeddedStoreIsOfOneMoment(t *testing.T) {
	api := kubernetes.NewForConfigOrDie(clustertest.Start(t))
	checkOneMoment(t, api, func() store.Snapshot {
		answer := must(api.RESTClient().Get().AbsPath(backup.SnapshotPath).Stream(t.Context()))
		defer func() { _ = answer.Close() }()
		return must(backup.ReadSnapshot(answer))
	})
}

// checkOneMoment counts in two objects by turns, with more between them than one read of etcd returns. The first is never behind.
func checkOneMoment(t *testing.T, api *kubernetes.Clientset, take func() store.Snapshot) {
	maps := api.CoreV1().ConfigMaps(metav1.NamespacePublic)
	counting := func(name string, count int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"n": fmt.Sprintf("count=%d;", count)}}
	}
	for i := range 300 {
		must(maps.Create(t.Context(), counting(fmt.Sprint("m", i), 0), metav1.CreateOptions{}))
	}
	must(maps.Create(t.Context(), counting("a", 0), metav1.CreateOptions{}))
	must(maps.Create(t.Context(), counting("z", 0), metav1.CreateOptions{}))
	const last = 40
	writing, done := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		defer done()
		for i := range 2 * last {
			if _, err := maps.Update(writing, counting([]string{"a", "z"}[i%2], i/2+1), metav1.UpdateOptions{}); err != nil {
				t.Error(err)
				return
			}
		}
	})
	count := regexp.MustCompile(`count=(\d+);`)
	for ended := false; !ended; {
		ended = writing.Err() != nil
		counts := map[string]int{}
		for _, object := range take().Objects {
			if found := count.FindSubmatch(object.Data); found != nil {
				counts[object.Key] = must(strconv.Atoi(string(found[1])))
			}
		}
		a, z := counts["/core/configmaps/kube-public/a"], counts["/core/configmaps/kube-public/z"]
		if len(counts) != 302 || a != z && a != z+1 || ended && z != last {
			t.Fatalf("a snapshot has %d of 302 objects, with a at %d and z at %d", len(counts), a, z)
		}
	}
}
