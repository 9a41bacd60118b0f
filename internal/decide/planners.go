// Package decide is the one list of the planners that run as controllers.
package decide

import (
	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/attach"
	"github.com/wherry-io/wherry/internal/decide/autoscale"
	"github.com/wherry-io/wherry/internal/decide/bind"
	"github.com/wherry-io/wherry/internal/decide/disrupt"
	"github.com/wherry-io/wherry/internal/decide/endpoints"
	"github.com/wherry-io/wherry/internal/decide/gc"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/decide/namespaces"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/decide/protect"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/plan"
)

// Planners returns the planners that decide from the view alone.
func Planners() []plan.Planner {
	return []plan.Planner{
		accounts.Planner(),
		workload.Deployments(),
		workload.ReplicaSets(),
		workload.ReplicationControllers(),
		workload.StatefulSets(),
		workload.DaemonSets(),
		workload.Jobs(),
		workload.FinishedJobs(),
		workload.CronJobs(),
		workload.DeploymentConfigs(),
		triggers.Annotations(),
		endpoints.Endpoints(),
		endpoints.Slices(),
		endpoints.Mirror(),
		disrupt.Budgets(),
		gc.Planner(),
		namespaces.Planner(),
		mesh.Ranges(),
		quota.Planner(),
		bind.Planner(),
		bind.Ephemeral(),
		attach.Planner(),
		protect.Claims(),
		protect.Volumes(),
		protect.AttributeClasses(),
		streams.Tags(),
	}
}

// Observers returns the planners that also go by what they have seen over time, and so say nothing true of a snapshot.
func Observers() []plan.Planner {
	return []plan.Planner{
		nodelife.Health(),
		nodelife.TaintEviction(),
		nodelife.PodCollection(nodelife.KeptFinished),
		autoscale.Planner(),
		streams.Imports(),
		streams.Addresses(),
		streams.Collector(),
	}
}
