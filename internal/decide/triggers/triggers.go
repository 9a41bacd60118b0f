// Package triggers decides which images workloads take from ImageStreams, and when a DeploymentConfig is due a rollout.
package triggers

import (
	"slices"
	"strings"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Trigger is one image trigger of a workload. Index counts in spec.triggers, or in the annotation.
type Trigger struct {
	Index int
	Tag   openshift.TagAddress
}

// Blank reports whether an image is left for a trigger to fill in.
func Blank(image string) bool { return strings.TrimSpace(image) == "" }

func containerNames(template *corev1.PodTemplateSpec) (names []string) {
	for _, container := range podspec.Containers(&template.Spec) {
		names = append(names, container.Name)
	}
	return names
}

// Followed returns the stream of each image trigger of a workload.
func Followed(obj view.Object) (streams []view.Key) {
	add := func(from corev1.ObjectReference) {
		tag := openshift.ReferredTag(obj.GetNamespace(), from)
		streams = append(streams, openshift.ImageStream.Key(tag.Namespace, tag.Stream))
	}
	if dc, is := obj.(*osappsv1.DeploymentConfig); is {
		for _, params := range openshift.ImageTriggers(dc) {
			add(params.From)
		}
		return streams
	}
	list, _ := Parse(obj.GetAnnotations()[Annotation])
	for _, trigger := range list {
		add(trigger.From)
	}
	return streams
}

// Streams returns all that some workload follows, each once.
func Streams(v view.View) (streams []view.Key) {
	for _, k := range append(annotatedKinds(), openshift.DeploymentConfig) {
		workloads, _ := v.List(k.Resource().Kind, "")
		for _, obj := range workloads {
			streams = append(streams, Followed(obj)...)
		}
	}
	slices.SortFunc(streams, view.Key.Compare)
	return slices.Compact(streams)
}

var byStream = &view.Index{Values: func(obj view.Object) (values []string) {
	for _, stream := range Followed(obj) {
		values = append(values, stream.String())
	}
	return values
}}

// followers returns the workloads of a kind that follow a stream which has changed.
func followers(v view.View, resource view.Resource, stream plan.Change) (keys []view.Key) {
	objects, _ := v.Select(resource.Kind, byStream, stream.Key().String())
	for _, obj := range objects {
		keys = append(keys, resource.KeyOf(obj))
	}
	return keys
}

type assignment struct {
	by        Trigger
	container *corev1.Container
	image     string
}

// assignments are the images that triggers want in containers. Of several for one container, the last wins.
type assignments struct {
	last map[*corev1.Container]assignment
	lost []assignment
}

func (a *assignments) add(by Trigger, container *corev1.Container, image string) {
	if earlier, found := a.last[container]; found {
		a.lost = append(a.lost, earlier)
	} else if a.last == nil {
		a.last = map[*corev1.Container]assignment{}
	}
	a.last[container] = assignment{by, container, image}
}

func (a *assignments) apply() (changed bool) {
	for container, wanted := range a.last {
		changed, container.Image = changed || container.Image != wanted.image, wanted.image
	}
	return changed
}

func (a *assignments) overruled() (reasons []reason.Reason) {
	for _, lost := range a.lost {
		if winner := a.last[lost.container].by; winner.Tag != lost.by.Tag {
			reasons = append(reasons, Overruled{Trigger: lost.by, Container: lost.container.Name, By: winner})
		}
	}
	return reasons
}
