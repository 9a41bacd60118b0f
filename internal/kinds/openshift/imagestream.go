package openshift

import (
	"cmp"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/check"
)

// MaxStreamTags bounds the spec and the status of an ImageStream, each.
const MaxStreamTags = 1000

var ImageStream = kind.Declare(kind.Rules[*imagev1.ImageStream]{
	GroupVersion: imagev1.GroupVersion,
	Plural:       "imagestreams",
	List:         &imagev1.ImageStreamList{},
	ShortNames:   []string{"is"},
	Categories:   []string{"all"},
	ValidName:    validStreamName,

	Default:       defaultImageStream,
	PrepareCreate: func(stream *imagev1.ImageStream) { numberTags(stream, &imagev1.ImageStream{}) },
	PrepareUpdate: numberTags,
	Changed:       kind.SpecChanged[*imagev1.ImageStream],

	Validate: check.Object(validateImageStream),
	Warn:     imageStreamWarnings,
	Status:   &kind.Status[*imagev1.ImageStream]{Validate: check.Update(validateStreamStatus)},
	Fields: map[string]func(*imagev1.ImageStream) string{
		"spec.dockerImageRepository":   func(stream *imagev1.ImageStream) string { return stream.Spec.DockerImageRepository },
		"status.dockerImageRepository": func(stream *imagev1.ImageStream) string { return stream.Status.DockerImageRepository },
	},
	Columns: []kind.Column[*imagev1.ImageStream]{
		kind.Name[*imagev1.ImageStream](),
		kind.Text("Image Repository", "Where its images are pushed and pulled.", func(stream *imagev1.ImageStream) string {
			return cmp.Or(stream.Spec.DockerImageRepository, stream.Status.PublicDockerImageRepository, stream.Status.DockerImageRepository)
		}),
		kind.Text("Tags", "The tags that have an image, the newest first.", func(stream *imagev1.ImageStream) string {
			var names []string
			for _, history := range newestTags(stream) {
				names = append(names, history.Tag)
			}
			return kind.Abridge(names, len(names))
		}),
		kind.Timed("Updated", "The time since a tag last changed.", func(stream *imagev1.ImageStream, now time.Time) string {
			if tags := newestTags(stream); len(tags) > 0 {
				return updatedAgo(tags[0].Items[0].Created.Time, now)
			}
			return ""
		}),
	},
})

func updatedAgo(then, now time.Time) string {
	if then.IsZero() {
		return ""
	}
	return kind.Since(then, now) + " ago"
}

func newestTags(stream *imagev1.ImageStream) []imagev1.NamedTagEventList {
	tags := slices.DeleteFunc(slices.Clone(stream.Status.Tags), func(history imagev1.NamedTagEventList) bool { return len(history.Items) == 0 })
	slices.SortStableFunc(tags, func(a, b imagev1.NamedTagEventList) int { return b.Items[0].Created.Compare(a.Items[0].Created.Time) })
	return tags
}

// SpecTag returns what a stream's spec says of a tag, in place, or nil.
func SpecTag(stream *imagev1.ImageStream, tag string) *imagev1.TagReference {
	if i := slices.IndexFunc(stream.Spec.Tags, func(t imagev1.TagReference) bool { return t.Name == tag }); i >= 0 {
		return &stream.Spec.Tags[i]
	}
	return nil
}

// TagHistory returns what a stream's status says of a tag, in place, or nil.
func TagHistory(stream *imagev1.ImageStream, tag string) *imagev1.NamedTagEventList {
	if i := slices.IndexFunc(stream.Status.Tags, func(t imagev1.NamedTagEventList) bool { return t.Tag == tag }); i >= 0 {
		return &stream.Status.Tags[i]
	}
	return nil
}

func defaultImageStream(stream *imagev1.ImageStream) {
	for i := range stream.Spec.Tags {
		defaultTagPolicies(&stream.Spec.Tags[i].ImportPolicy, &stream.Spec.Tags[i].ReferencePolicy)
	}
}

func defaultTagPolicies(importing *imagev1.TagImportPolicy, referring *imagev1.TagReferencePolicy) {
	check.Default(&importing.ImportMode, imagev1.ImportModeLegacy)
	check.Default(&referring.Type, imagev1.SourceTagReferencePolicy)
}

