package simnode

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

func TestHeartbeats(t *testing.T) {
	for name, c := range map[string]struct {
		status         corev1.ConditionStatus
		reason         string
		after          time.Duration
		written, ready bool
	}{
		"a fresh node is left alone":               {corev1.ConditionTrue, "KubeletReady", time.Second, false, true},
		"a node reports in time":                   {corev1.ConditionTrue, "KubeletReady", heartbeatPeriod, true, true},
		"a node that a test has lost stays lost":   {corev1.ConditionUnknown, "NodeStatusUnknown", heartbeatPeriod, true, false},
		"a node returns after the process's pause": {corev1.ConditionUnknown, "NodeStatusUnknown", time.Minute, true, true},
	} {
		node, objects := newNode(1), &view.Memory{}
		ready := &node.Status.Conditions[len(node.Status.Conditions)-1]
		ready.Status, ready.Reason = c.status, c.reason
		objects.Put(core.Node.Resource().Kind, node)
		p := heartbeats(map[string]*corev1.Node{node.Name: node}).Plan(objects, core.Node.KeyOf(node), ready.LastHeartbeatTime.Add(c.after))
		written := len(p.Writes) > 0
		if written {
			node = p.Writes[0].Object.(*corev1.Node)
		}
		if written != c.written || nodelife.Ready(node) != c.ready || !written && p.Again.IsZero() {
			t.Errorf("%s: got the plan %+v", name, p)
		}
	}
}
