//go:build linux

package imageregistry

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"cuelabs.dev/go/oci/ociregistry"
	imagev1 "github.com/openshift/api/image/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// repository is an ImageStream.
type repository struct{ namespace, stream string }

func (r repository) String() string { return r.namespace + "/" + r.stream }

// cluster is what the registry asks of the API. Nothing is remembered, so a right that is taken away is gone at once.
type cluster struct{ api *client.Client }

// authenticate takes a token that a node asked for in order to pull, or any that the API would.
func (c cluster) authenticate(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
	for _, audiences := range [][]string{{streams.RegistryHost}, nil} {
		if token == "" {
			break
		}
		status, err := c.api.ReviewToken(ctx, authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences})
		if err != nil {
			return authenticationv1.UserInfo{}, fmt.Errorf("the cluster's API did not check the token: %w", err)
		} else if status.Authenticated {
			return status.User, nil
		}
	}
	return authenticationv1.UserInfo{}, refusal(ociregistry.ErrUnauthorized, "the password must be a valid token of the cluster, such as one from: oc create token ACCOUNT")
}

// permit returns the repository of a name, if the request's user may pull from it or push to it.
func (c cluster) permit(ctx context.Context, verb, name string) (repository, error) {
	namespace, stream, _ := strings.Cut(name, "/")
	if stream == "" || strings.Contains(stream, "/") {
		return repository{}, refusal(ociregistry.ErrNameInvalid, "a repository is named PROJECT/STREAM")
	}
	if verb == streams.PullVerb && streams.PullsUnasked(userOf(ctx).Username, namespace) {
		return repository{namespace, stream}, nil
	}
	needs := "pull from %s: that takes the role system:image-puller in its project"
	if verb == streams.PushVerb {
		needs = "push to %s: that takes the role system:image-builder or edit in its project"
	}
	return repository{namespace, stream}, c.require(ctx, streams.Layers(verb, namespace, stream), fmt.Sprintf(needs, name))
}

// permitPush also needs the right to create the stream, if there is none.
func (c cluster) permitPush(ctx context.Context, name string) (repository, error) {
	repo, err := c.permit(ctx, streams.PushVerb, name)
	if err != nil {
		return repo, err
	}
	if stream, err := c.stream(ctx, repo); stream != nil || err != nil {
		return repo, err
	}
	asked := &authorizationv1.ResourceAttributes{Verb: "create", Group: imagev1.GroupName, Resource: "imagestreams", Namespace: repo.namespace}
	return repo, c.require(ctx, asked, "create the ImageStream "+name+": make it first, with oc create imagestream")
}

func (c cluster) require(ctx context.Context, asked *authorizationv1.ResourceAttributes, action string) error {
	who := userOf(ctx)
	allowed, err := c.api.ReviewAccess(ctx, who, asked)
	if err != nil {
		return fmt.Errorf("the cluster's API did not check the user's rights: %w", err)
	} else if !allowed {
		return refusal(ociregistry.ErrDenied, "%s may not %s", who.Username, action)
	}
	return nil
}

// stream returns nil for one that does not exist.
func (c cluster) stream(ctx context.Context, repo repository) (*imagev1.ImageStream, error) {
	stream := &imagev1.ImageStream{}
	if err := c.get(ctx, repo, stream); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return stream, nil
}

func (c cluster) get(ctx context.Context, repo repository, into runtime.Object, subresource ...string) error {
	return c.api.Request(http.MethodGet, openshift.ImageStream.Resource(), repo.namespace).Name(repo.stream).SubResource(subresource...).Do(ctx).Into(into)
}

// holding is the entry through which a stream holds a digest.
type holding struct {
	event    *imagev1.TagEvent
	insecure bool
	// manifest is false for a layer or a configuration.
	manifest bool
}

// holdingOf returns nil if the stream does not hold the digest.
func (c cluster) holdingOf(ctx context.Context, repo repository, digest string) (*holding, error) {
	stream, err := c.stream(ctx, repo)
	if stream == nil {
		return nil, err
	}
	layers := &imagev1.ImageStreamLayers{}
	if err := c.get(ctx, repo, layers, "layers"); err != nil {
		return nil, err
	}
	event, tag := streams.Holder(stream, layers, digest)
	if event == nil {
		return nil, nil
	}
	var policy imagev1.TagImportPolicy
	chain, _ := openshift.FollowAliases(stream, tag)
	if spec := openshift.SpecTag(stream, chain[len(chain)-1]); spec != nil {
		policy = spec.ImportPolicy
	}
	_, manifest := layers.Images[digest]
	return &holding{event, streams.Insecure(stream, policy), manifest}, nil
}

func (c cluster) pullSecrets(ctx context.Context, repo repository) ([]corev1.Secret, error) {
	secrets := &imagev1.SecretList{}
	err := c.get(ctx, repo, secrets, "secrets")
	return secrets.Items, err
}

// record makes the first of the images a tag's newest. The others are those that it lists.
func (c cluster) record(ctx context.Context, repo repository, tag string, images []*imagev1.Image) error {
	for _, part := range images[1:] {
		if _, err := c.api.Write(ctx, openshift.Image.Create(part)); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	_, err := c.api.Write(ctx, openshift.ImageStreamMapping.Create(&imagev1.ImageStreamMapping{
		ObjectMeta: metav1.ObjectMeta{Namespace: repo.namespace, Name: repo.stream}, Tag: tag, Image: *images[0],
	}))
	switch {
	case apierrors.IsNotFound(err):
		return refusal(ociregistry.ErrNameUnknown, "%v", err)
	case apierrors.IsForbidden(err), apierrors.IsBadRequest(err), apierrors.IsInvalid(err):
		return refusal(ociregistry.ErrDenied, "%v", err)
	}
	return err
}
