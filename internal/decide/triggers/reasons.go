package triggers

import (
	"fmt"
	"strings"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Unresolved is a trigger whose tag has no image. Why is one of the reasons of streams.Resolve, which may be Unseen.
type Unresolved struct {
	Trigger
	Why reason.Reason
	// Awaited is set while the workload has never had an image from it.
	Awaited bool
}

func (Unresolved) Code() reason.Code { return "TriggerHasNoImage" }

func (r Unresolved) Message() string {
	return fmt.Sprintf("the image trigger on %s is unresolved: %s", r.Tag.Name(), r.Why.Message())
}

func (r Unresolved) Explain() string {
	return fmt.Sprintf("Its trigger waits for an image in %s. %s", r.Tag.Name(), r.Why.Explain())
}

func (r Unresolved) WaitsFor() []view.Key {
	return []view.Key{openshift.ImageStream.Key(r.Tag.Namespace, r.Tag.Stream)}
}

// Manual is a trigger that is not automatic, or is paused in the annotation, while its tag has an image to offer or the first rollout waits for it.
type Manual struct {
	Trigger
	Container, Has, Offered string
	// First is set when the first rollout waits for it.
	First bool
}

func (Manual) Code() reason.Code { return "TriggerIsManual" }
func (r Manual) Message() string { return r.Explain() }

func (r Manual) Explain() string {
	return fmt.Sprintf("Its trigger does not give the image of %s to container %s by itself.", r.Tag.Name(), r.Container)
}

// NoContainer is a trigger for a container that the template lacks. Position counts in its containerNames.
type NoContainer struct {
	Trigger
	Name       string
	Position   int
	Containers []string
	// First is set when the first rollout waits for it.
	First bool
}

func (NoContainer) Code() reason.Code { return "TriggerNamesNoContainer" }
func (r NoContainer) Message() string { return r.Explain() }

func (r NoContainer) Explain() string {
	return fmt.Sprintf("The trigger on %s is for the container %s, and the template has only %s.", r.Tag.Name(), r.Name, strings.Join(r.Containers, ", "))
}

// Overruled is a trigger whose image a later one replaces.
type Overruled struct {
	Trigger
	Container string
	By        Trigger
}

func (Overruled) Code() reason.Code { return "TriggersOverlap" }
func (r Overruled) Message() string { return r.Explain() }

func (r Overruled) Explain() string {
	return fmt.Sprintf("The triggers on %s and on %s both set the image of container %s.", r.Tag.Name(), r.By.Tag.Name(), r.Container)
}

// Malformed is a trigger in the annotation that cannot be read, or with the index -1, the whole annotation.
type Malformed struct {
	Trigger
	Problem string
}

func (Malformed) Code() reason.Code { return "TriggerMalformed" }
func (r Malformed) Message() string { return r.Explain() }

func (r Malformed) Explain() string {
	if r.Index < 0 {
		return fmt.Sprintf("The annotation %s is ignored: %s.", Annotation, r.Problem)
	}
	return fmt.Sprintf("Item %d of the annotation %s is ignored: %s.", r.Index, Annotation, r.Problem)
}

// ImageBlank is a container with no image, which nothing is rolled out without.
type ImageBlank struct {
	Container string
	Slot      podspec.Slot
	// Triggered is set if a trigger names the container.
	Triggered bool
}

func (ImageBlank) Code() reason.Code { return "ImageBlank" }
func (r ImageBlank) Message() string { return fmt.Sprintf("container %s has no image", r.Container) }
func (r ImageBlank) Explain() string {
	return fmt.Sprintf("Container %s has no image yet.", r.Container)
}

// NoConfigTrigger is a template that no trigger rolls out. First is set if nothing has ever been.
type NoConfigTrigger struct{ First bool }

func (NoConfigTrigger) Code() reason.Code { return "ConfigTriggerMissing" }
func (r NoConfigTrigger) Message() string { return r.Explain() }

func (NoConfigTrigger) Explain() string {
	return "Its template has not been rolled out, and it has no ConfigChange trigger to do so."
}
