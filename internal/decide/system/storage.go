package system

import (
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/provision"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// storageRole lets a node follow claims and provision volumes. Package nodeaccess keeps its writes to its own.
const storageRole = "wherry:node-storage"

// storageObjects are those of a cluster that has a node.
func storageObjects(config Config) []wanted {
	if !config.API.Addr().IsValid() {
		return nil
	}
	class := wanted{key: storage.StorageClass.Key("", storage.LocalClass), resource: storage.StorageClass.Resource(), atStart: true, step: makeLocalClass}
	reads := append(provision.Reads(), storage.CSIDriver.Read(nil), storage.VolumeAttachment.Read(nil))
	return []wanted{
		class,
		want(rbac.ClusterRole, role(storageRole, rulesFor(plan.Planner{Reads: reads, Writes: provision.Writes()})...), addMissingRules),
		want(rbac.ClusterRoleBinding, binding(storageRole, group(authz.WherryNodes)), addMissingSubjects),
	}
}

func makeLocalClass(v view.View, stored view.Object) []plan.Write {
	if stored != nil {
		return nil
	}
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: storage.LocalClass}, Provisioner: storage.LocalDriver,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
	}
	// Of two defaults the newer wins, and a user's own must stay the default.
	if others, _ := storage.StorageClass.List(v, ""); !slices.ContainsFunc(others, storage.IsDefault) {
		class.Annotations = map[string]string{storage.DefaultAnnotation: "true"}
	}
	return []plan.Write{storage.StorageClass.Create(class)}
}
