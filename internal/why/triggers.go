package why

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	osappsv1 "github.com/openshift/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/decide/triggers"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/kinds/podspec"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// writtenTrigger is an image trigger where it is written: among a DeploymentConfig's, or in an annotation.
type writtenTrigger struct {
	triggers.Trigger
	s   *scene
	key view.Key
	obj view.Object
}

func (s *scene) trigger(obj view.Object, t triggers.Trigger) writtenTrigger {
	return writtenTrigger{t, s, keyOf(obj), obj}
}

func (t writtenTrigger) annotated() bool {
	return t.key.Kind != openshift.DeploymentConfig.Resource().Kind
}

// at is a field of a DeploymentConfig's trigger, or else the whole annotation.
func (t writtenTrigger) at(field ...string) site {
	if t.annotated() {
		return site{key: t.key, path: world.Path{"metadata", "annotations", triggers.Annotation}, written: true}
	}
	return site{key: t.key, path: world.Path{"spec", "triggers"}.Index(t.Index).Child("imageChangeParams").Child(field...), written: true}
}

func (t writtenTrigger) draft(summary string, field ...string) *draft {
	return &draft{severity: report.Warning, cause: t.at(field...), subject: fmt.Sprint(t.Index), summary: summary}
}

// edit offers to set a field of a DeploymentConfig's trigger, or to make the same change in the annotation.
func (t writtenTrigger) edit(summary string, field world.Path, value any, change func(*triggers.Annotated)) func() []remedy {
	return func() []remedy {
		if !t.annotated() {
			return t.s.change(t.at(field...), value, summary)
		}
		list, _ := triggers.Parse(t.obj.GetAnnotations()[triggers.Annotation]) // a reason for one of them says that they parse
		change(&list[t.Index])
		text, _ := json.Marshal(list)
		return t.s.change(t.at(), string(text), summary)
	}
}

func (t writtenTrigger) follow(tag openshift.TagAddress) func() []remedy {
	if tag.Namespace != t.Tag.Namespace {
		return t.edit("Follow the stream in namespace "+tag.Namespace+".", world.Path{"from", "namespace"}, tag.Namespace, func(a *triggers.Annotated) { a.From.Namespace = tag.Namespace })
	}
	return t.edit("Follow "+tag.Name()+".", world.Path{"from", "name"}, tag.Name(), func(a *triggers.Annotated) { a.From.Name = tag.Name() })
}

// lacksImage holds for a workload that can make no pod until something fills in its template.
func lacksImage(obj view.Object) bool {
	declared, _ := kinds.Named(keyOf(obj).Kind)
	template, _ := declared.Template(obj)
	return template != nil && slices.ContainsFunc(slices.Concat(template.Spec.InitContainers, template.Spec.Containers), func(c corev1.Container) bool { return triggers.Blank(c.Image) })
}

// awaitsTrigger holds for a workload whose pods are refused for an image that its annotation is yet to give.
func (s *scene) awaitsTrigger(obj view.Object) bool {
	return obj.GetAnnotations()[triggers.Annotation] != "" && lacksImage(obj) && slices.ContainsFunc(s.cluster.Reasons(keyOf(obj)), func(r reason.Reason) bool {
		switch r.(type) {
		case triggers.Unresolved, triggers.Manual, triggers.NoContainer, triggers.Malformed:
			return true
		}
		return false
	})
}

// leftToTrigger holds for a maker of pods with a blank image, which a trigger has since filled in or has a finding for.
func (s *scene) leftToTrigger(maker view.Object, owner view.Key) bool {
	obj, presence := s.view.Get(owner)
	_, declared := kinds.Named(owner.Kind)
	return declared && presence == view.Found && obj.GetAnnotations()[triggers.Annotation] != "" && lacksImage(maker) && (!lacksImage(obj) || s.awaitsTrigger(obj))
}

