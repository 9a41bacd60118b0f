package openshift

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	osappsv1 "github.com/openshift/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/check"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

// MaxTriggers bounds the triggers of one workload.
const MaxTriggers = 100

var DeploymentConfig = kind.Declare(kind.Rules[*osappsv1.DeploymentConfig]{
	GroupVersion: osappsv1.GroupVersion,
	Plural:       "deploymentconfigs",
	List:         &osappsv1.DeploymentConfigList{},
	ShortNames:   []string{"dc"},
	Categories:   []string{"all"},
	ValidName:    validConfigName,

	Default: defaultConfig,
	PrepareCreate: func(dc *osappsv1.DeploymentConfig) {
		defaultTriggers(dc)
		for _, trigger := range ImageTriggers(dc) {
			trigger.LastTriggeredImage = ""
		}
	},
	PrepareUpdate: func(dc, _ *osappsv1.DeploymentConfig) { defaultTriggers(dc) },
	Changed: func(dc, old *osappsv1.DeploymentConfig) bool {
		return kind.SpecChanged(dc, old) || dc.Status.LatestVersion != old.Status.LatestVersion
	},
	Scale: &kind.Scale[*osappsv1.DeploymentConfig]{
		Get: func(dc *osappsv1.DeploymentConfig) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus) {
			return autoscalingv1.ScaleSpec{Replicas: dc.Spec.Replicas},
				autoscalingv1.ScaleStatus{Replicas: dc.Status.Replicas, Selector: labels.Set(dc.Spec.Selector).String()}
		},
		Set: func(dc *osappsv1.DeploymentConfig, replicas int32) { dc.Spec.Replicas = replicas },
	},
	Template:   configPods,
	References: configPods.References,

	Validate: check.Object(validateConfig),
	ValidateUpdate: check.Update(func(at check.At, dc, old *osappsv1.DeploymentConfig) {
		if dc.Status.LatestVersion > old.Status.LatestVersion+1 {
			at.Child("status", "latestVersion").Invalid(dc.Status.LatestVersion,
				fmt.Sprintf("can only be raised by 1, from %d; leave the status out to keep it", old.Status.LatestVersion))
		}
	}),
	Warn: func(dc *osappsv1.DeploymentConfig) []string {
		return slices.Concat(configPods.Warnings(dc), triggerWarnings(dc), strategyWarnings(dc))
	},
	Status: &kind.Status[*osappsv1.DeploymentConfig]{
		Restore:  restoreConfigStatus,
		Prepare:  func(dc, old *osappsv1.DeploymentConfig) { dc.Labels = maps.Clone(old.Labels) },
		Validate: check.Update(validateConfigStatus),
	},
	Columns: []kind.Column[*osappsv1.DeploymentConfig]{
		kind.Name[*osappsv1.DeploymentConfig](),
		kind.Count("Revision", "The number of the latest rollout.", func(dc *osappsv1.DeploymentConfig) int64 { return dc.Status.LatestVersion }),
		kind.Count("Desired", "How many pods are wanted.", func(dc *osappsv1.DeploymentConfig) int64 { return int64(dc.Spec.Replicas) }),
		kind.Count("Current", "How many pods the latest rollout has.", func(dc *osappsv1.DeploymentConfig) int64 { return int64(dc.Status.UpdatedReplicas) }),
		kind.Text("Triggered By", "What starts a rollout by itself.", triggeredBy),
		configPods.Containers().Wide(),
		configPods.Images().Wide(),
		kind.Text("Selector", "The labels of its pods.", func(dc *osappsv1.DeploymentConfig) string { return labels.FormatLabels(dc.Spec.Selector) }).Wide(),
	},
})

var configPods = podspec.InSpec(func(dc *osappsv1.DeploymentConfig) *corev1.PodTemplateSpec { return dc.Spec.Template })

