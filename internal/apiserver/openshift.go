package apiserver

import (
	userv1 "github.com/openshift/api/user/v1"

	"github.com/wherry-io/wherry/internal/apiserver/projects"
)

// serveOpenShift adds the resources and subresources of OpenShift's groups that are not simply stored.
func (s *Server) serveOpenShift(served *routes) {
	s.serveImages(served)
	served.add(userv1.GroupVersion, projects.Users())
}
