package apiserver

import (
	"fmt"
	"slices"
	"sync"

	osappsv1 "github.com/openshift/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/wherry-io/wherry/internal/apiserver/openapi"
	"github.com/wherry-io/wherry/internal/apiserver/pods"
	"github.com/wherry-io/wherry/internal/apiserver/reviews"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// types is what all servers in a process share, and none changes.
type types struct {
	scheme *runtime.Scheme
	codecs codecs
	models *openapi.Models
}

var sharedTypes = sync.OnceValue(func() *types {
	described := servedScheme()
	utilruntime.Must(apiextensionsv1.AddToScheme(described))
	scheme := workingScheme()
	return &types{
		scheme: scheme,
		codecs: newCodecs(scheme),
		models: openapi.NewModels(described),
	}
})

// servedScheme has each type under the version that clients see.
func servedScheme() *runtime.Scheme {
	scheme := kinds.NewScheme()
	scheme.AddKnownTypes(autoscalingv1.SchemeGroupVersion, &autoscalingv1.Scale{})
	addAliasTypes(scheme)
	openshift.AddToScheme(scheme, "v1")
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ComponentStatus{}, &corev1.ComponentStatusList{})
	utilruntime.Must(pods.AddToScheme(scheme))
	utilruntime.Must(pods.ReadFromQuery(scheme, &osappsv1.DeploymentLogOptions{}))
	reviews.AddToScheme(scheme, func(group string) schema.GroupVersion { return schema.GroupVersion{Group: group, Version: "v1"} })
	return scheme
}

// workingScheme adds defaults and field selectors. It also has each type as its own internal
// version, which the server converts through and which thus costs nothing.
func workingScheme() *runtime.Scheme {
	scheme := servedScheme()
	scheme.AddUnversionedTypes(corev1.SchemeGroupVersion, &metav1.Status{})
	internal := func(group string) schema.GroupVersion {
		return schema.GroupVersion{Group: group, Version: runtime.APIVersionInternal}
	}
	scheme.AddKnownTypes(internal(autoscalingv1.GroupName), &autoscalingv1.Scale{})
	scheme.AddKnownTypes(internal(corev1.GroupName), &corev1.Binding{}, &corev1.ComponentStatus{}, &corev1.ComponentStatusList{})
	reviews.AddToScheme(scheme, internal)
	scheme.AddKnownTypes(internal(policyv1.GroupName), &policyv1.Eviction{})
	openshift.AddToScheme(scheme, runtime.APIVersionInternal)
	for _, k := range slices.Concat(kinds.All, openshift.Computed) {
		resource := k.Resource()
		scheme.AddKnownTypes(internal(resource.Kind.Group), k.New(), k.NewList())
		scheme.AddTypeDefaultingFunc(k.New(), func(obj any) { k.Default(obj.(view.Object)) })
		selectable := k.Fields(k.New())
		utilruntime.Must(scheme.AddFieldLabelConversionFunc(resource.GroupVersionKind(), func(label, value string) (string, string, error) {
			if !selectable.Has(label) && label != "metadata.namespace" {
				return "", "", fmt.Errorf("field label not supported: %s", label)
			}
			return label, value, nil
		}))
	}
	for _, alias := range kinds.Aliases {
		addAliasRules(scheme, alias)
	}
	return scheme
}
