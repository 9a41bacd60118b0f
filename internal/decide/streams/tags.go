package streams

import (
	"maps"
	"slices"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Tags gives its image to each tag that needs no import. An alias follows its tag; a tag from
// another stream, or from a digest, takes the image once.
func Tags() plan.Planner {
	return plan.Planner{
		Name: "image-stream-controller", OnDemand: true,
		Reads:  []plan.Read{openshift.ImageStream.Read(itselfAndThoseWaiting)},
		Writes: []plan.Permit{openshift.ImageStream.PermitOn("status", plan.Update)},
		Plan:   planTags,
	}
}

// byAwaited files a stream under the other streams from which its tags have yet to take an image.
var byAwaited = kind.Index(func(stream *imagev1.ImageStream) (sources []string) {
	for _, tag := range stream.Spec.Tags {
		if tag.From == nil || tag.From.Kind == openshift.FromDockerImage {
			continue
		}
		if source := openshift.TagSource(stream, tag.From); !source.In(stream) && !current(stream, tag.Name) {
			sources = append(sources, keyOf(source).String())
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
})

func itselfAndThoseWaiting(v view.View, change plan.Change) []view.Key {
	keys := []view.Key{change.Key()}
	waiting, _ := openshift.ImageStream.Select(v, byAwaited, change.Key().String())
	for _, stream := range waiting {
		keys = append(keys, openshift.ImageStream.KeyOf(stream))
	}
	return keys
}

func planTags(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	stored, presence := openshift.ImageStream.Get(v, key.Namespace, key.Name)
	if presence != view.Found {
		return p
	}
	stream := stored.DeepCopy()
	behind := Settle(v, stream, now)
	for _, tag := range slices.Sorted(maps.Keys(behind)) {
		p.Because(behind[tag])
	}
	if !equality.Semantic.DeepEqual(stream.Status, stored.Status) {
		p.Write(openshift.ImageStream.UpdateStatus(stream))
	}
	return p
}

// Settle brings a stream's status up to its spec, in place and short of imports. It returns why some tags stay behind.
func Settle(v view.View, stream *imagev1.ImageStream, now time.Time) map[string]reason.Reason {
	behind := map[string]reason.Reason{}
	outcome := func(tag string, why reason.Reason) {
		if why != nil {
			note(stream, tag, why, now)
			behind[tag] = why
		}
	}
	var aliases []string
	for _, tag := range stream.Spec.Tags {
		if _, isAlias := openshift.AliasOf(stream, &tag); isAlias {
			aliases = append(aliases, tag.Name)
		} else if tag.From != nil && !current(stream, tag.Name) {
			outcome(tag.Name, take(v, stream, tag, now))
		}
	}
	for _, tag := range aliases {
		outcome(tag, follow(stream, tag, now))
	}
	// A failure is about a spec, and goes with it.
	stream.Status.Tags = slices.DeleteFunc(stream.Status.Tags, func(history imagev1.NamedTagEventList) bool {
		return len(history.Items) == 0 && (len(history.Conditions) == 0 || openshift.SpecTag(stream, history.Tag) == nil)
	})
	return behind
}

// take gives a tag the image of its source, unless that is for the importer to do.
func take(v view.View, stream *imagev1.ImageStream, tag imagev1.TagReference, now time.Time) reason.Reason {
	if tag.From.Kind == openshift.FromDockerImage {
		if tag.Reference {
			Record(stream, tag.Name, tag.From.Name, "", now)
		}
		return nil
	}
	address := openshift.TagSource(stream, tag.From)
	source, why := streamOf(v, address)
	if address.In(stream) {
		source = stream
	} else if why != nil {
		return why
	}
	var event *imagev1.TagEvent
	if tag.From.Kind == openshift.FromStreamImage {
		event, why = FindImage(source, address.Tag), ImageMissing{Image: address}
	} else if event = Head(source, address.Tag); event == nil {
		if loop, loops := Loop(v, stream, tag.Name); loops {
			return loop
		}
		why = whyEmpty(source, address.Tag)
	}
	if event == nil {
		return why
	}
	reference := event.DockerImageReference
	if Pushed(event) { // pods then need no rights to the stream that it came from
		reference = Repository(stream.Namespace, stream.Name) + "@" + event.Image
	}
	Record(stream, tag.Name, reference, event.Image, now)
	return nil
}

func follow(stream *imagev1.ImageStream, alias string, now time.Time) reason.Reason {
	chain, loops := openshift.FollowAliases(stream, alias)
	if loops {
		return loopIn(stream, chain)
	}
	event := Head(stream, chain[len(chain)-1])
	if event == nil {
		return whyEmpty(stream, alias)
	}
	Record(stream, alias, event.DockerImageReference, event.Image, now)
	return nil
}

// note puts on a tag what waiting will not cure. A source that is still to be imported has a condition of its own.
func note(stream *imagev1.ImageStream, tag string, why reason.Reason, now time.Time) {
	switch why.(type) {
	case TagLoops:
		Fail(stream, tag, LoopReason, why.Message(), now)
	case StreamMissing, TagMissing, ImageMissing:
		Fail(stream, tag, string(metav1.StatusReasonNotFound), why.Message(), now)
	case TagPending, ImportFailed:
		if history := openshift.TagHistory(stream, tag); history != nil {
			history.Conditions = nil
		}
	}
}

// LoopReason is the reason in the condition of a tag that loops.
const LoopReason = "TagLoops"

// Loop reports whether a tag's source leads round in a circle, within its stream or through others.
func Loop(v view.View, stream *imagev1.ImageStream, tag string) (TagLoops, bool) {
	chain := []openshift.TagAddress{addressOf(stream, tag)}
	for {
		spec := openshift.SpecTag(stream, tag)
		if spec == nil || spec.From == nil || spec.From.Kind != openshift.FromStreamTag {
			return TagLoops{}, false
		}
		next := openshift.TagSource(stream, spec.From)
		if !next.In(stream) {
			source, why := streamOf(v, next)
			if why != nil || current(stream, tag) || Head(source, next.Tag) != nil {
				return TagLoops{}, false
			}
			stream = source
		}
		loops := slices.Contains(chain, next) || len(chain) == openshift.MaxAliasDepth
		if chain, tag = append(chain, next), next.Tag; loops {
			return TagLoops{Chain: chain}, true
		}
	}
}
