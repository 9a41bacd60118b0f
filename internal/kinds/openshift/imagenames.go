package openshift

import (
	"cmp"
	_ "crypto/sha256" // the reference parser accepts only digests whose hash is linked in
	"slices"
	"strings"

	"github.com/distribution/reference"
	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/kinds/check"
)

// The kinds of source that a tag, or a trigger, can name.
const (
	FromDockerImage = "DockerImage"
	FromStreamTag   = "ImageStreamTag"
	FromStreamImage = "ImageStreamImage"
)

// TagAddress names a tag of an ImageStream.
type TagAddress struct{ Namespace, Stream, Tag string }

// ParseTagAddress reads STREAM:TAG, in which the tag is latest if it is left out.
func ParseTagAddress(namespace, name string) TagAddress {
	stream, tag, _ := strings.Cut(name, ":")
	return TagAddress{Namespace: namespace, Stream: stream, Tag: cmp.Or(tag, imagev1.DefaultImageTag)}
}

// Name is that of the ImageStreamTag.
func (a TagAddress) Name() string { return a.Stream + ":" + a.Tag }

func (a TagAddress) String() string { return a.Namespace + "/" + a.Name() }

// In reports whether the tag is one of this stream's.
func (a TagAddress) In(stream *imagev1.ImageStream) bool {
	return a.Namespace == stream.Namespace && a.Stream == stream.Name
}

// TagSource reads the source of one of a stream's tags, which is an ImageStreamTag or an ImageStreamImage.
// For the second, Tag holds the image's digest. A source that names no stream is in this one.
func TagSource(stream *imagev1.ImageStream, from *corev1.ObjectReference) TagAddress {
	separator := ":"
	if from.Kind == FromStreamImage {
		separator = "@"
	}
	name, rest, both := strings.Cut(from.Name, separator)
	if !both {
		name, rest = stream.Name, name
	}
	return TagAddress{Namespace: cmp.Or(from.Namespace, stream.Namespace), Stream: cmp.Or(name, stream.Name), Tag: rest}
}

// AliasOf returns the other tag of the same stream that a tag follows.
func AliasOf(stream *imagev1.ImageStream, tag *imagev1.TagReference) (target string, isAlias bool) {
	if tag == nil || tag.From == nil || tag.From.Kind != FromStreamTag {
		return "", false
	}
	source := TagSource(stream, tag.From)
	return source.Tag, source.In(stream)
}

// MaxAliasDepth is the most tags in a chain of aliases. A longer one is taken for a loop.
const MaxAliasDepth = 16

// FollowAliases returns a tag and those that it leads to, up to the first that is no alias or that comes twice.
func FollowAliases(stream *imagev1.ImageStream, tag string) (chain []string, loops bool) {
	for chain = []string{tag}; ; {
		next, isAlias := AliasOf(stream, SpecTag(stream, chain[len(chain)-1]))
		if !isAlias {
			return chain, false
		}
		loops = slices.Contains(chain, next) || len(chain) == MaxAliasDepth
		if chain = append(chain, next); loops {
			return chain, true
		}
	}
}

const (
	lowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789"
	maxPullSpec    = 1024
)

// ImageTagName is the rule for a tag, in a stream as in a registry.
func ImageTagName(tag string) []string {
	if tag == "" || len(tag) > 128 || tag[0] == '.' || tag[0] == '-' || strings.Trim(tag, lowerAndDigits+"ABCDEFGHIJKLMNOPQRSTUVWXYZ_.-") != "" {
		return []string{"a tag is up to 128 letters, digits, '_', '.' and '-', and does not start with '.' or '-'"}
	}
	return nil
}

// validStreamName allows what can be one part of a repository's name.
func validStreamName(name string, prefix bool) []string {
	if prefix {
		name += "a"
	}
	if _, err := reference.WithName("host.example/" + name); err != nil || strings.Contains(name, "/") {
		return []string{"must be lower-case letters and digits, with '.', '_' or '-' only between them, and at most 255 bytes"}
	}
	return nil
}

func imageIDPrefix(id string) []string {
	if digits := strings.TrimPrefix(id, "sha256:"); digits == "" || len(digits) > 64 || strings.Trim(digits, "0123456789abcdef") != "" {
		return []string{"must be STREAM@sha256:DIGITS"}
	}
	return nil
}

func pullSpec(name string) []string {
	if _, err := reference.ParseNormalizedNamed(name); err != nil {
		return []string{"must be the name of an image, such as registry.example/team/app:1: " + err.Error()}
	}
	return nil
}

func repositoryName(name string) []string {
	if named, err := reference.ParseNormalizedNamed(name); err != nil || !reference.IsNameOnly(named) {
		return []string{"must be the name of a repository, with no tag or digest, such as registry.example/team/app"}
	}
	return nil
}

func validatePullSpec(at check.At, name string, rule check.Rule) {
	if at.Passes(func() { at.Bytes(len(name), maxPullSpec) }) {
		at.Needs(name, rule)
	}
}
