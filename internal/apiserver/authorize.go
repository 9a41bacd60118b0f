package apiserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"

	"github.com/wherry-io/wherry/internal/apiserver/pods"
	"github.com/wherry-io/wherry/internal/apiserver/projects"
	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/nodeaccess"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// authorize lets system:masters do anything. Of the rest it asks RBAC, the rules for nodes, and the webhook, until one allows.
func (s *Server) authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if slices.Contains(request.GetUser().GetGroups(), user.SystemPrivilegedGroup) {
		return authorizer.DecisionAllow, "", nil
	}
	request = projects.Scoped(s.Source, request)
	grant, allowed, hints := authz.Authorize(s.Source, request)
	if allowed {
		return authorizer.DecisionAllow, "RBAC: allowed by " + grant.Binding.String() + " of " + grant.Role.String(), nil
	}
	if allowed, why := s.authorizeNode(ctx, request); allowed {
		return authorizer.DecisionAllow, "", nil
	} else if why != nil {
		hints = append(hints, why)
	}
	var messages []string
	for _, hint := range hints {
		messages = append(messages, hint.Message())
	}
	if s.outside.Authorizer == nil {
		return authorizer.DecisionNoOpinion, strings.Join(messages, "; "), nil
	}
	decision, message, err := s.outside.Authorizer.Authorize(ctx, request)
	if decision == authorizer.DecisionAllow {
		return decision, message, err
	}
	if message != "" {
		messages = append(messages, message)
	}
	return decision, strings.Join(messages, "; "), err
}

// authorizeNode looks in the store before it calls an object unrelated: a node may hear of a pod
// sooner than the server's own view does, and that view has only the metadata of some kinds.
func (s *Server) authorizeNode(ctx context.Context, request authorizer.Attributes) (allowed bool, why reason.Reason) {
	name, isNode := authz.NodeOf(request.GetUser())
	if !isNode {
		return false, nil
	}
	allowed, why = nodeaccess.Authorize(s.Source, name, request)
	if _, unrelated := why.(nodeaccess.Unrelated); unrelated {
		return nodeaccess.Authorize(nodeView{live.NewDirect(ctx, s.own, s.Source), ctx, s.own}, name, request)
	}
	return allowed, why
}

// nodeView reads from the store, and asks it for one node's pods where a direct view would list them all.
type nodeView struct {
	view.View
	ctx    context.Context
	client *client.Client
}

func (v nodeView) Select(kind schema.GroupKind, index *view.Index, value string) ([]view.Object, bool) {
	if index != nodeaccess.PodsByNode {
		return v.View.Select(kind, index, value)
	}
	var query client.Query
	query.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", value).String()
	found, err := v.client.List(v.ctx, core.Pod.Resource(), query)
	return found, err == nil
}

func permitWith(decide authorizer.Authorizer) pods.Permit {
	return func(ctx context.Context, verb string) error {
		attributes, err := filters.GetAuthorizerAttributes(ctx)
		if err != nil {
			return err
		}
		request := *attributes.(*authorizer.AttributesRecord)
		request.Verb = verb
		if decision, _, err := decide.Authorize(ctx, request); err != nil || decision != authorizer.DecisionAllow {
			resource := request.Resource + "/" + request.Subresource
			return apierrors.NewForbidden(schema.GroupResource{Group: request.APIGroup, Resource: request.Resource}, request.Name,
				errors.Join(fmt.Errorf("User %q cannot %s resource %q in API group %q in the namespace %q", //nolint:staticcheck // clients match on these words
					request.User.GetName(), verb, resource, request.APIGroup, request.Namespace), err))
		}
		return nil
	}
}
