package why

import (
	"cmp"

	"github.com/wherry-io/wherry/internal/why/report"
)

// audits find faults that no planner decides on, and that the objects alone show: a port that nothing listens on, say.
// They read s.view in s.namespace, and not s.scope, since they run again for each trial of a fix. Each draft has a code,
// and says what it affects.
var audits = []func(s *scene) []*draft{
	// Storage
	unmountable,
	sharedClaims,
	provisionedAmiss,
	miswrittenClaims,
	severalDefaults,

	// Workloads and placement
	nodesDown,
	namedNodes,
	nodesSkipped,
	daemonPortsClash,
	taintEvictions,
	mistakenUnits,
	namedUnseen,
	nextPodsRefused,
	manifestsOverQuota,
	surgesBlocked,
	deadlinesTooShort,
	updatesHeld,
	peersAwaited,
	selectorsOverlap,
	budgetFaults,
	endlessJobs,
	jobsOutlastDeadline,
	autoscalerFaults,
	triggersMissing,
	hooksMisnamed,

	// Containers
	containerFaults,
	tagFaults,

	// Traffic
	trafficFaults,

	// The API
	auditAPI,
}

func (s *scene) audit() (drafts []*draft) {
	for _, audit := range audits {
		for _, d := range audit(s) {
			d.severity, d.basis = cmp.Or(d.severity, report.Error), cmp.Or(d.basis, report.Recomputed)
			drafts = append(drafts, d)
		}
	}
	return foldIntoWebhooks(drafts)
}
