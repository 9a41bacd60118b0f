package why

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

func podsRefused(s *scene, maker view.Object, r workload.PodsRefused) *draft {
	// refusedByRules has the reasons themselves, and knows whether the refusal lasts.
	if s.everRefused[keyOf(maker)] {
		return nil
	}
	owner := s.workloadOf(keyOf(maker), maker)
	if s.leftToTrigger(maker, owner) {
		return nil
	}
	return s.asConstraintDenied(&draft{
		code: r.Code(), severity: report.Error, cause: site{key: owner}, evidence: []string{r.Refusal},
		summary: "The API server refuses the pods of " + named(owner) + ".",
		advice:  "Remove the cause that the message names; the controller keeps trying.",
	}, r.Refusal)
}

// refusalsKnown returns the workloads whose pods admission is already known to refuse.
func refusalsKnown(found []*draft) map[view.Key]bool {
	codes := []reason.Code{
		workload.PodsRefused{}.Code(), quota.Exceeded{}.Code(), quota.Unsized{}.Code(), admit.OutOfRange{}.Code(), admit.SecurityViolated{}.Code(),
		limitBelowRequest{}.Code(), constrain.Denied{}.Code(), "ServiceAccountMissing", "PriorityClassMissing", "RuntimeClassMissing",
	}
	known := map[view.Key]bool{}
	for _, d := range found {
		for _, key := range d.affects {
			known[key] = known[key] || d.severity == report.Error && slices.Contains(codes, d.code)
		}
	}
	return known
}

// wantsNoMore holds for a ReplicaSet that a rollout has left, whose condition is then of no account.
func (s *scene) wantsNoMore(key view.Key) bool {
	set, presence := apps.ReplicaSet.Get(s.view, key.Namespace, key.Name)
	return presence == view.Found && ptr.Deref(set.Spec.Replicas, 1) == 0
}

// refusalSeen returns what the cluster last said when it refused a workload's pod, if it has made none since.
func (s *scene) refusalSeen(h *herd) string {
	if h == nil || h.kind == nil {
		return ""
	}
	makers := []view.Object{h.object}
	sets, _ := apps.ReplicaSet.OwnedBy(s.world.Objects, h.object)
	for _, set := range sets {
		for _, c := range set.Status.Conditions {
			if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue && !s.wantsNoMore(apps.ReplicaSet.KeyOf(set)) {
				return c.Message
			}
		}
	}
	jobs, _ := batch.Job.OwnedBy(s.world.Objects, h.object)
	for _, job := range jobs {
		makers = append(makers, job)
	}
	for _, maker := range makers {
		if event := s.failedCreate(maker); event != nil {
			return event.Message
		}
	}
	return ""
}

func (s *scene) failedCreate(maker view.Object) *corev1.Event {
	events := slices.DeleteFunc(s.warningsOn(maker), func(e *corev1.Event) bool { return e.Reason != "FailedCreate" })
	if len(events) == 0 {
		return nil
	}
	pods, _ := core.Pod.OwnedBy(s.world.Objects, maker)
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.CreationTimestamp.After(lastSeen(events[0])) }) {
		return nil
	}
	return events[0]
}

// refusedPods finds the refusals that the simulation cannot repeat, such as those of webhooks.
func refusedPods(s *scene, found []*draft) (drafts []*draft) {
	known := refusalsKnown(found)
	sets, _ := apps.ReplicaSet.List(s.world.Objects, s.namespace)
	for _, set := range sets {
		key := apps.ReplicaSet.KeyOf(set)
		for _, c := range set.Status.Conditions {
			if c.Type != appsv1.ReplicaSetReplicaFailure || c.Status != corev1.ConditionTrue || !s.scope.holds(key) || s.recounted(c.Message) || s.wantsNoMore(key) {
				continue
			}
			if d := podsRefused(s, set, workload.PodsRefused{Refusal: c.Message}); d != nil && !known[d.cause.key] {
				drafts = append(drafts, s.holdsUp(s.asObserved(d, key, c.Message), key, set))
			}
		}
	}
	return drafts
}

