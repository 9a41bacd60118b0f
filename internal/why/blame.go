package why

import (
	"reflect"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/world"
)

// site is a field of an object that someone wrote.
type site struct {
	key  view.Key
	path world.Path
	// at is set for a place that is not an object's.
	at world.Position
	// written is set when the object holds the very value that its pod has.
	written bool
}

// named reads "Deployment web".
func named(key view.Key) string { return key.Kind.Kind + " " + key.Name }

// keyOf names an object of one of Kinds.
func keyOf(obj view.Object) view.Key {
	i := slices.IndexFunc(Kinds, func(k kind.Kind) bool { return reflect.TypeOf(k.New()) == reflect.TypeOf(obj) })
	return Kinds[i].Resource().KeyOf(obj)
}

func makesPods(k kind.Kind) bool {
	_, path := k.Template(k.New())
	return path != nil
}

// controllerOf ignores the node that stands as the controller of a static pod.
func controllerOf(obj view.Object) (key view.Key, controlled bool) {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return key, false
	}
	key = view.Key{Kind: schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind(), Namespace: obj.GetNamespace(), Name: ref.Name}
	return key, key.Kind != core.Node.Resource().Kind
}

// lineage returns an object and its controllers, the nearest first. It ends at the first that cannot be seen in full.
func (s *scene) lineage(key view.Key, obj view.Object) []view.Key {
	keys := []view.Key{key}
	for {
		owner, controlled := makerOf(obj)
		if !controlled || slices.Contains(keys, owner) {
			return keys
		}
		keys = append(keys, owner)
		var presence view.Presence
		if obj, presence = s.view.Get(owner); presence != view.Found {
			if obj, presence = s.world.Objects.Get(owner); presence != view.Found {
				return keys
			}
		}
		if _, declared := kinds.Named(owner.Kind); !declared {
			return keys
		}
	}
}

// workloadOf returns the object that the user wrote to get this one: the highest controller whose
// template can be read, or else the nearest.
func (s *scene) workloadOf(key view.Key, obj view.Object) view.Key {
	keys := s.lineage(key, obj)
	for _, owner := range slices.Backward(keys) {
		if template, _ := s.templateOf(owner); template != nil {
			return owner
		}
	}
	return keys[min(1, len(keys)-1)]
}

func (s *scene) workload(pod *corev1.Pod) view.Key { return s.workloadOf(core.Pod.KeyOf(pod), pod) }

func (s *scene) templateOf(key view.Key) (*corev1.PodTemplateSpec, world.Path) {
	declared, known := kinds.Named(key.Kind)
	obj, presence := s.world.Objects.Get(key)
	if !known || presence != view.Found {
		return nil, nil
	}
	template, path := declared.Template(obj)
	if template == nil {
		return nil, nil
	}
	return template, world.ParsePath(path.String())
}

// superseded reports whether a pod is of a revision that its workload is leaving. What is wrong with it is not in the workload.
func (s *scene) superseded(pod *corev1.Pod) bool {
	const revision = "deployment.kubernetes.io/revision"
	if s.leftBehind(pod) || s.ofEarlierRollout(pod) {
		return true
	}
	keys := s.lineage(core.Pod.KeyOf(pod), pod)
	if len(keys) > 1 {
		if blocks, found := reason.Find[workload.OutdatedPodBlocks](s.cluster.Reasons(keys[1])); found && blocks.Pod == keys[0] {
			return true
		}
	}
	if len(keys) < 3 || keys[2].Kind != apps.Deployment.Resource().Kind {
		return false
	}
	set, setPresence := s.view.Get(keys[1])
	deployment, presence := s.view.Get(keys[2])
	if setPresence != view.Found || presence != view.Found {
		return false
	}
	own, current := set.GetAnnotations()[revision], deployment.GetAnnotations()[revision]
	return own != "" && current != "" && own != current
}

// blame finds a field of a pod in the object that the user wrote. Of several fields it takes
// the first that is written there, since a default may have made one from another.
func (s *scene) blame(pod *corev1.Pod, fields ...world.Path) site {
	owner := s.workload(pod)
	if owner.Kind == core.Pod.Resource().Kind {
		return site{key: owner, path: fields[0], written: true}
	}
	if _, helps := workload.RolloutOfPod(pod); helps && owner.Kind == openshift.DeploymentConfig.Resource().Kind {
		var at site
		if at, pod = s.blameHelper(owner, pod, fields[0]); pod == nil {
			return at
		}
	}
	template, under := s.templateOf(owner)
	if template == nil {
		if owner.Kind.Group == "apps" || owner.Kind.Group == "batch" {
			return site{key: owner, path: world.Path{"spec", "template"}.Child(fields[0]...)}
		}
		return site{key: owner}
	}
	if s.templates[owner] == nil {
		s.templates[owner] = fix.DocumentOf(template)
	}
	from, to := fix.Document{"spec": map[string]any(fix.DocumentOf(&pod.Spec))}, s.templates[owner]
	for _, field := range fields {
		path := translate(field, from, to)
		has, _ := from.At(field)
		if value, exists := to.At(path); exists && reflect.DeepEqual(value, has) {
			return site{key: owner, path: under.Child(path...), written: true}
		}
	}
	return site{key: owner, path: under.Child(translate(fields[0], from, to)...)}
}

// translate follows the items of lists by name, since admission adds containers and volumes to a pod.
func translate(path world.Path, from, to fix.Document) world.Path {
	translated := slices.Clone(path)
	for i := range path {
		name, hasName := from.At(path[:i+1].Child("name"))
		list, _ := to.At(translated[:i])
		items, isList := list.([]any)
		if !hasName || !isList {
			continue
		}
		index := slices.IndexFunc(items, func(item any) bool {
			fields, _ := item.(map[string]any)
			return fields["name"] == name
		})
		// An item that is not in the template gets an index that is not either.
		if index < 0 {
			index = len(items)
		}
		translated[i] = strconv.Itoa(index)
	}
	return translated
}

// change offers to give a written field another value.
func (s *scene) change(at site, value any, summary string) []remedy {
	if !at.written {
		return nil
	}
	return []remedy{offer(summary)(s.editor.Patch(at.key, fix.Set(at.path, value)))}
}

// origin tells when a pod's value is not in the template that it was made from.
func (s *scene) origin(at site) []string {
	if template, _ := s.templateOf(at.key); at.written || template == nil {
		return nil
	}
	return []string{"This value is in the pod and not in the template: admission or a default put it there."}
}
