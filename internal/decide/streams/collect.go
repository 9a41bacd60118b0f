package streams

import (
	"slices"
	"time"

	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// imageGrace keeps an Image until the import or the push that wants it has put it into a stream.
	imageGrace = 10 * time.Minute
	// WantedAnnotation holds the time at which an Image that was there already was last wanted.
	WantedAnnotation = "wherry.io/wanted"
)

// Collector deletes each Image that no stream holds, itself or through a manifest list.
func Collector() plan.Planner {
	return plan.Planner{
		Name: "image-collector", OnDemand: true,
		Reads:  []plan.Read{openshift.Image.Read(imageAndItsParts), openshift.ImageStream.Read(imagesDropped)},
		Writes: []plan.Permit{openshift.Image.Permit(plan.Delete)},
		Plan:   planCollection,
	}
}

func digestsIn(stream *imagev1.ImageStream) (digests []string) {
	for event := range Events(stream) {
		if event.Image != "" {
			digests = append(digests, event.Image)
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

func partsOf(image *imagev1.Image) (digests []string) {
	for _, part := range image.DockerImageManifests {
		digests = append(digests, part.Digest)
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

var byDigest, byPart = kind.Index(digestsIn), kind.Index(partsOf)

func imageAndItsParts(_ view.View, change plan.Change) []view.Key {
	keys := []view.Key{change.Key()}
	if image, whole := change.Old.(*imagev1.Image); whole {
		for _, digest := range partsOf(image) {
			keys = append(keys, openshift.Image.Key("", digest))
		}
	}
	return keys
}

func imagesDropped(v view.View, change plan.Change) (keys []view.Key) {
	if old, whole := change.Old.(*imagev1.ImageStream); whole {
		for _, digest := range digestsIn(old) {
			if holders, _ := openshift.ImageStream.Select(v, byDigest, digest); len(holders) == 0 {
				keys = append(keys, openshift.Image.Key("", digest))
			}
		}
	}
	return keys
}

func planCollection(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	image, presence := openshift.Image.Get(v, "", key.Name)
	if presence != view.Found {
		return p
	}
	holders, allStreams := openshift.ImageStream.Select(v, byDigest, key.Name)
	lists, allImages := openshift.Image.Select(v, byPart, key.Name)
	wanted, _ := time.Parse(time.RFC3339, image.Annotations[WantedAnnotation]) // most have none
	switch ripe := later(image.CreationTimestamp.Time, wanted).Add(imageGrace); {
	case len(holders) > 0 || len(lists) > 0 || !allStreams || !allImages:
	case now.Before(ripe):
		p.AgainAt(ripe)
	default:
		p.Confirm = true
		deletion := openshift.Image.Delete(image)
		deletion.DeleteOptions.Preconditions.ResourceVersion = &image.ResourceVersion
		p.Write(deletion)
	}
	return p
}
