package why

import (
	"fmt"
	"slices"

	osappsv1 "github.com/openshift/api/apps/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/bind"
	"github.com/wherry-io/wherry/internal/decide/mounts"
	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// This file finds claims that are shared further than their storage allows, where the simulation cannot show it:
// with no node, with a driver that it does not know, or before the rollout that would hang.

// diskDrivers attach a filesystem to one node at a time.
var diskDrivers = []string{
	"ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com", "cinder.csi.openstack.org", "rbd.csi.ceph.com", "rook-ceph.rbd.csi.ceph.com",
	"openshift-storage.rbd.csi.ceph.com", "dobs.csi.digitalocean.com", "csi.hetzner.cloud", "linodebs.csi.linode.com",
}

// nodeDrivers keep a volume on one node, to which its pods are drawn.
var nodeDrivers = []string{"rancher.io/local-path", "openebs.io/local", "topolvm.io"}

func sharedClaims(s *scene) (drafts []*draft) {
	claims, _ := core.PersistentVolumeClaim.List(s.view, s.namespace)
	for _, claim := range claims {
		key := core.PersistentVolumeClaim.KeyOf(claim)
		if d := s.modeUnserved(claim); d != nil {
			drafts = append(drafts, s.claimHoldsUp(d, key))
		}
		// Jobs may well take turns.
		users := slices.DeleteFunc(s.users(key), func(pod *corev1.Pod) bool {
			owner, _ := controllerOf(pod)
			return owner.Kind == batch.Job.Resource().Kind || s.superseded(pod)
		})
		if len(users) == 0 {
			continue
		}
		for _, d := range []*draft{s.contended(claim, users), s.notShared(claim, users), s.claimListedTwice(key, users[len(users)-1])} {
			if d != nil {
				drafts = append(drafts, d)
			}
		}
	}
	return drafts
}

// driverOf names the CSI driver or the provisioner behind a claim. It is empty for any other volume, and for one that is not known.
func (s *scene) driverOf(claim *corev1.PersistentVolumeClaim) (driver string, known bool) {
	if volume, presence := core.PersistentVolume.Get(s.view, "", claim.Spec.VolumeName); presence == view.Found && !isStandIn(volume) {
		if volume.Spec.CSI != nil {
			return volume.Spec.CSI.Driver, true
		}
		plugin, _ := bind.PluginOf(mounts.TypeOf(volume.Spec.PersistentVolumeSource))
		driver, _ = plugin.Successor()
		return driver, true
	}
	if class, presence := storage.StorageClass.Get(s.view, "", bind.ClassOf(claim)); presence == view.Found {
		return class.Provisioner, true
	}
	return "", false
}

func (s *scene) modeUnserved(claim *corev1.PersistentVolumeClaim) *draft {
	if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) || ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return nil
	}
	volume, _ := core.PersistentVolume.Get(s.view, "", claim.Spec.VolumeName)
	seen := s.seenClaim(claim)
	driver, _ := s.driverOf(claim)
	if volume != nil && !isStandIn(volume) || seen != nil && seen.Status.Phase != corev1.ClaimPending || !slices.Contains(slices.Concat(diskDrivers, nodeDrivers), driver) {
		return nil
	}
	d := s.aboutClaim(claim, "spec", "accessModes")
	d.code, d.severity, d.basis = "AccessModeUnserved", report.Warning, report.Inferred
	d.summary = fmt.Sprintf("%s is ReadWriteMany, and %s of StorageClass %s makes only ReadWriteOnce filesystems.", named(core.PersistentVolumeClaim.KeyOf(claim)), driver, bind.ClassOf(claim))
	d.advice = "Use ReadWriteOnce if its pods can be on one node, or else a class of shared storage, such as NFS."
	if failure := s.lastWarning(claim, func(e *corev1.Event) bool { return e.Reason == "ProvisioningFailed" }); seen != nil && failure != nil {
		d.severity, d.basis, d.evidence = report.Error, report.Observed, []string{failure.Message}
	}
	d.remedies = func() []remedy {
		return s.redo(claim, "If its pods can be on one node, make it ReadWriteOnce.", fix.Set(world.Path{"spec", "accessModes"}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}))
	}
	return d
}