// creationRefused is for the kinds that have no condition for a refusal.
func creationRefused(s *scene, maker view.Object, _ workload.Resizing) *draft {
	if err := s.creations[keyOf(maker)]; err != nil {
		return podsRefused(s, maker, workload.PodsRefused{Refusal: err.Error()})
	}
	return nil
}

// refusalEvents is refusedPods for those kinds. An event counts while the workload lacks pods and has got none since.
func refusalEvents(s *scene, found []*draft) (drafts []*draft) {
	known := refusalsKnown(found)
	for _, key := range slices.SortedFunc(maps.Keys(s.creations), view.Key.Compare) {
		maker, presence := s.world.Objects.Get(key)
		if presence != view.Found || key.Kind == apps.ReplicaSet.Resource().Kind || !s.scope.holds(key) {
			continue
		}
		event := s.failedCreate(maker)
		if event == nil {
			continue
		}
		d := podsRefused(s, maker, workload.PodsRefused{Refusal: event.Message})
		if d != nil && !known[d.cause.key] {
			drafts = append(drafts, s.holdsUp(s.asObserved(d, key, event.Message), key, maker))
		}
	}
	return drafts
}

// unmade returns a pod for each workload that the simulation may have made none for: a CronJob between its runs,
// a DaemonSet whose nodes are not known, and one that waits for the image of a trigger or for a hook.
func (s *scene) unmade(wanted func(view.Key) bool) (pods []*corev1.Pod) {
	for _, k := range []kind.Kind{batch.CronJob, apps.DaemonSet, openshift.DeploymentConfig, apps.Deployment, apps.StatefulSet} {
		objects, _ := s.view.List(k.Resource().Kind, s.namespace)
		for _, obj := range objects {
			template, _ := k.Template(obj)
			if template == nil || (k == apps.Deployment || k == apps.StatefulSet) && !s.awaitsTrigger(obj) || !wanted(k.Resource().KeyOf(obj)) {
				continue
			}
			pods = append(pods, &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
				Namespace: obj.GetNamespace(), OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(obj, k.Resource().GroupVersionKind())},
			}})
		}
	}
	return pods
}

// unmadePods checks the inputs of those.
func (s *scene) unmadePods() (drafts []*draft) {
	due := func(key view.Key) bool {
		reasons := s.cluster.Reasons(key)
		_, paused := reason.Find[workload.Suspended](reasons)
		_, unseen := reason.Find[reason.Unseen](reasons)
		if key.Kind == openshift.DeploymentConfig.Resource().Kind {
			h := s.takeCensus().byKey[key]
			return h != nil && len(h.live()) == 0 && !s.idle(h)
		}
		return !paused && (key.Kind != apps.DaemonSet.Resource().Kind || unseen)
	}
	for _, pod := range s.unmade(due) {
		for _, r := range missingInputs(s.view, pod) {
			if d := s.diagnose(core.Pod.KeyOf(pod), pod, r); d != nil {
				d.pods, drafts = nil, append(drafts, d)
			}
		}
	}
	return drafts
}

func replicaSetRefused(_ *scene, deployment *appsv1.Deployment, r workload.ReplicaSetRefused) *draft {
	key := apps.Deployment.KeyOf(deployment)
	return &draft{
		cause: site{key: key}, evidence: []string{r.Refusal},
		summary: "The API server refuses the ReplicaSet of " + named(key) + ".",
		advice:  "Remove the cause that the message names; the controller keeps trying.",
	}
}

func rolloutPaused(s *scene, paused view.Object, r workload.RolloutPaused) *draft {
	key := keyOf(paused)
	return &draft{
		severity: report.Warning, cause: site{key: key, path: world.Path{"spec", "paused"}}, evidence: []string{r.Explain()},
		summary: named(key) + " is paused, so its template does not reach its pods.",
		remedies: func() []remedy {
			return []remedy{offer("If the pause has served its purpose, resume the rollout.")(s.editor.Resume(key))}
		},
	}
}
