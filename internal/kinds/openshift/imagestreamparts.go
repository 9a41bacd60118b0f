package openshift

import (
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/check"
)

// The kinds of this file are not stored. They show or change a part of an ImageStream.

var ImageStreamTag = kind.Declare(kind.Rules[*imagev1.ImageStreamTag]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "imagestreamtags",
	List:         &imagev1.ImageStreamTagList{},
	ShortNames:   []string{"istag"},
	ValidName:    validStreamTagName,

	Default: func(tag *imagev1.ImageStreamTag) {
		if tag.Tag != nil {
			defaultTagPolicies(&tag.Tag.ImportPolicy, &tag.Tag.ReferencePolicy)
		}
	},
	Validate: check.Object(func(at check.At, tag *imagev1.ImageStreamTag) { check.If(at.Child("tag"), tag.Tag, validateSpecTag) }),
	Columns: []kind.Column[*imagev1.ImageStreamTag]{
		kind.Name[*imagev1.ImageStreamTag](),
		kind.Text("Image Reference", "What a pod is to pull.", func(tag *imagev1.ImageStreamTag) string { return tag.Image.DockerImageReference }),
		kind.Timed("Updated", "The time since the tag last changed.", func(tag *imagev1.ImageStreamTag, now time.Time) string {
			return updatedAgo(tag.CreationTimestamp.Time, now)
		}),
	},
})

func validStreamTagName(name string, _ bool) []string {
	address := ParseTagAddress("", name)
	if address.Name() != name {
		return []string{"must be STREAM:TAG"}
	}
	return append(validStreamName(address.Stream, false), ImageTagName(address.Tag)...)
}

var ImageStreamImage = kind.Declare(kind.Rules[*imagev1.ImageStreamImage]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "imagestreamimages",
	ShortNames:   []string{"isimage"},
	Columns: []kind.Column[*imagev1.ImageStreamImage]{
		kind.Name[*imagev1.ImageStreamImage](),
		kind.Timed("Updated", "The time since the image was first seen.", func(image *imagev1.ImageStreamImage, now time.Time) string {
			return updatedAgo(image.CreationTimestamp.Time, now)
		}),
	},
})

// MaxImportedImages is the most images that one ImageStreamImport names, and the most that it takes from a repository.
const MaxImportedImages = 50

var ImageStreamImport = kind.Declare(kind.Rules[*imagev1.ImageStreamImport]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "imagestreamimports",
	ValidName:    validStreamName,

	Default: func(request *imagev1.ImageStreamImport) {
		if repository := request.Spec.Repository; repository != nil {
			defaultTagPolicies(&repository.ImportPolicy, &repository.ReferencePolicy)
		}
		for i := range request.Spec.Images {
			defaultTagPolicies(&request.Spec.Images[i].ImportPolicy, &request.Spec.Images[i].ReferencePolicy)
		}
	},
	Validate: check.Object(validateStreamImport),
})

func validateStreamImport(at check.At, request *imagev1.ImageStreamImport) {
	spec := at.Child("spec")
	source := func(at check.At, from corev1.ObjectReference, rule check.Rule) {
		check.OneOf(at.Child("from", "kind"), from.Kind, FromDockerImage)
		validatePullSpec(at.Child("from", "name"), from.Name, rule)
	}
	if request.Spec.Repository == nil && len(request.Spec.Images) == 0 {
		spec.Child("images").Required("name at least one image, or a repository")
	}
	check.If(spec.Child("repository"), request.Spec.Repository, func(at check.At, repository *imagev1.RepositoryImportSpec) {
		source(at, repository.From, repositoryName)
		validateTagPolicies(at, repository.ImportPolicy, repository.ReferencePolicy)
	})
	spec.Child("images").Count(len(request.Spec.Images), 0, MaxImportedImages)
	for at, image := range check.Each(spec.Child("images"), request.Spec.Images) {
		source(at, image.From, pullSpec)
		validateTagPolicies(at, image.ImportPolicy, image.ReferencePolicy)
		if image.To != nil {
			at.Child("to", "name").May(image.To.Name, ImageTagName)
		}
	}
}

// ImageStreamMapping is how the registry tells of a push.
var ImageStreamMapping = kind.Declare(kind.Rules[*imagev1.ImageStreamMapping]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "imagestreammappings",
	ValidName:    validStreamName,

	Validate: check.Object(func(at check.At, mapping *imagev1.ImageStreamMapping) {
		at.Child("tag").Needs(mapping.Tag, ImageTagName)
		at.Child("image", "metadata", "name").Needs(mapping.Image.Name, ImageDigest)
		validatePullSpec(at.Child("image", "dockerImageReference"), mapping.Image.DockerImageReference, pullSpec)
	}),
})