// contended has the code and the cause of the fault that it foresees, so that it merges with that.
func (s *scene) contended(claim *corev1.PersistentVolumeClaim, users []*corev1.Pod) *draft {
	pod := users[len(users)-1]
	refused := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return s.stuckOnNode(pod) && s.complains(pod, "Multi-Attach") })
	if refused >= 0 {
		pod = users[refused]
	}
	owner, alone := s.workload(pod), slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
	replicas := len(slices.DeleteFunc(slices.Clone(users), func(other *corev1.Pod) bool { return s.workload(other) != owner }))
	overlaps := false
	if deployment, _ := apps.Deployment.Get(s.view, owner.Namespace, owner.Name); deployment != nil && owner == apps.Deployment.KeyOf(deployment) {
		surge, unavailable := workload.Leeway(deployment)
		overlaps = surge > 0 && unavailable == 0
	} else if dc, _ := openshift.DeploymentConfig.Get(s.view, owner.Namespace, owner.Name); dc != nil && owner == openshift.DeploymentConfig.KeyOf(dc) {
		surge, unavailable := workload.ConfigLeeway(&dc.Spec.Strategy, dc.Spec.Replicas)
		overlaps = surge > 0 && unavailable == 0
	}
	if len(users) == 1 && !overlaps || useOf(pod, core.PersistentVolumeClaim.KeyOf(claim)).volume.Ephemeral != nil {
		return nil
	}
	d := &draft{code: "ClaimInUse", severity: report.Warning, subject: claim.Name, advice: "Give each pod a claim of its own, as a StatefulSet does."}
	switch {
	case alone && len(users) > 1 && !s.nodeless:
		return nil
	case alone && len(users) > 1:
		d.severity, d.summary = report.Error, fmt.Sprintf("%s has %d replicas, and only one pod may use claim %s, which is ReadWriteOncePod.", named(owner), replicas, claim.Name)
		if replicas == 1 {
			d.summary = fmt.Sprintf("%s and %s both need claim %s, which is ReadWriteOncePod.", named(s.workload(users[0])), named(owner), claim.Name)
		}
	case alone:
		d.summary = fmt.Sprintf("The next rollout of %s will hang: its RollingUpdate keeps the old pod until the new one is ready, and claim %s is ReadWriteOncePod.", named(owner), claim.Name)
	case !slices.Equal(claim.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}) || refused < 0 && !s.mayPart(claim, users, replicas):
		return nil
	case replicas > 1:
		d.code, d.basis = "VolumeAttachedElsewhere", report.Inferred
		d.summary = fmt.Sprintf("The %d replicas of %s share claim %s, which is ReadWriteOnce: any that lands on a second node will not start.", replicas, named(owner), claim.Name)
	case overlaps:
		d.code, d.basis = "VolumeAttachedElsewhere", report.Inferred
		d.summary = fmt.Sprintf("A rollout of %s hangs if the new pod lands on another node: its RollingUpdate keeps the old pod, and claim %s is ReadWriteOnce.", named(owner), claim.Name)
	default:
		return nil
	}
	switch {
	case refused >= 0:
		d.severity, d.basis = report.Error, report.Observed
		d.evidence = []string{"On node " + pod.Spec.NodeName + " it gets a Multi-Attach error: the volume is attached to another node."}
	case len(users) == 1 && s.running(pod):
		// Nothing fails until someone changes the Deployment.
		d.severity = report.Note
	}
	d.cause = s.blameClaim(pod, core.PersistentVolumeClaim.KeyOf(claim))
	return s.sharedBy(d, pod, replicas > 1 || overlaps)
}

// sharedBy holds a pod up only by what fails now. With itself, the workload is its own rival.
func (s *scene) sharedBy(d *draft, pod *corev1.Pod, itself bool) *draft {
	owner := s.workload(pod)
	if d.affects = []view.Key{owner}; d.severity == report.Error {
		d.pods = []view.Key{core.Pod.KeyOf(pod)}
	}
	if itself {
		d.remedies = func() []remedy { return s.singly(owner) }
	}
	return d
}

// mayPart reports whether the pods of a claim may land on two nodes, and its volume would not follow.
func (s *scene) mayPart(claim *corev1.PersistentVolumeClaim, users []*corev1.Pod, replicas int) bool {
	pod := users[len(users)-1]
	template, _ := s.templateOf(s.workload(pod))
	if template == nil || template.Spec.NodeName != "" || template.Spec.NodeSelector[corev1.LabelHostname] != "" ||
		template.Spec.Affinity != nil && template.Spec.Affinity.PodAffinity != nil || !s.nodeless && !s.hasChoice(pod) {
		return false
	}
	if slices.ContainsFunc(users, func(other *corev1.Pod) bool {
		return other.Spec.NodeName != pod.Spec.NodeName && s.running(other) && s.running(pod)
	}) {
		return false
	}
	driver, known := s.driverOf(claim)
	if !known {
		// Most default classes make disks.
		return replicas > 1
	}
	declared, _ := storage.CSIDriver.Get(s.view, "", driver)
	return slices.Contains(diskDrivers, driver) || declared != nil && mounts.NeedsAttachment(&corev1.CSIPersistentVolumeSource{Driver: driver}, declared)
}

