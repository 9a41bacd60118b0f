package apiserver

import (
	"context"

	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/apiserver/images"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// serveImages adds the resources that show or change a part of an ImageStream.
func (s *Server) serveImages(served *routes) {
	served.add(imagev1.GroupVersion, (&images.Server{
		Streams: s.resources[openshift.ImageStream], Images: s.resources[openshift.Image], Secrets: s.resources[core.Secret],
		Sources: s.config.Images, Authorizer: s.reviewer.Authorizer, View: s.Source,
		Direct: func(ctx context.Context) view.View { return live.NewDirect(ctx, s.own, s.Source) },
	}).Routes())
}
