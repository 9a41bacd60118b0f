package streams_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/simulate"
	"github.com/wherry-io/wherry/internal/simulate/transcript"
)

// randomStream has tags that name images, each other, and the tags of other streams.
func randomStream(random *rand.Rand) string {
	var tags []string
	for tag := range 4 {
		switch random.IntN(4) {
		case 0:
			tags = append(tags, fmt.Sprintf(`{name: t%d, reference: true, from: {kind: DockerImage, name: "example.test/app:%d"}}`, tag, random.IntN(100)))
		case 1, 2:
			tags = append(tags, fmt.Sprintf(`{name: t%d, from: {kind: ImageStreamTag, name: "s%d:t%d"}}`, tag, random.IntN(3), random.IntN(4)))
		}
	}
	return fmt.Sprintf(`{apiVersion: image.openshift.io/v1, kind: ImageStream, metadata: {name: s%d}, spec: {tags: [%s]}}`, random.IntN(3), strings.Join(tags, ", "))
}

func TestAnyWebOfTagsSettles(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random, s := rand.New(rand.NewPCG(seed, 0)), transcript.NewSession(t, planners)
			s.Shuffle = random
			hadImage := map[openshift.TagAddress]bool{}
			for range 12 {
				s.Do("apply", randomStream(random))
				s.Do("settle quietly", "")
				all, _ := openshift.ImageStream.List(s.View(), "")
				for _, stream := range all {
					for _, tag := range stream.Spec.Tags {
						address := openshift.TagAddress{Namespace: stream.Namespace, Stream: stream.Name, Tag: tag.Name}
						image, why := streams.Resolve(s.View(), address)
						if (image == "") == (why == nil) || image == "" && hadImage[address] {
							t.Fatalf("%s gives %q and %v; it had an image before: %t", address, image, why, hadImage[address])
						}
						hadImage[address] = image != ""
						want := image
						if chain, loops := openshift.FollowAliases(stream, tag.Name); tag.Reference {
							want = tag.From.Name
						} else if end := streams.Head(stream, chain[len(chain)-1]); !loops && end != nil {
							want = end.DockerImageReference
						}
						if image != want {
							t.Fatalf("%s stands for %q, want %q", address, image, want)
						}
					}
				}
				// A restart wakes every key, so a write that follows is one that no change woke.
				restarted := simulate.New(s.Snapshot(), s.Now(), planners()...)
				restarted.Observe = func(record simulate.Record) {
					t.Fatalf("after a restart, %s has more to do: %+v", record.Planner, record.Write.Object)
				}
				if err := restarted.Settle(); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}
