package admit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// lookUpImages gives a container that names a tag of an ImageStream that tag's image. An image that an update leaves alone stays.
func lookUpImages(r *review) {
	if r.Object == nil || r.Subresource != "" {
		return
	}
	meta, spec := podsOf(r, r.Object)
	if spec == nil {
		return
	}
	var before []corev1.Container
	if r.Old != nil {
		if _, old := podsOf(r, r.Old); old != nil {
			before = slices.Concat(old.InitContainers, old.Containers)
		}
	}
	_, isPod := r.Object.(*corev1.Pod)
	newPod := isPod && r.Old == nil
	anyStream := meta.Annotations[streams.ResolveNamesAnnotation] == "*" || r.Object.GetAnnotations()[streams.ResolveNamesAnnotation] == "*"
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			if slices.ContainsFunc(before, func(old corev1.Container) bool { return old.Name == c.Name && old.Image == c.Image }) {
				continue
			}
			if image, found := streams.Lookup(r.view, r.Namespace, c.Image, anyStream); found {
				containers[i].Image = image
			}
			// A node that has another project's image would run it without asking the registry.
			if owner, _, inRegistry := streams.StreamOfImage(containers[i].Image); newPod && inRegistry && owner != r.Namespace && owner != streams.SharedNamespace {
				containers[i].ImagePullPolicy = corev1.PullAlways
			}
		}
	}
}

// podsOf returns nil for a workload that another controls, which would no longer know it by its template,
// and for a DeploymentConfig, which has triggers for this. Their pods are looked up all the same.
func podsOf(r *review, obj view.Object) (*metav1.ObjectMeta, *corev1.PodSpec) {
	if pod, isPod := obj.(*corev1.Pod); isPod {
		if _, mirrored := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirrored {
			return nil, nil
		}
		return &pod.ObjectMeta, &pod.Spec
	}
	declared, found := kinds.Named(r.Resource.Kind)
	if !found || metav1.GetControllerOfNoCopy(obj) != nil || openshift.IsGroup(r.Resource.Kind.Group) {
		return nil, nil
	}
	template, _ := declared.Template(obj)
	if template == nil {
		return nil, nil
	}
	return &template.ObjectMeta, &template.Spec
}
