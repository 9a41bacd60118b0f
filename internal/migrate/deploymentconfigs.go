package migrate

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/triggers"
)

const configVersion = "apps.openshift.io/v1"

func isConfig(at field) bool {
	return at.in("apiVersion").text() == configVersion && at.in("kind").text() == "DeploymentConfig"
}

// toDeployments turns a DeploymentConfig into a Deployment, and points what names one at the other.
func toDeployments(root field) {
	root.c.because(Oldest, false)
	switch kind := root.in("kind").text(); {
	case isConfig(root):
		deploymentConfig(root)
	case kind == "HorizontalPodAutoscaler":
		configReference(root.in("spec", "scaleTargetRef"))
	case kind == "VerticalPodAutoscaler":
		configReference(root.in("spec", "targetRef"))
	case kind == "Role" || kind == "ClusterRole":
		for _, rule := range root.in("rules").items() {
			if resources := rule.in("resources").texts(); slices.Contains(resources, "deploymentconfigs") && !slices.Contains(resources, "deployments") {
				rule.note(Review, "this rule is for deploymentconfigs, and grants nothing on the Deployments that take their place")
			}
		}
	}
}

func configReference(at field) {
	if at.in("kind").text() == "DeploymentConfig" {
		at.in("apiVersion").set("apps/v1")
		at.in("kind").set("Deployment")
		at.note(Review, "%s now names the Deployment %s, which must exist", at.name(), at.in("name").text())
	}
}

func deploymentConfig(root field) {
	spec := root.in("spec")
	if at, why := staysConfig(spec); why != "" {
		at.note(Left, "it stays a DeploymentConfig: %s", why)
		return
	}
	root.in("apiVersion").set("apps/v1")
	root.in("kind").set("Deployment")
	root.in("apiVersion").note(Review, "it is now a Deployment, with no history; where the DeploymentConfig runs, delete that once the Deployment is ready")
	// These come with an export, and are the old object's own.
	root.in("status").remove()
	for _, name := range []string{"uid", "resourceVersion", "generation", "selfLink", "managedFields"} {
		root.in("metadata", name).remove()
	}
	if applied := root.in("metadata", "annotations", corev1.LastAppliedConfigAnnotation); applied.given() {
		removeAnnotation(applied)
	}
	spec.in("test").remove()
	spec.in("replicas").pin(int64(0))
	configSelector(spec, root.in("metadata", "name").text())
	configTriggers(root)
	configStrategy(spec)
}

func staysConfig(spec field) (at field, why string) {
	switch strategy := spec.in("strategy"); {
	case len(spec.in("template", "spec", "containers").list()) == 0:
		return spec, "it has no containers; if it is a patch, convert it by hand"
	case spec.in("test").given() && spec.in("test").value() != false:
		return spec.in("test"), "no Deployment scales to zero after each rollout, as test asks"
	case !slices.Contains([]string{"", "Rolling", "Recreate"}, strategy.in("type").text()):
		return strategy.in("type"), "a Deployment has no counterpart to the strategy " + strategy.in("type").text()
	case len(spec.in("selector").object())+len(spec.in("template", "metadata", "labels").object()) == 0:
		return spec, "it has neither a selector nor labels to make one from"
	}
	return spec, ""
}

func configSelector(spec field, name string) {
	at, labels := spec.in("selector"), spec.in("template", "metadata", "labels")
	for _, label := range at.entries() {
		label.moveTo(at.in("matchLabels", label.name()))
	}
	if len(at.object()) == 0 {
		labels.copyTo(at.in("matchLabels"))
	}
	if own := labels.in("deploymentconfig"); !own.given() && name != "" && own.set(name) {
		own.note(Pinned, "its pods keep the label deploymentconfig, which they were given and a Service may select")
	}
}

