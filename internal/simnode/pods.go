package simnode

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/wherry-io/wherry/internal/decide/mounts"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// mostRounds bounds the decisions between two looks at the API. A pod that restarts at once takes a few for each container.
const mostRounds = 1000

// podRange is set aside for benchmarks, so no real host has these addresses.
var podRange = netip.MustParsePrefix("198.18.0.0/15")

var errUnanswered = errors.New("the write was not made")

// kubelet looks after the pods of all the nodes.
type kubelet struct {
	nodes    map[string]*corev1.Node
	behavior func(*corev1.Pod) Behavior

	mu     sync.Mutex
	lives  map[view.Key]*life
	lastIP netip.Addr
}

// life is all that is kept of one pod. The loop hands a pod to one goroutine at a time.
type life struct {
	uid     types.UID
	memory  *podlife.Memory
	runtime runtime
	// writing are the steps whose writes have not succeeded, and unsent the events that wait for them.
	writing []podlife.Step
	unsent  []plan.Event
}

func newKubelet(nodes map[string]*corev1.Node, behavior func(*corev1.Pod) Behavior) *kubelet {
	return &kubelet{nodes: nodes, behavior: behavior, lives: map[view.Key]*life{}, lastIP: podRange.Addr()}
}

func (k *kubelet) planner() plan.Planner {
	return plan.Planner{Name: "kubelet", Plan: k.plan, Reads: []plan.Read{
		core.Pod.Read(plan.Itself), core.Node.Read(podsOfReturned), core.Service.Read(nil),
		core.ConfigMap.Read(waitingPods), core.Secret.Read(waitingPods), core.Endpoints.Read(nil), core.PersistentVolume.Read(waitingPods),
		storage.CSIDriver.Read(waitingPods), storage.VolumeAttachment.Read(waitingPods),
		core.PersistentVolumeClaim.Read(func(v view.View, change plan.Change) []view.Key {
			return podsBeside(v, change, func(pod *corev1.Pod) bool { return !podlife.Finished(pod.Status.Phase) })
		}),
	}}
}

// podsOfReturned wakes the pods of a node that has become ready.
func podsOfReturned(v view.View, change plan.Change) (keys []view.Key) {
	old, existed := change.Old.(*corev1.Node)
	if node, exists := change.New.(*corev1.Node); !exists || !nodelife.Ready(node) || existed && nodelife.Ready(old) {
		return nil
	}
	pods, _ := core.Pod.Select(v, core.PodsByNode, change.Key().Name)
	for _, pod := range pods {
		keys = append(keys, core.Pod.KeyOf(pod))
	}
	return keys
}

func waitingPods(v view.View, change plan.Change) []view.Key {
	return podsBeside(v, change, func(pod *corev1.Pod) bool { return !podlife.Finished(pod.Status.Phase) && !core.PodReady(pod) })
}

func podsBeside(v view.View, change plan.Change, wanted func(*corev1.Pod) bool) (keys []view.Key) {
	pods, _ := core.Pod.List(v, change.Key().Namespace)
	for _, pod := range pods {
		if wanted(pod) {
			keys = append(keys, core.Pod.KeyOf(pod))
		}
	}
	return keys
}

// lifeOf returns nil, and forgets what it had, if pod is nil or on no node of ours.
func (k *kubelet) lifeOf(key view.Key, pod *corev1.Pod) *life {
	k.mu.Lock()
	defer k.mu.Unlock()
	if pod == nil || k.nodes[pod.Spec.NodeName] == nil {
		delete(k.lives, key)
		return nil
	}
	if l := k.lives[key]; l == nil || l.uid != pod.UID {
		if k.lastIP = k.lastIP.Next(); !podRange.Contains(k.lastIP) {
			k.lastIP = podRange.Addr().Next()
		}
		k.lives[key] = &life{uid: pod.UID, memory: podlife.NewMemory(), runtime: runtime{ip: k.lastIP.String()}}
	}
	return k.lives[key]
}

// plan takes every step that needs no write, so that the API hears only where the pod has come to rest.
func (k *kubelet) plan(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	pod, _ := core.Pod.Get(v, key.Namespace, key.Name)
	l := k.lifeOf(key, pod)
	if l == nil {
		return p
	}
	// A node that a test has marked as not ready, or deleted, is lost, and says nothing.
	if stored, _ := core.Node.Get(v, "", pod.Spec.NodeName); stored == nil || !nodelife.Ready(stored) {
		return p
	}
	for _, step := range slices.Clone(l.writing) {
		l.ended(pod, step, podlife.Outcome{Err: errUnanswered}, now)
	}
	node, behavior := k.nodes[pod.Spec.NodeName], k.behavior(pod)
	situation := podlife.Situation{View: v, Pod: behavior.probed(pod), Host: podlife.Host{
		IP: node.Status.Addresses[0].Address, Runtime: runtimeName, Allocatable: node.Status.Allocatable, BoundsPods: true,
	}}
	for range mostRounds {
		l.runtime.play(pod, behavior, now)
		situation.Shown = l.runtime.Shown
		decision := podlife.Decide(situation, l.memory, now)
		local := slices.DeleteFunc(slices.Clone(decision.Actions), writes)
		if len(local) > 0 {
			decision.Actions = local
		}
		l.unsent = append(l.unsent, l.memory.Began(pod, decision, now)...)
		if len(local) == 0 {
			return l.tell(pod, decision, now)
		}
		for _, action := range local {
			l.ended(pod, action.Step, l.runtime.perform(pod, behavior, action, now), now)
		}
	}
	p.AgainAt(now.Add(time.Second))
	return p
}

func writes(action podlife.Action) bool {
	return action.Verb == podlife.Report || action.Verb == podlife.Delete || action.Verb == podlife.Expand
}

func (l *life) ended(pod *corev1.Pod, step podlife.Step, outcome podlife.Outcome, now time.Time) {
	l.writing = slices.DeleteFunc(l.writing, func(other podlife.Step) bool { return other == step })
	l.unsent = append(l.unsent, l.memory.Ended(pod, step, outcome, now)...)
}

// tell makes a plan of a decision whose actions are all writes.
func (l *life) tell(pod *corev1.Pod, decision podlife.Decision, now time.Time) (p plan.Plan) {
	p.AgainAt(decision.Again)
	for _, action := range decision.Actions {
		write := action.Write
		switch action.Verb {
		case podlife.Report:
			// The decision was made on a copy with other probes.
			reported := *pod
			reported.Status = decision.Status
			write = core.Pod.UpdateStatus(&reported)
		case podlife.Expand:
			write = core.PersistentVolumeClaim.UpdateStatus(mounts.Expanded(action.Source.Claim, *action.Source.Volume.Spec.Capacity.Storage()))
		}
		l.writing = append(l.writing, action.Step)
		p.Write(write.Followed(func(_ view.Object, err error) plan.Plan {
			if err != nil {
				return plan.Plan{}
			}
			l.ended(pod, action.Step, podlife.Outcome{}, now)
			return plan.Plan{Wake: []view.Key{core.Pod.KeyOf(pod)}}
		}))
	}
	if len(p.Writes) == 0 {
		p.Events, l.unsent = l.unsent, nil
	}
	return p
}