// numberTags gives the stream's next generation to each tag that is to be resolved anew: one whose
// source has changed, or whose generation a client has set to 0.
func numberTags(stream, old *imagev1.ImageStream) {
	before := make(map[string]*imagev1.TagReference, len(old.Spec.Tags))
	for i := range old.Spec.Tags {
		before[old.Spec.Tags[i].Name] = &old.Spec.Tags[i]
	}
	for i := range stream.Spec.Tags {
		tag, generation := &stream.Spec.Tags[i], old.Generation+1
		if was := before[tag.Name]; was != nil && was.Generation != nil && ptr.Deref(tag.Generation, 1) != 0 && sameTagSource(tag, was) {
			generation = *was.Generation
		}
		tag.Generation = &generation
	}
}

func sameTagSource(a, b *imagev1.TagReference) bool {
	return equality.Semantic.DeepEqual(a.From, b.From) && a.Reference == b.Reference &&
		a.ImportPolicy.Insecure == b.ImportPolicy.Insecure && a.ImportPolicy.ImportMode == b.ImportPolicy.ImportMode
}

func validateImageStream(at check.At, stream *imagev1.ImageStream) {
	spec := at.Child("spec")
	spec.Child("dockerImageRepository").May(stream.Spec.DockerImageRepository, repositoryName)
	spec.Child("tags").Count(len(stream.Spec.Tags), 0, MaxStreamTags)
	seen := map[string]bool{}
	for at, tag := range check.Each(spec.Child("tags"), stream.Spec.Tags) {
		at.Child("name").Needs(tag.Name, ImageTagName)
		if seen[tag.Name] {
			at.Child("name").Invalid(tag.Name, "another tag has this name")
		}
		seen[tag.Name] = true
		validateSpecTag(at, tag)
	}
}

func validateSpecTag(at check.At, tag *imagev1.TagReference) {
	check.Annotations(at.Child("annotations"), tag.Annotations)
	validateTagPolicies(at, tag.ImportPolicy, tag.ReferencePolicy)
	if tag.From == nil {
		return
	}
	from := at.Child("from")
	check.OneOf(from.Child("kind"), tag.From.Kind, FromDockerImage, FromStreamImage, FromStreamTag)
	switch tag.From.Kind {
	case FromDockerImage:
		validatePullSpec(from.Child("name"), tag.From.Name, pullSpec)
	case FromStreamTag:
		from.Child("name").Needs(tag.From.Name, func(name string) []string { return ImageTagName(name[strings.IndexByte(name, ':')+1:]) })
	case FromStreamImage:
		from.Child("name").Needs(tag.From.Name, func(name string) []string { return imageIDPrefix(name[strings.IndexByte(name, '@')+1:]) })
	}
	if tag.ImportPolicy.Scheduled && tag.From.Kind != FromDockerImage {
		at.Child("importPolicy", "scheduled").Invalid(true, "only a tag whose source is a DockerImage can be imported on a schedule")
	}
}

func validateTagPolicies(at check.At, importing imagev1.TagImportPolicy, referring imagev1.TagReferencePolicy) {
	check.OneOf(at.Child("importPolicy", "importMode"), importing.ImportMode, imagev1.ImportModeLegacy, imagev1.ImportModePreserveOriginal)
	check.OneOf(at.Child("referencePolicy", "type"), referring.Type, imagev1.LocalTagReferencePolicy, imagev1.SourceTagReferencePolicy)
}

func validateStreamStatus(at check.At, stream, _ *imagev1.ImageStream) {
	tags := at.Child("status", "tags")
	tags.Count(len(stream.Status.Tags), 0, MaxStreamTags)
	for at, history := range check.Each(tags, stream.Status.Tags) {
		at.Child("tag").Needs(history.Tag, ImageTagName)
		for at, event := range check.Each(at.Child("items"), history.Items) {
			at.Child("dockerImageReference").Given(event.DockerImageReference)
		}
	}
}

func imageStreamWarnings(stream *imagev1.ImageStream) []string {
	if len(stream.Spec.Tags) > MaxStreamTags {
		return nil
	}
	for _, tag := range stream.Spec.Tags {
		if chain, loops := FollowAliases(stream, tag.Name); loops {
			return []string{"spec.tags: these tags follow each other in a loop, and get no new image: " + strings.Join(chain, " -> ")}
		}
	}
	return nil
}
