package cluster_test

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/goleak"
	"k8s.io/client-go/kubernetes"

	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/cluster/clustertest"
	"github.com/wherry-io/wherry/internal/member"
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
