package openshift

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/kind"
)

// Gap says why wherry will not take an object of one of OpenShift's kinds. It is empty for any other.
func Gap(of schema.GroupVersionKind) string {
	served := slices.Concat(Stored, Computed)
	switch i := slices.IndexFunc(served, func(k kind.Kind) bool { return k.Resource().Kind.Kind == of.Kind }); {
	case (of.Kind == "BuildConfig" || of.Kind == "Build") && (of.Group == "" || IsGroup(of.Group)):
		return "wherry runs no builds. Build the image elsewhere, and then push it, or load it and name it with oc tag"
	case i >= 0 && of.Group == "":
		return "its apiVersion is now " + served[i].Resource().GroupVersion().String() + ", which wherry migrate -f FILE writes"
	case i < 0 && IsGroup(of.Group):
		return "wherry does not serve this kind of OpenShift's, unless you install a CustomResourceDefinition for it"
	}
	return ""
}
