package why

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/decide/quota"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// mustSurge returns the evidence that a Deployment stops no old pod before a new one is ready, or "".
func mustSurge(deployment *appsv1.Deployment) string {
	surge, unavailable := workload.Leeway(deployment)
	if surge == 0 || unavailable > 0 {
		return ""
	}
	most := "0"
	if written := deployment.Spec.Strategy.RollingUpdate.MaxUnavailable; written != nil && strings.Trim(written.String(), "0%") != "" {
		most = fmt.Sprintf("%s of %s, which rounds down to 0", written, report.Count(int(ptr.Deref(deployment.Spec.Replicas, 1)), "replica"))
	}
	return "The RollingUpdate strategy has maxUnavailable " + most + ", so no old pod stops until a surge pod is ready."
}

// deadlock is the evidence for a rollout whose new pod waits for what the old ones hold.
func (s *scene) deadlock(key view.Key) []string {
	obj, _ := s.view.Get(key)
	if deployment, is := obj.(*appsv1.Deployment); is && deployment.Status.UpdatedReplicas < deployment.Status.Replicas && mustSurge(deployment) != "" {
		return []string{mustSurge(deployment)}
	}
	return nil
}

func (s *scene) stopFirst(deployment view.Key) remedy {
	const summary = "Have the rollout stop an old pod before it starts a new one; one pod fewer serves meanwhile."
	if params := (world.Path{"spec", "strategy", "rollingParams"}); deployment.Kind == openshift.DeploymentConfig.Resource().Kind {
		return offer(summary + " A rollout keeps the strategy that it began with, so start another.")(
			s.editor.Patch(deployment, fix.Set(params.Child("maxSurge"), 0), fix.Set(params.Child("maxUnavailable"), 1)))
	}
	strategy := fix.Set(world.Path{"spec", "strategy", "rollingUpdate"}, map[string]int{"maxSurge": 0, "maxUnavailable": 1})
	return offer(summary)(s.editor.Patch(deployment, strategy))
}

// surgesBlocked finds the Deployments that have all their pods and could not start the first one of a rollout.
func surgesBlocked(s *scene) (drafts []*draft) {
	for _, h := range s.herds() {
		deployment, is := h.object.(*appsv1.Deployment)
		if !is || mustSurge(deployment) == "" || len(s.deadlock(h.key)) > 0 || len(h.live()) != int(h.replicas()) {
			continue
		}
		d := &draft{
			code: "RolloutWouldDeadlock", severity: report.Warning, affects: []view.Key{h.key},
			cause:    site{key: h.key, path: world.Path{"spec", "strategy"}},
			remedies: func() []remedy { return []remedy{s.stopFirst(h.key)} },
		}
		var lacks string
		if exceeded, over := s.surgeOverQuota(h); over {
			lacks, d.evidence = named(exceeded.Quota)+" has no room for its surge pod", []string{exceeded.Explain()}
		} else if lacks = s.surgeObstacle(h); lacks == "" {
			continue
		}
		d.summary = fmt.Sprintf("The next rollout of %s will not start: %s.", named(h.key), lacks)
		d.evidence, drafts = append(d.evidence, mustSurge(deployment)), append(drafts, d)
	}
	return drafts
}

func (s *scene) surgeOverQuota(h *herd) (quota.Exceeded, bool) {
	if quotas, _ := core.ResourceQuota.List(s.view, h.key.Namespace); len(quotas) == 0 {
		return quota.Exceeded{}, false
	}
	return reason.Find[quota.Exceeded](s.refusalsOf(s.view, h.unadmitted()))
}

