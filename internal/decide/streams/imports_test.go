package streams_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	imagev1 "github.com/openshift/api/image/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

var start = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

func importing(count int, scheduled bool) *imagev1.ImageStream {
	stream := &imagev1.ImageStream{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "app"}}
	for i := range count {
		stream.Spec.Tags = append(stream.Spec.Tags, imagev1.TagReference{
			Name: fmt.Sprint(i), From: &corev1.ObjectReference{Kind: openshift.FromDockerImage, Name: fmt.Sprint("example.test/app:", i)},
			ImportPolicy: imagev1.TagImportPolicy{Scheduled: scheduled},
		})
	}
	openshift.ImageStream.PrepareCreate(stream)
	return stream
}

// play runs the import controller for a time, and returns when it asked. registry gives the digest that it serves, or "" for a failure.
func play(stream *imagev1.ImageStream, span time.Duration, registry func(elapsed time.Duration) string) (asked []time.Duration) {
	planner, key := streams.Imports(), openshift.ImageStream.KeyOf(stream)
	var memory view.Memory
	for now := start; !now.IsZero() && now.Sub(start) <= span; {
		memory.Put(key.Kind, stream.DeepCopy())
		p := planner.Plan(&memory, key, now)
		if len(p.Writes) == 0 {
			now = p.Again
			continue
		}
		asked = append(asked, now.Sub(start))
		request := p.Writes[0].Object.(*imagev1.ImageStreamImport)
		for range request.Spec.Images {
			found := imagev1.ImageImportStatus{Status: metav1.Status{Message: "it cannot be reached"}}
			if digest := registry(now.Sub(start)); digest != "" {
				found.Image = &imagev1.Image{ObjectMeta: metav1.ObjectMeta{Name: digest}, DockerImageReference: "example.test/app@" + digest}
			}
			request.Status.Images = append(request.Status.Images, found)
		}
		streams.DeclareImport(stream, request, now)
		streams.RecordImport(stream, request, now)
	}
	return asked
}

func TestWhenATagIsImported(t *testing.T) {
	const s, m = time.Second, time.Minute
	from := func(then time.Duration, before, after string) func(time.Duration) string {
		return func(elapsed time.Duration) string {
			if elapsed < then {
				return before
			}
			return after
		}
	}
	for name, c := range map[string]struct {
		scheduled bool
		registry  func(time.Duration) string
		asked     []time.Duration
		history   []string
		failed    bool
	}{
		"once":                        {false, from(m, "a", "b"), []time.Duration{0}, []string{"a"}, false},
		"on a schedule":               {true, from(20*m, "a", "b"), []time.Duration{0, 15 * m, 30 * m, 45 * m}, []string{"b", "a"}, false},
		"ever more slowly until done": {false, from(m, "", "a"), []time.Duration{0, 10 * s, 20 * s, 40 * s, 80 * s}, []string{"a"}, false},
		"a failure keeps the image":   {true, from(44*m, "a", ""), []time.Duration{0, 15 * m, 30 * m, 45 * m, 45*m + 10*s}, []string{"a"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			stream := importing(1, c.scheduled)
			if asked := play(stream, 45*m+10*s, c.registry); !slices.Equal(asked, c.asked) {
				t.Errorf("asked at %v, want %v", asked, c.asked)
			}
			var history []string
			for event := range streams.Events(stream) {
				history = append(history, event.Image)
			}
			if _, failed := streams.Failure(stream, "0"); !slices.Equal(history, c.history) || failed != c.failed {
				t.Errorf("the history is %v and failed is %t, want %v and %t", history, failed, c.history, c.failed)
			}
		})
	}
}

func TestMoreTagsThanOneImportHoldsAreAllImported(t *testing.T) {
	stream := importing(2*openshift.MaxImportedImages+1, false)
	if asked := play(stream, time.Hour, func(time.Duration) string { return "a" }); len(asked) != 3 || len(stream.Status.Tags) != len(stream.Spec.Tags) {
		t.Errorf("%d imports gave %d tags an image, want 3 and %d", len(asked), len(stream.Status.Tags), len(stream.Spec.Tags))
	}
}
