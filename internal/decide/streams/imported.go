package streams

import (
	"cmp"
	"iter"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// This file is what an ImageStreamImport does to its stream, once its images have been looked for.

// Refreshes reports whether an import is the controller's.
func Refreshes(asked *imagev1.ImageStreamImport) bool {
	return asked.Annotations[RefreshAnnotation] == "true"
}

// Insecure reports whether a stream lets an image come over plain HTTP, or with any certificate.
func Insecure(stream *imagev1.ImageStream, policy imagev1.TagImportPolicy) bool {
	return policy.Insecure || stream.Annotations[imagev1.InsecureRepositoryAnnotation] == "true"
}

// FromRepository is the import of one of a repository's tags.
func FromRepository(repository imagev1.RepositoryImportSpec, tag string) imagev1.ImageImportSpec {
	return imagev1.ImageImportSpec{
		From:         corev1.ObjectReference{Kind: openshift.FromDockerImage, Name: repository.From.Name + ":" + tag},
		ImportPolicy: repository.ImportPolicy, ReferencePolicy: repository.ReferencePolicy,
	}
}

// Outcomes yields the tag that each image of an import is for, and what was found.
func Outcomes(asked *imagev1.ImageStreamImport) iter.Seq2[imagev1.TagReference, imagev1.ImageImportStatus] {
	return func(yield func(imagev1.TagReference, imagev1.ImageImportStatus) bool) {
		one := func(spec imagev1.ImageImportSpec, found imagev1.ImageImportStatus) bool {
			to := cmp.Or(spec.To, &corev1.LocalObjectReference{})
			return yield(imagev1.TagReference{
				Name: cmp.Or(to.Name, found.Tag, imagev1.DefaultImageTag), From: &spec.From, ImportPolicy: spec.ImportPolicy, ReferencePolicy: spec.ReferencePolicy,
			}, found)
		}
		if repository := asked.Status.Repository; repository != nil {
			for _, found := range repository.Images {
				if !one(FromRepository(*asked.Spec.Repository, found.Tag), found) {
					return
				}
			}
		}
		for i, found := range asked.Status.Images {
			if !one(asked.Spec.Images[i], found) {
				return
			}
		}
	}
}

// DeclareImport puts an import's tags into the spec. A refresh adds only those of a repository that the spec lacks.
func DeclareImport(stream *imagev1.ImageStream, asked *imagev1.ImageStreamImport, now time.Time) {
	declared := asked
	if Refreshes(asked) {
		declared = &imagev1.ImageStreamImport{Spec: asked.Spec, Status: imagev1.ImageStreamImportStatus{Repository: asked.Status.Repository}}
	}
	for tag := range Outcomes(declared) {
		if old := openshift.SpecTag(stream, tag.Name); old != nil && Refreshes(asked) {
			continue
		} else if old != nil {
			tag.Annotations = old.Annotations
		}
		SetTag(stream, tag)
	}
	if repository := asked.Status.Repository; repository != nil && asked.Spec.Repository.From.Name == stream.Spec.DockerImageRepository {
		metav1.SetMetaDataAnnotation(&stream.ObjectMeta, imagev1.DockerImageRepositoryCheckAnnotation, cmp.Or(repository.Status.Message, now.UTC().Format(time.RFC3339)))
	}
}

// RecordImport gives each tag its image or its failure, unless the tag has been pointed elsewhere meanwhile.
func RecordImport(stream *imagev1.ImageStream, asked *imagev1.ImageStreamImport, now time.Time) {
	for tag, found := range Outcomes(asked) {
		switch spec := openshift.SpecTag(stream, tag.Name); {
		case !Imported(spec) || spec.From.Name != tag.From.Name || spec.ImportPolicy.ImportMode != tag.ImportPolicy.ImportMode:
		case found.Image != nil:
			Record(stream, tag.Name, found.Image.DockerImageReference, found.Image.Name, now)
		default:
			Fail(stream, tag.Name, string(found.Status.Reason), found.Status.Message, now)
		}
	}
}