func configStrategy(spec field) {
	strategy := spec.in("strategy")
	used, unused := strategy.in("rollingParams"), strategy.in("recreateParams")
	switch strategy.in("type").text() {
	case "Recreate":
		used, unused = unused, used
	case "Rolling":
		strategy.in("type").set("RollingUpdate")
		fallthrough
	default:
		for _, name := range []string{"maxSurge", "maxUnavailable"} {
			used.in(name).moveTo(strategy.in("rollingUpdate", name))
		}
		surge, unavailable := strategy.in("rollingUpdate", "maxSurge"), strategy.in("rollingUpdate", "maxUnavailable")
		for _, pair := range [][2]field{{surge, unavailable}, {unavailable, surge}} {
			if given, absent := pair[0], pair[1]; given.given() && !given.isZero() && given.text() != "0%" && !absent.given() && absent.set(0) {
				absent.note(Pinned, "%s was 0, where a Deployment's is 25%%", absent.name())
			}
		}
	}
	if timeout := used.in("timeoutSeconds"); timeout.moveTo(spec.in("progressDeadlineSeconds")) {
		timeout.note(Rewritten, "timeoutSeconds is now spec.progressDeadlineSeconds")
	}
	strategy.note(Review, "a rollout that fails is no longer undone by itself; use kubectl rollout undo")
	for _, when := range []string{"pre", "mid", "post"} {
		hook(used.in(when))
	}
	if period := used.in("updatePeriodSeconds"); period.given() && fmt.Sprint(period.value()) != "1" {
		period.drop(Review, "slow a rollout with minReadySeconds")
	}
	if len(strategy.in("customParams").object()) > 0 {
		strategy.in("customParams").drop(Left, "a Deployment has no deployer pod to run it in")
	}
	// These are for the pods of deployers and hooks.
	for _, name := range []string{used.name(), unused.name(), "customParams", "activeDeadlineSeconds", "resources", "labels", "annotations"} {
		strategy.in(name).remove()
	}
	if len(strategy.object()) == 0 {
		strategy.remove()
	}
}

func hook(at field) {
	switch {
	case !at.given():
	case at.in("tagImages").given():
		at.note(Left, "the %s hook is dropped, since a Deployment has none: run oc tag after the rollout", at.name())
	case at.name() == "post":
		at.note(Left, "the post hook is dropped, since a Deployment has none: run its command in a Job after the rollout")
	default:
		at.note(Left, "the %s hook is dropped, since a Deployment has none: run its command in a Job first, or in an init container if every pod may repeat it", at.name())
	}
}

func configTriggers(root field) {
	at, annotation := root.in("spec", "triggers"), root.in("metadata", "annotations", triggers.Annotation)
	var kept []triggers.Annotated
	onChange := !at.given()
	for _, trigger := range at.items() {
		switch trigger.in("type").text() {
		case "ConfigChange":
			onChange = true
		case "ImageChange":
			kept = append(kept, imageTrigger(trigger.in("imageChangeParams"), root.in("spec", "template", "spec"))...)
		}
	}
	if !onChange {
		at.note(Review, "it had no ConfigChange trigger, but a Deployment rolls out every change to its template unless it is paused")
	}
	if at.remove(); len(kept) == 0 {
		return
	}
	if annotation.given() {
		annotation.note(Review, "the annotation %s did nothing on a DeploymentConfig, and now holds its triggers", annotation.name())
	}
	text, _ := json.Marshal(kept) // strings and flags always marshal
	annotation.set(string(text))
}

func imageTrigger(params, pod field) (kept []triggers.Annotated) {
	from := corev1.ObjectReference{Kind: "ImageStreamTag", Name: params.in("from", "name").text(), Namespace: params.in("from", "namespace").text()}
	manual := params.in("automatic").value() != true
	if manual {
		params.note(Review, "the trigger on %s was not automatic, so it is paused: set the image yourself, or take paused out of the annotation", from.Name)
	}
	containers := slices.Concat(pod.in("initContainers").items(), pod.in("containers").items())
	for _, name := range params.in("containerNames").items() {
		i := slices.IndexFunc(containers, func(container field) bool { return container.in("name").text() == name.text() })
		if i < 0 {
			name.note(Review, "the trigger on %s is dropped for %s, which is no container of the template", from.Name, name.text())
			continue
		}
		if image := containers[i].in("image"); strings.TrimSpace(image.text()) == "" && params.in("lastTriggeredImage").text() != "" {
			image.set(params.in("lastTriggeredImage").text())
		} else if image.text() == "" {
			// A Deployment needs something there until its trigger fills it in.
			image.set(" ")
		}
		target := triggers.Target{Init: containers[i].parent().name() == "initContainers", Name: name.text()}
		kept = append(kept, triggers.Annotated{From: from, FieldPath: target.FieldPath("spec.template.spec"), Paused: manual})
	}
	return kept
}
