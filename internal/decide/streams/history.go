package streams

import (
	"iter"
	"slices"
	"strings"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// This file changes a stream in place, for the planners, the API server and the registry alike.

// MaxHistory is how many images a tag remembers. The registry keeps no others.
const MaxHistory = 20

func historyFor(stream *imagev1.ImageStream, tag string) *imagev1.NamedTagEventList {
	if history := openshift.TagHistory(stream, tag); history != nil {
		return history
	}
	at, _ := slices.BinarySearchFunc(stream.Status.Tags, tag, func(t imagev1.NamedTagEventList, tag string) int { return strings.Compare(t.Tag, tag) })
	stream.Status.Tags = slices.Insert(stream.Status.Tags, at, imagev1.NamedTagEventList{Tag: tag})
	return &stream.Status.Tags[at]
}

// generationOf is that of a tag's spec, or the stream's for a tag that has none.
func generationOf(stream *imagev1.ImageStream, tag string) int64 {
	if spec := openshift.SpecTag(stream, tag); spec != nil {
		return ptr.Deref(spec.Generation, 0)
	}
	return stream.Generation
}

// Record makes an image a tag's newest, and clears its failure. digest is empty for an image that was not looked for.
func Record(stream *imagev1.ImageStream, tag, reference, digest string, now time.Time) {
	history, generation := historyFor(stream, tag), generationOf(stream, tag)
	history.Conditions = nil
	if len(history.Items) > 0 && history.Items[0].DockerImageReference == reference && history.Items[0].Image == digest {
		if openshift.SpecTag(stream, tag) != nil {
			history.Items[0].Generation = max(history.Items[0].Generation, generation)
		}
		return
	}
	event := imagev1.TagEvent{Created: metav1.NewTime(now.Truncate(time.Second)), DockerImageReference: reference, Image: digest, Generation: generation}
	history.Items = append([]imagev1.TagEvent{event}, history.Items[:min(len(history.Items), MaxHistory-1)]...)
}

// Fail notes why a tag did not get the image that its spec asks for. Its history stays.
func Fail(stream *imagev1.ImageStream, tag, code, message string, now time.Time) {
	failure := imagev1.TagEventCondition{
		Type: imagev1.ImportSuccess, Status: corev1.ConditionFalse, Reason: code, Message: message,
		Generation: generationOf(stream, tag), LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
	}
	if earlier, found := Failure(stream, tag); found {
		failure.LastTransitionTime.Time = earlier.Since
	}
	historyFor(stream, tag).Conditions = []imagev1.TagEventCondition{failure}
}

// SetTag puts a tag into the spec, in place of any of its name.
func SetTag(stream *imagev1.ImageStream, tag imagev1.TagReference) {
	if spec := openshift.SpecTag(stream, tag.Name); spec != nil {
		*spec = tag
		return
	}
	stream.Spec.Tags = append(stream.Spec.Tags, tag)
}

// RemoveTag takes a tag out of the spec and the status.
func RemoveTag(stream *imagev1.ImageStream, tag string) {
	stream.Spec.Tags = slices.DeleteFunc(stream.Spec.Tags, func(t imagev1.TagReference) bool { return t.Name == tag })
	stream.Status.Tags = slices.DeleteFunc(stream.Status.Tags, func(t imagev1.NamedTagEventList) bool { return t.Tag == tag })
}

// FindImage returns an entry for the one image in a stream whose digest starts with prefix, or nil.
func FindImage(stream *imagev1.ImageStream, prefix string) (found *imagev1.TagEvent) {
	prefix = "sha256:" + strings.TrimPrefix(prefix, "sha256:")
	for event := range Events(stream) {
		switch {
		case !strings.HasPrefix(event.Image, prefix):
		case found == nil:
			found = event
		case found.Image != event.Image:
			return nil
		}
	}
	return found
}

// Events yields every entry of every tag's history, with its tag.
func Events(stream *imagev1.ImageStream) iter.Seq2[*imagev1.TagEvent, string] {
	return func(yield func(*imagev1.TagEvent, string) bool) {
		for _, history := range stream.Status.Tags {
			for i := range history.Items {
				if !yield(&history.Items[i], history.Tag) {
					return
				}
			}
		}
	}
}

// current reports whether a tag's newest image answers its spec as it is now.
func current(stream *imagev1.ImageStream, tag string) bool {
	head := Head(stream, tag)
	return head != nil && head.Generation >= generationOf(stream, tag)
}
