// Package triggers decides which images workloads take from ImageStreams, and when a DeploymentConfig is due a rollout.
package triggers

import (
	"strings"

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

func streamOf(tag openshift.TagAddress) string { return tag.Namespace + "/" + tag.Stream }

// followers returns the workloads that index files under a stream that has changed.
func followers(v view.View, resource view.Resource, index *view.Index, stream plan.Change) (keys []view.Key) {
	key := stream.Key()
	objects, _ := v.Select(resource.Kind, index, streamOf(openshift.TagAddress{Namespace: key.Namespace, Stream: key.Name}))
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
