package migrate

import "strings"

// grouplessRemoved is the release under the first OpenShift 4, which stopped serving its own kinds as v1.
const grouplessRemoved Version = 13

// openShiftGroup returns the first word of the group of a kind that OpenShift 3 served as v1, or "".
func openShiftGroup(at field) string {
	switch kind := strings.TrimSuffix(at.in("kind").text(), "List"); kind {
	case "DeploymentConfig":
		return "apps"
	case "Build", "BuildConfig":
		return "build"
	case "Image", "ImageStream", "ImageStreamTag", "ImageStreamImage", "ImageStreamImport", "ImageStreamMapping":
		return "image"
	case "ClusterNetwork", "EgressNetworkPolicy", "HostSubnet", "NetNamespace":
		return "network"
	case "OAuthClient":
		return "oauth"
	case "Project", "ProjectRequest":
		return "project"
	case "AppliedClusterResourceQuota", "ClusterResourceQuota":
		return "quota"
	case "Route":
		return "route"
	case "SecurityContextConstraints":
		return "security"
	case "Template":
		return "template"
	case "Group", "Identity", "User", "UserIdentityMapping":
		return "user"
	case "Role", "ClusterRole", "RoleBindingRestriction":
		return "authorization"
	case "RoleBinding", "ClusterRoleBinding":
		// OpenShift's own name their role without a kind. With one, it is Kubernetes' binding under a wrong version.
		if !at.in("roleRef", "kind").given() {
			return "authorization"
		}
	}
	return ""
}

// regroup gives its group to an object of OpenShift's, or to a reference to one, that is written as v1.
func regroup(at field) {
	version, group := at.in("apiVersion"), openShiftGroup(at)
	if version.text() != "v1" || group == "" || !at.c.because(grouplessRemoved, true) {
		return
	}
	version.set(group + ".openshift.io/v1")
	if kind := at.in("kind").text(); group == "authorization" {
		version.note(Review, "v1 %s is now in %s, which only OpenShift serves; every cluster has the one in rbac.authorization.k8s.io/v1", kind, version.text())
	} else {
		version.note(Rewritten, "v1 %s is OpenShift 3's, and is now %s %[1]s", kind, version.text())
	}
}
