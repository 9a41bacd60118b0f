package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/decide/bind"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// scope is the part of the world that a question is about.
type scope struct {
	namespace string
	target    view.Key
	// members are the target and all that it owns or waits for; nil without a target.
	members map[view.Key]bool
	// laid is set for files that are laid over a cluster: all that they change is of concern.
	laid bool
}

func (c scope) holds(key view.Key) bool {
	if c.members != nil {
		return c.members[key]
	}
	return c.namespace == "" || key.Namespace == "" || key.Namespace == c.namespace
}

func (c scope) concerns(d *draft) bool {
	if c.members != nil && (d.cause.key == c.target || d.root == c.target || c.target.Kind != core.Pod.Resource().Kind && slices.Contains(d.affects, c.target)) {
		return true
	}
	// A class concerns a namespace only through what uses it there.
	if c.members == nil && c.namespace != "" && !c.laid && d.severity == report.Warning && len(d.pods) == 0 && strings.HasSuffix(d.cause.key.Kind.Kind, "Class") {
		return slices.ContainsFunc(d.affects, func(key view.Key) bool { return key.Namespace == c.namespace })
	}
	return slices.ContainsFunc(d.pods, c.holds) ||
		(len(d.pods) == 0 || c.target.Kind == core.PersistentVolumeClaim.Resource().Kind) && slices.ContainsFunc(d.affects, c.holds)
}

func (c scope) describe(w *world.World) string {
	if c.members != nil {
		return c.target.String()
	}
	var counts []string
	for _, k := range Kinds {
		objects, _ := w.Objects.List(k.Resource().Kind, c.namespace)
		if k.Resource() == core.Pod.Resource() {
			if len(objects) > 0 {
				counts = append(counts, report.Count(len(objects), "pod"))
			}
			continue
		}
		objects = slices.DeleteFunc(objects, func(obj view.Object) bool {
			_, controlled := controllerOf(obj)
			return controlled
		})
		if (makesPods(k) || k.Resource() == core.PersistentVolumeClaim.Resource()) && len(objects) > 0 {
			counts = append(counts, report.Count(len(objects), k.Resource().Kind.Kind))
		}
	}
	if last := len(counts) - 1; last > 1 {
		counts = []string{strings.Join(counts[:last], ", "), counts[last]}
	}
	what := cmp.Or(strings.Join(counts, " and "), "0 pods")
	switch {
	case w.Laid != nil:
		return what + " in the cluster, with the files applied"
	case c.namespace != "":
		return what + " in namespace " + c.namespace
	case w.Files == nil:
		return what + " in all namespaces"
	}
	return what
}

func (s *scene) resolve(q Question) (scope, error) {
	c := scope{namespace: q.Namespace, laid: s.world.Laid != nil}
	if i := slices.IndexFunc(s.world.Gaps, func(gap world.Gap) bool {
		return gap.Resource == core.Pod.Resource() && !gap.OtherNamespaces
	}); i >= 0 {
		return c, fmt.Errorf("cannot list pods: %s", s.world.Gaps[i].Cause)
	}
	if _, presence := core.Namespace.Get(s.world.Objects, "", q.Namespace); q.Namespace != "" && presence == view.Absent && s.world.Laid == nil {
		return c, fmt.Errorf("there is no namespace %s%s", q.Namespace, didYouMean(q.Namespace, s.names(core.Namespace.Key("", ""))))
	}
	if q.Target == "" {
		return c, nil
	}
	typeName, name, _ := strings.Cut(q.Target, "/")
	if typeName == "" || name == "" {
		return c, fmt.Errorf("%q is not TYPE/NAME, such as deployment/web", q.Target)
	}
	targets, err := s.find(strings.ToLower(typeName), name)
	if err != nil {
		return c, err
	}
	if len(targets) > 1 {
		return c, fmt.Errorf("%s is in namespaces %s and %s: choose one with -n", named(targets[0]), targets[0].Namespace, targets[1].Namespace)
	}
	c.target, c.members = targets[0], map[view.Key]bool{}
	s.follow(c.target, c.members)
	// A claim that waits for its consumer is held up by whatever holds up the pod.
	if _, waits := reason.Find[bind.AwaitsConsumer](s.cluster.Reasons(c.target)); waits {
		for _, pod := range s.users(c.target) {
			c.members[core.Pod.KeyOf(pod)] = true
		}
	}
	for _, pod := range s.behind(c.target) {
		s.follow(core.Pod.KeyOf(pod), c.members)
		c.members[s.workload(pod)] = true
	}
	// A workload that has all it wants waits for nothing, and its pods can still be about to fail.
	for _, v := range []view.View{s.world.Objects, s.view} {
		for _, k := range Kinds {
			objects, _ := v.List(k.Resource().Kind, c.target.Namespace)
			for _, obj := range objects {
				if key := k.Resource().KeyOf(obj); slices.Contains(s.lineage(key, obj), c.target) {
					c.members[key] = true
				}
			}
		}
	}
	return c, nil
}