// hasChoice reports whether two nodes could take a pod, once they have room and are well.
func (s *scene) hasChoice(pod *corev1.Pod) bool {
	candidate, open := place.NewPod(pod), 0
	for _, node := range s.placed().Nodes() {
		obstacles := place.Check(candidate, node, s.placed())
		_, outOfReach := reason.Find[bind.OutOfReach](obstacles)
		_, otherZone := reason.Find[place.OtherZone](obstacles)
		if outOfReach || otherZone || len(daemonObstacles(obstacles)) > 0 {
			continue
		}
		if open++; open == 2 {
			return true
		}
	}
	return false
}

// singly offers to keep a workload from having two pods, in a rollout too.
func (s *scene) singly(owner view.Key) []remedy {
	const scale = "Run one replica; more need a claim each, as a StatefulSet gives them."
	var changes []fix.Change
	var replicas int32
	switch obj, _ := s.world.Objects.Get(owner); obj := obj.(type) {
	case *appsv1.Deployment:
		if replicas = ptr.Deref(obj.Spec.Replicas, 1); obj.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
			changes = append(changes, fix.Set(world.Path{"spec", "strategy"}, appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}))
		}
	case *osappsv1.DeploymentConfig:
		// Hooks would have to move with the type.
		if replicas = obj.Spec.Replicas; obj.Spec.Strategy.Type == osappsv1.DeploymentStrategyTypeRolling && len(openshift.Hooks(&obj.Spec.Strategy)) == 0 {
			changes = append(changes, fix.Set(world.Path{"spec", "strategy", "type"}, osappsv1.DeploymentStrategyTypeRecreate))
		}
	}
	if changes == nil {
		return []remedy{offer(scale)(s.editor.Scale(owner, 1))}
	}
	summary := "Use the strategy Recreate, which stops the old pod before it starts the new one."
	if replicas > 1 {
		summary, changes = scale+" "+summary, append(changes, fix.Set(world.Path{"spec", "replicas"}, 1))
	}
	return []remedy{offer(summary)(s.editor.Patch(owner, changes...))}
}

// notShared finds pods on two nodes that take a folder of each node for one volume.
func (s *scene) notShared(claim *corev1.PersistentVolumeClaim, users []*corev1.Pod) *draft {
	volume, _ := core.PersistentVolume.Get(s.view, "", claim.Spec.VolumeName)
	first := users[0]
	i := slices.IndexFunc(users, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && pod.Spec.NodeName != first.Spec.NodeName })
	if volume == nil || volume.Spec.HostPath == nil || volume.Spec.NodeAffinity != nil || first.Spec.NodeName == "" || i < 0 ||
		s.workload(first).Kind == apps.DaemonSet.Resource().Kind {
		return nil
	}
	return &draft{
		code: "VolumeNotShared", severity: report.Warning, basis: report.Inferred, affects: []view.Key{s.workload(first), s.workload(users[i])},
		cause: site{key: core.PersistentVolume.KeyOf(volume), path: world.Path{"spec", "hostPath"}},
		summary: fmt.Sprintf("Pods on nodes %s and %s share claim %s, and its volume %s is a hostPath: each node has a %s of its own.",
			first.Spec.NodeName, users[i].Spec.NodeName, claim.Name, volume.Name, volume.Spec.HostPath.Path),
		advice: "Unless every node mounts the same storage there, keep the pods on one node, or use shared storage such as NFS.",
	}
}

func (s *scene) claimListedTwice(claim view.Key, pod *corev1.Pod) *draft {
	uses := slices.DeleteFunc(claimUses(pod), func(use claimUse) bool { return use.claim != claim || !usesVolume(pod, use.volume.Name) })
	if len(uses) < 2 || s.storage.wherry || s.running(pod) {
		return nil
	}
	first, second := uses[0].volume.Name, uses[1].volume.Name
	at := s.blame(pod, uses[1].path)
	d := s.surerIfStuck(pod, &draft{
		code: "VolumeListedTwice", cause: at, subject: claim.Name,
		summary: fmt.Sprintf("%s lists claim %s as two volumes, %s and %s; many kubelets mount one and wait for the other for ever.", named(at.key), claim.Name, first, second),
		advice:  fmt.Sprintf("Remove volume %s, and name %s in its volumeMounts; a subPath gives each mount a folder of its own.", second, first),
	})
	return s.sharedBy(d, pod, false)
}
