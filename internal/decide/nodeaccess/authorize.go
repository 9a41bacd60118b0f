// Package nodeaccess keeps a node to its own objects and those of its pods, so that whoever takes
// over one machine has not taken over the cluster. Authorize judges a request by its address, and
// Restrict by its body.
package nodeaccess

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/certificates"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/resource"
	"github.com/wherry-io/wherry/internal/kinds/storage"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// scope returns nil for a request that is about an object within a node's reach.
type scope func(n node, request authorizer.Attributes) reason.Reason

// rule is some verbs, separated by spaces, and the objects that they may be used on.
type rule struct {
	verbs string
	on    scope
}

const read = "get list watch"

// rules is by group, resource and subresource. Writes to any object are narrowed by Restrict.
var rules = map[string][]rule{
	"/configmaps":                    {{read, used(core.ConfigMap)}},
	"/endpoints":                     {{"get", anyObject}},
	"/events":                        {{"create patch update", anyObject}},
	"/nodes":                         {{read, namesake}, {"create patch update", anyObject}},
	"/nodes/status":                  {{"patch update", anyObject}},
	"/persistentvolumeclaims":        {{"get", used(core.PersistentVolumeClaim)}},
	"/persistentvolumeclaims/status": {{"get patch update", used(core.PersistentVolumeClaim)}},
	"/persistentvolumes":             {{"get", used(core.PersistentVolume)}},
	"/pods":                          {{read, assigned(core.Pod)}, {"create delete", anyObject}},
	"/pods/eviction":                 {{"create", anyObject}},
	"/pods/status":                   {{"patch update", anyObject}},
	"/secrets":                       {{read, secretInUse}},
	"/serviceaccounts":               {{"get", used(core.ServiceAccount)}},
	"/serviceaccounts/token":         {{"create", used(core.ServiceAccount)}},
	"/services":                      {{read, anyObject}},

	"authentication.k8s.io/tokenreviews":             {{"create", anyObject}},
	"authorization.k8s.io/localsubjectaccessreviews": {{"create", anyObject}},
	"authorization.k8s.io/subjectaccessreviews":      {{"create", anyObject}},
	"certificates.k8s.io/certificatesigningrequests": {{"create " + read, anyObject}},
	"certificates.k8s.io/clustertrustbundles":        {{read, anyObject}},
	"certificates.k8s.io/podcertificaterequests":     {{read, assigned(certificates.PodCertificateRequest)}, {"create", anyObject}},
	"coordination.k8s.io/leases":                     {{"create delete get patch update", ownLease}},
	"events.k8s.io/events":                           {{"create patch update", anyObject}},
	"node.k8s.io/runtimeclasses":                     {{read, anyObject}},
	"resource.k8s.io/resourceclaims":                 {{"get", used(resource.ResourceClaim)}},
	"resource.k8s.io/resourceslices":                 {{"delete deletecollection patch update " + read, assigned(resource.ResourceSlice)}, {"create", anyObject}},
	"route.openshift.io/routes":                      {{read, routing}},
	"storage.k8s.io/csidrivers":                      {{read, anyObject}},
	"storage.k8s.io/csinodes":                        {{"create delete get patch update", namesake}},
	"storage.k8s.io/volumeattachments":               {{"get", assigned(storage.VolumeAttachment)}},
}

// Authorize tells whether the named node may make a request. why is nil for a request that has
// nothing to do with running pods.
func Authorize(v view.View, name string, request authorizer.Attributes) (allowed bool, why reason.Reason) {
	if name == "" || !request.IsResourceRequest() {
		return false, nil
	}
	path := strings.TrimSuffix(request.GetAPIGroup()+"/"+request.GetResource()+"/"+request.GetSubresource(), "/")
	for _, rule := range rules[path] {
		if slices.Contains(strings.Fields(rule.verbs), request.GetVerb()) {
			why = rule.on(node{name, v}, request)
			return why == nil, why
		}
	}
	return false, nil
}

func anyObject(node, authorizer.Attributes) reason.Reason { return nil }

// namesake is the object that has the node's name. A new object's name is in the body.
func namesake(n node, request authorizer.Attributes) reason.Reason {
	return n.unless(request.GetVerb() == "create" || request.GetName() == n.name, "can only access the object that has its own name")
}

func ownLease(n node, request authorizer.Attributes) reason.Reason {
	if request.GetNamespace() != corev1.NamespaceNodeLease {
		return Overreach{n.name, "can only access leases in the namespace " + corev1.NamespaceNodeLease}
	}
	return namesake(n, request)
}

// used is the objects that the node's pods need, each asked for by name.
func used(k kind.Kind) scope {
	return func(n node, request authorizer.Attributes) reason.Reason {
		if request.GetName() == "" || k.Resource().Namespaced && request.GetNamespace() == "" {
			return Overreach{n.name, "must name the one object that it asks for"}
		}
		return n.uses(k.Resource().Key(request.GetNamespace(), request.GetName()))
	}
}

// assigned is the objects whose spec.nodeName is the node, asked for by name or by that field.
func assigned(k kind.Kind) scope {
	return func(n node, request authorizer.Attributes) reason.Reason {
		if slices.Contains([]string{"list", "watch", "deletecollection"}, request.GetVerb()) && n.selectsOwn(request) {
			return nil
		}
		if request.GetName() == "" || k.Resource().Namespaced && request.GetNamespace() == "" {
			return Overreach{n.name, "must name one object, or select by spec.nodeName=" + n.name}
		}
		return n.owns(k.Resource().Key(request.GetNamespace(), request.GetName()))
	}
}

func (n node) selectsOwn(request authorizer.Attributes) bool {
	requirements, _ := request.GetFieldSelector() // what could not be parsed narrows nothing
	return slices.ContainsFunc(requirements, func(r fields.Requirement) bool {
		return r.Field == "spec.nodeName" && r.Value == n.name && (r.Operator == selection.Equals || r.Operator == selection.DoubleEquals)
	})
}
