package streams

import (
	"fmt"
	"strings"
	"time"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// StreamMissing is a tag of an ImageStream that does not exist.
type StreamMissing struct{ Tag openshift.TagAddress }

func (StreamMissing) Code() reason.Code { return "ImageStreamMissing" }

func (r StreamMissing) Message() string {
	return fmt.Sprintf("imagestreams.image.openshift.io %q not found in namespace %s", r.Tag.Stream, r.Tag.Namespace)
}

func (r StreamMissing) Explain() string {
	return fmt.Sprintf("Namespace %s has no ImageStream named %s.", r.Tag.Namespace, r.Tag.Stream)
}

// TagMissing is a tag that was never pushed or set. Tags are those that its stream has.
type TagMissing struct {
	Tag  openshift.TagAddress
	Tags []string
}

func (TagMissing) Code() reason.Code { return "ImageTagMissing" }

func (r TagMissing) Message() string {
	return fmt.Sprintf("imagestreamtags.image.openshift.io %q not found in namespace %s", r.Tag.Name(), r.Tag.Namespace)
}

func (r TagMissing) Explain() string {
	return fmt.Sprintf("ImageStream %s has no tag %s.", r.Tag.Stream, r.Tag.Tag)
}

// ImageMissing is a digest, in place of Image.Tag, that is in no tag's history.
type ImageMissing struct{ Image openshift.TagAddress }

func (ImageMissing) Code() reason.Code { return "StreamImageMissing" }

func (r ImageMissing) Message() string {
	return fmt.Sprintf("imagestreamimages.image.openshift.io %q not found in namespace %s", r.Image.Stream+"@"+r.Image.Tag, r.Image.Namespace)
}

func (r ImageMissing) Explain() string {
	return fmt.Sprintf("ImageStream %s holds no one image whose digest starts with %s.", r.Image.Stream, r.Image.Tag)
}

// TagPending is a tag that has a source, which has not been imported or copied yet.
type TagPending struct{ Tag openshift.TagAddress }

func (TagPending) Code() reason.Code { return "ImageTagPending" }

func (r TagPending) Message() string { return fmt.Sprintf("tag %s has no image yet", r.Tag) }

func (r TagPending) Explain() string {
	return fmt.Sprintf("Tag %s of ImageStream %s has not been given its image yet.", r.Tag.Tag, r.Tag.Stream)
}

func (r TagPending) WaitsFor() []view.Key { return []view.Key{keyOf(r.Tag)} }

// TagLoops is a tag whose source leads round in a circle. Chain starts with the tag.
type TagLoops struct{ Chain []openshift.TagAddress }

func (TagLoops) Code() reason.Code { return "ImageTagLoops" }

func (r TagLoops) Message() string { return "the tags follow each other in a loop: " + r.Path() }

func (r TagLoops) Explain() string {
	return fmt.Sprintf("Tag %s never gets a new image, since its source leads round in a loop: %s.", r.Chain[0].Name(), r.Path())
}

// Path reads "app:a -> app:b -> app:a".
func (r TagLoops) Path() string {
	names := make([]string, len(r.Chain))
	for i, tag := range r.Chain {
		if names[i] = tag.Name(); tag.Namespace != r.Chain[0].Namespace {
			names[i] = tag.String()
		}
	}
	return strings.Join(names, " -> ")
}

func (r TagLoops) WaitsFor() []view.Key { return []view.Key{keyOf(r.Chain[0])} }

// ImportFailed is a tag's condition ImportSuccess, when that is False.
type ImportFailed struct {
	Tag            openshift.TagAddress
	From           string
	Reason, Detail string
	Since          time.Time
}

func (ImportFailed) Code() reason.Code { return "ImageImportFailed" }

func (r ImportFailed) Message() string {
	return fmt.Sprintf("the import of tag %s failed: %s", r.Tag, r.Detail)
}

func (r ImportFailed) Explain() string {
	return fmt.Sprintf("Tag %s could not be imported: %s.", r.Tag.Name(), strings.TrimSuffix(r.Detail, "."))
}

func (r ImportFailed) WaitsFor() []view.Key { return []view.Key{keyOf(r.Tag)} }