func triggerIsManual(s *scene, obj view.Object, r triggers.Manual) *draft {
	t := s.trigger(obj, r.Trigger)
	d := t.draft(fmt.Sprintf("%s does not take the image of %s: its trigger lacks automatic: true, so it is manual.", named(t.key), r.Tag.Name()), "automatic")
	d.remedies = t.edit("If it is to follow the tag, have the trigger fire by itself.", world.Path{"automatic"}, true, func(a *triggers.Annotated) { a.Paused = false })
	if r.Offered != "" && r.Offered != r.Has {
		d.evidence = []string{fmt.Sprintf("The tag has %s, and container %s has %q.", r.Offered, r.Container, r.Has)}
	}
	switch latest := oc(t.key.Namespace, "rollout", "latest", fix.Name(t.key)); {
	case t.annotated():
		d.summary = fmt.Sprintf("%s does not take the image of %s: the trigger in its annotation is paused.", named(t.key), r.Tag.Name())
	case r.First:
		d.evidence = append(d.evidence, "The first rollout waits for every image trigger. This fires a manual one once: "+latest)
	default:
		d.evidence = append(d.evidence, "A rollback makes triggers manual. This fires one once: "+latest)
	}
	if (r.First || triggers.Blank(r.Has)) && !s.world.Unapplied(t.key) {
		d.severity = report.Error
	}
	return d
}

func triggerNamesNoContainer(s *scene, obj view.Object, r triggers.NoContainer) *draft {
	t, field := s.trigger(obj, r.Trigger), world.Path{"containerNames"}.Index(r.Position)
	where := "containerNames"
	if t.annotated() {
		where = "fieldPath"
	}
	d := t.draft(fmt.Sprintf("The trigger of %s on %s is skipped for %s, in its %s: the template has no such container.", named(t.key), r.Tag.Name(), r.Name, where), field...)
	d.subject, d.evidence, d.advice = d.subject+" "+r.Name, []string{"The template has " + report.Some(r.Containers) + "."}, "Name the container that is to have the image."
	if r.First || lacksImage(obj) {
		d.severity, d.evidence = report.Error, append(d.evidence, "Nothing is rolled out until that is mended.")
	}
	meant, near := nearest(r.Name, r.Containers)
	if slices.Contains(r.Containers, r.Name) {
		meant, near = r.Name, true
	}
	declared, _ := kinds.Named(t.key.Kind)
	template, path := declared.Template(obj)
	if !near && len(template.Spec.Containers) == 1 {
		meant, near = template.Spec.Containers[0].Name, true
	}
	for slot, container := range podspec.Containers(&template.Spec) {
		if target := (triggers.Target{Init: slot.Role == podspec.Init, Name: meant}); near && container.Name == meant {
			d.remedies = t.edit("Name the container "+meant+".", field, meant, func(a *triggers.Annotated) { a.FieldPath = target.FieldPath(path.Child("spec").String()) })
		}
	}
	return d
}

func triggerHasNoImage(s *scene, obj view.Object, r triggers.Unresolved) *draft {
	t, stream := s.trigger(obj, r.Trigger), openshift.ImageStream.Key(r.Tag.Namespace, r.Tag.Stream)
	if !s.world.Sees(stream) || s.flawed(func(key view.Key) bool { return key == stream }) {
		return nil
	}
	if behind := s.faultBehind(r.Tag); behind != nil {
		return behind
	}
	d := t.draft(fmt.Sprintf("The trigger of %s does not fire: %s has no image.", named(t.key), r.Tag.Name()), "from", "name")
	d.subject, d.evidence, d.advice = r.Tag.String(), []string{r.Why.Explain()}, "Push or import that image, or name a tag that has one."
	if r.Awaited {
		d.severity = report.Error
	}
	if dc, is := obj.(*osappsv1.DeploymentConfig); is && r.Awaited && len(triggers.Followed(dc)) > 1 {
		d.evidence = append(d.evidence, "A trigger that has never had an image blocks the others.")
	}
	switch why := r.Why.(type) {
	case reason.Unseen:
		if s.world.Files == nil {
			return nil
		}
		d.summary, d.evidence = fmt.Sprintf("The trigger of %s follows ImageStream %s of namespace %s, which is not in the files.", named(t.key), stream.Name, stream.Namespace), nil
		return s.notInFiles(d, stream.Namespace, t.suggestStream(d))
	case streams.StreamMissing:
		t.suggestStream(d)
	case streams.TagMissing:
		t.suggestTag(d, why)
	case streams.TagPending:
		// An import takes a moment, and the simulation makes none.
		if seen, _ := s.world.Objects.Get(stream); seen == nil || s.world.Unapplied(stream) || s.now.Sub(seen.GetCreationTimestamp().Time) <= startGrace {
			return nil
		}
		d.severity, d.advice = report.Warning, "If it stays so, ask for the import: "+oc(stream.Namespace, "import-image", r.Tag.Name())
	}
	return d
}

