package streams

import (
	"strings"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// ResolveNamesAnnotation, as "*" on a workload or its pods, has every stream of the namespace looked up as if it were local.
const ResolveNamesAnnotation = "alpha.image.policy.openshift.io/resolve-names"

// Lookup returns the image of the tag that a container's short image name, such as app:1, stands for
// in a namespace. Unless anyStream, only a stream with lookupPolicy.local counts.
func Lookup(v view.View, namespace, name string, anyStream bool) (image string, found bool) {
	if strings.ContainsAny(name, "/@") {
		return "", false
	}
	address := openshift.ParseTagAddress(namespace, name)
	if stream, why := streamOf(v, address); why != nil || !anyStream && !stream.Spec.LookupPolicy.Local {
		return "", false
	}
	image, why := Resolve(v, address)
	return image, why == nil
}
