package why

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/bind"
	"github.com/wherry-io/wherry/internal/decide/mounts"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// mountFaults returns what would keep a pod's node from mounting its volumes, but for claims that are not bound.
func mountFaults(v view.View, pod *corev1.Pod) (faults []reason.Reason) {
	node, _ := core.Node.Get(v, "", pod.Spec.NodeName)
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		if !mounts.External(volume) || !usesVolume(pod, volume.Name) {
			continue
		}
		source, r := mounts.Resolve(v, pod, volume)
		switch given := r.(type) {
		case reason.Unseen, mounts.ClaimNotReady:
			r = nil
		case mounts.NotAttached:
			if given.Cause == "" {
				r = nil
			}
		case mounts.TypeUnsupported:
			// No node has a folder or a share as a block device.
			if !runsWherry(node) && source.HostPath == nil && source.NFS == nil {
				r = nil
			}
		}
		if r == nil && node != nil {
			r = mounts.Lacks(node, volume.Name, source)
		}
		if r != nil {
			faults = append(faults, r)
		}
	}
	return faults
}

func usesVolume(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == name })
	})
}

// lacksVolume reports whether a pod could not start for want of a volume. A claim that is not there may only be unread.
func lacksVolume(v view.View, pod *corev1.Pod) bool {
	return len(mountFaults(v, pod)) > 0 || slices.ContainsFunc(claimUses(pod), func(use claimUse) bool {
		claim, presence := core.PersistentVolumeClaim.Get(v, use.claim.Namespace, use.claim.Name)
		// No attacher is simulated, so an attachment that exists counts as made.
		_, r := mounts.Resolve(v, pod, use.volume)
		if waits, is := r.(mounts.NotAttached); is && pod.Spec.NodeName != "" {
			_, attachment := v.Get(waits.Attachment)
			return attachment == view.Absent
		}
		return presence == view.Found && claim.Status.Phase != corev1.ClaimBound
	})
}

func (s *scene) blameVolume(pod *corev1.Pod, name string) site {
	i := slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == name })
	if claim := mounts.ClaimOf(pod, &pod.Spec.Volumes[i]); claim != "" {
		return s.blameClaim(pod, core.PersistentVolumeClaim.Key(pod.Namespace, claim))
	}
	return s.blame(pod, world.Path{"spec", "volumes"}.Index(i))
}

func helperMissing(s *scene, pod *corev1.Pod, r mounts.HelperMissing) *draft {
	return &draft{
		cause: site{key: core.Node.Key("", r.Node)}, subject: r.Program, evidence: []string{r.Explain()},
		summary: fmt.Sprintf("Node %s lacks %s, so it cannot mount volume %s of %s.", r.Node, r.Program, r.Volume, named(s.workload(pod))),
		advice:  fmt.Sprintf("On the node, run: apt install %s, or: dnf install %s. The mount is then tried again.", r.Debian, r.Fedora),
	}
}

func typeUnsupported(_ *scene, _ *corev1.Pod, r mounts.TypeUnsupported) *draft {
	field, _, _ := strings.Cut(r.Type, " ")
	d := &draft{
		cause: site{key: core.PersistentVolume.Key("", r.Persistent), path: world.Path{"spec", field}}, summary: r.Explain(),
		advice: "Give the volume the reclaim policy Retain, and create it again with a csi or a local source.",
	}
	if plugin, gone := bind.PluginOf(r.Type); gone {
		d.advice = replacement(plugin)
	}
	return d
}

func wrongMode(s *scene, pod *corev1.Pod, r mounts.WrongMode) *draft {
	at := s.blameVolume(pod, r.Volume)
	return &draft{
		cause: at, subject: r.Volume, summary: named(at.key) + " cannot start. " + r.Explain(),
		advice: "List a Block claim under volumeDevices and a Filesystem claim under volumeMounts, or use a claim of the other volumeMode.",
	}
}

func lifecycleUnsupported(s *scene, pod *corev1.Pod, r mounts.LifecycleUnsupported) *draft {
	at := s.blameVolume(pod, r.Volume)
	d := &draft{cause: at, subject: r.Volume, summary: named(at.key) + " cannot start. " + r.Explain(), advice: "Use the driver in a way that it offers."}
	if !r.Declared {
		d.advice = "Install the driver, or name one that is installed" + cmp.Or(didYouMean(r.Driver, s.names(storage.CSIDriver.Key("", ""))), ".")
	}
	return d
}

func notAttached(_ *scene, _ *corev1.Pod, r mounts.NotAttached) *draft {
	if r.Cause == "" {
		return nil
	}
	return &draft{
		code: "AttachFailed", basis: report.Observed, cause: site{key: r.Attachment, path: world.Path{"status", "attachError"}}, summary: r.Explain(),
		advice: "Remove the cause that the driver names; its attacher keeps trying.",
	}
}

// failedMounts reports the mounts that a node has failed at for a cause that cannot be recomputed.
func failedMounts(s *scene, found []*draft) (drafts []*draft) {
	known := explained(found)
	for _, pod := range s.seenPods() {
		key, events := core.Pod.KeyOf(pod), s.warnings(pod)
		if known[key] || len(events) == 0 || events[0].Reason != "FailedMount" && events[0].Reason != "FailedAttachVolume" && events[0].Reason != "FailedMapVolume" {
			continue
		}
		returning := slices.ContainsFunc(statuses(pod), func(c corev1.ContainerStatus) bool { return awaitsReturn(pod, c) })
		if symptom := s.symptomOf(pod); symptom == nil || symptom.state != string(corev1.PodPending) && !returning || symptom.container != "" {
			continue
		}
		// A mount that times out is the echo of a volume that is not attached.
		event := events[max(0, slices.IndexFunc(events, func(e *corev1.Event) bool { return e.Reason == "FailedAttachVolume" }))]
		if !strings.Contains(events[0].Message, "Unable to attach or mount") {
			event = events[0]
		}
		owner := s.workload(pod)
		d := &draft{
			code: "MountFailed", severity: report.Error, basis: report.Observed, cause: site{key: owner},
			summary: fmt.Sprintf("Node %s cannot mount a volume of %s.", pod.Spec.NodeName, named(owner)), evidence: []string{event.Message},
			advice: "Remove the cause that the message names; the node keeps trying. Look further with: " + s.editor.Kubectl.Command(pod.Namespace, "describe", fix.Name(key)),
		}
		if event.Reason == "FailedAttachVolume" {
			d.code, d.summary = "AttachFailed", fmt.Sprintf("A volume of %s cannot be attached to node %s.", named(owner), pod.Spec.NodeName)
		}
		if name := s.volumeIn(event.Message, pod); name != "" {
			d.cause, d.subject = s.blameVolume(pod, name), name
		}
		drafts = append(drafts, s.holdsUp(d, key, pod))
	}
	return drafts
}

// volumeIn finds the pod's volume that a message quotes, by its own name or that of its PersistentVolume.
func (s *scene) volumeIn(message string, pod *corev1.Pod) string {
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		claim, _ := core.PersistentVolumeClaim.Get(s.world.Objects, pod.Namespace, mounts.ClaimOf(pod, volume))
		if strings.Contains(message, "volume "+strconv.Quote(volume.Name)) || claim != nil && strings.Contains(message, "volume "+strconv.Quote(claim.Spec.VolumeName)) {
			return volume.Name
		}
	}
	return ""
}
