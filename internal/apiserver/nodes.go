package apiserver

import (
	"context"
	"net/http"

	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/wherry-io/wherry/internal/apiserver/joining"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/view"
)

// letNodesJoin puts the door for nodes before all else, since those who knock have no credential that the API takes.
func (s *Server) letNodesJoin(config *genericserver.Config) {
	door := joining.New(joining.Config{
		Authority: s.config.Authority, Cluster: s.config.ForNodes, LocalNode: s.config.LocalNode, Client: s.own, Source: s.Source,
		Read: func(ctx context.Context, k kind.Kind, namespace, name string) (view.Object, error) {
			return s.resources[k].Read(ctx, namespace, name)
		},
	})
	chain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, config *genericserver.Config) http.Handler {
		return door.Before(chain(api, config))
	}
}
