//go:build linux

package agent

import (
	"cmp"
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/loop"
	"github.com/wherry-io/wherry/internal/plan"
)

// mark gives the Node the labels and taints of the settings. It comes before the Node is said to be ready,
// so that no pod slips in ahead of a taint.
func (a *agent) mark(ctx context.Context) error {
	stored, _ := core.Node.Get(a.Source, "", a.Name)
	if stored == nil {
		return nil
	}
	rights := marks.Rights{Label: enrol.MayLabelItself}
	if a.Marker != nil {
		rights = marks.Rights{Label: func(string) bool { return true }, Taints: true}
	}
	node := stored.DeepCopy()
	withheld := marks.Apply(node, a.terms.Load().marks, rights)
	if equality.Semantic.DeepEqual(node, stored) {
		return nil
	}
	if err := loop.Carry(ctx, cmp.Or(a.Marker, a.Client), a.Source, plan.Plan{Writes: []plan.Write{core.Node.Update(node)}}).Err; err != nil {
		return err
	}
	if len(withheld) > 0 {
		message := "A node that has joined may not change its own " + strings.Join(withheld, ", ") + ": use kubectl label or kubectl taint"
		klog.FromContext(ctx).Info(message)
		a.tell(config.Notice{Reason: "ConfigNotPermitted", Message: message, Warning: true})
	}
	return nil
}

// markNew gives a Node that is about to be made what a node may bring along. mark does the rest.
func (a *agent) markNew(node *corev1.Node) {
	marks.Apply(node, a.terms.Load().marks, marks.Rights{Label: enrol.MayLabelItself, Taints: true})
	delete(node.Annotations, marks.Annotation)
}
