// Package streams decides what the tags of ImageStreams stand for, and when to import them.
package streams

import (
	"strings"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Resolve returns what a pod is to pull for a tag, or else why it has no image: reason.Unseen,
// StreamMissing, TagMissing, TagLoops, ImportFailed or TagPending. A tag keeps its last image when an import fails.
func Resolve(v view.View, address openshift.TagAddress) (image string, why reason.Reason) {
	stream, why := streamOf(v, address)
	if why != nil {
		return "", why
	}
	if event := Head(stream, address.Tag); event != nil {
		return Reference(stream, address.Tag, event), nil
	}
	return "", whyEmpty(stream, address.Tag)
}

func streamOf(v view.View, address openshift.TagAddress) (*imagev1.ImageStream, reason.Reason) {
	stream, presence := openshift.ImageStream.Get(v, address.Namespace, address.Stream)
	switch presence {
	case view.Unknown:
		return nil, reason.Unseen{Key: keyOf(address)}
	case view.Absent:
		return nil, StreamMissing{Tag: address}
	default:
		return stream, nil
	}
}

func keyOf(address openshift.TagAddress) view.Key {
	return openshift.ImageStream.Key(address.Namespace, address.Stream)
}

func addressOf(stream *imagev1.ImageStream, tag string) openshift.TagAddress {
	return openshift.TagAddress{Namespace: stream.Namespace, Stream: stream.Name, Tag: tag}
}

// Head returns the newest entry in a tag's history, or nil.
func Head(stream *imagev1.ImageStream, tag string) *imagev1.TagEvent {
	if history := openshift.TagHistory(stream, tag); history != nil && len(history.Items) > 0 {
		return &history.Items[0]
	}
	return nil
}

// Reference is what a pod is to pull for an entry in a tag's history, under the tag's reference policy.
func Reference(stream *imagev1.ImageStream, tag string, event *imagev1.TagEvent) string {
	spec := openshift.SpecTag(stream, tag)
	if spec == nil || spec.ReferencePolicy.Type != imagev1.LocalTagReferencePolicy || stream.Status.DockerImageRepository == "" || !InRegistry(event) {
		return event.DockerImageReference
	}
	return stream.Status.DockerImageRepository + "@" + event.Image
}

// InRegistry reports whether some registry has served an entry's image. That of a reference has not
// been looked for, and one that was loaded is written NAME:TAG@ID.
func InRegistry(event *imagev1.TagEvent) bool {
	name, _, _ := strings.Cut(event.DockerImageReference, "@")
	return event.Image != "" && !strings.Contains(name[strings.LastIndexByte(name, '/')+1:], ":")
}

// whyEmpty says why a tag has no history.
func whyEmpty(stream *imagev1.ImageStream, tag string) reason.Reason {
	chain, loops := openshift.FollowAliases(stream, tag)
	if loops {
		return loopIn(stream, chain)
	}
	last := chain[len(chain)-1]
	if failed, found := Failure(stream, last); found {
		return failed
	}
	if spec := openshift.SpecTag(stream, last); spec != nil && spec.From != nil || Head(stream, last) != nil {
		return TagPending{Tag: addressOf(stream, tag)}
	}
	return TagMissing{Tag: addressOf(stream, last), Tags: TagNames(stream)}
}

func loopIn(stream *imagev1.ImageStream, chain []string) (loop TagLoops) {
	for _, tag := range chain {
		loop.Chain = append(loop.Chain, addressOf(stream, tag))
	}
	return loop
}

// Failure returns what a stream's status says has gone wrong with a tag, as the spec has it now.
func Failure(stream *imagev1.ImageStream, tag string) (ImportFailed, bool) {
	history := openshift.TagHistory(stream, tag)
	if history == nil {
		return ImportFailed{}, false
	}
	spec := ptr.Deref(openshift.SpecTag(stream, tag), imagev1.TagReference{})
	for _, condition := range history.Conditions {
		if condition.Type == imagev1.ImportSuccess && condition.Status == corev1.ConditionFalse && condition.Generation >= ptr.Deref(spec.Generation, 0) {
			return ImportFailed{
				Tag: addressOf(stream, tag), From: ptr.Deref(spec.From, corev1.ObjectReference{}).Name,
				Reason: condition.Reason, Detail: condition.Message, Since: condition.LastTransitionTime.Time,
			}, true
		}
	}
	return ImportFailed{}, false
}

// TagNames lists the tags that have an image or a source.
func TagNames(stream *imagev1.ImageStream) (names []string) {
	listed := map[string]bool{}
	for _, history := range stream.Status.Tags {
		if len(history.Items) > 0 {
			names, listed[history.Tag] = append(names, history.Tag), true
		}
	}
	for _, tag := range stream.Spec.Tags {
		if tag.From != nil && !listed[tag.Name] {
			names = append(names, tag.Name)
		}
	}
	return names
}
