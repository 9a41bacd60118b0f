// Package why finds what keeps workloads from running. It holds no rule of its own about placement,
// binding, rollouts or a pod's inputs: it runs the planners on a copy of the world and words their reasons.
package why

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/admissionregistration"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/apiregistration"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/autoscaling"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/node"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/policy"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/kinds/scheduling"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// Kinds are those that a source should read.
var Kinds = []kind.Kind{
	core.Namespace, core.Node, core.Pod, core.ConfigMap, core.Secret, core.Event, core.PersistentVolumeClaim,
	core.Service, core.Endpoints, discovery.EndpointSlice, networking.Ingress, networking.IngressClass, networking.NetworkPolicy, openshift.Route,
	policy.PodDisruptionBudget, autoscaling.HorizontalPodAutoscaler,
	rbac.Role, rbac.ClusterRole, rbac.RoleBinding, rbac.ClusterRoleBinding,
	admissionregistration.ValidatingWebhookConfiguration, admissionregistration.MutatingWebhookConfiguration, apiregistration.APIService,
	admissionregistration.ValidatingAdmissionPolicy, admissionregistration.ValidatingAdmissionPolicyBinding, apiextensions.Definition,
	apps.Deployment, apps.ReplicaSet, core.ReplicationController, apps.StatefulSet, apps.DaemonSet, apps.ControllerRevision,
	batch.CronJob, batch.Job,
	openshift.DeploymentConfig, openshift.ImageStream,
	core.ServiceAccount, core.LimitRange, core.ResourceQuota, scheduling.PriorityClass, node.RuntimeClass,
	openshift.Constraints,
	core.PersistentVolume, storage.StorageClass, storage.CSIDriver, storage.CSINode, storage.CSIStorageCapacity, storage.VolumeAttachment,
}

// Question is what the user asks.
type Question struct {
	// Namespace is empty for all.
	Namespace string
	// Target is TYPE/NAME, or empty for everything.
	Target string
	// Kubectl starts the commands of fixes.
	Kubectl fix.Kubectl
	// Untried spares the trials, so that no fix is verified.
	Untried bool
}

// Ask answers a question about a world, which it does not change. It fails when the question names nothing there.
func Ask(w *world.World, q Question) (report.Report, error) {
	s, err := newScene(w, w.Objects, q)
	if err != nil {
		return report.Report{}, err
	}
	if s.scope, err = s.resolve(q); err != nil {
		return report.Report{}, err
	}
	all, drafts := s.examine()
	if w.Before != nil && q.Target == "" {
		drafts = s.news(drafts, q)
	}
	slices.SortStableFunc(drafts, func(a, b *draft) int {
		return cmp.Or(cmp.Compare(a.severity.Rank(), b.severity.Rank()), cmp.Compare(a.basis.Rank(), b.basis.Rank()),
			cmp.Compare(len(b.affects), len(a.affects)))
	})

	answer := report.Report{Checked: s.scope.describe(w), Starting: s.starting(drafts)}
	trials := &trials{scene: s, before: all, left: trialBudget(w, q), diffsLeft: 100, after: map[string][]*draft{}}
	for _, d := range drafts {
		answer.Findings = append(answer.Findings, s.finding(d, trials.choose(d)))
	}
	return answer, nil
}

// examine returns all that can be recomputed, and every finding in the scope.
func (s *scene) examine() (recomputed, drafts []*draft) {
	recomputed = s.recompute()
	drafts = slices.DeleteFunc(slices.Clone(recomputed), func(d *draft) bool { return !s.scope.concerns(d) })
	for _, check := range checks {
		drafts = append(drafts, merge(check(s, drafts))...)
	}
	return recomputed, withoutWebhookSymptoms(drafts)
}

// news leaves out what the cluster has without the files that are laid over it, unless it is about an object of theirs.
func (s *scene) news(drafts []*draft, q Question) []*draft {
	before, err := newScene(s.world.Before, s.world.Before.Objects, q)
	if err != nil {
		return drafts
	}
	before.scope = s.scope
	had := map[identity]report.Severity{}
	_, earlier := before.examine()
	for _, d := range earlier {
		had[d.identity()] = d.severity
	}
	laid := func(key view.Key) bool { return s.world.Locate(key, nil).File != "" }
	return slices.DeleteFunc(drafts, func(d *draft) bool {
		// What is missing only because it is refused has that as its finding.
		if _, presence := s.world.Objects.Get(d.root); presence != view.Found && laid(d.root) {
			return true
		}
		return had[d.identity()] == d.severity && d.code != reason.Unseen{}.Code() && !laid(d.cause.key) && !slices.ContainsFunc(d.affects, laid)
	})
}

func (s *scene) finding(d *draft, chosen report.Fix) report.Finding {
	f := report.Finding{
		Code: d.code, Severity: d.severity, Basis: d.basis, Summary: d.summary, Evidence: d.evidence, Fix: chosen,
		Cause: report.Cause{Object: object(d.cause.key), Field: d.cause.path.String(), File: d.cause.at.File, Line: d.cause.at.Line},
	}
	if f.Chain = s.chain(d); d.cause.at.File == "" {
		at := s.world.Locate(d.cause.key, d.cause.path)
		f.Cause.File, f.Cause.Line = at.File, at.Line
	}
	for _, key := range d.affects {
		f.Affects = append(f.Affects, object(key))
	}
	// Pods that only the simulation made have no name worth giving.
	var names []string
	for _, key := range d.pods {
		if _, presence := s.world.Objects.Get(key); presence == view.Found && key != d.cause.key {
			names = append(names, key.Name)
		}
	}
	if len(names) > 0 {
		f.Evidence = append(slices.Clip(f.Evidence), fmt.Sprintf("This concerns %s: %s.", report.Count(len(names), "pod"), report.Some(names)))
	}
	return f
}

func object(key view.Key) report.Object {
	return report.Object{Kind: key.Kind.Kind, Namespace: key.Namespace, Name: key.Name}
}