// ImageTriggers yields a DeploymentConfig's image triggers in place, each with its index among all triggers.
func ImageTriggers(dc *osappsv1.DeploymentConfig) iter.Seq2[int, *osappsv1.DeploymentTriggerImageChangeParams] {
	return func(yield func(int, *osappsv1.DeploymentTriggerImageChangeParams) bool) {
		for i, trigger := range dc.Spec.Triggers {
			if trigger.Type == osappsv1.DeploymentTriggerOnImageChange && trigger.ImageChangeParams != nil && !yield(i, trigger.ImageChangeParams) {
				return
			}
		}
	}
}

func HasTrigger(dc *osappsv1.DeploymentConfig, of osappsv1.DeploymentTriggerType) bool {
	return slices.ContainsFunc(dc.Spec.Triggers, func(trigger osappsv1.DeploymentTriggerPolicy) bool { return trigger.Type == of })
}

// ReferredTag is the tag that a reference names, when it is made in a namespace.
func ReferredTag(namespace string, ref corev1.ObjectReference) TagAddress {
	return ParseTagAddress(cmp.Or(ref.Namespace, namespace), ref.Name)
}

// ContainerNamed returns a container or an init container in place, or nil.
func ContainerNamed(template *corev1.PodTemplateSpec, name string) *corev1.Container {
	if template == nil {
		return nil
	}
	for _, container := range podspec.Containers(&template.Spec) {
		if container.Name == name {
			return container
		}
	}
	return nil
}

// validConfigName keeps the name short enough to be the value of a label.
func validConfigName(name string, prefix bool) []string {
	if len(name) > content.LabelValueMaxLength {
		return []string{content.MaxLenError(content.LabelValueMaxLength)}
	}
	return apivalidation.NameIsDNSSubdomain(name, prefix)
}

func defaultConfig(dc *osappsv1.DeploymentConfig) {
	spec := &dc.Spec
	check.DefaultPointer(&spec.RevisionHistoryLimit, 10)
	defaultTriggers(dc)
	defaultStrategy(&spec.Strategy, spec.Template)
	if spec.Template == nil {
		return
	}
	if len(spec.Selector) == 0 {
		spec.Selector = maps.Clone(spec.Template.Labels)
	}
	podspec.Default(&spec.Template.Spec)
}

// defaultTriggers runs again once the namespace is known, which a request may give only in its URL.
func defaultTriggers(dc *osappsv1.DeploymentConfig) {
	if dc.Spec.Triggers == nil {
		dc.Spec.Triggers = osappsv1.DeploymentTriggerPolicies{{Type: osappsv1.DeploymentTriggerOnConfigChange}}
	}
	for _, trigger := range ImageTriggers(dc) {
		check.Default(&trigger.From.Kind, FromStreamTag)
		check.Default(&trigger.From.Namespace, dc.Namespace)
	}
}

// restoreConfigStatus lets an update raise latestVersion, which is how a rollout is asked for, and say why.
func restoreConfigStatus(dc, old *osappsv1.DeploymentConfig) {
	sent := dc.Status
	if dc.Status = *old.Status.DeepCopy(); sent.LatestVersion > old.Status.LatestVersion {
		dc.Status.LatestVersion, dc.Status.Details = sent.LatestVersion, sent.Details
	}
}

