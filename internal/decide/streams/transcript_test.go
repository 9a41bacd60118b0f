package streams_test

import (
	"testing"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

func planners() []plan.Planner {
	return []plan.Planner{streams.Tags(), streams.Addresses(), streams.Collector()}
}

func TestScenarios(t *testing.T) { transcript.Run(t, planners) }
