package openshift

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/check"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
)

const (
	defaultTimeoutSeconds  = 10 * 60
	defaultDeadlineSeconds = 6 * 60 * 60
)

// Hook is a lifecycle hook with its place in a DeploymentConfig.
type Hook struct {
	*osappsv1.LifecycleHook
	// Params is rollingParams or recreateParams, and When is pre, mid or post.
	Params, When string
}

func (h Hook) Path() *field.Path { return field.NewPath("spec", "strategy", h.Params, h.When) }

// Hooks returns those that a strategy of its type runs, in order.
func Hooks(strategy *osappsv1.DeploymentStrategy) (hooks []Hook) {
	add := func(params, when string, hook *osappsv1.LifecycleHook) {
		if hook != nil {
			hooks = append(hooks, Hook{hook, params, when})
		}
	}
	if rolling := strategy.RollingParams; rolling != nil && strategy.Type == osappsv1.DeploymentStrategyTypeRolling {
		add("rollingParams", "pre", rolling.Pre)
		add("rollingParams", "post", rolling.Post)
	}
	if recreate := strategy.RecreateParams; recreate != nil && strategy.Type == osappsv1.DeploymentStrategyTypeRecreate {
		add("recreateParams", "pre", recreate.Pre)
		add("recreateParams", "mid", recreate.Mid)
		add("recreateParams", "post", recreate.Post)
	}
	return hooks
}

// RolloutTimeout is the seconds that a rollout may go without progress.
func RolloutTimeout(strategy *osappsv1.DeploymentStrategy) int64 {
	switch {
	case strategy.Type == osappsv1.DeploymentStrategyTypeRolling && strategy.RollingParams != nil:
		return ptr.Deref(strategy.RollingParams.TimeoutSeconds, defaultTimeoutSeconds)
	case strategy.Type == osappsv1.DeploymentStrategyTypeRecreate && strategy.RecreateParams != nil:
		return ptr.Deref(strategy.RecreateParams.TimeoutSeconds, defaultTimeoutSeconds)
	}
	return defaultTimeoutSeconds
}

// HasOwnDeployer reports whether a strategy brings the image that is to carry out its rollouts.
func HasOwnDeployer(strategy *osappsv1.DeploymentStrategy) bool {
	return strategy.Type == osappsv1.DeploymentStrategyTypeCustom && strategy.CustomParams != nil && strategy.CustomParams.Image != ""
}

func defaultStrategy(strategy *osappsv1.DeploymentStrategy, template *corev1.PodTemplateSpec) {
	check.Default(&strategy.Type, osappsv1.DeploymentStrategyTypeRolling)
	check.DefaultPointer(&strategy.ActiveDeadlineSeconds, defaultDeadlineSeconds)
	check.RoundQuantities(strategy.Resources.Limits, strategy.Resources.Requests)
	switch strategy.Type {
	case osappsv1.DeploymentStrategyTypeRolling:
		check.DefaultPointer(&strategy.RollingParams, osappsv1.RollingDeploymentStrategyParams{})
	case osappsv1.DeploymentStrategyTypeRecreate:
		check.DefaultPointer(&strategy.RecreateParams, osappsv1.RecreateDeploymentStrategyParams{})
	}
	if rolling := strategy.RollingParams; rolling != nil {
		check.DefaultPointer(&rolling.UpdatePeriodSeconds, 1)
		check.DefaultPointer(&rolling.IntervalSeconds, 1)
		check.DefaultPointer(&rolling.TimeoutSeconds, defaultTimeoutSeconds)
		// Unlike a Deployment's, one limit that lets the rollout move leaves the other at 0.
		absent := intstr.FromString("25%")
		if given := cmp.Or(rolling.MaxSurge, rolling.MaxUnavailable); given != nil && strings.TrimSuffix(given.String(), "%") != "0" {
			absent = intstr.FromInt32(0)
		}
		check.DefaultPointer(&rolling.MaxSurge, absent)
		check.DefaultPointer(&rolling.MaxUnavailable, absent)
	}
	if recreate := strategy.RecreateParams; recreate != nil {
		check.DefaultPointer(&recreate.TimeoutSeconds, defaultTimeoutSeconds)
	}
	var onlyContainer string
	if template != nil && len(template.Spec.Containers) == 1 {
		onlyContainer = template.Spec.Containers[0].Name
	}
	for _, hook := range Hooks(strategy) {
		if hook.ExecNewPod != nil {
			check.Default(&hook.ExecNewPod.ContainerName, onlyContainer)
		}
		for i := range hook.TagImages {
			check.Default(&hook.TagImages[i].To.Kind, FromStreamTag)
			check.Default(&hook.TagImages[i].ContainerName, onlyContainer)
		}
	}
}

