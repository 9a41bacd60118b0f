// Package fix holds changes that have two forms made from one description: a command to paste,
// and the same change to a copy of the view.
package fix

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

// Edit is one change to one object.
type Edit struct {
	Command string
	// Caution is what the user must know before running Command, if anything.
	Caution string
	Key     view.Key
	// Result is the object as the server would store it afterwards, and nil if it is deleted.
	Result view.Object
	// Next is an edit of another object that the command makes too.
	Next *Edit
	// changes are those of a patch.
	changes []Change
}

// Editor makes edits to the objects of a view. Its methods fail for a change that a server would refuse.
type Editor struct {
	View    view.View
	Kubectl Kubectl
}

// Change is one step of a patch. Make it with Set, Append or Remove.
type Change struct {
	op    string
	path  world.Path
	value any
	from  world.Path
}

// Set gives a field a value, and makes the mappings above it.
func Set(path world.Path, value any) Change { return Change{op: "add", path: path, value: value} }

// Append adds an item to a list that need not exist.
func Append(list world.Path, item any) Change { return Set(list.Child("-"), item) }

func Remove(path world.Path) Change { return Change{op: "remove", path: path} }

// Move takes an item of a list to another place in it.
func Move(from, to world.Path) Change { return Change{op: "move", path: to, from: from} }

type operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

func (c Change) operation(document Document) operation {
	if _, exists := document.At(c.path); exists && c.op == "add" {
		c.op = "replace"
	}
	for c.op == "add" {
		parent, last := c.path[:len(c.path)-1], c.path[len(c.path)-1]
		if _, exists := document.At(parent); exists {
			break
		}
		if c.path = parent; last == "-" {
			c.value = []any{c.value}
		} else {
			c.value = map[string]any{last: c.value}
		}
	}
	return operation{c.op, pointerTo(c.from), pointerTo(c.path), c.value}
}

func pointerTo(path world.Path) string {
	var pointer strings.Builder
	for _, step := range path {
		pointer.WriteString("/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(step))
	}
	return pointer.String()
}

// Document is an object as JSON has it.
type Document map[string]any

// DocumentOf takes a pointer to an API type.
func DocumentOf(obj any) Document {
	document, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(obj) // every API type converts
	return document
}

// At returns the value of a field.
func (d Document) At(path world.Path) (value any, exists bool) {
	value = map[string]any(d)
	for _, step := range path {
		switch container := value.(type) {
		case map[string]any:
			value = container[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i < 0 || i >= len(container) {
				return nil, false
			}
			value = container[i]
		default:
			return nil, false
		}
	}
	return value, value != nil
}

// Patch changes fields of an object. A pod is replaced when they cannot be changed in place.
func (e Editor) Patch(key view.Key, changes ...Change) (Edit, error) {
	return e.patch(key, key.Kind == core.Pod.Resource().Kind, changes)
}

func (e Editor) patch(key view.Key, replaceable bool, changes []Change) (Edit, error) {
	declared, known := kinds.Named(key.Kind)
	old, presence := e.View.Get(key)
	if !known || presence != view.Found {
		return Edit{}, fmt.Errorf("%s cannot be seen in full", key)
	}
	patch, err := patchFor(DocumentOf(old), changes)
	if err != nil {
		return Edit{}, err
	}
	obj := declared.New()
	if err := apply(patch, old, obj); err != nil {
		return Edit{}, err
	}
	declared.Default(obj)
	arguments := []string{"--type=json", "-p", asciiJSON(patch)}
	edit := Edit{Key: key, Result: obj, changes: changes, Command: e.Kubectl.Command(key.Namespace, slices.Concat([]string{"patch", Name(key)}, arguments)...)}

	updater, _ := declared.Updater("")
	updater.Prepare(obj, old)
	refusals := updater.Validate(obj, old)
	if len(refusals) > 0 && replaceable {
		obj.SetUID(obj.GetUID() + "-replaced")
		declared.PrepareCreate(obj)
		refusals = declared.ValidateCreate(obj)
		edit.Caution = "This deletes the " + noun(key) + " and creates it again, since that field cannot be changed."
		edit.Command = e.recreation(key, arguments)
	}
	if set, stateful := obj.(*appsv1.StatefulSet); stateful && set.Generation != old.GetGeneration() &&
		set.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement && set.Status.ReadyReplicas < set.Status.Replicas {
		edit = e.withUnreadyPods(edit, set, old.(*appsv1.StatefulSet))
	}
	if old.GetAnnotations()["meta.helm.sh/release-name"] != "" {
		edit.Caution = strings.TrimSpace(edit.Caution + " Helm manages it: change the chart or its values too, or an upgrade will undo this or report a conflict.")
	}
	if key.Kind == batch.Job.Resource().Kind && slices.ContainsFunc(refusals, func(e *field.Error) bool { return e.Field == "spec.template" }) {
		return edit, ErrJobFixed
	}
	return edit, refusals.ToAggregate()
}

// withUnreadyPods deletes the pods that a StatefulSet which goes in order would wait for, and never give its new template.
func (e Editor) withUnreadyPods(edit Edit, set, old *appsv1.StatefulSet) Edit {
	if equality.Semantic.DeepEqual(set.Spec.Template, old.Spec.Template) {
		return edit
	}
	edit.Caution = "A pod that is not ready keeps its template until it is deleted."
	pods, _ := core.Pod.List(e.View, set.Namespace)
	for _, pod := range pods {
		// One that runs may be in the middle of a recovery.
		if metav1.IsControlledBy(pod, set) && pod.Status.Phase == corev1.PodPending {
			if both, err := And(edit, nil)(e.Delete(core.Pod.KeyOf(pod))); err == nil {
				edit = both
			}
		}
	}
	return edit
}

// ErrJobFixed is a change to the template of a Job that exists.
var ErrJobFixed = errors.New("that field of a Job cannot be changed")

func patchFor(document Document, changes []Change) ([]byte, error) {
	operations := make([]operation, len(changes))
	for i, change := range changes {
		operations[i] = change.operation(document)
	}
	return json.Marshal(operations)
}

// Rewrite makes the edit to a manifest as it is written, without its defaults. It fails for one that is not just a patch.
func (e Edit) Rewrite(manifest map[string]any) (map[string]any, error) {
	if e.changes == nil || e.Next != nil {
		return nil, errors.New("it is more than a change to one manifest")
	}
	var rewritten unstructured.Unstructured
	patch, err := patchFor(manifest, e.changes)
	if err == nil {
		err = apply(patch, &unstructured.Unstructured{Object: manifest}, &rewritten)
	}
	return rewritten.Object, err
}

func apply(patch []byte, old, into view.Object) error {
	decoded, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return err
	}
	data, err := json.Marshal(old)
	if err != nil {
		return err
	}
	if data, err = decoded.Apply(data); err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// as gives a patch the shorter command that kubectl has for it.
func (e Editor) as(args []string, key view.Key, changes ...Change) (Edit, error) {
	edit, err := e.Patch(key, changes...)
	edit.Command = e.Kubectl.Command(key.Namespace, args...)
	return edit, err
}

func (e Editor) Scale(key view.Key, replicas int) (Edit, error) {
	if declared, known := kinds.Named(key.Kind); !known || !declared.Traits().Scalable {
		return Edit{}, fmt.Errorf("%s has no replicas", key)
	}
	return e.as([]string{"scale", Name(key), "--replicas=" + strconv.Itoa(replicas)}, key, Set(world.Path{"spec", "replicas"}, replicas))
}

func (e Editor) Resume(key view.Key) (Edit, error) {
	resume := Remove(world.Path{"spec", "paused"})
	if key.Kind.Group != appsv1.GroupName {
		// kubectl has the command only for a Deployment.
		return e.Patch(key, resume)
	}
	return e.as([]string{"rollout", "resume", Name(key)}, key, resume)
}

// Label adds a label that the object does not have.
func (e Editor) Label(key view.Key, label, value string) (Edit, error) {
	if problems := append(validation.IsQualifiedName(label), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		return Edit{}, errors.New(problems[0])
	}
	return e.as([]string{"label", Name(key), label + "=" + value}, key, Set(world.Path{"metadata", "labels", label}, value))
}

// Uncordon also takes away the taint that follows a cordon, as the control plane does.
func (e Editor) Uncordon(node *corev1.Node) (Edit, error) {
	key, changes := core.Node.KeyOf(node), []Change{Remove(world.Path{"spec", "unschedulable"})}
	if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable }); i >= 0 {
		changes = append(changes, Remove(world.Path{"spec", "taints"}.Index(i)))
	}
	return e.as([]string{"uncordon", Name(key)}, key, changes...)
}

