package triggers

import (
	"slices"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// ConfigsFollowing wakes the DeploymentConfigs with a trigger on a stream that has changed.
func ConfigsFollowing(v view.View, stream plan.Change) []view.Key {
	return followers(v, openshift.DeploymentConfig.Resource(), stream)
}

// Fire returns a copy of a DeploymentConfig with the images of its automatic triggers, and of its manual ones too
// if asked. The reasons say why a trigger does not fire. One that has never had an image blocks the others.
func Fire(v view.View, dc *osappsv1.DeploymentConfig, manualToo bool) (next *osappsv1.DeploymentConfig, reasons []reason.Reason) {
	next, first := dc.DeepCopy(), dc.Status.LatestVersion == 0
	var wanted assignments
	blocked := false
	for i, params := range openshift.ImageTriggers(next) {
		trigger, active := Trigger{Index: i, Tag: openshift.ReferredTag(dc.Namespace, params.From)}, params.Automatic || manualToo
		awaited := params.LastTriggeredImage == ""
		containers, missing := containersFor(trigger, params, next.Spec.Template, first && awaited)
		reasons = append(reasons, missing...)
		image, why := streams.Resolve(v, trigger.Tag)
		if why != nil && (active || first && awaited) {
			blocked = blocked || active && awaited
			reasons = append(reasons, Unresolved{Trigger: trigger, Why: why, Awaited: awaited})
		}
		for _, container := range containers {
			if active && why == nil {
				wanted.add(trigger, container, image)
				params.LastTriggeredImage = image
			} else if !active && (why == nil && container.Image != image || first && awaited) {
				reasons = append(reasons, Manual{Trigger: trigger, Container: container.Name, Has: container.Image, Offered: image, First: first && awaited})
			}
		}
	}
	if blocked {
		return dc.DeepCopy(), reasons
	}
	wanted.apply()
	return next, append(reasons, wanted.overruled()...)
}

func containersFor(trigger Trigger, params *osappsv1.DeploymentTriggerImageChangeParams, template *corev1.PodTemplateSpec, awaited bool) (containers []*corev1.Container, missing []reason.Reason) {
	for _, name := range params.ContainerNames {
		if container := openshift.ContainerNamed(template, name); container != nil {
			containers = append(containers, container)
		}
	}
	for i, name := range params.ContainerNames {
		if openshift.ContainerNamed(template, name) == nil {
			missing = append(missing, NoContainer{Trigger: trigger, Name: name, Position: i, Containers: containerNames(template), First: awaited && len(containers) == 0})
		}
	}
	return containers, missing
}

// Blanks returns an ImageBlank for each container that has no image yet.
func Blanks(dc *osappsv1.DeploymentConfig) (reasons []reason.Reason) {
	for slot, container := range podspec.Containers(&dc.Spec.Template.Spec) {
		if !Blank(container.Image) {
			continue
		}
		blank := ImageBlank{Container: container.Name, Slot: slot}
		for _, params := range openshift.ImageTriggers(dc) {
			blank.Triggered = blank.Triggered || slices.Contains(params.ContainerNames, container.Name)
		}
		reasons = append(reasons, blank)
	}
	return reasons
}

// Due returns the cause of a rollout that a DeploymentConfig's triggers call for, paused or not, given the template of
// its latest one, which is nil if there has been none. Otherwise, the reasons say what keeps a change from its pods.
func Due(dc *osappsv1.DeploymentConfig, rolled *corev1.PodTemplateSpec) (*osappsv1.DeploymentDetails, []reason.Reason) {
	if blanks := Blanks(dc); len(blanks) > 0 {
		return nil, blanks
	}
	var causes []osappsv1.DeploymentCause
	for _, params := range openshift.ImageTriggers(dc) {
		if rolled == nil && params.LastTriggeredImage == "" {
			// Fire has said why.
			return nil, nil
		}
		if slices.ContainsFunc(params.ContainerNames, func(name string) bool { return imageDiffers(dc.Spec.Template, rolled, name) }) {
			causes = append(causes, osappsv1.DeploymentCause{Type: osappsv1.DeploymentTriggerOnImageChange, ImageTrigger: &osappsv1.DeploymentCauseImageTrigger{From: params.From}})
		}
	}
	switch {
	case len(causes) > 0:
		return &osappsv1.DeploymentDetails{Message: "image change", Causes: causes}, nil
	case equality.Semantic.DeepEqual(dc.Spec.Template, rolled):
		return nil, nil
	case openshift.HasTrigger(dc, osappsv1.DeploymentTriggerOnConfigChange):
		return cause("config change", osappsv1.DeploymentTriggerOnConfigChange), nil
	case openshift.HasTrigger(dc, osappsv1.DeploymentTriggerOnImageChange) &&
		slices.ContainsFunc(containerNames(dc.Spec.Template), func(name string) bool { return imageDiffers(dc.Spec.Template, rolled, name) }):
		return cause("image change", osappsv1.DeploymentTriggerOnImageChange), nil
	}
	return nil, []reason.Reason{NoConfigTrigger{First: rolled == nil}}
}

func imageDiffers(template, rolled *corev1.PodTemplateSpec, name string) bool {
	wanted, has := openshift.ContainerNamed(template, name), openshift.ContainerNamed(rolled, name)
	return wanted != nil && (has == nil || has.Image != wanted.Image)
}

func cause(message string, of osappsv1.DeploymentTriggerType) *osappsv1.DeploymentDetails {
	return &osappsv1.DeploymentDetails{Message: message, Causes: []osappsv1.DeploymentCause{{Type: of}}}
}

// ByHand is the cause of a rollout that somebody has asked for.
func ByHand(message string) *osappsv1.DeploymentDetails { return cause(message, "Manual") }