// surgeObstacle words what a workload's own pods hold on every node that will do. A cluster that is merely full is left out.
func (s *scene) surgeObstacle(h *herd) string {
	live := h.live()
	for _, volume := range h.next.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil && len(live) == 1 {
			claim, presence := core.PersistentVolumeClaim.Get(s.view, h.key.Namespace, source.ClaimName)
			if presence == view.Found && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
				return "its old pod holds the ReadWriteOncePod claim " + claim.Name
			}
		}
	}
	if slices.ContainsFunc(live, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }) || h.next.Spec.NodeName != "" {
		return ""
	}
	home, presence := core.Node.Get(s.view, "", live[0].Spec.NodeName)
	if presence != view.Found {
		return ""
	}
	// Most workloads hold nothing for themselves, and need no look at the nodes.
	large := false
	for name, request := range place.Requests(h.next) {
		has := home.Status.Allocatable[name]
		large = large || !has.IsZero() && !s.roomUnknown(home.Name) && (strings.Contains(string(name), "/") || 2*request.AsApproximateFloat64() > has.AsApproximateFloat64())
	}
	if affinity := h.next.Spec.Affinity; !large && len(place.HostPorts(h.next)) == 0 &&
		(affinity == nil || affinity.PodAntiAffinity == nil || len(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) == 0) {
		return ""
	}
	// The next revision has a hash of its own, which matchLabelKeys may tell apart.
	for _, term := range ptr.Deref(ptr.Deref(h.next.Spec.Affinity, corev1.Affinity{}).PodAntiAffinity, corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution {
		if len(term.MatchLabelKeys) > 0 {
			return ""
		}
	}
	candidate, lacks := place.NewPod(h.next), ""
	for _, node := range s.placed().Nodes() {
		obstacles := s.obstaclesOn(candidate, h.next, node)
		if len(obstacles) == 0 {
			return ""
		}
		if node.Name != home.Name {
			continue
		}
		switch r := obstacles[0].(type) {
		case place.PortTaken:
			lacks = fmt.Sprintf("its old pods hold hostPort %d on every node that will do", r.Port.Port)
			if h.next.Spec.HostNetwork {
				lacks += ", through hostNetwork"
			}
		case place.Avoids:
			lacks = fmt.Sprintf("its anti-affinity (podAntiAffinity) allows one pod for each %s, and old pods have them all", r.Key)
		case place.Insufficient:
			lacks = fmt.Sprintf("its old pods hold the %s that a new one needs", r.Resource)
		}
	}
	return lacks
}

// deadlinesTooShort finds the Deployments whose pods, by their own settings, cannot be ready in time.
func deadlinesTooShort(s *scene) (drafts []*draft) {
	for _, h := range s.herds() {
		deployment, is := h.object.(*appsv1.Deployment)
		if !is || deployment.Spec.ProgressDeadlineSeconds == nil {
			continue
		}
		var delay int32
		for _, c := range h.next.Spec.Containers {
			for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe} {
				delay = max(delay, ptr.Deref(probe, corev1.Probe{}).InitialDelaySeconds)
			}
		}
		if deadline := *deployment.Spec.ProgressDeadlineSeconds; delay >= deadline {
			at := site{key: h.key, path: world.Path{"spec", "progressDeadlineSeconds"}, written: true}
			drafts = append(drafts, &draft{
				code: "RolloutStalled", severity: report.Warning, cause: at, affects: []view.Key{h.key},
				summary: fmt.Sprintf("Every rollout of %s is called failed: progressDeadlineSeconds is %d, and a probe has initialDelaySeconds %d.", named(h.key), deadline, delay),
				remedies: func() []remedy {
					return s.change(at, max(600, 2*int64(delay)), "Allow more time than a pod needs to become ready.")
				},
			})
		}
	}
	return drafts
}

// stalledRollouts tells of a missed deadline that nothing else explains, and of a workload that was asked about and wants no pods.
func stalledRollouts(s *scene, found []*draft) (drafts []*draft) {
	known := map[view.Key]bool{}
	for _, d := range found {
		for _, key := range d.affects {
			known[key] = known[key] || d.severity != report.Note
		}
	}
	for _, h := range s.herds() {
		if known[h.key] || !s.scope.holds(h.key) {
			continue
		}
		if h.scalable() && h.replicas() == 0 && h.key == s.scope.target {
			drafts = append(drafts, &draft{
				code: "ScaledToZero", severity: report.Note, basis: report.Recomputed, affects: []view.Key{h.key},
				cause: site{key: h.key, path: world.Path{"spec", "replicas"}}, summary: named(h.key) + " asks for 0 replicas, so it has no pods.",
				advice: "If it should run: " + s.editor.Kubectl.Command(h.key.Namespace, "scale", fix.Name(h.key), "--replicas=1"),
			})
		}
		seen, _ := s.world.Objects.Get(h.key)
		deployment, is := seen.(*appsv1.Deployment)
		if !is || deployment.Status.ObservedGeneration < deployment.Generation {
			continue
		}
		for _, c := range deployment.Status.Conditions {
			if c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded" {
				drafts = append(drafts, &draft{
					code: "RolloutStalled", severity: report.Warning, basis: report.Observed, affects: []view.Key{h.key}, evidence: []string{c.Message},
					cause:   site{key: h.key, path: world.Path{"spec", "progressDeadlineSeconds"}},
					summary: fmt.Sprintf("The rollout of %s made no progress within its progressDeadlineSeconds, %d.", named(h.key), ptr.Deref(deployment.Spec.ProgressDeadlineSeconds, 0)),
					advice:  "Nothing is seen to hold it up, and it goes on. If its pods are just slow to start, allow more time.",
				})
			}
		}
	}
	return drafts
}

