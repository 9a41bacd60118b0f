package openshift

import (
	"strings"

	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/check"
)

// Image is what is known of one image. It is named by its digest, and shared by the streams that hold it.
var Image = kind.Declare(kind.Rules[*imagev1.Image]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "images",
	List:         &imagev1.ImageList{},
	ClusterWide:  true,
	ValidName:    func(name string, _ bool) []string { return ImageDigest(name) },

	Default: func(image *imagev1.Image) { check.Default(&image.DockerImageMetadataVersion, "1.0") },
	Validate: check.Object(func(at check.At, image *imagev1.Image) {
		validatePullSpec(at.Child("dockerImageReference"), image.DockerImageReference, pullSpec)
	}),
	ValidateUpdate: check.Update(func(at check.At, image, old *imagev1.Image) {
		check.Immutable(at.Child("dockerImageLayers"), image.DockerImageLayers, old.DockerImageLayers)
		check.Immutable(at.Child("dockerImageManifests"), image.DockerImageManifests, old.DockerImageManifests)
	}),
	Columns: []kind.Column[*imagev1.Image]{
		kind.Name[*imagev1.Image](),
		kind.Text("Image Reference", "Where it was first found.", func(image *imagev1.Image) string { return image.DockerImageReference }),
	},
})

// ImageDigest is the rule for the name of an Image.
func ImageDigest(name string) []string {
	if digits, found := strings.CutPrefix(name, "sha256:"); !found || len(digits) != 64 || imageIDPrefix(name) != nil {
		return []string{"must be sha256: and 64 hexadecimal digits"}
	}
	return nil
}
