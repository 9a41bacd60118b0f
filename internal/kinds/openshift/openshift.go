// Package openshift declares the kinds of OpenShift that applications use.
package openshift

import (
	"strings"

	appsv1 "github.com/openshift/api/apps/v1"
	imagev1 "github.com/openshift/api/image/v1"
	projectv1 "github.com/openshift/api/project/v1"
	routev1 "github.com/openshift/api/route/v1"
	securityv1 "github.com/openshift/api/security/v1"
	templatev1 "github.com/openshift/api/template/v1"
	userv1 "github.com/openshift/api/user/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/kind"
)

// Stored holds the kinds whose objects are kept like any other's.
var Stored = []kind.Kind{
	DeploymentConfig,
	Image, ImageStream,
	Route,
	Template,
}

// Computed holds the kinds whose objects the server makes of others when it is asked.
var Computed = []kind.Kind{
	ImageStreamTag,
	Project,
	User,
}

// IsGroup reports whether an API group is one of OpenShift's, served here or not.
func IsGroup(group string) bool { return strings.HasSuffix(group, ".openshift.io") }

// AddToScheme registers all that is sent to or from these groups, under one version.
func AddToScheme(scheme *runtime.Scheme, version string) {
	for group, types := range map[string][]runtime.Object{
		appsv1.GroupName: {
			&appsv1.DeploymentConfig{}, &appsv1.DeploymentConfigList{}, &appsv1.DeploymentConfigRollback{},
			&appsv1.DeploymentRequest{}, &appsv1.DeploymentLog{}, &appsv1.DeploymentLogOptions{},
		},
		imagev1.GroupName: {
			&imagev1.Image{}, &imagev1.ImageList{}, &imagev1.ImageStream{}, &imagev1.ImageStreamList{},
			&imagev1.ImageStreamTag{}, &imagev1.ImageStreamTagList{}, &imagev1.SecretList{},
			&imagev1.ImageStreamImage{}, &imagev1.ImageStreamImport{}, &imagev1.ImageStreamMapping{}, &imagev1.ImageStreamLayers{},
		},
		projectv1.GroupName:  {&projectv1.Project{}, &projectv1.ProjectList{}, &projectv1.ProjectRequest{}},
		routev1.GroupName:    {&routev1.Route{}, &routev1.RouteList{}},
		securityv1.GroupName: {&securityv1.SecurityContextConstraints{}, &securityv1.SecurityContextConstraintsList{}},
		templatev1.GroupName: {&templatev1.Template{}, &templatev1.TemplateList{}},
		userv1.GroupName:     {&userv1.User{}, &userv1.UserList{}},
	} {
		groupVersion := schema.GroupVersion{Group: group, Version: version}
		scheme.AddKnownTypes(groupVersion, types...)
		if version != runtime.APIVersionInternal && !scheme.Recognizes(groupVersion.WithKind(metav1.WatchEventKind)) {
			metav1.AddToGroupVersion(scheme, groupVersion)
		}
	}
}