// updatesHeld finds the sets whose strategy keeps the template from their pods.
func updatesHeld(s *scene) (drafts []*draft) {
	drafts = s.podsLeftBehind()
	for _, h := range s.herds() {
		// An operator that owns a set replaces the pods itself.
		if h.object == nil || metav1.GetControllerOfNoCopy(h.object) != nil {
			continue
		}
		var outdated, partition int32
		onDelete := false
		switch set := h.object.(type) {
		case *appsv1.StatefulSet:
			outdated, onDelete = set.Status.Replicas-set.Status.UpdatedReplicas, set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
			if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
				partition = ptr.Deref(rolling.Partition, 0)
			}
		case *appsv1.DaemonSet:
			outdated, onDelete = set.Status.CurrentNumberScheduled-set.Status.UpdatedNumberScheduled, set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
		}
		if outdated <= 0 || !onDelete && partition == 0 || s.onlyInFiles(h.key) && len(h.pods) > 0 && s.asSeen(h.pods[0]) == nil {
			continue
		}
		at, value := site{key: h.key, path: world.Path{"spec", "updateStrategy", "type"}, written: true}, any("RollingUpdate")
		because := "with the updateStrategy OnDelete, a pod changes only when you delete it"
		if !onDelete {
			at.path, value = world.Path{"spec", "updateStrategy", "rollingUpdate", "partition"}, 0
			because = fmt.Sprintf("partition %d updates only the ordinals from %[1]d on", partition)
		}
		drafts = append(drafts, &draft{
			code: "UpdateHeldBack", severity: report.Warning, cause: at, affects: []view.Key{h.key},
			summary: fmt.Sprintf("%s has %s of an earlier template: %s.", named(h.key), report.Count(int(outdated), "pod"), because),
			remedies: func() []remedy {
				return s.change(at, value, "If all pods are to be updated now, let the rollout replace them.")
			},
		})
	}
	return drafts
}

var waitLoop = regexp.MustCompile(`\b(until|while|wait)\b`)

// peersAwaited finds the ordered StatefulSets whose first pod waits for a later one, which is not made until the first is ready.
func peersAwaited(s *scene) (drafts []*draft) {
	for _, h := range s.herds() {
		set, is := h.object.(*appsv1.StatefulSet)
		if !is || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement || h.replicas() < 2 {
			continue
		}
		first := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
		pods, _ := core.Pod.OwnedBy(s.world.Objects, set)
		stuck := len(pods) == 1 && pods[0].Spec.NodeName != "" && !core.PodReady(pods[0])
		if !stuck && !s.onlyInFiles(h.key) {
			continue
		}
		gates, others := s.startupTexts(h.next, pods)
		if stuck && (s.now.Sub(pods[0].CreationTimestamp.Time) > time.Minute || len(s.warningsOn(pods[0])) > 0) && pods[0].Status.Phase == corev1.PodRunning {
			gates += others
		}
		peer := ""
		for _, match := range regexp.MustCompile(`(?:^|[^\w-])(`+regexp.QuoteMeta(set.Name)+`-(\d+))\b`).FindAllStringSubmatch(gates, -1) {
			if ordinal, _ := strconv.Atoi(match[2]); peer == "" && ordinal > first && ordinal < first+int(h.replicas()) {
				peer = match[1]
			}
		}
		if peer == "" {
			continue
		}
		drafts = append(drafts, &draft{
			code: "PeersAwaited", severity: report.Warning, basis: report.Inferred, affects: []view.Key{h.key}, pods: keysOfPods(pods),
			cause: site{key: apps.StatefulSet.KeyOf(set), path: world.Path{"spec", "podManagementPolicy"}},
			summary: fmt.Sprintf("Pod %s-%d seems to wait for %s, which %s, with podManagementPolicy OrderedReady, does not create until that pod is ready.",
				set.Name, first, peer, named(h.key)),
			advice: "Set podManagementPolicy to Parallel, which takes creating the StatefulSet again, and publishNotReadyAddresses on its Service.",
		})
	}
	return drafts
}

// startupTexts returns the commands that stand between a pod and its readiness, and all else that may name its peers.
func (s *scene) startupTexts(pod *corev1.Pod, seen []*corev1.Pod) (gates, others string) {
	var gating, rest []string
	for _, c := range sizedContainers(pod) {
		texts := slices.Concat(c.Command, c.Args)
		waits := waitLoop.MatchString(strings.Join(texts, " "))
		for _, variable := range c.Env {
			texts = append(texts, variable.Value)
		}
		if isInit := c.path[1] == "initContainers" && c.RestartPolicy == nil; waits && (isInit || c.ReadinessProbe != nil) {
			gating = append(gating, texts...)
		} else {
			rest = append(rest, texts...)
		}
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe} {
			if probe != nil && probe.Exec != nil {
				gating = append(gating, probe.Exec.Command...)
			}
		}
		for _, running := range seen {
			rest = append(rest, s.world.Logs[world.Container{Pod: core.Pod.KeyOf(running), Name: c.Name}]...)
		}
	}
	return strings.Join(gating, " ") + " ", strings.Join(rest, " ")
}