func validateStrategy(at check.At, strategy *osappsv1.DeploymentStrategy) {
	check.OneOf(at.Child("type"), strategy.Type, osappsv1.DeploymentStrategyTypeRolling, osappsv1.DeploymentStrategyTypeRecreate, osappsv1.DeploymentStrategyTypeCustom)
	if strategy.Type == osappsv1.DeploymentStrategyTypeCustom && strategy.CustomParams == nil {
		at.Child("customParams").Required("the Custom strategy needs the image that carries it out")
	}
	validateSeconds(at.Child("activeDeadlineSeconds"), strategy.ActiveDeadlineSeconds)
	check.Labels(at.Child("labels"), strategy.Labels)
	check.Annotations(at.Child("annotations"), strategy.Annotations)
	podspec.ValidateResources(at.Child("resources"), &strategy.Resources)
	check.If(at.Child("rollingParams"), strategy.RollingParams, validateRollingParams)
	check.If(at.Child("recreateParams"), strategy.RecreateParams, func(at check.At, recreate *osappsv1.RecreateDeploymentStrategyParams) {
		validateSeconds(at.Child("timeoutSeconds"), recreate.TimeoutSeconds)
	})
	for _, hook := range Hooks(strategy) {
		validateHook(at.Child(hook.Params, hook.When), hook.LifecycleHook)
	}
}

func validateSeconds(at check.At, seconds *int64) { check.BetweenIfSet(at, seconds, 1, math.MaxInt32) }

func validateRollingParams(at check.At, rolling *osappsv1.RollingDeploymentStrategyParams) {
	validateSeconds(at.Child("updatePeriodSeconds"), rolling.UpdatePeriodSeconds)
	validateSeconds(at.Child("intervalSeconds"), rolling.IntervalSeconds)
	validateSeconds(at.Child("timeoutSeconds"), rolling.TimeoutSeconds)
	surge, _ := check.CountOrPercent(at.Child("maxSurge"), ptr.Deref(rolling.MaxSurge, intstr.IntOrString{}))
	given, at := ptr.Deref(rolling.MaxUnavailable, intstr.IntOrString{}), at.Child("maxUnavailable")
	if unavailable, valid := check.Share(at, given); valid && unavailable == 0 && surge == 0 {
		at.Invalid(given, "may not be 0 when `maxSurge` is 0")
	}
}

func validateHook(at check.At, hook *osappsv1.LifecycleHook) {
	check.OneOf(at.Child("failurePolicy"), hook.FailurePolicy,
		osappsv1.LifecycleHookFailurePolicyAbort, osappsv1.LifecycleHookFailurePolicyRetry, osappsv1.LifecycleHookFailurePolicyIgnore)
	if check.CountTrue(hook.ExecNewPod != nil, len(hook.TagImages) > 0) != 1 {
		at.Required("give either execNewPod or tagImages")
	}
	check.If(at.Child("execNewPod"), hook.ExecNewPod, func(at check.At, exec *osappsv1.ExecNewPodHook) {
		at.Child("command").NotEmpty(len(exec.Command))
		at.Child("containerName").Given(exec.ContainerName)
		for at, variable := range check.Each(at.Child("env"), exec.Env) {
			at.Child("name").Given(variable.Name)
		}
	})
	at.Child("tagImages").Count(len(hook.TagImages), 0, MaxTriggers)
	for at, tag := range check.Each(at.Child("tagImages"), hook.TagImages) {
		at.Child("containerName").Given(tag.ContainerName)
		validateTagReference(at.Child("to"), tag.To)
	}
}

func strategyWarnings(dc *osappsv1.DeploymentConfig) (warnings []string) {
	strategy := &dc.Spec.Strategy
	if strategy.CustomParams != nil && !HasOwnDeployer(strategy) {
		warnings = append(warnings, "spec.strategy.customParams: is run only with the type Custom and an image of its own; wherry carries out these rollouts itself")
	}
	for _, hook := range Hooks(strategy) {
		if exec := hook.ExecNewPod; exec != nil && ContainerNamed(dc.Spec.Template, exec.ContainerName) == nil {
			warnings = append(warnings, fmt.Sprintf("%s: the template has no container named %q", hook.Path().Child("execNewPod", "containerName"), exec.ContainerName))
		}
	}
	return warnings
}
