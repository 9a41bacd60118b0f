package streams

import (
	"sync"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	// RefreshAnnotation marks an ImageStreamImport that changes no spec, and only fills in the tags that still name what it imported.
	RefreshAnnotation = "wherry.io/refresh"

	scheduleEvery = 15 * time.Minute
	firstRetry    = 10 * time.Second
	slowestRetry  = time.Hour
)

// Imports asks the API server to import each tag that is new, that has failed, or that is scheduled.
// It remembers when it last asked, so that an import that brings nothing new writes nothing.
func Imports() plan.Planner {
	asked := &attempts{byStream: map[view.Key]map[string]attempt{}}
	return plan.Planner{
		Name: "image-import-controller", OnDemand: true,
		Reads:  []plan.Read{openshift.ImageStream.Read(plan.Itself)},
		Writes: []plan.Permit{openshift.ImageStreamImport.Permit(plan.Create)},
		Plan:   asked.plan,
	}
}

type attempts struct {
	mutex    sync.Mutex
	byStream map[view.Key]map[string]attempt
}

// attempt is the last import of a tag, or of spec.dockerImageRepository under the empty name.
type attempt struct {
	source     string
	generation int64
	at         time.Time
	// first is when this source was first asked for.
	first time.Time
}

// swap replaces what is remembered of a stream. One key is planned by one worker at a time.
func (a *attempts) swap(key view.Key, next map[string]attempt) map[string]attempt {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	last := a.byStream[key]
	if a.byStream[key] = next; len(next) == 0 {
		delete(a.byStream, key)
	}
	return last
}

func (a *attempts) plan(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	before, after := a.swap(key, nil), map[string]attempt{}
	stream, presence := openshift.ImageStream.Get(v, key.Namespace, key.Name)
	if presence != view.Found || stream.DeletionTimestamp != nil {
		return p
	}
	// isDue also notes the attempt, so that a request that fails is repeated no sooner than one that was answered.
	isDue := func(name, source string, generation int64, next func(last attempt) time.Time) bool {
		last, source := before[name], string(stream.UID)+source
		if last.source != source || last.generation != generation {
			last = attempt{source: source, generation: generation, first: now}
		}
		due := next(last)
		soon := !due.IsZero() && !due.After(now)
		if soon {
			last.at = now
			due = next(last)
		}
		after[name] = last
		p.AgainAt(due)
		return soon
	}
	request := &imagev1.ImageStreamImport{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Annotations: map[string]string{RefreshAnnotation: "true"}},
		Spec:       imagev1.ImageStreamImportSpec{Import: true},
	}
	for _, tag := range stream.Spec.Tags {
		switch {
		case !Imported(&tag):
		case len(request.Spec.Images) == openshift.MaxImportedImages:
			after[tag.Name] = before[tag.Name]
			p.AgainAt(now.Add(time.Second))
		case isDue(tag.Name, tag.From.Name, generationOf(stream, tag.Name), func(last attempt) time.Time { return nextImport(stream, &tag, last) }):
			request.Spec.Images = append(request.Spec.Images, imagev1.ImageImportSpec{
				From: *tag.From, To: &corev1.LocalObjectReference{Name: tag.Name}, ImportPolicy: tag.ImportPolicy, ReferencePolicy: tag.ReferencePolicy,
			})
		}
	}
	if name := stream.Spec.DockerImageRepository; name != "" && !repositoryImported(stream) &&
		isDue("", name, 0, func(last attempt) time.Time { return retry(last.first, last.at, slowestRetry) }) {
		request.Spec.Repository = &imagev1.RepositoryImportSpec{From: corev1.ObjectReference{Kind: openshift.FromDockerImage, Name: name}}
	}
	a.swap(key, after)
	if len(request.Spec.Images) > 0 || request.Spec.Repository != nil {
		p.Write(openshift.ImageStreamImport.Create(request))
	}
	return p
}

// Imported reports whether a tag gets its image by import.
func Imported(tag *imagev1.TagReference) bool {
	return tag != nil && tag.From != nil && tag.From.Kind == openshift.FromDockerImage && !tag.Reference
}

// repositoryImported reads the annotation that holds the time of the import, or else why it failed.
func repositoryImported(stream *imagev1.ImageStream) bool {
	_, err := time.Parse(time.RFC3339, stream.Annotations[imagev1.DockerImageRepositoryCheckAnnotation])
	return err == nil
}

// nextImport is zero for a tag that is done.
func nextImport(stream *imagev1.ImageStream, tag *imagev1.TagReference, last attempt) time.Time {
	slowest := slowestRetry
	if tag.ImportPolicy.Scheduled {
		slowest = scheduleEvery
	}
	if failure, failed := Failure(stream, tag.Name); failed {
		return retry(failure.Since, later(last.at, failure.Since), slowest)
	}
	switch {
	case !current(stream, tag.Name):
		return retry(last.first, last.at, slowest)
	case tag.ImportPolicy.Scheduled:
		return later(last.at, Head(stream, tag.Name).Created.Time).Add(scheduleEvery)
	}
	return time.Time{}
}

// retry waits as long again as something has been failing.
func retry(since, last time.Time, slowest time.Duration) time.Time {
	if last.IsZero() {
		return since
	}
	return last.Add(min(max(last.Sub(since), firstRetry), slowest))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
