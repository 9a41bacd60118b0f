package client

import (
	"context"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/wherry-io/wherry/internal/view"
)

// ReviewToken asks whose a token is.
func (c *Client) ReviewToken(ctx context.Context, spec authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error) {
	review := &authenticationv1.TokenReview{Spec: spec}
	err := c.review(ctx, authenticationv1.GroupName, "tokenreviews", review)
	return review.Status, err
}

// ReviewAccess asks whether a user may do something.
func (c *Client) ReviewAccess(ctx context.Context, who authenticationv1.UserInfo, asked *authorizationv1.ResourceAttributes) (allowed bool, _ error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: asked, User: who.Username, UID: who.UID, Groups: who.Groups, Extra: map[string]authorizationv1.ExtraValue{},
	}}
	for key, values := range who.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	err := c.review(ctx, authorizationv1.GroupName, "subjectaccessreviews", review)
	return review.Status.Allowed, err
}

func (c *Client) review(ctx context.Context, group, plural string, review view.Object) error {
	resource := view.Resource{Version: "v1", Plural: plural}
	resource.Kind.Group = group
	return c.Request(http.MethodPost, resource, "").Body(review).Do(ctx).Into(review)
}
