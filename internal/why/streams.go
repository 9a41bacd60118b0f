package why

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	imagev1 "github.com/openshift/api/image/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// tagFaults finds the tags of ImageStreams that do not get the image which their spec asks for.
func tagFaults(s *scene) (drafts []*draft) {
	all, _ := openshift.ImageStream.List(s.view, s.namespace)
	for _, stream := range all {
		behind := streams.Settle(s.view, stream.DeepCopy(), s.now)
		for _, tag := range stream.Spec.Tags {
			if d := s.tagFault(stream, tag.Name, behind[tag.Name]); d != nil {
				drafts = append(drafts, d)
			}
		}
	}
	return drafts
}

// faultBehind returns the finding that accounts for a tag's having no new image, or nil. What waits for the tag adds itself to its affects.
func (s *scene) faultBehind(address openshift.TagAddress) *draft {
	stream, presence := openshift.ImageStream.Get(s.view, address.Namespace, address.Stream)
	if presence != view.Found {
		return nil
	}
	tag := address.Tag
	if chain, loops := openshift.FollowAliases(stream, tag); !loops && openshift.SpecTag(stream, chain[len(chain)-1]) != nil {
		tag = chain[len(chain)-1]
	}
	return s.tagFault(stream, tag, streams.Settle(s.view, stream.DeepCopy(), s.now)[tag])
}

func (s *scene) tagFault(stream *imagev1.ImageStream, tag string, why reason.Reason) (d *draft) {
	i := slices.IndexFunc(stream.Spec.Tags, func(t imagev1.TagReference) bool { return t.Name == tag })
	if i < 0 {
		return nil
	}
	key, spec := openshift.ImageStream.KeyOf(stream), &stream.Spec.Tags[i]
	at := site{key: key, path: world.Path{"spec", "tags"}.Index(i).Child("from", "name"), written: true}
	switch why := why.(type) {
	case streams.TagLoops:
		d = tagLoops(why)
	case streams.StreamMissing, streams.TagMissing, streams.ImageMissing:
		d = s.sourceMissing(at, stream, spec, why)
	case nil:
		if failure, failed := streams.Failure(stream, tag); failed && streams.Imported(spec) {
			d = importFailed(failure, stream, spec)
		}
	}
	if d == nil {
		return nil
	}
	if d.cause, d.affects = at, []view.Key{key}; d.subject == "" {
		d.subject = tag
	}
	if head := streams.Head(stream, tag); head != nil && d.severity == report.Error {
		d.severity, d.evidence = report.Warning, append(d.evidence, "The tag keeps its last image, "+head.DockerImageReference+".")
	}
	return d
}

// tagLoops makes one finding of a loop, from whichever tag it is entered.
func tagLoops(loop streams.TagLoops) *draft {
	circle := loop.Chain[slices.Index(loop.Chain, loop.Chain[len(loop.Chain)-1]):]
	first := slices.MinFunc(circle, func(a, b openshift.TagAddress) int { return strings.Compare(a.String(), b.String()) })
	return &draft{
		code: "ImageTagLoops", severity: report.Error, basis: report.Recomputed, summary: loop.Explain(),
		root: openshift.ImageStream.Key(first.Namespace, first.Stream), subject: first.Tag,
		advice: "Point one of these tags at an image, as with: oc tag --source docker IMAGE " + first.Name(),
	}
}

func (s *scene) sourceMissing(at site, stream *imagev1.ImageStream, spec *imagev1.TagReference, why reason.Reason) *draft {
	source := openshift.TagSource(stream, spec.From)
	sourceKey := openshift.ImageStream.Key(source.Namespace, source.Stream)
	missing, tagIsMissing := why.(streams.TagMissing)
	// At the end of a chain, the fault is that of the last tag in it.
	if !s.world.Sees(sourceKey) || tagIsMissing && missing.Tag != source {
		return nil
	}
	d := &draft{
		code: "ImageTagSourceMissing", severity: report.Error, basis: report.Recomputed, evidence: []string{why.Explain()},
		summary: fmt.Sprintf("Tag %s of %s takes its image from %s, which does not exist.", spec.Name, named(at.key), spec.From.Name),
		advice:  "Push or import that image, or name another.",
	}
	var meant string
	if tagIsMissing {
		others := slices.DeleteFunc(slices.Clone(missing.Tags), func(tag string) bool { return source.In(stream) && tag == spec.Name })
		if tag, near := nearest(source.Tag, others); near {
			meant = strings.TrimSuffix(spec.From.Name, source.Tag) + tag
		}
		if len(others) > 0 {
			d.evidence = append(d.evidence, "It has "+report.Some(others)+".")
		}
	} else if _, streamIsMissing := why.(streams.StreamMissing); streamIsMissing {
		if name, near := nearest(source.Stream, s.names(sourceKey)); near {
			meant = name + strings.TrimPrefix(spec.From.Name, source.Stream)
		}
	}
	if meant != "" {
		d.remedies = func() []remedy { return s.change(at, meant, "Take it from "+meant+".") }
	}
	// A manifest does not show what will be pushed to its stream.
	if s.world.Unapplied(sourceKey) {
		if d.severity = report.Note; meant != "" {
			d.severity = report.Warning
		}
	}
	return d
}

