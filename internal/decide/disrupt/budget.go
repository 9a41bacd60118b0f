package disrupt

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/wherry-io/wherry/internal/decide/scale"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/policy"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// askAgain is how soon a scale that could not be read is asked for anew.
const askAgain = 15 * time.Second

// Budgets keeps the status of each PodDisruptionBudget, and takes back stale DisruptionTarget conditions.
func Budgets() plan.Planner {
	budget := policy.PodDisruptionBudget
	return plan.Planner{
		Name:   "disruption-controller",
		Reads:  append(scale.Reads(budgetsIfResized), budget.Read(plan.Itself), core.Pod.Read(concernedWithPod)),
		Asks:   []plan.Ask{scale.Ask},
		Writes: []plan.Permit{budget.PermitOn("status", plan.Update), core.Pod.PermitOn("status", plan.Update)},
		Plan: func(v view.View, key view.Key, now time.Time) plan.Plan {
			if key.Kind == core.Pod.Resource().Kind {
				return unmark(v, key, now)
			}
			return planBudget(v, key, now)
		},
	}
}

func budgetsIfResized(v view.View, change plan.Change) (keys []view.Key) {
	if change.Old != nil && change.New != nil && change.Old.GetGeneration() == change.New.GetGeneration() {
		return nil
	}
	budgets, _ := policy.PodDisruptionBudget.List(v, change.Key().Namespace)
	for _, budget := range budgets {
		keys = append(keys, policy.PodDisruptionBudget.KeyOf(budget))
	}
	return keys
}

func concernedWithPod(v view.View, change plan.Change) (keys []view.Key) {
	if pod, exists := change.New.(*corev1.Pod); exists && target(pod) != nil {
		keys = append(keys, change.Key())
	}
	budgets, _ := policy.PodDisruptionBudget.List(v, change.Key().Namespace)
	for _, budget := range budgets {
		if selector := selectorOf(budget); slices.ContainsFunc(change.Versions(), func(pod view.Object) bool { return selector.Matches(labels.Set(pod.GetLabels())) }) {
			keys = append(keys, policy.PodDisruptionBudget.KeyOf(budget))
		}
	}
	return keys
}

func selectorOf(budget *policyv1.PodDisruptionBudget) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func planBudget(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	kind := policy.PodDisruptionBudget
	budget, presence := kind.Get(v, key.Namespace, key.Name)
	if presence != view.Found {
		return p
	}
	pods, complete := core.Pod.List(v, key.Namespace)
	if !complete {
		p.Because(reason.Unseen{Key: core.Pod.Key(key.Namespace, "")})
		return p
	}
	selector := selectorOf(budget)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })

	next := budget.DeepCopy()
	var news []plan.Event
	expected, desired, unmanaged, err := expectation(v, budget, pods)
	if unseen, hidden := errors.AsType[scale.UnseenError](err); hidden {
		p.Because(unseen.Unseen)
		return p
	} else if err != nil {
		p.Because(ScaleUnknown{Cause: err.Error()})
		p.AgainAt(now.Add(askAgain))
		next.Status.DisruptionsAllowed, next.Status.ObservedGeneration = 0, budget.Generation
		setAllowed(next, metav1.ConditionFalse, policyv1.SyncFailedReason, err.Error(), now)
		news = append(news, kind.Warning(budget, "CalculateExpectedPodCountFailed", "Failed to calculate the number of expected pods: "+err.Error()))
	} else {
		news = count(next, pods, expected, desired, now, &p)
		if len(pods) == 0 {
			news = append(news, kind.Normal(budget, "NoPods", "No matching pods found"))
		}
		if len(unmanaged) > 0 {
			news = append(news, kind.Warning(budget, "UnmanagedPods", fmt.Sprintf(
				"Pods without a controller cannot be counted towards maxUnavailable or a percentage: %v. Give minAvailable as a whole number.", unmanaged)))
		}
	}
	if !equality.Semantic.DeepEqual(next.Status, budget.Status) {
		p.Write(kind.UpdateStatus(next))
		p.Record(news...)
	}
	return p
}