// placeholder stands for a ConfigMap's value. A Secret gets none: a password that is printed here would be known to all.
const placeholder = "CHANGE_ME"

// CreateData creates a ConfigMap or a Secret with some keys.
func (e Editor) CreateData(key view.Key, entries []string) (Edit, error) {
	meta := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: types.UID("fix-" + key.String()), ResourceVersion: "1"}
	configMap, secret := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{}}, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{}}
	isSecret := key.Kind == core.Secret.Resource().Kind
	edit, args := Edit{Key: key, Result: configMap}, []string{"create", "configmap", key.Name}
	if isSecret {
		edit.Result, args = secret, []string{"create", "secret", "generic", key.Name}
	}
	for _, entry := range entries {
		if configMap.Data[entry], secret.Data[entry] = placeholder, []byte{}; isSecret {
			args = append(args, "--from-file=./"+entry)
		} else {
			args = append(args, "--from-literal="+entry+"="+placeholder)
		}
	}
	switch edit.Command = e.Kubectl.Command(key.Namespace, args...); {
	case len(entries) == 0:
		edit.Caution = "This makes it empty: add its content with --from-file or --from-literal."
	case isSecret:
		edit.Caution = "First put the value of each key in a file of that name."
	default:
		edit.Caution = "Put the real value in place of " + placeholder + "."
	}
	declared, _ := kinds.Named(key.Kind)
	declared.Default(edit.Result)
	return edit, declared.ValidateCreate(edit.Result).ToAggregate()
}

// AddEntry adds a key to a ConfigMap or a Secret.
func (e Editor) AddEntry(key view.Key, entry string) (Edit, error) {
	if problems := validation.IsConfigMapKey(entry); len(problems) > 0 {
		return Edit{}, errors.New(problems[0])
	}
	if key.Kind != core.Secret.Resource().Kind {
		edit, err := e.Patch(key, Set(world.Path{"data", entry}, placeholder))
		edit.Caution = "Put the real value in place of " + placeholder + "."
		return edit, err
	}
	edit, err := e.Patch(key, Set(world.Path{"data", entry}, ""))
	edit.Caution = "First put the value in a file named " + entry + "."
	// The value goes through a pipe, so that it is in no process's arguments. A valid key needs no quotes.
	edit.Command = fmt.Sprintf(`test -f ./%[1]s && printf '{"data":{"%[1]s":"%%s"}}' "$(base64 < ./%[1]s | tr -d '\n')" | %[2]s`,
		entry, e.Kubectl.Command(key.Namespace, "patch", Name(key), "--patch-file=/dev/stdin"))
	return edit, err
}
