package provision

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

// This file lets the API server tell a node's work as a provisioner from other writes.

// IsOn reports whether a volume is one of the built-in driver's, on a node.
func IsOn(node string, volume *corev1.PersistentVolume) bool {
	return len(volumesByHandle.Values(volume)) > 0 && volumehelper.CheckNodeAffinity(volume, map[string]string{corev1.LabelHostname: node}) == nil
}

// WouldMake reports whether a node has been asked for just this volume. Any other could take a
// claim from its node, or name a Secret for the node to read.
func WouldMake(v view.View, node string, volume *corev1.PersistentVolume) bool {
	step := provide(v, node, volume.Name, time.Time{})
	if step.Verb != Make {
		return false
	}
	made := step.Then(Made{}, nil).Writes[0].Object.(*corev1.PersistentVolume)
	core.PersistentVolume.Default(made)
	// A plain folder's size is not rounded up.
	made.Spec.Capacity = volume.Spec.Capacity
	return equality.Semantic.DeepEqual(made.Spec, volume.Spec)
}

// OnlyMaintained reports whether an update leaves all but a volume's size and the driver's finalizer as it was.
func OnlyMaintained(volume, old *corev1.PersistentVolume) bool {
	rest := func(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
		volume = released(volume)
		volume.TypeMeta, volume.ResourceVersion, volume.ManagedFields, volume.Spec.Capacity = metav1.TypeMeta{}, "", nil, nil
		return volume
	}
	return equality.Semantic.DeepEqual(rest(volume), rest(old))
}
