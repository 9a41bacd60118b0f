package system

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/wherry-io/wherry/internal/decide/constrain"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
)

const (
	openShiftApps, openShiftImages, openShiftProjects = "apps.openshift.io", "image.openshift.io", "project.openshift.io"
	openShiftRoutes, openShiftTemplates               = "route.openshift.io", "template.openshift.io"
)

// withOpenShift adds OpenShift's kinds to the roles that people are given. Roles of their own would be more to write at a first start.
func withOpenShift(roles []*rbacv1.ClusterRole) []*rbacv1.ClusterRole {
	added := map[string][]rbacv1.PolicyRule{
		"system:aggregate-to-admin": {
			allow("delete patch update", openShiftProjects, "projects"),
		},
		"system:aggregate-to-edit": {
			allow(write, openShiftApps, "deploymentconfigs deploymentconfigs/scale"),
			allow("create", openShiftApps, "deploymentconfigs/instantiate deploymentconfigs/rollback"),
			allow(write, openShiftImages, "imagestreams imagestreamtags"),
			allow("create", openShiftImages, "imagestreamimports"),
			allow("get", openShiftImages, "imagestreams/secrets"),
			allow("update", openShiftImages, "imagestreams/layers"),
			allow(write, openShiftRoutes, "routes"),
			allow("create", openShiftRoutes, "routes/custom-host"),
			allow(write, openShiftTemplates, "templates"),
			allow("create", openShiftTemplates, "processedtemplates"),
		},
		"system:aggregate-to-view": {
			allow(read, openShiftApps, "deploymentconfigs deploymentconfigs/log deploymentconfigs/scale deploymentconfigs/status"),
			allow(read, openShiftImages, "imagestreamimages imagestreams imagestreams/status imagestreamtags"),
			allow("get", openShiftImages, "imagestreams/layers"),
			allow("get", openShiftProjects, "projects"),
			allow(read, openShiftRoutes, "routes routes/status"),
			allow(read, openShiftTemplates, "templates"),
		},
		// The server leaves out of these lists what the asker may not get.
		"system:basic-user": {
			allow("list watch", openShiftProjects, "projects"),
			allow("list", openShiftProjects, "projectrequests"),
			allow("create", "authorization.openshift.io", "subjectaccessreviews"),
			named(allow("get", "user.openshift.io", "users"), openshift.Self),
		},
	}
	for _, r := range roles {
		r.Rules = append(r.Rules, added[r.Name]...)
	}
	return append(roles, role("self-provisioner", allow("create", openShiftProjects, "projectrequests")))
}

// constraintObjects are the roles that grant each constraint. That of the restricted one is also the switch.
func constraintObjects(config Config) (all []wanted) {
	resource := openshift.Constraints.Resource()
	if !config.Constraints {
		return []wanted{unwanted(rbac.ClusterRole.Resource(), "", constrain.RolePrefix+constrain.Restricted, defaultMeta("").Labels)}
	}
	for _, c := range constrain.Standard() {
		grants := role(constrain.RolePrefix+c.Name, named(allow(constrain.Verb, resource.Kind.Group, resource.Plural), c.Name))
		all = append(all, want(rbac.ClusterRole, grants, addMissingRules))
	}
	return all
}
