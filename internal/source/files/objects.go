package files

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"

	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

// document is one object on its way from JSON to a Go type.
type document struct {
	file string
	node *yaml.Node
	json []byte
	key  view.Key
	// unapplied is set when nothing shows that a server has held the object.
	unapplied bool
	// flaw gathers the document's problems; the first is the headline.
	flaw *world.Flaw
}

const mostProblemsShown = 5

func (d *document) refuse(path, problem string) {
	at := world.Position{File: d.file, Line: outlineOf(d.node).lineOf(world.ParsePath(path))}
	switch {
	case d.flaw == nil:
		d.flaw = &world.Flaw{Kind: world.Invalid, At: at, Field: path, Problem: problem}
	case len(d.flaw.More) < mostProblemsShown:
		d.flaw.More = append(d.flaw.More, fmt.Sprintf("line %d: %s", at.Line, problem))
	}
}

// hasRun reports whether a status shows that a cluster has acted on an object. Generated manifests carry empty ones.
func hasRun(node *yaml.Node) bool {
	status := child(node, "status")
	if status == nil {
		return false
	}
	tags, version := child(status, "tags"), textAt(status, "latestVersion")
	return textAt(status, "phase") != "" || tags != nil && len(tags.Content) > 0 || version != "" && version != "0"
}

// decode returns nil for a document that yields no object. One with unknown fields yields both an object and a flaw.
func (d *document) decode(gvk schema.GroupVersionKind, namespace string, serial int) view.Object {
	d.key = view.Key{Kind: gvk.GroupKind(), Namespace: textAt(d.node, "metadata", "namespace"), Name: textAt(d.node, "metadata", "name")}
	d.unapplied = textAt(d.node, "metadata", "uid") == "" && textAt(d.node, "metadata", "resourceVersion") == "" &&
		textAt(d.node, "metadata", "creationTimestamp") == "" && !hasRun(d.node)
	declared := declaration(gvk)
	alias, aliased := kinds.AliasNamed(gvk)
	if aliased {
		declared = alias.Of()
	}
	var obj view.Object = &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind}}
	if declared != nil {
		if d.key.Namespace == "" {
			d.key.Namespace = namespace
		}
		resource := declared.Resource()
		if d.key, obj = resource.Key(d.key.Namespace, d.key.Name), declared.New(); resource.Kind.Kind != gvk.Kind {
			d.refuse("kind", fmt.Sprintf("the kind is spelt %s, not %s", resource.Kind.Kind, gvk.Kind))
			return nil
		}
		if aliased {
			declared, obj = alias.Rules(), alias.New()
		} else if resource.GroupVersionKind() != gvk {
			d.refuse("apiVersion", fmt.Sprintf("a %s is served as %s, not as %s", gvk.Kind, resource.GroupVersion(), gvk.GroupVersion()))
			return nil
		}
	}
	unknown, err := strictjson.UnmarshalStrict(d.json, obj, strictjson.DisallowUnknownFields)
	if err != nil {
		if at, problem := mistyped(d.node, reflect.TypeOf(obj), nil); problem != "" {
			d.refuse(at.String(), at.String()+" "+problem)
		} else {
			d.refuse("", "a value is of the wrong type")
		}
		return nil
	}
	if aliased {
		obj = alias.ToStored(obj)
	}
	if obj.GetName() == "" && (obj.GetGenerateName() != "" || declared == nil) {
		obj.SetName(obj.GetGenerateName() + strconv.Itoa(serial))
	}
	d.key.Name = obj.GetName()
	obj.SetNamespace(d.key.Namespace)
	obj.SetManagedFields(nil)
	// A Job's selector is made from it.
	if obj.GetUID() == "" {
		obj.SetUID(types.UID("file-" + strconv.Itoa(serial)))
	}
	if declared != nil && !d.admit(declared, obj, unknown) {
		return nil
	}
	if definition, is := obj.(*apiextensionsv1.CustomResourceDefinition); is && d.unapplied {
		d.checkDefinition(definition)
	}
	if obj.GetResourceVersion() == "" {
		obj.SetResourceVersion("1")
	}
	world.Redact(obj)
	return obj
}

// declaration also finds a kind that is misspelt, or given under a group it has left or under none.
func declaration(gvk schema.GroupVersionKind) kind.Kind {
	if declared, found := kinds.Named(gvk.GroupKind()); found {
		return declared
	}
	if gvk.GroupKind() == apiextensions.Definition.Resource().Kind {
		return apiextensions.Definition
	}
	if gvk.GroupKind() == openshift.Constraints.Resource().Kind {
		return openshift.Constraints
	}
	for _, declared := range kinds.All {
		name := declared.Resource().Kind
		misplaced := name.Kind == gvk.Kind && (gvk.Group == "" || gvk.Group == "extensions" || gvk.Group == "apps")
		if misplaced || name.Group == gvk.Group && len(gvk.Kind) <= len(name.Kind)+2 &&
			levenshtein.ComputeDistance(strings.ToLower(name.Kind), strings.ToLower(gvk.Kind)) <= 1+len(name.Kind)/8 {
			return declared
		}
	}
	return nil
}

// admit does to a manifest what a server would. A copy from a cluster is not judged again:
// the server that took it may be of another version.
func (d *document) admit(declared kind.Kind, obj view.Object, unknown []error) bool {
	declared.Default(obj)
	if !d.unapplied {
		if obj.GetName() == "" {
			d.refuse("metadata.name", "metadata.name is missing")
		}
		if template, _ := declared.Template(obj); template != nil && !selects(obj, template.Labels) {
			if job, isJob := obj.(*batchv1.Job); isJob && job.Spec.Selector == nil {
				// Somebody has trimmed the dump. The server makes such a selector.
				job.Spec.Selector = metav1.SetAsLabelSelector(labels.Set{batchv1.ControllerUidLabel: string(job.UID)})
				metav1.SetMetaDataLabel(&job.Spec.Template.ObjectMeta, batchv1.ControllerUidLabel, string(job.UID))
			} else {
				d.refuse("spec.selector", "spec.selector does not match the labels of its template")
			}
		}
		return d.flaw == nil
	}
	for _, err := range unknown {
		if fieldErr, ok := errors.AsType[strictjson.FieldError](err); ok {
			d.refuse(fieldErr.FieldPath(), "there is no field "+fieldErr.FieldPath())
		}
	}
	declared.PrepareCreate(obj)
	errs := declared.ValidateCreate(obj)
	_, secret := obj.(*corev1.Secret)
	for _, err := range errs {
		if value := reflect.ValueOf(err.BadValue); secret || value.Kind() != reflect.String && !value.CanInt() {
			err.BadValue = field.OmitValueType{}
		}
		d.refuse(err.Field, err.Error())
	}
	d.listVolumes(declared, obj, errs)
	return len(errs) == 0
}

// selects is false of a workload that no server would hold, and whose controller would make pods without end.
func selects(workload view.Object, template labels.Set) bool {
	var selector *metav1.LabelSelector
	switch workload := workload.(type) {
	case *appsv1.Deployment:
		selector = workload.Spec.Selector
	case *appsv1.ReplicaSet:
		selector = workload.Spec.Selector
	case *appsv1.StatefulSet:
		selector = workload.Spec.Selector
	case *appsv1.DaemonSet:
		selector = workload.Spec.Selector
	case *batchv1.Job:
		selector = workload.Spec.Selector
	case *corev1.ReplicationController:
		selector = metav1.SetAsLabelSelector(workload.Spec.Selector)
	default:
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(template)
}