// suggestStream looks for the same name in another namespace, and then for a like one in this.
func (t writtenTrigger) suggestStream(d *draft) (found bool) {
	meant := t.Tag
	if namesakes, _ := openshift.ImageStream.Select(t.s.world.Objects, byName, t.Tag.Stream); len(namesakes) > 0 {
		meant.Namespace, d.cause = namesakes[0].Namespace, t.at("from", "namespace")
	} else if meant.Stream, found = nearest(t.Tag.Stream, t.s.names(openshift.ImageStream.Key(t.Tag.Namespace, ""))); !found {
		return false
	}
	d.evidence, d.remedies = append(d.evidence, fmt.Sprintf("Namespace %s has the ImageStream %s.", meant.Namespace, meant.Stream)), t.follow(meant)
	return true
}

func (t writtenTrigger) suggestTag(d *draft, missing streams.TagMissing) {
	if len(missing.Tags) > 0 {
		d.evidence = append(d.evidence, "It has "+report.Some(missing.Tags)+".")
	}
	meant := t.Tag
	tag, near := nearest(t.Tag.Tag, missing.Tags)
	if !near && len(missing.Tags) == 1 {
		tag = missing.Tags[0]
	}
	if meant.Tag = tag; tag != "" && missing.Tag == t.Tag {
		d.remedies = t.follow(meant)
	}
	// A manifest does not show what will be pushed to its stream.
	if t.s.world.Unapplied(openshift.ImageStream.Key(t.Tag.Namespace, t.Tag.Stream)) {
		if d.severity, d.basis = report.Warning, report.Inferred; len(missing.Tags) == 0 {
			d.severity = report.Note
		}
	}
}

func triggersOverlap(s *scene, obj view.Object, r triggers.Overruled) *draft {
	t := s.trigger(obj, r.Trigger)
	d := t.draft(fmt.Sprintf("The trigger of %s on %s is overruled: the one on %s sets the image of container %s too.", named(t.key), r.Tag.Name(), r.By.Tag.Name(), r.Container), "containerNames")
	d.advice = "Give each container one trigger."
	return d
}

func triggerMalformed(s *scene, obj view.Object, r triggers.Malformed) *draft {
	t := s.trigger(obj, r.Trigger)
	d := t.draft(fmt.Sprintf("A trigger of %s never fires: %s.", named(t.key), r.Problem))
	d.evidence = []string{"It is in the annotation " + triggers.Annotation + ", which no server validates."}
	d.advice = "Remove the annotation, and have it written anew: " + oc(t.key.Namespace, "set", "triggers", fix.Name(t.key), "--from-image=STREAM:TAG", "--containers=CONTAINER")
	if lacksImage(obj) {
		d.severity = report.Error
	}
	return d
}

// imageBlank leaves a container that has a trigger, or one that is meant for it, to the reasons of that.
func imageBlank(s *scene, dc *osappsv1.DeploymentConfig, r triggers.ImageBlank) *draft {
	key := openshift.DeploymentConfig.KeyOf(dc)
	if _, misnamed := reason.Find[triggers.NoContainer](s.cluster.Reasons(key)); misnamed || r.Triggered {
		return nil
	}
	return &draft{
		subject: r.Container, cause: site{key: key, path: world.Path{"spec", "template", "spec", string(r.Slot.Role)}.Index(r.Slot.Index).Child("image")},
		summary: fmt.Sprintf("%s is not rolled out: container %s has no image, and no trigger gives it one.", named(key), r.Container),
		advice:  "Write the image, or add a trigger: " + oc(key.Namespace, "set", "triggers", fix.Name(key), "--from-image=STREAM:TAG", "--containers="+r.Container),
	}
}

