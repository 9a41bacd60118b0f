package why

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/accounts"
	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/simulate"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// refusal is a pod that admission did not let in.
type refusal struct {
	pod     *corev1.Pod
	reasons []reason.Reason
}

// admitManifests takes the pods that were never applied through admission, and leaves out those that it refuses.
func (s *scene) admitManifests(start *view.Memory) {
	if s.world.Files == nil && s.world.Laid == nil {
		return
	}
	pods, _ := core.Pod.List(start, "")
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !s.world.Unapplied(core.Pod.KeyOf(pod)) })
	for _, pod := range pods {
		start.Remove(core.Pod.KeyOf(pod))
		// A new namespace gets its default account in a moment.
		if _, presence := core.ServiceAccount.Get(start, pod.Namespace, accounts.Default); presence == view.Absent {
			start.Put(core.ServiceAccount.Resource().Kind, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: accounts.Default}})
		}
	}
	for _, pod := range pods {
		if reasons := s.refusalsOf(start, pod); len(reasons) > 0 {
			s.refusals[core.Pod.KeyOf(pod)] = refusal{pod, reasons}
		} else {
			start.Put(core.Pod.Resource().Kind, mutatedByAdmission(start, pod))
		}
	}
}

// settle runs the planners with admission. As in a cluster they try again after a refusal, since a rollout may have freed quota.
func (s *scene) settle() error {
	var admitted, refused bool
	s.cluster.BuiltInAdmission = true
	notePreemption := s.notePreemptions()
	s.cluster.Observe = func(record simulate.Record) {
		notePreemption(record)
		s.noteCreation(record)
		if record.Write == nil || record.Write.Verb != plan.Create {
			return
		}
		pod, isPod := record.Write.Object.(*corev1.Pod)
		if !isPod {
			return
		}
		controller, controlled := controllerOf(pod)
		if !controlled {
			controller = core.Pod.KeyOf(pod)
		}
		err, _ := errors.AsType[simulate.Refusal](record.Err)
		if apierrors.IsInvalid(record.Err) {
			err.Reasons = limitsBelowRequests(mutatedByAdmission(s.cluster.View(), pod))
		}
		if len(err.Reasons) > 0 {
			s.refusals[controller], s.everRefused[controller], refused = refusal{pod, err.Reasons}, true, true
		} else if record.Err == nil {
			delete(s.refusals, controller)
			admitted = true
		}
	}
	for tries := 0; ; tries++ {
		admitted, refused = false, false
		if err := s.cluster.Settle(); err != nil || !refused || !admitted && tries > 0 {
			return err
		}
		s.cluster.Advance(0)
	}
}

// refusalsOf takes a new pod through admission and validation.
func (s *scene) refusalsOf(v view.View, pod *corev1.Pod) []reason.Reason {
	pod = mutatedByAdmission(v, pod)
	if crossed := limitsBelowRequests(pod); len(crossed) > 0 {
		return crossed
	}
	refused, _ := errors.AsType[simulate.Refusal](simulate.Review(v, core.Pod.Resource(), pod, s.now))
	return refused.Reasons
}

// refusedByRules words the refusals that the simulation ended with.
func (s *scene) refusedByRules() (drafts []*draft) {
	for _, key := range slices.SortedFunc(maps.Keys(s.refusals), view.Key.Compare) {
		if s.namespace != "" && key.Namespace != s.namespace {
			continue
		}
		// A controller that wants no more pods is held up by nothing, and one that a rollout is leaving is of no account.
		if key.Kind != core.Pod.Resource().Kind && (len(s.cluster.Reasons(key)) == 0 || s.superseded(s.refusals[key].pod)) {
			continue
		}
		drafts = append(drafts, s.wordRefusal(s.refusals[key]))
	}
	return drafts
}

// nextPodsRefused tries the workloads for which the simulation made no pod: they have all they want, or no node, or are not due.
func nextPodsRefused(s *scene) (drafts []*draft) {
	tried := map[view.Key]bool{}
	for _, r := range s.refusals {
		if !s.superseded(r.pod) {
			tried[s.workload(r.pod)] = true
		}
	}
	for _, h := range s.herds() {
		if h.kind == nil || tried[h.key] || s.idle(h) {
			continue
		}
		pod, live := h.unadmitted(), h.live()
		if r := s.laterOrdinalRefused(h); r != nil {
			drafts = append(drafts, s.wordRefusal(refusal{pod, r}))
			continue
		}
		reasons := s.refusalsOf(s.view, pod)
		if len(reasons) == 0 {
			continue
		}
		exceeded, overQuota := reasons[0].(quota.Exceeded)
		if overQuota && (len(live) > 0 || !neverFits(exceeded)) {
			continue
		}
		// A webhook may mend what the template lacks; then the pods that exist pass.
		alike := func(r reason.Reason) bool { return r.Code() == reasons[0].Code() }
		if len(live) > 0 && !slices.ContainsFunc(s.refusalsOf(s.view, live[0]), alike) {
			continue
		}
		d := s.wordRefusal(refusal{pod, reasons})
		if len(live) > 0 {
			d.severity, d.evidence = report.Warning, append(d.evidence, "The pods that it has were let in earlier, and none of them can be replaced.")
		}
		drafts = append(drafts, d)
	}
	return drafts
}