func importFailed(failure streams.ImportFailed, stream *imagev1.ImageStream, spec *imagev1.TagReference) *draft {
	registry := "REGISTRY"
	if name := fullImageName(spec.From.Name); name != nil {
		registry = reference.Domain(name)
	}
	d := &draft{
		code: "ImageImportFailed", severity: report.Error, basis: report.Observed,
		summary:  fmt.Sprintf("Tag %s of ImageStream %s cannot be imported from %s", spec.Name, stream.Name, spec.From.Name),
		evidence: []string{fmt.Sprintf("The stream reports: %.360s", strings.Join(strings.Fields(failure.Detail), " "))},
	}
	var cause string
	switch answer := strings.ToLower(failure.Reason + " " + strings.ReplaceAll(failure.Detail, spec.From.Name, "")); {
	case holdsAny(answer, "x509", "certificate", "http response to https", "plain http"):
		cause, d.advice = "the connection to the registry is not trusted", "Have the cluster trust the registry's authority, or set importPolicy.insecure on the tag."
	case holdsAny(answer, "unauthorized", "denied", "may not have access"):
		cause = "the registry refuses access, or has no such image"
		d.advice = "Check the name. For a private image, run oc create secret docker-registry --docker-server=" + registry + " in this namespace."
	case holdsAny(answer, "notfound", "not found", "manifest unknown"):
		cause, d.advice = "the registry has no such image", "Check the name and the tag."
	case holdsAny(answer, "toomanyrequests", "rate limit"):
		cause, d.advice = "the registry limits the rate of requests", "Give this namespace a pull secret for "+registry+", or wait."
	case holdsAny(answer, "cannot be reached", "dial ", "no such host", "timeout", "deadline"):
		cause, d.advice = "the registry cannot be reached", "Check that the API server's machine can reach "+registry+"."
	}
	if cause != "" {
		d.summary += ": " + cause
	}
	d.summary += "."
	d.advice = strings.TrimSpace(d.advice + " To try again at once: oc import-image " + failure.Tag.Name())
	return d
}

// streamNotLookedUp is a failing pull of a short name that is a tag of a stream, which a node takes for one at Docker Hub.
func streamNotLookedUp(c *suspect) *draft {
	if !c.pullFails() {
		return nil
	}
	image, found := streams.Lookup(c.s.view, c.pod.Namespace, c.Image, true)
	if !found {
		return nil
	}
	address := openshift.ParseTagAddress(c.pod.Namespace, c.Image)
	d := &draft{
		code: "ImageStreamNotLookedUp", cause: c.at("image"),
		summary: fmt.Sprintf("%s has the image %s, which the node asks a registry for; ImageStream %s has that tag, and was not looked in.", c.who(), c.Image, address.Stream),
		advice:  "The stream is looked in now, and this pod is older: make it again.",
	}
	if _, local := streams.Lookup(c.s.world.Objects, c.pod.Namespace, c.Image, false); !local {
		d.evidence = []string{"The tag stands for " + image + "."}
		d.remedies = guessed(func() []remedy {
			key := openshift.ImageStream.Key(address.Namespace, address.Stream)
			return []remedy{offer("Have names looked up in the stream, and then make the pod again.")(c.s.editor.Patch(key, fix.Set(world.Path{"spec", "lookupPolicy", "local"}, true)))}
		})
	}
	return c.observed(c.withPullError(d))
}

// streamPullDenied is a pull from another project's stream, which takes a role and no pull secret.
func streamPullDenied(c *suspect) *draft {
	namespace, stream, inRegistry := streams.StreamOfImage(c.Image)
	if !inRegistry || !c.pullDenied() || namespace == c.pod.Namespace || namespace == streams.SharedNamespace {
		return nil
	}
	account := c.pod.Namespace + ":" + c.pod.Spec.ServiceAccountName
	if c.pod.Spec.ServiceAccountName == "" {
		account += "default"
	}
	command := c.s.editor.Kubectl.Command(namespace, "create", "rolebinding", "pull-"+strings.ReplaceAll(account, ":", "-"), "--clusterrole=system:image-puller", "--serviceaccount="+account)
	return c.observed(c.withPullError(&draft{
		code: "ImageStreamPullDenied", cause: c.at("image"),
		summary: fmt.Sprintf("%s pulls from ImageStream %s of namespace %s, and the registry refuses its ServiceAccount.", c.who(), stream, namespace),
		advice:  "Let it pull every stream of that namespace, with: " + command,
	}))
}