func validateConfig(at check.At, dc *osappsv1.DeploymentConfig) {
	spec, at := &dc.Spec, at.Child("spec")
	check.AtLeast(at.Child("replicas"), spec.Replicas, 0)
	check.AtLeast(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
	check.AtLeastIfSet(at.Child("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)
	if timeout := RolloutTimeout(&spec.Strategy); timeout > 0 && int64(spec.MinReadySeconds) >= timeout {
		at.Child("minReadySeconds").Invalid(spec.MinReadySeconds, fmt.Sprintf("must be less than the strategy's timeoutSeconds, %d", timeout))
	}
	at.Child("selector").NotEmpty(len(spec.Selector))
	validateStrategy(at.Child("strategy"), &spec.Strategy)
	at.Child("triggers").Count(len(spec.Triggers), 0, MaxTriggers)
	for at, trigger := range check.Each(at.Child("triggers"), spec.Triggers) {
		validateTrigger(at, trigger)
	}
	if at = at.Child("template"); spec.Template == nil {
		at.Required("")
		return
	}
	podspec.ValidateSelected(at, labels.SelectorFromValidatedSet(spec.Selector), spec.Template.Labels)
	podspec.ValidateTemplate(at, withTriggeredImages(dc))
	podspec.ValidateKeptRunning(at, &spec.Template.Spec)
}

// withTriggeredImages returns a copy of the template with a stand-in for each image that is left to a trigger.
func withTriggeredImages(dc *osappsv1.DeploymentConfig) *corev1.PodTemplateSpec {
	triggered := map[string]bool{}
	for _, trigger := range ImageTriggers(dc) {
		for _, name := range trigger.ContainerNames {
			triggered[name] = true
		}
	}
	template := dc.Spec.Template.DeepCopy()
	for _, container := range podspec.Containers(&template.Spec) {
		if triggered[container.Name] {
			check.Default(&container.Image, "triggered")
		}
	}
	return template
}

func validateTrigger(at check.At, trigger *osappsv1.DeploymentTriggerPolicy) {
	check.OneOf(at.Child("type"), trigger.Type, osappsv1.DeploymentTriggerOnConfigChange, osappsv1.DeploymentTriggerOnImageChange)
	if trigger.Type != osappsv1.DeploymentTriggerOnImageChange {
		return
	}
	if at = at.Child("imageChangeParams"); trigger.ImageChangeParams == nil {
		at.Required("")
		return
	}
	at.Child("containerNames").Count(len(trigger.ImageChangeParams.ContainerNames), 1, MaxTriggers)
	validateTagReference(at.Child("from"), trigger.ImageChangeParams.From)
}

func validateTagReference(at check.At, ref corev1.ObjectReference) {
	check.OneOf(at.Child("kind"), ref.Kind, FromStreamTag)
	at.Child("name").Needs(ref.Name, StreamTagName)
	at.Child("namespace").May(ref.Namespace, check.DNSLabel)
}

// StreamTagName is the rule for STREAM:TAG, or a stream's name alone.
func StreamTagName(name string) []string {
	return validStreamTagName(ParseTagAddress("", name).Name(), false)
}

func triggerWarnings(dc *osappsv1.DeploymentConfig) (warnings []string) {
	for i, trigger := range ImageTriggers(dc) {
		if i >= MaxTriggers || len(trigger.ContainerNames) > MaxTriggers {
			break
		}
		if j := slices.IndexFunc(trigger.ContainerNames, func(name string) bool { return ContainerNamed(dc.Spec.Template, name) == nil }); j >= 0 {
			warnings = append(warnings, fmt.Sprintf("spec.triggers[%d].imageChangeParams.containerNames[%d]: the template has no container named %q", i, j, trigger.ContainerNames[j]))
		}
	}
	return warnings
}

func validateConfigStatus(at check.At, dc, old *osappsv1.DeploymentConfig) {
	status, at := &dc.Status, at.Child("status")
	podspec.ValidateCounts(at, status.ObservedGeneration, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	check.Between(at.Child("updatedReplicas"), status.UpdatedReplicas, 0, status.Replicas)
	check.AtLeast(at.Child("unavailableReplicas"), status.UnavailableReplicas, 0)
	check.AtLeast(at.Child("latestVersion"), status.LatestVersion, old.Status.LatestVersion)
}

func triggeredBy(dc *osappsv1.DeploymentConfig) string {
	var causes []string
	if HasTrigger(dc, osappsv1.DeploymentTriggerOnConfigChange) {
		causes = append(causes, "config")
	}
	for _, trigger := range ImageTriggers(dc) {
		if trigger.Automatic {
			causes = append(causes, "image("+trigger.From.Name+")")
		}
	}
	slices.Sort(causes)
	return strings.Join(slices.Compact(causes), ",")
}
