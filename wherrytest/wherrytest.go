// Package wherrytest runs a Kubernetes cluster inside a Go test, with no download, root or cgo.
//
//	func TestOperator(t *testing.T) {
//		t.Parallel()
//		config := wherrytest.Start(t, wherrytest.CRDs("config/crd/bases"))
//		// Hand config to client-go or controller-runtime.
//	}
//
// The cluster has an API server with RBAC and admission, the scheduler and the controllers: namespaces are
// deleted, garbage is collected, and workloads roll out. Its nodes are simulated. Their pods report what real
// ones would, and no container runs; see [Behavior].
//
// The package changes no setting of the process. Kubernetes' libraries write some lines to klog as a
// cluster starts and stops, and the test decides where those go.
package wherrytest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/simnode"
)

// patience bounds a start, and a diagnosis, on a machine that is far too busy.
const patience = 2 * time.Minute

// Start runs a cluster of the test's own, in memory, and returns the configuration of its administrator.
// The cluster stops when the test and its subtests have ended, after the cleanups that were registered later.
// If the test has failed by then, what `wherry why` finds in the cluster goes into its log.
//
// Start ends the test with t.Fatal if the cluster cannot start. Any number may run at once.
func Start(t testing.TB, options ...Option) *rest.Config {
	t.Helper()
	chosen := defaults()
	for _, option := range options {
		if option.apply != nil {
			option.apply(&chosen)
		}
	}
	admin, err := start(t, chosen)
	if err != nil {
		t.Fatalf("wherrytest: %v", err)
	}
	return admin
}

// start registers a cleanup for each part as it starts.
func start(t testing.TB, chosen settings) (*rest.Config, error) {
	if err := errors.Join(chosen.mistakes...); err != nil {
		return nil, err
	}
	extensions, err := readExtensions(chosen)
	if err != nil {
		return nil, err
	}
	if err := extensions.serveWebhooks(t, chosen.webhookHandler); err != nil {
		return nil, fmt.Errorf("serving the webhooks: %w", err)
	}
	// Not t.Context(): a cleanup may start a cluster too.
	errorLog := &errorLog{}
	ctx, cancel := context.WithTimeout(klog.NewContext(context.Background(), errorLog.logger()), patience)
	defer cancel()

	config := cluster.Config{}
	config.Settings.Controllers = chosen.controllers
	c, err := cluster.Start(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("starting the cluster: %w", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("wherrytest: the cluster failed: %v", err)
		}
	})
	if chosen.nodes > 0 {
		kubelet := c.InProcess("wherrytest:nodes")
		kubelet.UserAgent = "kubelet"
		stop, err := simnode.Start(ctx, simnode.Config{API: kubelet, Count: chosen.nodes, Behavior: behaviors(t, chosen.behavior)})
		if err != nil {
			return nil, err
		}
		t.Cleanup(stop)
	}
	own := c.InProcess("wherrytest")
	own.UserAgent = "wherrytest"
	api, err := client.New(own)
	if err != nil {
		return nil, err
	}
	if err := extensions.install(ctx, api); err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("wherry why:\n" + diagnose(own) + errorLog.String())
		}
	})
	return rest.CopyConfig(c.Admin), nil
}
