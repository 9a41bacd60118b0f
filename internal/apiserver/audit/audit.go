// Package audit records requests in a file, as an audit Policy asks, and keeps credentials out of it.
package audit

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	auditlog "k8s.io/apiserver/plugin/pkg/audit/log"

	"github.com/wherry-io/wherry/internal/config"
)

// Log is both what the API server asks about a request and where it sends the events.
type Log struct {
	audit.Backend
	policy audit.PolicyRuleEvaluator
	file   *rotatingFile
}

// Open reads a policy and opens the log. Close it.
func Open(policyFile, logFile string) (*Log, error) {
	rules, err := readPolicy(policyFile)
	if err != nil {
		return nil, fmt.Errorf("apiServer.auditPolicyFile %s: %w", policyFile, err)
	}
	file, err := openRotating(logFile, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("apiServer.auditLog: %w", err)
	}
	backend := auditlog.NewBackend(file, auditlog.FormatJson, auditv1.SchemeGroupVersion)
	return &Log{Backend: backend, policy: policy.NewPolicyRuleEvaluator(rules), file: file}, nil
}

// Check reads a policy, unless policyFile is empty, and opens no log.
func Check(policyFile string) error {
	if policyFile == "" {
		return nil
	}
	if _, err := readPolicy(policyFile); err != nil {
		return fmt.Errorf("apiServer.auditPolicyFile %s: %w", policyFile, err)
	}
	return nil
}

func (l *Log) Close() { l.file.close() }

func readPolicy(path string) (*auditapi.Policy, error) {
	document, err := config.ReadDocument(path)
	if err != nil {
		return nil, err
	}
	// The library only warns of a misspelt field, which leaves a rule matching more than was meant.
	strict := serializer.NewCodecFactory(audit.Scheme, serializer.EnableStrict).UniversalDeserializer()
	decoded, _, err := strict.Decode(document, nil, nil)
	_, isPolicy := decoded.(*auditv1.Policy)
	switch {
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !isPolicy:
		return nil, fmt.Errorf(`it must say "apiVersion: %s" and "kind: Policy"`, auditv1.SchemeGroupVersion)
	case err != nil:
		return nil, err
	}
	return policy.LoadPolicyFromBytes(document)
}

type endpoint struct{ group, resource, subresource string }

// confidential are the endpoints whose bodies hold credentials.
var confidential = []endpoint{
	{"", "secrets", ""},
	{"", "serviceaccounts", "token"},
	{"authentication.k8s.io", "tokenreviews", ""},
}

// EvaluatePolicyRule follows the policy, but never so far as to record a confidential body.
func (l *Log) EvaluatePolicyRule(request authorizer.Attributes) audit.RequestAuditConfig {
	asked := l.policy.EvaluatePolicyRule(request)
	if auditapi.LevelMetadata.Less(asked.Level) &&
		slices.Contains(confidential, endpoint{request.GetAPIGroup(), request.GetResource(), request.GetSubresource()}) {
		asked.Level = auditapi.LevelMetadata
	}
	return asked
}

// ProcessEvents never fails a request: on a full disk, someone must still be able to get in and
// make room. The backend logs and counts what it could not write.
func (l *Log) ProcessEvents(events ...*auditapi.Event) bool {
	for _, event := range events {
		l.Backend.ProcessEvents(withoutQuotedBody(event))
	}
	return true
}

// withoutQuotedBody drops the words of a refusal, which may quote the whole confidential object.
func withoutQuotedBody(event *auditapi.Event) *auditapi.Event {
	to := event.ObjectRef
	if to == nil || event.ResponseStatus == nil || !slices.Contains(confidential, endpoint{to.APIGroup, to.Resource, to.Subresource}) {
		return event
	}
	redacted, status := *event, *event.ResponseStatus
	status.Message, status.Details = "", nil
	redacted.ResponseStatus = &status
	return &redacted
}