// count fills in a budget's status. A pod whose eviction was granted counts as gone before it is.
func count(budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod, expected, desired int32, now time.Time, p *plan.Plan) (news []plan.Event) {
	status, granted := &budget.Status, maps.Clone(budget.Status.DisruptedPods)
	status.ObservedGeneration, status.ExpectedPods, status.DesiredHealthy = budget.Generation, expected, desired
	status.CurrentHealthy, status.DisruptedPods = 0, map[string]metav1.Time{}
	var unhealthy []view.Key
	for _, pod := range pods {
		at, disrupted := granted[pod.Name]
		// A StatefulSet's new pod has the name of the evicted one.
		disrupted = disrupted && !at.Before(&pod.CreationTimestamp)
		switch expiry := at.Add(deletionWait); {
		case pod.DeletionTimestamp != nil:
			continue
		case disrupted && now.Before(expiry):
			status.DisruptedPods[pod.Name] = at
			p.AgainAt(expiry)
			continue
		case disrupted:
			news = append(news, core.Pod.Warning(pod, "NotDeleted", fmt.Sprintf(
				"Pod was expected by PDB %s/%s to be deleted but it wasn't", budget.Namespace, budget.Name)))
		}
		if core.PodReady(pod) {
			status.CurrentHealthy++
		} else if !core.PodFinished(pod) {
			unhealthy = append(unhealthy, core.Pod.KeyOf(pod))
		}
	}
	if status.DisruptionsAllowed = max(status.CurrentHealthy-desired, 0); expected <= 0 {
		status.DisruptionsAllowed = 0
	}
	if summarize(budget, now); status.DisruptionsAllowed == 0 && expected > 0 {
		p.Because(Exhausted{Budget: budget.Name, Expected: expected, Desired: desired, Healthy: status.CurrentHealthy, Unhealthy: unhealthy})
	}
	return news
}

func summarize(budget *policyv1.PodDisruptionBudget, now time.Time) {
	if budget.Status.DisruptionsAllowed > 0 {
		setAllowed(budget, metav1.ConditionTrue, policyv1.SufficientPodsReason, "", now)
	} else {
		setAllowed(budget, metav1.ConditionFalse, policyv1.InsufficientPodsReason, "", now)
	}
}

func setAllowed(budget *policyv1.PodDisruptionBudget, status metav1.ConditionStatus, cause, message string, now time.Time) {
	meta.SetStatusCondition(&budget.Status.Conditions, metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: status, Reason: cause, Message: message,
		ObservedGeneration: budget.Status.ObservedGeneration, LastTransitionTime: metav1.NewTime(now),
	})
}

// expectation returns how many pods there should be, and how many of them must be healthy.
func expectation(v view.View, budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod) (expected, desired int32, unmanaged []string, err error) {
	least, most := budget.Spec.MinAvailable, budget.Spec.MaxUnavailable
	switch {
	case least == nil && most == nil:
		return 0, 0, nil, nil
	case !NeedsScale(budget):
		return int32(len(pods)), least.IntVal, nil, nil
	}
	if expected, unmanaged, err = wanted(v, pods); err != nil {
		return 0, 0, nil, err
	}
	desired, err = Desired(budget, expected)
	return expected, desired, unmanaged, err
}

// NeedsScale reports whether a budget is measured against the replicas that its pods' controllers ask for.
func NeedsScale(budget *policyv1.PodDisruptionBudget) bool {
	return budget.Spec.MaxUnavailable != nil || budget.Spec.MinAvailable != nil && budget.Spec.MinAvailable.Type != intstr.Int
}

// Desired returns how many of the expected pods must be healthy. It fails for a budget that sets no bound.
func Desired(budget *policyv1.PodDisruptionBudget, expected int32) (int32, error) {
	if most := budget.Spec.MaxUnavailable; most != nil {
		spare, err := intstr.GetScaledValueFromIntOrPercent(most, int(expected), true)
		return max(expected-int32(spare), 0), err
	}
	needed, err := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, int(expected), true)
	return int32(needed), err
}

// above returns the controller of a pod's controller, if those two are of these kinds.
func above(v view.View, pod *corev1.Pod, sets, workloads kind.Kind) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if set, presence := v.Get(sets.Resource().Key(pod.Namespace, owner.Name)); presence == view.Found && set.GetUID() == owner.UID {
		if ref := metav1.GetControllerOfNoCopy(set); ref != nil && scale.KindOf(ref.APIVersion, ref.Kind) == workloads.Resource().Kind {
			return ref
		}
	}
	return nil
}

// wanted adds up the replicas of the pods' workloads. A Deployment or a DeploymentConfig counts once for all its revisions.
func wanted(v view.View, pods []*corev1.Pod) (total int32, unmanaged []string, err error) {
	counted := map[types.UID]bool{}
	for _, pod := range pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil {
			unmanaged = append(unmanaged, pod.Name)
			continue
		}
		owner = cmp.Or(above(v, pod, apps.ReplicaSet, apps.Deployment), above(v, pod, core.ReplicationController, openshift.DeploymentConfig), owner)
		if counted[owner.UID] {
			continue
		}
		counted[owner.UID] = true
		workload, err := scale.Get(v, view.Key{Kind: scale.KindOf(owner.APIVersion, owner.Kind), Namespace: pod.Namespace, Name: owner.Name})
		if err == nil && workload.UID != owner.UID {
			err = fmt.Errorf("found no controllers for pod %q", pod.Name)
		}
		if err != nil {
			return 0, nil, err
		}
		total += workload.Spec.Replicas
	}
	return total, unmanaged, nil
}