// laterOrdinalRefused counts an ordered StatefulSet against its quota where no node is known, so that only its first pod is made.
func (s *scene) laterOrdinalRefused(h *herd) []reason.Reason {
	quotas, _ := core.ResourceQuota.List(s.view, h.key.Namespace)
	if h.key.Kind != apps.StatefulSet.Resource().Kind || len(quotas) == 0 || len(s.placed().Nodes()) > 0 || !s.onlyInFiles(h.key) {
		return nil
	}
	grown := s.cluster.Snapshot()
	for ordinal := len(h.live()); ordinal < int(h.replicas()); ordinal++ {
		if reasons := s.refusalsOf(grown, h.unadmitted()); len(reasons) > 0 {
			return reasons
		}
		pod := h.next.DeepCopy()
		pod.Name = pod.GenerateName + strconv.Itoa(ordinal)
		grown.Put(core.Pod.Resource().Kind, pod)
	}
	return nil
}

// idle reports whether a workload is not to make pods as things stand.
func (s *scene) idle(h *herd) bool {
	reasons := s.cluster.Reasons(h.key)
	_, suspended := reason.Find[workload.Suspended](reasons)
	_, elsewhere := reason.Find[workload.ManagedElsewhere](reasons)
	leftOut, leavesOut := reason.Find[workload.NodesLeftOut](reasons)
	return suspended || elsewhere || leavesOut && leftOut.Eligible == 0 || h.scalable() && h.replicas() == 0
}

func (s *scene) wordRefusal(refused refusal) *draft {
	owner, pod := s.workload(refused.pod), mutatedByAdmission(s.view, refused.pod)
	d := &draft{
		code: workload.PodsRefused{}.Code(), severity: report.Error, basis: report.Recomputed, affects: []view.Key{owner}, cause: site{key: owner},
		summary: "The API server refuses " + podsOfWorkload(owner) + ".",
	}
	for _, given := range refused.reasons {
		d.evidence = append(d.evidence, given.Explain())
	}
	d.evidence = slices.Compact(d.evidence)
	switch r := refused.reasons[0].(type) {
	case admit.Missing:
		d = s.namesMissing(pod, r.Key, "does not exist")
	case limitBelowRequest:
		s.defaultBelowRequest(d, pod, r)
	case admit.OutOfRange:
		s.outOfRange(d, pod, r)
	case admit.SecurityViolated:
		s.securityViolated(d, pod, r)
	case constrain.Denied:
		s.constraintDenied(d, refused.pod, r)
	case constrain.RangeUnusable:
		d.cause, d.advice = site{key: core.Namespace.Key("", r.Namespace), path: world.Path{"metadata", "annotations", r.Annotation}}, "Remove the annotation, and the project gets a new range."
	case quota.Exceeded:
		s.quotaExceeded(d, pod, r)
	case quota.Unsized:
		s.quotaUnsized(d, pod, r)
	case admit.Disallowed:
		d.cause, d.advice = s.blame(pod, world.ParsePath(r.Field)), "Change or remove that field."
		if r.Field != "spec.nodeSelector" {
			d.remedies = func() []remedy { return s.unset(d.cause, "Leave the field to admission.") }
		}
	case admit.SelectorConflicts:
		d.cause, d.advice = s.blame(refused.pod, world.Path{"spec", "nodeSelector", r.Label}), "Remove that selector, or use another namespace."
		d.remedies = func() []remedy { return s.unset(d.cause, "If the namespace's nodes will do, remove the selector.") }
	case admit.TolerationForbidden:
		d.cause, d.advice = s.blame(pod, world.Path{"spec", "tolerations"}), "Remove that toleration, or add it to the namespace's whitelist."
	case admit.AnnotationInvalid:
		d.cause, d.advice = site{key: core.Namespace.Key("", r.Namespace), path: world.Path{"metadata", "annotations", r.Annotation}}, "Correct the annotation."
	}
	return s.withNudge(d, owner)
}

// podsOfWorkload reads "the pods of Deployment web", or "Pod web".
func podsOfWorkload(key view.Key) string {
	if key.Kind == core.Pod.Resource().Kind {
		return named(key)
	}
	return "the pods of " + named(key)
}

// unset offers to remove a field.
func (s *scene) unset(at site, summary string) []remedy {
	if _, exists := s.written(at); !exists {
		return nil
	}
	return []remedy{offer(summary)(s.editor.Patch(at.key, fix.Remove(at.path)))}
}

// recounted reports whether a refusal that was seen is a quota's, which the simulation has counted again to the end of the rollout.
func (s *scene) recounted(refusal string) bool {
	_, complete := core.ResourceQuota.List(s.view, s.namespace)
	return complete && strings.Contains(refusal, "exceeded quota: ")
}
