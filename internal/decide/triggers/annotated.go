package triggers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Annotation holds the image triggers of a workload of Kubernetes, as a JSON list of Annotated.
const Annotation = "image.openshift.io/triggers"

// Annotated is one trigger in the annotation.
type Annotated struct {
	From      corev1.ObjectReference `json:"from"`
	FieldPath string                 `json:"fieldPath"`
	Paused    bool                   `json:"paused,omitempty"`
}

func annotatedKinds() []kind.Kind {
	return []kind.Kind{apps.Deployment, apps.StatefulSet, apps.DaemonSet, batch.CronJob}
}

// Annotations keeps the images of annotated workloads at those of the tags that they follow.
func Annotations() plan.Planner {
	planner := plan.Planner{Name: "image-trigger-controller", OnDemand: true, Plan: planAnnotated}
	for _, k := range annotatedKinds() {
		planner.Reads = append(planner.Reads, plan.Read{Resource: k.Resource(), Wakes: itselfIfAnnotated})
		planner.Writes = append(planner.Writes, plan.Permit{Resource: k.Resource(), Verbs: []plan.Verb{plan.Update}})
	}
	planner.Reads = append(planner.Reads, openshift.ImageStream.Read(annotatedFollowers))
	return planner
}

// itselfIfAnnotated passes over changes to a status.
func itselfIfAnnotated(_ view.View, change plan.Change) []view.Key {
	var before, after string
	if change.Old != nil {
		before = change.Old.GetAnnotations()[Annotation]
	}
	if change.New != nil {
		after = change.New.GetAnnotations()[Annotation]
	}
	if before == after && (after == "" || change.Old.GetGeneration() == change.New.GetGeneration()) {
		return nil
	}
	return []view.Key{change.Key()}
}

func annotatedFollowers(v view.View, stream plan.Change) (keys []view.Key) {
	for _, k := range annotatedKinds() {
		keys = append(keys, followers(v, k.Resource(), stream)...)
	}
	return keys
}

// Parse reads the annotation. An empty one has no triggers.
func Parse(text string) (list []Annotated, err error) {
	if text == "" {
		return nil, nil
	}
	err = json.Unmarshal([]byte(text), &list)
	if mistyped, is := errors.AsType[*json.UnmarshalTypeError](err); is && mistyped.Field != "" {
		return nil, fmt.Errorf("%s may not be a JSON %s", mistyped.Field, mistyped.Value)
	} else if is {
		return nil, errors.New("it must be a JSON list of objects")
	} else if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	if len(list) > openshift.MaxTriggers {
		return nil, fmt.Errorf("it has %d triggers, and may have %d", len(list), openshift.MaxTriggers)
	}
	return list, nil
}

func planAnnotated(v view.View, key view.Key, _ time.Time) (p plan.Plan) {
	k, _ := kinds.Named(key.Kind)
	seen, presence := v.Get(key)
	if presence != view.Found || seen.GetDeletionTimestamp() != nil {
		return p
	}
	list, err := Parse(seen.GetAnnotations()[Annotation])
	if err != nil {
		p.Because(Malformed{Trigger: Trigger{Index: -1}, Problem: err.Error()})
	}
	next := seen.DeepCopyObject().(view.Object)
	template, at := k.Template(next)
	var wanted assignments
	for i, annotated := range list {
		trigger := Trigger{Index: i, Tag: openshift.ReferredTag(key.Namespace, annotated.From)}
		container, fault := containerFor(trigger, annotated, template, at.Child("spec").String())
		if fault != nil {
			p.Because(fault)
			continue
		}
		switch image, why := streams.Resolve(v, trigger.Tag); {
		case why != nil && annotated.Paused:
		case why != nil:
			p.Because(Unresolved{Trigger: trigger, Why: why, Awaited: Blank(container.Image)})
		case !annotated.Paused:
			wanted.add(trigger, container, image)
		case image != container.Image:
			p.Because(Manual{Trigger: trigger, Container: container.Name, Has: container.Image, Offered: image})
		}
	}
	p.Because(wanted.overruled()...)
	if wanted.apply() {
		w := plan.On(plan.Update, k.Resource(), next)
		w.Object = next
		p.Write(w)
	}
	p.Record(faultEvents(k.Resource(), seen, p.Reasons)...)
	return p
}

func containerFor(trigger Trigger, annotated Annotated, template *corev1.PodTemplateSpec, podSpec string) (*corev1.Container, reason.Reason) {
	if annotated.From.Kind != openshift.FromStreamTag {
		return nil, Malformed{Trigger: trigger, Problem: fmt.Sprintf("from.kind must be %s, not %q", openshift.FromStreamTag, annotated.From.Kind)}
	}
	if faults := openshift.StreamTagName(annotated.From.Name); len(faults) > 0 {
		return nil, Malformed{Trigger: trigger, Problem: "from.name must be STREAM:TAG: " + faults[0]}
	}
	target, err := ParseFieldPath(podSpec, annotated.FieldPath)
	if err != nil {
		return nil, Malformed{Trigger: trigger, Problem: "fieldPath " + err.Error()}
	}
	if container := target.in(&template.Spec); container != nil {
		return container, nil
	}
	return nil, NoContainer{Trigger: trigger, Name: cmp.Or(target.Name, fmt.Sprintf("%s[%d]", target.role(), target.Index)), Containers: containerNames(template)}
}

// faultEvents tells of mistakes in an annotation, which no validation refuses.
func faultEvents(resource view.Resource, obj view.Object, reasons []reason.Reason) (events []plan.Event) {
	for _, r := range reasons {
		switch r.(type) {
		case Malformed, NoContainer:
			events = append(events, plan.Event{Resource: resource, About: obj, Warning: true, Reason: string(r.Code()), Message: r.Message()})
		}
	}
	return events
}
