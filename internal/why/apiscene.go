package why

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

// apiScene holds what the audits of the API share. Each part is made when it is first needed.
type apiScene struct {
	*scene
	callees []world.Callee
	// broken are the callees that cannot be called, with why.
	broken []brokenCallee
	makers map[string][]podMaker
	pods   map[view.Key][]*corev1.Pod
	denied []deniedCreation
	// deniedKnown tells no denials from none looked for.
	deniedKnown bool
	catalogue   *apiCatalogue
}

func newAPIScene(s *scene) *apiScene {
	return &apiScene{scene: s, callees: world.Callees(s.view), makers: map[string][]podMaker{}, pods: map[view.Key][]*corev1.Pod{}}
}

// auditAPI runs its parts in order: what is stuck deleting may wait for a webhook that is down.
func auditAPI(s *scene) []*draft {
	a := newAPIScene(s)
	return slices.Concat(a.webhookFaults(), a.policyFaults(), a.definitionFaults(), a.heldObjects(), a.accessFaults())
}

// lookUp is Get for an object that may be outside the namespace that was read.
func (s *scene) lookUp(key view.Key) (view.Object, view.Presence) {
	obj, presence := s.view.Get(key)
	if presence == view.Absent && !s.world.Sees(key) {
		return nil, view.Unknown
	}
	return obj, presence
}

// flawed reports whether an object is in the files and could not be read, which is a finding already.
func (a *apiScene) flawed(key view.Key) bool {
	return slices.ContainsFunc(a.world.Flaws, func(flaw world.Flaw) bool { return flaw.Object == key })
}

// holdsNamespace reports whether files have a Namespace, and so may be taken to have what belongs in it.
func (a *apiScene) holdsNamespace(name string) bool {
	_, presence := core.Namespace.Get(a.world.Objects, "", name)
	return presence == view.Found
}

// podMaker is a workload that someone wrote, a pod of its own, or an unseen controller that is known by one of its pods.
type podMaker struct {
	key      view.Key
	template *corev1.PodTemplateSpec
	// spec is where the pod's spec is in the object, and nil if the object is unseen.
	spec world.Path
	// idle is set for one that is scaled to zero.
	idle bool
}

func (m podMaker) account() view.Key {
	if name := m.template.Spec.ServiceAccountName; name != "" {
		return core.ServiceAccount.Key(m.key.Namespace, name)
	}
	return core.ServiceAccount.Key(m.key.Namespace, "default")
}

// program is the images without their versions.
func (m podMaker) program() string {
	var images []string
	for _, c := range m.template.Spec.Containers {
		image, _, _ := strings.Cut(c.Image[strings.LastIndex(c.Image, "/")+1:], ":")
		images = append(images, image)
	}
	return strings.Join(images, " ")
}

// stableLabels leaves out those that change with a release.
func (m podMaker) stableLabels() map[string]string {
	stable := maps.Clone(m.template.Labels)
	maps.DeleteFunc(stable, func(key, _ string) bool {
		return strings.HasSuffix(key, "-hash") || strings.HasSuffix(key, "version") || strings.HasSuffix(key, "chart") ||
			strings.HasSuffix(key, "generation") || strings.HasSuffix(key, "/pod-name") || strings.HasSuffix(key, "/pod-index")
	})
	return stable
}

// makersIn takes "" for all namespaces.
func (a *apiScene) makersIn(namespace string) []podMaker {
	if makers, known := a.makers[namespace]; known {
		return makers
	}
	var makers []podMaker
	known := map[view.Key]bool{}
	for _, k := range Kinds {
		if !makesPods(k) {
			continue
		}
		objects, _ := a.view.List(k.Resource().Kind, namespace)
		for _, obj := range objects {
			key := k.Resource().KeyOf(obj)
			if template, path := k.Template(obj); template != nil && a.workloadOfMaker(key, obj) == key {
				idle := k.Traits().Scalable && k.Scale(obj).Spec.Replicas == 0
				known[key], makers = true, append(makers, podMaker{key, podTemplate(k, obj), world.ParsePath(path.String()).Child("spec"), idle})
			}
		}
	}
	pods, _ := core.Pod.List(a.view, namespace)
	owners, members := map[view.Key]view.Key{}, map[view.Key][]*corev1.Pod{}
	for _, pod := range pods {
		if core.PodFinished(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		maker := podMaker{key: core.Pod.KeyOf(pod), spec: world.Path{"spec"}}
		if controller, controlled := controllerOf(pod); controlled {
			if _, cached := owners[controller]; !cached {
				owners[controller] = a.ownerOfPods(pod, controller)
			}
			maker = podMaker{key: owners[controller]}
		}
		if members[maker.key] = append(members[maker.key], pod); !known[maker.key] {
			maker.template = &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
			known[maker.key], makers = true, append(makers, maker)
		}
	}
	maps.Copy(a.pods, members)
	a.makers[namespace] = makers
	return makers
}

// workloadOfMaker is the object itself unless a workload with a template controls it.
func (a *apiScene) workloadOfMaker(key view.Key, obj view.Object) view.Key {
	if _, controlled := controllerOf(obj); !controlled {
		return key
	}
	return a.workloadOf(key, obj)
}

// ownerOfPods knows a Deployment by the name of its ReplicaSet when neither was read.
func (a *apiScene) ownerOfPods(pod *corev1.Pod, controller view.Key) view.Key {
	owner := a.workload(pod)
	name, hashed := strings.CutSuffix(controller.Name, "-"+labels.Set(pod.Labels).Get(appsv1.DefaultDeploymentUniqueLabelKey))
	if _, presence := a.view.Get(controller); presence != view.Found && hashed && controller.Kind.Kind == "ReplicaSet" {
		owner.Kind.Kind, owner.Name = "Deployment", name
	}
	return owner
}

// podsOf returns the pods that a maker from makersIn has when the simulation ends.
func (a *apiScene) podsOf(maker podMaker) []*corev1.Pod { return a.pods[maker.key] }

// seenReady reports whether the cluster showed a ready pod of a maker.
func (a *apiScene) seenReady(maker podMaker) bool {
	return slices.ContainsFunc(a.podsOf(maker), func(pod *corev1.Pod) bool {
		seen := a.asSeen(pod)
		return seen != nil && core.PodReady(seen)
	})
}
