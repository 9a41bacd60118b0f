package why

import (
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/decide/admit"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/report"
)

// herd is a workload with its pods, or one pod that has no controller.
type herd struct {
	key view.Key
	// object and kind are nil unless the herd has a template that can be read.
	object view.Object
	kind   kind.Kind
	// next is the pod that the template would give now, after admission. Without a template, it is one of pods.
	next *corev1.Pod
	// pods are those that the simulation ended with, finished ones too.
	pods []*corev1.Pod
}

// census lets audits look at each workload once, also at one that has no pod yet.
type census struct {
	herds   []*herd
	byKey   map[view.Key]*herd
	byLabel map[herdLabel][]*herd
	// holders remembers which pod has most of a node's resource.
	holders map[nodeResource]*corev1.Pod
}

type nodeResource struct {
	node string
	name corev1.ResourceName
}

// herdLabel with no key files every herd of a namespace.
type herdLabel struct{ namespace, key, value string }

func (s *scene) herds() []*herd { return s.takeCensus().herds }

func (s *scene) takeCensus() *census {
	if s.census != nil {
		return s.census
	}
	c := &census{byKey: map[view.Key]*herd{}, byLabel: map[herdLabel][]*herd{}, holders: map[nodeResource]*corev1.Pod{}}
	add := func(h *herd) {
		c.herds, c.byKey[h.key] = append(c.herds, h), h
		all := herdLabel{namespace: h.key.Namespace}
		c.byLabel[all] = append(c.byLabel[all], h)
		for key, value := range h.next.Labels {
			label := herdLabel{h.key.Namespace, key, value}
			c.byLabel[label] = append(c.byLabel[label], h)
		}
	}
	for _, k := range Kinds {
		if !makesPods(k) {
			continue
		}
		objects, _ := s.view.List(k.Resource().Kind, s.namespace)
		for _, obj := range objects {
			job, isJob := obj.(*batchv1.Job)
			key := k.Resource().KeyOf(obj)
			if template, _ := k.Template(obj); template == nil || obj.GetDeletionTimestamp() != nil || isJob && batch.Finished(job) || s.workloadOf(key, obj) != key {
				continue
			}
			h := &herd{key: key, object: obj, kind: k}
			h.next = mutatedByAdmission(s.view, h.unadmitted())
			add(h)
		}
	}
	workloads := map[view.Key]view.Key{}
	pods, _ := core.Pod.List(s.view, s.namespace)
	for _, pod := range pods {
		key := core.Pod.KeyOf(pod)
		if controller, controlled := controllerOf(pod); controlled {
			if _, known := workloads[controller]; !known {
				workloads[controller] = s.workload(pod)
			}
			if key = workloads[controller]; c.byKey[key] == nil && core.PodFinished(pod) {
				continue
			}
		}
		if c.byKey[key] == nil {
			add(&herd{key: key, next: pod})
		}
		c.byKey[key].pods = append(c.byKey[key].pods, pod)
	}
	s.census = c
	return c
}

// unadmitted returns the pod that a herd's controller would send to the API server.
func (h *herd) unadmitted() *corev1.Pod {
	template := podTemplate(h.kind, h.object)
	return &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: h.key.Namespace, GenerateName: h.key.Name + "-", UID: h.object.GetUID() + "-next",
		Labels: template.Labels, Annotations: template.Annotations,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(h.object, h.kind.Resource().GroupVersionKind())},
	}}
}

// mutatedByAdmission returns a copy of a new pod with its defaults, and with what admission adds up to its first refusal.
func mutatedByAdmission(v view.View, pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	core.Pod.Default(pod)
	admit.Mutate(v, admit.Request{Resource: core.Pod.Resource(), Namespace: pod.Namespace, Object: pod, Suffix: func() string { return "next" }})
	return pod
}

func (h *herd) bare() bool { return h.key.Kind == core.Pod.Resource().Kind }

func (h *herd) scalable() bool { return h.kind != nil && h.kind.Traits().Scalable }

// live returns the pods that are neither finished nor leaving.
func (h *herd) live() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(h.pods), func(pod *corev1.Pod) bool { return core.PodFinished(pod) || pod.DeletionTimestamp != nil })
}

func (h *herd) replicas() int32 {
	if h.scalable() {
		return h.kind.Scale(h.object).Spec.Replicas
	}
	return int32(len(h.live()))
}

// selected returns the herds of a namespace whose pods a selector matches.
func (c *census) selected(namespace string, selector *metav1.LabelSelector) (herds []*herd) {
	matcher, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil || selector == nil {
		return nil
	}
	candidates := c.byLabel[herdLabel{namespace: namespace}]
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		// The labels that controllers give to single pods are in no template, and so not in the index.
		if some := c.byLabel[herdLabel{namespace, key, selector.MatchLabels[key]}]; len(some) > 0 && len(some) < len(candidates) {
			candidates = some
		}
	}
	for _, h := range candidates {
		if matcher.Matches(labels.Set(h.next.Labels)) {
			herds = append(herds, h)
		}
	}
	return herds
}

// onlyInFiles reports whether an object is a manifest, which the cluster that it is meant for may complete.
func (s *scene) onlyInFiles(key view.Key) bool {
	return s.world.Files != nil && s.world.Files.Unapplied(key)
}

// notInFiles grades a finding about a reference to something that the files may just not hold.
func (s *scene) notInFiles(d *draft, namespace string, nearMiss bool) *draft {
	d.basis, d.severity = report.Inferred, report.Warning
	if _, presence := core.Namespace.Get(s.world.Objects, "", namespace); !nearMiss && presence != view.Found {
		d.severity, d.remedies, d.advice = report.Note, nil, "See that the cluster has it."
	}
	return d
}

// flawed reports whether the files hold an object that could not be read, and so has a finding of its own.
func (s *scene) flawed(matches func(view.Key) bool) bool {
	for _, flaw := range s.world.Flaws {
		if flaw.Object != (view.Key{}) && matches(flaw.Object) {
			if _, presence := s.world.Objects.Get(flaw.Object); presence != view.Found {
				return true
			}
		}
	}
	return false
}

func keysOfPods(pods []*corev1.Pod) []view.Key {
	keys := make([]view.Key, len(pods))
	for i, pod := range pods {
		keys[i] = core.Pod.KeyOf(pod)
	}
	return keys
}