func configTriggerMissing(s *scene, dc *osappsv1.DeploymentConfig, r triggers.NoConfigTrigger) *draft {
	key := openshift.DeploymentConfig.KeyOf(dc)
	d := &draft{
		severity: report.Warning, cause: site{key: key, path: world.Path{"spec", "triggers"}},
		summary:  fmt.Sprintf("The template of %s differs from its latest rollout, and its triggers lack ConfigChange.", named(key)),
		evidence: []string{"This rolls it out once: " + oc(key.Namespace, "rollout", "latest", fix.Name(key))},
		remedies: func() []remedy {
			add := fix.Append(world.Path{"spec", "triggers"}, osappsv1.DeploymentTriggerPolicy{Type: osappsv1.DeploymentTriggerOnConfigChange})
			return []remedy{offer("If every change is to be rolled out, add the trigger.")(s.editor.Patch(key, add))}
		},
	}
	if r.First {
		d.summary = fmt.Sprintf("%s is never rolled out by itself: its list of triggers is empty, with no ConfigChange.", named(key))
	}
	return d
}

// triggersMissing finds the containers of DeploymentConfigs that stay at an earlier image of a tag, with no trigger on it.
func triggersMissing(s *scene) (drafts []*draft) {
	configs, _ := openshift.DeploymentConfig.List(s.view, s.namespace)
	for _, dc := range configs {
		if dc.Spec.Template == nil || openshift.HasTrigger(dc, osappsv1.DeploymentTriggerOnImageChange) {
			continue
		}
		for _, container := range podspec.Containers(&dc.Spec.Template.Spec) {
			tag, outdated := s.tagThatLeft(dc.Namespace, container.Image)
			if !outdated {
				continue
			}
			key, trigger := openshift.DeploymentConfig.KeyOf(dc), osappsv1.DeploymentTriggerImageChangeParams{Automatic: true, ContainerNames: []string{container.Name}}
			trigger.From.Kind, trigger.From.Name = openshift.FromStreamTag, tag.Name()
			drafts = append(drafts, &draft{
				code: "ImageTriggerMissing", severity: report.Warning, basis: report.Inferred, subject: container.Name,
				cause: site{key: key, path: world.Path{"spec", "triggers"}}, affects: []view.Key{key},
				summary: fmt.Sprintf("Container %s of %s has an earlier image of %s, and there is no ImageChange trigger to give it the newer one.", container.Name, named(key), tag.Name()),
				remedies: func() []remedy {
					// The whole list is written, since a manifest that has none has ConfigChange.
					all := append(slices.Clone(dc.Spec.Triggers), osappsv1.DeploymentTriggerPolicy{Type: osappsv1.DeploymentTriggerOnImageChange, ImageChangeParams: &trigger})
					return []remedy{offer("If it is to follow the tag, add a trigger.")(s.editor.Patch(key, fix.Set(world.Path{"spec", "triggers"}, all)))}
				},
			})
		}
	}
	return drafts
}

// tagThatLeft returns a tag of the namespace that once had an image, unless some tag has it now.
func (s *scene) tagThatLeft(namespace, image string) (tag openshift.TagAddress, found bool) {
	_, digest, _ := strings.Cut(image, "@")
	all, _ := openshift.ImageStream.List(s.view, namespace)
	for _, stream := range all {
		for _, history := range stream.Status.Tags {
			for i, event := range history.Items {
				if event.DockerImageReference != image && (digest == "" || event.Image != digest) {
					continue
				}
				if i == 0 {
					return tag, false
				}
				tag, found = openshift.TagAddress{Namespace: namespace, Stream: stream.Name, Tag: history.Tag}, true
			}
		}
	}
	return tag, found
}

// oc words a command that kubectl lacks.
func oc(namespace string, args ...string) string {
	return fix.Kubectl("oc").Command(namespace, args...)
}
