package enrol

import (
	"fmt"
	"time"

	"github.com/wherry-io/wherry/internal/reason"
)

const makeAnother = "make a new one on a server with `wherry token create`"

// TokenUnknown is a token that the cluster does not hold.
type TokenUnknown struct{ ID string }

func (TokenUnknown) Code() reason.Code { return "TokenUnknown" }
func (r TokenUnknown) Explain() string { return r.Message() + "." }
func (r TokenUnknown) Message() string {
	return fmt.Sprintf("the token %s is unknown to this cluster, so it was revoked or is mistyped: %s", r.ID, makeAnother)
}

// TokenWrong is a token with a known ID and another secret.
type TokenWrong struct{ ID string }

func (TokenWrong) Code() reason.Code { return "TokenWrong" }
func (r TokenWrong) Explain() string { return r.Message() + "." }
func (r TokenWrong) Message() string {
	return fmt.Sprintf("the token %s is wrong, as its secret part does not match: copy it again, or %s", r.ID, makeAnother)
}

type TokenExpired struct {
	ID string
	At time.Time
}

func (TokenExpired) Code() reason.Code { return "TokenExpired" }
func (r TokenExpired) Explain() string { return r.Message() + "." }
func (r TokenExpired) Message() string {
	return fmt.Sprintf("the token %s expired at %s: %s", r.ID, r.At.UTC().Format(time.RFC3339), makeAnother)
}

// NameTaken is a join as a node that exists, whose Secrets the machine would get.
type NameTaken struct{ Node string }

func (NameTaken) Code() reason.Code { return "NodeNameTaken" }
func (r NameTaken) Explain() string { return r.Message() + "." }
func (r NameTaken) Message() string {
	return fmt.Sprintf("the cluster already has a node named %s: choose another name with --node-name, or, if that machine is gone, run `kubectl delete node %[1]s` first", r.Node)
}

// LabelReserved is a label that a machine cannot give itself.
type LabelReserved struct{ Label, Value string }

func (LabelReserved) Code() reason.Code { return "NodeLabelReserved" }
func (r LabelReserved) Explain() string { return r.Message() + "." }
func (r LabelReserved) Message() string {
	return fmt.Sprintf("a machine may not give itself the label %s: put it in the token, with `wherry token create --label %[1]s=%s`", r.Label, r.Value)
}

// LabelFixed is a label to which the token gives another value.
type LabelFixed struct{ Label, Value string }

func (LabelFixed) Code() reason.Code { return "NodeLabelFixed" }
func (r LabelFixed) Explain() string { return r.Message() + "." }
func (r LabelFixed) Message() string {
	return fmt.Sprintf("the token sets the label %s to %q: leave that label out", r.Label, r.Value)
}

// Removed is a key that no Node is bound to. It does not tell a stranger whether the name is in use.
type Removed struct{ Node string }

func (Removed) Code() reason.Code { return "NodeRemoved" }
func (r Removed) Explain() string { return r.Message() + "." }
func (r Removed) Message() string {
	return fmt.Sprintf("the node %s was deleted from the cluster, which revoked its identity", r.Node)
}
