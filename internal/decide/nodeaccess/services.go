package nodeaccess

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/provision"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// This file is what a wherry node does besides running pods: it routes, and it provisions volumes.

// secretInUse is the Secrets of a node's pods, and those that its router ends TLS with.
func secretInUse(n node, request authorizer.Attributes) reason.Reason {
	why := used(core.Secret)(n, request)
	if unrelated, named := why.(Unrelated); named && authz.InGroup(request.GetUser(), authz.WherryNodes) && routes.NodeReads(n.view, n.name, unrelated.Object) {
		return nil
	}
	return why
}

// routing is the Routes, for a node that runs the router.
func routing(n node, request authorizer.Attributes) reason.Reason {
	return n.unless(authz.InGroup(request.GetUser(), authz.WherryNodes) && routes.RunsOn(n.view, n.name), "does not run the router")
}

func (n node) writeVolume(w Write) reason.Reason {
	volume, written := w.Object.(*corev1.PersistentVolume)
	old, existed := w.Old.(*corev1.PersistentVolume)
	switch {
	case written && !existed:
		return n.unless(provision.WouldMake(n.view, n.name, volume), "can only create the local volume that a claim asks of it")
	case written:
		return n.unless(provision.IsOn(n.name, old) && provision.OnlyMaintained(volume, old), "can only update the size and the finalizer of its own local volumes")
	}
	// Of a volume that is gone, the node is told just that.
	stored, presence := core.PersistentVolume.Get(n.view, "", w.Name)
	return n.unless(w.Name != "" && presence == view.Absent || presence == view.Found && provision.IsOn(n.name, stored), "can only delete its own local volumes")
}

func (n node) writeClaim(w Write) reason.Reason {
	if w.Subresource != "status" || !onlyResized(w) {
		return Overreach{n.name, "can only update the capacity and the resize status of a claim"}
	}
	claim := w.Old.(*corev1.PersistentVolumeClaim)
	if name := claim.Spec.VolumeName; name != "" {
		if volume, presence := core.PersistentVolume.Get(n.view, "", name); presence == view.Found && isFor(volume.Spec.ClaimRef, claim) && provision.IsOn(n.name, volume) {
			return nil
		}
	}
	return n.uses(core.PersistentVolumeClaim.KeyOf(claim))
}
