// Package simnode plays nodes that run nothing. Their pods live by the decisions that a real node makes,
// over a runtime that is only a few lists.
package simnode

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// MostNodes is how many have an address in 192.0.2.0/24.
const MostNodes = 250

// Config describes the nodes.
type Config struct {
	// API may do anything.
	API *rest.Config
	// Count is at most MostNodes.
	Count int
	// Behavior is asked what a pod does, whenever the pod is looked at.
	Behavior func(*corev1.Pod) Behavior
}

// Start returns once the nodes take pods. ctx bounds only the start.
func Start(ctx context.Context, config Config) (stop func(), _ error) {
	api, err := client.New(config.API)
	if err != nil {
		return nil, err
	}
	source := live.New(api)
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	stop = func() {
		cancel()
		loops.Wait()
		source.Close()
	}

	nodes := map[string]*corev1.Node{}
	writes := []plan.Write{storage.StorageClass.Create(defaultClass())}
	planners := []plan.Planner{heartbeats(nodes), newKubelet(nodes, config.Behavior).planner()}
	for i := range config.Count {
		node := newNode(i + 1)
		nodes[node.Name] = node
		writes = append(writes, core.Node.Create(node.DeepCopy()))
		planners = append(planners, provisioner(node.Name))
	}
	for _, planner := range planners {
		l := loop.New(planner, source, api)
		loops.Go(func() { l.Run(running) })
	}
	if err = loop.Carry(ctx, api, source, plan.Plan{Writes: writes}).Err; err == nil {
		err = source.Until(ctx, func(v view.View) bool { return untainted(v, config.Count) })
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("registering the simulated nodes: %w", err)
	}
	return stop, nil
}

func untainted(v view.View, count int) bool {
	nodes, _ := core.Node.List(v, "")
	for _, node := range nodes {
		if nodelife.TaintedUnready(node) {
			return false
		}
	}
	return len(nodes) == count
}

func defaultClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: storage.LocalClass, Annotations: map[string]string{storage.DefaultAnnotation: "true"}},
		Provisioner: storage.LocalDriver, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
	}
}
