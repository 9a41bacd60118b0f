//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/pullsecret"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/latest"
)

func (t task) findImage(ctx context.Context) podlife.Outcome {
	if _, err := reference.ParseNormalizedNamed(t.Container.Image); err != nil {
		return failed(podlife.BadImageName, err)
	}
	image, err := t.inspect(ctx, t.Container.Image)
	return podlife.Outcome{Image: image, Err: plain(err)}
}

// inspect returns nil for an image that the node does not have.
func (t task) inspect(ctx context.Context, name string) (*podlife.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := t.agent.images.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	found := response.GetImage()
	if listed := t.agent.listedImages.Load(); listed == nil || !slices.Contains(*listed, found.GetId()) {
		latest.Wake(t.agent.imagesChanged)
	}
	if found == nil {
		return nil, err
	}
	image := &podlife.Image{ID: found.Id, Size: found.Size, Username: found.Username}
	if found.Uid != nil {
		image.UID = &found.Uid.Value
	}
	return image, nil
}

// mostImagesShown is the kubelet's too.
const mostImagesShown = 50

// largestImages returns what the Node shows of the runtime's images. A runtime that does not tell keeps no node from being ready.
func (a *agent) largestImages(ctx context.Context) (shown []corev1.ContainerImage) {
	ctx, cancel := context.WithTimeout(ctx, a.leaseRenewal())
	defer cancel()
	response, _ := a.images.ListImages(ctx, &cri.ListImagesRequest{})
	var ids []string
	for _, image := range response.GetImages() {
		ids = append(ids, image.Id)
		if names := slices.Sorted(slices.Values(slices.Concat(image.RepoDigests, image.RepoTags))); len(names) > 0 {
			shown = append(shown, corev1.ContainerImage{Names: names, SizeBytes: int64(image.Size)})
		}
	}
	a.listedImages.Store(&ids)
	slices.SortFunc(shown, func(x, y corev1.ContainerImage) int {
		return cmp.Or(cmp.Compare(y.SizeBytes, x.SizeBytes), slices.Compare(x.Names, y.Names))
	})
	return shown[:min(len(shown), mostImagesShown)]
}

// pullImage tries each of the pod's credentials for the image in turn, or none if it has none.
func (t task) pullImage(ctx context.Context) podlife.Outcome {
	name, err := reference.ParseNormalizedNamed(t.Container.Image)
	if err != nil {
		return failed(podlife.BadImageName, err)
	}
	credentials, unusable := t.credentials(ctx, name)
	if len(credentials) == 0 {
		credentials = []*cri.AuthConfig{nil}
	}
	var problems []string
	for _, auth := range credentials {
		pulled, err := t.agent.images.PullImage(ctx, &cri.PullImageRequest{Image: &cri.ImageSpec{Image: t.Container.Image}, Auth: auth})
		if err != nil {
			problems = append(problems, plain(err).Error())
			continue
		}
		image, err := t.inspect(ctx, pulled.ImageRef)
		if image == nil && err == nil {
			err = errors.New("the image was removed as soon as it had been pulled")
		}
		return podlife.Outcome{Image: image, Err: plain(err)}
	}
	return podlife.Outcome{Err: errors.New(strings.Join(append(problems, unusable...), "; "))}
}

// credentials reads the pull secrets afresh. One that is of no use stops no pull, but is named if the pull fails.
func (t task) credentials(ctx context.Context, image reference.Named) (all []*cri.AuthConfig, unusable []string) {
	for _, ref := range t.pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		var found []authn.AuthConfig
		secret, err := t.agent.Client.Get(ctx, core.Secret.Resource(), t.pod.Namespace, ref.Name)
		if err == nil {
			found, err = pullsecret.For(image, secret.(*corev1.Secret))
		}
		for _, auth := range found {
			all = append(all, &cri.AuthConfig{Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken})
		}
		if err != nil {
			unusable = append(unusable, fmt.Sprintf("a pull secret was not used: %v", err))
		}
	}
	if reference.Domain(image) != streams.RegistryHost || t.pod.Spec.ServiceAccountName == "" {
		return all, unusable
	}
	// The cluster's registry takes the pod's service account, by a token that is good for nothing else.
	token, err := t.requestToken(ctx, &corev1.ServiceAccountTokenProjection{Audience: streams.RegistryHost})
	if err != nil {
		return all, append(unusable, fmt.Sprintf("the pod's service account was not used: %v", err))
	}
	return append(all, &cri.AuthConfig{Username: t.pod.Spec.ServiceAccountName, Password: token.Status.Token}), unusable
}
