package simnode

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/provision"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/version"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	runtimeName = "simulated"
	zones       = 3
	// heartbeatPeriod is well within the silence that the node controller allows.
	heartbeatPeriod = 20 * time.Second
)

// newNode is the same on every machine. It names no agent's port, so the API server never dials its address.
func newNode(number int) *corev1.Node {
	name := fmt.Sprint("node-", number)
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("256"), corev1.ResourceMemory: resource.MustParse("1Ti"),
		corev1.ResourceEphemeralStorage: resource.MustParse("16Ti"), corev1.ResourcePods: resource.MustParse("1000"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
			corev1.LabelTopologyZone: fmt.Sprint("zone-", (number-1)%zones+1),
		}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, Conditions: healthy(time.Now()),
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", number)}, {Type: corev1.NodeHostName, Address: name}},
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: version.Kubernetes, OperatingSystem: "linux", Architecture: "amd64", ContainerRuntimeVersion: runtimeName + "://" + version.Wherry,
			},
		},
	}
}

func healthy(now time.Time) []corev1.NodeCondition {
	conditions := []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure"},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID"},
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"},
	}
	for i := range conditions {
		conditions[i].LastHeartbeatTime, conditions[i].LastTransitionTime = metav1.NewTime(now), metav1.NewTime(now)
	}
	return conditions
}

// heartbeats keeps the nodes from seeming silent, and leaves the conditions as a test has set them.
func heartbeats(nodes map[string]*corev1.Node) plan.Planner {
	return plan.Planner{Name: "kubelet", Reads: []plan.Read{core.Node.Read(plan.Itself)}, Plan: func(v view.View, key view.Key, now time.Time) (p plan.Plan) {
		node, presence := core.Node.Get(v, "", key.Name)
		if presence != view.Found || nodes[key.Name] == nil {
			return p
		}
		i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		if i < 0 {
			return p
		}
		next := node.DeepCopy()
		ready := &next.Status.Conditions[i]
		switch silence := now.Sub(ready.LastHeartbeatTime.Time); {
		case ready.Reason == "NodeStatusUnknown" && !ready.LastHeartbeatTime.IsZero() && silence >= 2*heartbeatPeriod:
			// The process has stood still, as under a debugger.
			next.Status.Conditions = healthy(now)
		case silence >= heartbeatPeriod:
			ready.LastHeartbeatTime = metav1.NewTime(now)
		default:
			p.AgainAt(ready.LastHeartbeatTime.Add(heartbeatPeriod))
			return p
		}
		p.Write(core.Node.UpdateStatus(next))
		return p
	}}
}

// provisioner makes the PersistentVolumes of one node, with no disk behind them.
func provisioner(node string) plan.Planner {
	return plan.Planner{Name: storage.LocalDriver, Reads: provision.Reads(), Plan: func(v view.View, key view.Key, now time.Time) plan.Plan {
		return provision.Decide(v, node, key.Name, now).Then(provision.Made{}, nil)
	}}
}
