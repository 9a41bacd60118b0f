package workload

import (
	"fmt"

	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// RolloutFailed is a DeploymentConfig whose latest rollout has ended badly, and is not tried again unasked.
type RolloutFailed struct {
	Revision view.Key
	// Cause is empty for a rollout that OpenShift carried out.
	Cause     string
	Cancelled bool
}

func (RolloutFailed) Code() reason.Code { return "RolloutFailed" }

func (r RolloutFailed) Message() string {
	return r.withCause(fmt.Sprintf("replication controller %q has failed progressing", r.Revision.Name))
}

func (r RolloutFailed) Explain() string {
	return r.withCause(fmt.Sprintf("Rollout %s has failed", r.Revision.Name)) + "."
}

func (r RolloutFailed) withCause(text string) string {
	if r.Cause == "" {
		return text
	}
	return text + ": " + r.Cause
}

// HookRunning is a rollout that waits for the pod of a hook, or of a Custom strategy.
type HookRunning struct {
	Stage Stage
	Pod   view.Key
}

func (HookRunning) Code() reason.Code      { return "HookRunning" }
func (r HookRunning) Message() string      { return r.Explain() }
func (r HookRunning) WaitsFor() []view.Key { return []view.Key{r.Pod} }
func (r HookRunning) Explain() string {
	return fmt.Sprintf("The rollout waits for %s to succeed.", r.Stage.Title())
}

// HookRefused means that the API server would not make a hook's pod, or write its tag.
type HookRefused struct {
	Stage    Stage
	Revision view.Key
	Refusal  string
}

func (HookRefused) Code() reason.Code { return "HookRefused" }
func (r HookRefused) Message() string { return r.Refusal }
func (r HookRefused) Explain() string {
	return fmt.Sprintf("The rollout cannot start %s: %s", r.Stage.Title(), r.Refusal)
}

// RevisionRefused means that the API server would not make a DeploymentConfig's ReplicationController.
type RevisionRefused struct{ Refusal string }

func (RevisionRefused) Code() reason.Code { return "RevisionRefused" }
func (r RevisionRefused) Message() string { return r.Refusal }
func (r RevisionRefused) Explain() string { return r.Refusal }
