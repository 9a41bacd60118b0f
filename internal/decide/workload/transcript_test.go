package workload_test

import (
	"testing"

	"github.com/wherry-io/wherry/internal/decide/disrupt"
	"github.com/wherry-io/wherry/internal/decide/gc"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func planners() []plan.Planner {
	return []plan.Planner{
		workload.Deployments(), workload.ReplicaSets(), workload.ReplicationControllers(), workload.StatefulSets(),
		workload.DaemonSets(), workload.Jobs(), workload.FinishedJobs(), workload.CronJobs(), gc.Planner(),
		workload.DeploymentConfigs(), disrupt.Budgets(),
	}
}

func TestScenarios(t *testing.T) { transcript.Run(t, planners) }
