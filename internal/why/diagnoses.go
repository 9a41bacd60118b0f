package why

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
)

// diagnoses turn the reasons of planners into findings: one line for each type of reason.
var diagnoses = []diagnosis{
	on(noNode),
	on(cordoned),
	on(untolerated),
	on(selectorMismatch),
	on(affinityMismatch),
	on(portTaken),
	on(insufficient),
	on(spreadKeyMissing),
	on(skewed),
	on(unaccompanied),
	on(avoids),
	on(avoided),
	on(awaitsRoom),
	on(notImplemented),
	on(claimMissing),
	on(claimDeleting),
	on(notOwned),
	on(noVolumeThere),
	on(outOfReach),
	on(claimInUse),
	on(volumeObstacle),
	on(multiAttach),
	on(helperMissing),
	on(typeUnsupported),
	on(wrongMode),
	on(lifecycleUnsupported),
	on(notAttached),
	on(noVolume),
	on(byHandOnly),
	on(provisionerGone),
	on(classMissing),
	on(awaitsConsumer),
	on(awaitsProvisioner),
	on(volumeMissing),
	on(misbound),
	on(namedVolumeDiffers),
	on(claimStays),
	on(cannotGrow),
	on(gated),
	on(otherScheduler),
	on(inputAbsent),
	on(inputUnseen),
	on(inputLacksKey),
	on(podsRefused),
	on(replicaSetRefused),
	on(rolloutPaused),
	on(creationRefused),
	on(nameTaken),
	on(claimGoing),
	on(outdatedPodBlocks),
	on(nodesLeftOut),
	on(namespaceRefuses),
	on(suspended),
	on(managedElsewhere),
	on(jobFailed),
	on(scheduleUnusable),
	on(runMissed),
	on(runHeldBack),
	on(triggerIsManual),
	on(triggerNamesNoContainer),
	on(triggerHasNoImage),
	on(triggersOverlap),
	on(triggerMalformed),
	on(imageBlank),
	on(configTriggerMissing),
	on(revisionRefused),
	on(hookRunning),
}

// checks find what no planner decides on. Each is given the findings so far, so that it can leave out their symptoms.
var checks = []func(s *scene, found []*draft) []*draft{
	flaws,
	stuckClaims,
	lingeringVolumes,
	stuckAttachments,
	failedMounts,
	observedCalls,
	stuckNamespaces,
	failedRollouts,
	failingContainers,
	failingPods,
	refusedPods,
	preempted,
	refusalEvents,
	hooksRefused,
	stalledRollouts,
	gaps,
	storageLeftOut,
	unchecked,
	capped,
}

// diagnosis returns nil for a reason that is not its own, or is no fault.
type diagnosis func(s *scene, stuck view.Object, r reason.Reason) *draft

// on makes a diagnosis for reasons of type R about objects of type T.
func on[T view.Object, R reason.Reason](diagnose func(*scene, T, R) *draft) diagnosis {
	return func(s *scene, stuck view.Object, r reason.Reason) *draft {
		obj, rightKind := stuck.(T)
		typed, rightReason := r.(R)
		if !rightKind || !rightReason {
			return nil
		}
		return diagnose(s, obj, typed)
	}
}

// draft is a finding in the making. Unless a diagnosis says otherwise, it is a recomputed error with its reason's code.
type draft struct {
	code     reason.Code
	severity report.Severity
	basis    report.Basis
	summary  string
	cause    site
	evidence []string
	// root and subject tell one cause from another of the same code. root is the cause's object unless set.
	root    view.Key
	subject string
	// advice is given when there is no remedy.
	advice string
	// remedies are tried in order. They are made late, since most drafts merge into another.
	remedies func() []remedy

	affects, pods []view.Key
}

type identity struct {
	code    reason.Code
	root    view.Key
	subject string
}

func (d *draft) identity() identity {
	if d.root == (view.Key{}) {
		return identity{d.code, d.cause.key, d.subject}
	}
	return identity{d.code, d.root, d.subject}
}

// remedy is one way to remove a cause. One whose edit a server would refuse is never shown.
type remedy struct {
	summary string
	edit    fix.Edit
	refused error
	// warning comes before the summary.
	warning string
	// guess is set when only a run of the container can tell whether it works. It is never called verified.
	guess bool
}

// risky marks a remedy that can lose data or widen access, with a sentence that says how.
func (r remedy) risky(warning string) remedy {
	r.warning = warning
	return r
}

// offer words an edit: offer("Do this.")(editor.Patch(...)).
func offer(summary string) func(fix.Edit, error) remedy {
	return func(edit fix.Edit, err error) remedy { return remedy{summary: summary, edit: edit, refused: err} }
}

// recompute diagnoses every reason that the simulation is left with, in the scope's namespace.
func (s *scene) recompute() []*draft {
	drafts := slices.Concat(s.refusedByRules(), s.audit())
	for _, k := range Kinds {
		objects, _ := s.view.List(k.Resource().Kind, s.namespace)
		for _, obj := range objects {
			key := k.Resource().KeyOf(obj)
			reasons := s.cluster.Reasons(key)
			var whole reason.Reason
			pod, isPod := obj.(*corev1.Pod)
			if isPod {
				reasons, whole = s.podReasons(pod, reasons)
			}
			for _, r := range reasons {
				if d := s.diagnose(key, obj, r); d != nil {
					if whole != nil && obstacleCost(r) > 0 {
						d.evidence = append(append(d.evidence, s.ties(pod)...), whole.Explain())
					}
					drafts = append(drafts, d)
				}
			}
		}
	}
	return merge(append(drafts, s.unmadePods()...))
}

