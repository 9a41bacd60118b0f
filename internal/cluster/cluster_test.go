package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/member"
	"github.com/wherry-io/wherry/internal/store"
)

func TestClosingLeavesNoGoroutine(t *testing.T) {
	use := func() {
		c := clustertest.StartWith(t, cluster.Config{})
		deploy(t.Context(), t, kubernetes.NewForConfigOrDie(c.Admin), 3)
		if err := c.Close(); err != nil {
			t.Fatal(err)
		}
	}
	// The libraries start a few goroutines once for the whole process.
	use()
	before := goleak.IgnoreCurrent()
	use()
	goleak.VerifyNone(t, before)
}

func TestAFailingPartFailsTheStart(t *testing.T) {
	broken := errors.New("the node is broken")
	_, err := cluster.Start(t.Context(), cluster.Config{Node: &cluster.Node{
		Name: "a",
		Run: func(context.Context, member.Link) error {
			return broken
		},
	}})
	if !errors.Is(err, broken) {
		t.Fatalf("got %v, want the node's error", err)
	}
}

func TestAStartCanBeCalledOff(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := cluster.Start(ctx, cluster.Config{Node: &cluster.Node{
		Name: "never-ready",
		Run: func(running context.Context, _ member.Link) error {
			cancel()
			<-running.Done()
			return nil
		},
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want it cancelled", err)
	}
}

func TestStrandedNodesAreCountedRightAfterAStart(t *testing.T) {
	const joined = 200
	config := cluster.Config{Store: store.OpenMemory()}
	t.Cleanup(func() { _ = config.Store.Close() })
	c := clustertest.StartWith(t, config)
	nodes := kubernetes.NewForConfigOrDie(c.Admin).CoreV1().Nodes()
	for i := range joined {
		// Their size keeps them from being read as soon as the rest.
		annotations := map[string]string{enrol.KeyAnnotation: fmt.Sprintf("%0100000d", i)}
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i), Annotations: annotations}}
		if _, err := nodes.Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	for range 5 {
		if err := c.Close(); err != nil {
			t.Fatal(err)
		}
		c = clustertest.StartWith(t, config)
		if got := c.Stranded(); got != joined {
			t.Fatalf("got %d, want %d", got, joined)
		}
	}
}
