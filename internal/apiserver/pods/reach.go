package pods

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
)

// reach finds where on its node a request about a pod must go.
type reach struct {
	pods  *registry.Resource
	nodes *Nodes
}

func (reach) Destroy() {}

func (r reach) pod(ctx context.Context, name string) (*corev1.Pod, error) {
	pod, err := r.pods.Read(ctx, request.NamespaceValue(ctx), name)
	if err != nil {
		return nil, err
	}
	return pod.(*corev1.Pod), nil
}

func (r reach) location(ctx context.Context, pod *corev1.Pod, route, container string, query url.Values) (*url.URL, error) {
	if pod.Spec.NodeName == "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	host, err := r.nodes.address(ctx, pod.Spec.NodeName)
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: host, Path: path.Join("/", route, pod.Namespace, pod.Name, container), RawQuery: query.Encode()}, nil
}

// containerOf checks the container that was asked for, or picks the only one.
func containerOf(pod *corev1.Pod, asked string) (string, error) {
	var names []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		names = append(names, container.Name)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		names = append(names, container.Name)
	}
	switch {
	case slices.Contains(names, asked):
		return asked, nil
	case asked != "":
		return "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", asked, pod.Name))
	case len(pod.Spec.Containers) == 1:
		return pod.Spec.Containers[0].Name, nil
	}
	return "", apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: [%s]", pod.Name, strings.Join(names, " ")))
}