// behind returns the pods that an object of traffic or upkeep is about, whose faults are its faults too.
func (s *scene) behind(key view.Key) (pods []*corev1.Pod) {
	obj, _ := s.view.Get(key)
	all, _ := core.Pod.List(s.view, key.Namespace)
	matching := func(selector labels.Selector) []*corev1.Pod {
		return slices.DeleteFunc(all, func(pod *corev1.Pod) bool { return !selector.Matches(labels.Set(pod.Labels)) })
	}
	switch obj := obj.(type) {
	case *corev1.Node:
		return slices.DeleteFunc(all, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != obj.Name })
	case *corev1.Service:
		if len(obj.Spec.Selector) > 0 {
			return matching(labels.SelectorFromValidatedSet(obj.Spec.Selector))
		}
	case *policyv1.PodDisruptionBudget:
		if selector, err := metav1.LabelSelectorAsSelector(obj.Spec.Selector); err == nil {
			return matching(selector)
		}
	case *networkingv1.Ingress:
		for _, ref := range networking.Ingress.References(obj) {
			if ref.To.Kind == core.Service.Resource().Kind {
				pods = append(pods, s.behind(ref.To)...)
			}
		}
	}
	return pods
}

// follow adds an object and, down the chain, those that its reasons wait for.
func (s *scene) follow(key view.Key, members map[view.Key]bool) {
	if members[key] {
		return
	}
	members[key] = true
	if ingress, _ := networking.Ingress.Get(s.view, key.Namespace, key.Name); key.Kind == networking.Ingress.Resource().Kind && ingress != nil {
		for _, ref := range networking.Ingress.References(ingress) {
			members[ref.To] = true
		}
	}
	for _, r := range s.cluster.Reasons(key) {
		if waiting, ok := r.(reason.Waiting); ok {
			for _, next := range waiting.WaitsFor() {
				s.follow(next, members)
			}
		}
	}
}

// find returns the objects that TYPE/NAME may mean, or an error for none.
func (s *scene) find(typeName, name string) (targets []view.Key, err error) {
	where := ""
	if s.namespace != "" {
		where = " in namespace " + s.namespace
	}
	if targets := s.findCustom(typeName, name); len(targets) > 0 {
		return targets, nil
	}
	i := slices.IndexFunc(kinds.All, func(k kind.Kind) bool { return goesBy(k, typeName) })
	if i < 0 {
		// A controller of a kind that is not declared is known through its pods.
		pods, _ := core.Pod.List(s.world.Objects, s.namespace)
		for _, pod := range pods {
			owner, controlled := controllerOf(pod)
			plain, _, _ := strings.Cut(typeName, ".")
			if controlled && owner.Name == name && strings.EqualFold(owner.Kind.Kind, strings.TrimSuffix(plain, "s")) && !slices.Contains(targets, owner) {
				targets = append(targets, owner)
			}
		}
		if len(targets) > 0 {
			return targets, nil
		}
		var types []string
		for _, k := range Kinds {
			types = append(types, strings.ToLower(k.Resource().Kind.Kind))
		}
		if meant, near := nearest(strings.ToLower(typeName), types); near {
			return nil, fmt.Errorf("there is no type %q; did you mean %s?", typeName, meant)
		}
		return nil, fmt.Errorf("no pod%s belongs to a %s named %s; ask about a pod or a workload", where, typeName, name)
	}
	resource := kinds.All[i].Resource()
	if !slices.Contains(Kinds, kinds.All[i]) {
		return nil, fmt.Errorf("there are no checks for a %s", resource.Kind.Kind)
	}
	objects, _ := s.world.Objects.List(resource.Kind, s.namespace)
	for _, obj := range objects {
		if obj.GetName() == name {
			targets = append(targets, resource.KeyOf(obj))
		}
	}
	for _, flaw := range s.world.Flaws {
		if key := flaw.Object; len(targets) == 0 && key.Kind.Kind == resource.Kind.Kind && key.Name == name {
			targets = append(targets, key)
		}
	}
	if len(targets) > 0 {
		return targets, nil
	}
	if i := slices.IndexFunc(s.world.Gaps, func(gap world.Gap) bool { return gap.Resource == resource && !gap.OtherNamespaces }); i >= 0 {
		return nil, fmt.Errorf("cannot list %s: %s", resource.Plural, s.world.Gaps[i].Cause)
	}
	return nil, fmt.Errorf("there is no %s %s%s%s", resource.Kind.Kind, name, where, didYouMean(name, s.names(resource.Key(s.namespace, ""))))
}

func goesBy(k kind.Kind, typeName string) bool {
	resource := k.Resource()
	plain, group, qualified := strings.Cut(typeName, ".")
	if qualified && strings.TrimPrefix(group, resource.Version+".") != resource.Kind.Group {
		return false
	}
	return plain == resource.Plural || strings.EqualFold(plain, resource.Kind.Kind) || slices.Contains(k.Traits().ShortNames, plain)
}

// names lists the objects of the same kind and namespace as a key.
func (s *scene) names(like view.Key) []string {
	objects, _ := s.world.Objects.List(like.Kind, like.Namespace)
	names := make([]string, len(objects))
	for i, obj := range objects {
		names[i] = obj.GetName()
	}
	return names
}

// seenPods returns the pods in scope as a cluster reported them.
func (s *scene) seenPods() []*corev1.Pod {
	pods, _ := core.Pod.List(s.world.Objects, s.namespace)
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		// Files that are laid over the cluster may be what replaces a failing pod.
		_, later := s.view.Get(core.Pod.KeyOf(pod))
		return !s.scope.holds(core.Pod.KeyOf(pod)) || s.asSeen(pod) == nil || s.world.Laid != nil && later != view.Found
	})
}