// podReasons puts the obstacles on the nearest node in the place of "no node fits", which it returns
// as whole if there is more than one node. It adds the inputs and volumes that the pod lacks, wherever it lands.
func (s *scene) podReasons(pod *corev1.Pod, planned []reason.Reason) (reasons []reason.Reason, whole reason.Reason) {
	if pod.DeletionTimestamp != nil || core.PodFinished(pod) || s.superseded(pod) {
		return nil, nil
	}
	_, anyNode := core.Node.Get(s.view, "", "")
	seesNodes := anyNode != view.Unknown
	for _, r := range planned {
		switch noFit, ok := r.(place.NoFit); {
		case ok && pod.Status.NominatedNodeName != "":
			// Other pods are being preempted for it.
		case ok && noFit.Nodes > 0:
			if reasons = append(reasons, s.nearestObstacles(pod, nodeLabel{})...); noFit.Nodes > 1 {
				whole = noFit
			}
		case ok && len(noFit.Unready) > 0 && !seesNodes:
		case awaitsUnseenStorage(r) && pod.Spec.NodeName == "":
			reasons = append(reasons, s.nearestObstacles(pod, nodeLabel{})...)
		default:
			reasons = append(reasons, r)
		}
	}
	if !s.running(pod) {
		reasons = append(reasons, mountFaults(s.view, pod)...)
	}
	return slices.Concat(reasons, place.Unready(s.view, pod), s.inputsMissed(pod)), whole
}

// inputsMissed asks once for all the ready pods of one ReplicaSet, which most pods of a large cluster are.
func (s *scene) inputsMissed(pod *corev1.Pod) []reason.Reason {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "ReplicaSet" || !core.PodReady(pod) {
		return missingInputs(s.view, pod)
	}
	if s.supplied[owner.UID] {
		return nil
	}
	missing := missingInputs(s.view, pod)
	s.supplied[owner.UID] = len(missing) == 0
	return missing
}

// awaitsUnseenStorage holds where the scheduler stops before it asks any node.
func awaitsUnseenStorage(r reason.Reason) bool {
	unseen, _ := r.(reason.Unseen)
	return isStorage(unseen.Key.Kind)
}

func isStorage(kind schema.GroupKind) bool {
	return kind.Group == storagev1.GroupName || kind == core.PersistentVolume.Resource().Kind || kind == core.PersistentVolumeClaim.Resource().Kind
}

// missingInputs leaves out what the control plane puts into every namespace.
func missingInputs(v view.View, pod *corev1.Pod) []reason.Reason {
	published := func(key view.Key) bool {
		return key.Kind == core.ConfigMap.Resource().Kind && (key.Name == "kube-root-ca.crt" || key.Name == "openshift-service-ca.crt")
	}
	return slices.DeleteFunc(podlife.MissingInputs(v, pod), func(r reason.Reason) bool {
		switch r := r.(type) {
		case podlife.InputAbsent:
			return published(r.To)
		case podlife.InputLacksKey:
			return published(r.To) && len(r.Keys) == 0
		case reason.Unseen:
			return published(r.Key)
		}
		return false
	})
}

func (s *scene) diagnose(key view.Key, stuck view.Object, r reason.Reason) *draft {
	for _, diagnose := range diagnoses {
		d := diagnose(s, stuck, r)
		if d == nil {
			continue
		}
		if d.code == "" {
			d.code = r.Code()
		}
		if d.severity == "" {
			d.severity = report.Error
		}
		if d.basis == "" {
			d.basis = report.Recomputed
		}
		return s.holdsUp(d, key, stuck)
	}
	return nil
}

// holdsUp records the object that a finding is about, and the workload that it belongs to.
func (s *scene) holdsUp(d *draft, key view.Key, stuck view.Object) *draft {
	if key.Kind == core.PersistentVolumeClaim.Resource().Kind {
		return s.claimHoldsUp(d, key)
	}
	d.affects = []view.Key{s.workloadOf(key, stuck)}
	if key.Kind == core.Pod.Resource().Kind {
		d.pods = []view.Key{key}
	}
	return d
}

// merge makes one finding of each cause. The worst of a cause's drafts speaks for all.
func merge(drafts []*draft) (merged []*draft) {
	byCause := map[identity]*draft{}
	for _, d := range drafts {
		first := byCause[d.identity()]
		if first == nil {
			byCause[d.identity()], merged = d, append(merged, d)
			continue
		}
		affects, pods := append(first.affects, d.affects...), append(first.pods, d.pods...)
		if d.severity.Rank() < first.severity.Rank() {
			*first = *d
		}
		first.affects, first.pods = affects, pods
	}
	distinct := func(keys []view.Key) []view.Key {
		slices.SortFunc(keys, view.Key.Compare)
		return slices.Compact(keys)
	}
	for _, d := range merged {
		d.affects, d.pods = distinct(d.affects), distinct(d.pods)
	}
	return merged
}
