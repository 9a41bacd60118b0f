package apiserver

import (
	"context"

	osappsv1 "github.com/openshift/api/apps/v1"
	projectv1 "github.com/openshift/api/project/v1"
	routev1 "github.com/openshift/api/route/v1"
	templatev1 "github.com/openshift/api/template/v1"
	userv1 "github.com/openshift/api/user/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/wherry-io/wherry/internal/apiserver/projects"
	"github.com/wherry-io/wherry/internal/apiserver/rollouts"
	"github.com/wherry-io/wherry/internal/apiserver/templates"
	routing "github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// serveOpenShift adds the resources and subresources of OpenShift's groups that are not simply stored.
func (s *Server) serveOpenShift(served *routes) {
	s.serveImages(served)
	served.add(osappsv1.GroupVersion, rollouts.Config{
		Configs: s.resources[openshift.DeploymentConfig], Source: s.Source, Own: s.own,
		PodLogs: served.byVersion[core.Pod.Resource().GroupVersion()]["pods/log"].(rest.GetterWithOptions),
	}.Routes())
	s.resources[openshift.Route].Allocate = func(_ context.Context, obj, _ view.Object) field.ErrorList {
		return routing.GenerateHost(s.Source, obj.(*routev1.Route))
	}
	served.add(templatev1.GroupVersion, templates.Routes())
	served.add(projectv1.GroupVersion, projects.Server{
		Namespaces: s.resources[core.Namespace], Own: s.own, Source: s.Source, Authorizer: authorizer.AuthorizerFunc(s.authorize), Runs: s.config.Controllers.Runs,
	}.Routes())
	served.add(userv1.GroupVersion, projects.Users())
}
