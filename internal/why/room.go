package why

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/place"
	"github.com/wherry-io/wherry/internal/kinds/apps"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/node"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// roomUnknown holds for a node that is written by hand, and says nothing of its room.
func (s *scene) roomUnknown(name string) bool {
	written, presence := core.Node.Get(s.world.Objects, "", name)
	return s.world.Files != nil && presence == view.Found && len(written.Status.Allocatable) == 0
}

// assumeRoom lets such nodes take pods, so that the rules about neighbours have some to go by.
func (s *scene) assumeRoom(start *view.Memory) {
	plenty := resource.MustParse("1P")
	nodes, _ := core.Node.List(start, "")
	for _, written := range nodes {
		if s.roomUnknown(written.Name) {
			roomy := written.DeepCopy()
			roomy.Status.Allocatable = corev1.ResourceList{
				corev1.ResourcePods: resource.MustParse("1M"), corev1.ResourceCPU: resource.MustParse("1M"), corev1.ResourceMemory: plenty, corev1.ResourceEphemeralStorage: plenty,
			}
			start.Put(core.Node.Resource().Kind, roomy)
		}
	}
}

// family counts the pods of a pod's workload.
type family struct {
	// placed and waiting are of the pod's own revision; older are placed pods of another.
	placed, waiting, older int
}

func (s *scene) familyOf(pod *corev1.Pod) (f family) {
	workload, own := s.workload(pod), metav1.GetControllerOfNoCopy(pod)
	pods, _ := core.Pod.List(s.view, pod.Namespace)
	for _, other := range pods {
		controller := metav1.GetControllerOfNoCopy(other)
		switch {
		case core.PodFinished(other) || s.workload(other) != workload:
		case own != nil && controller != nil && controller.UID != own.UID:
			if other.Spec.NodeName != "" {
				f.older++
			}
		case other.Spec.NodeName != "":
			f.placed++
		default:
			f.waiting++
		}
	}
	return f
}

// makeRoom offers what helps when the workload's own pods are in the way.
func (s *scene) makeRoom(pod *corev1.Pod, f family) (remedies []remedy) {
	workload := s.workload(pod)
	if f.older > 0 && (workload.Kind == apps.Deployment.Resource().Kind || workload.Kind == openshift.DeploymentConfig.Resource().Kind) {
		remedies = append(remedies, s.stopFirst(workload))
	}
	if f.older == 0 && f.placed > 0 {
		summary := fmt.Sprintf("Add a node, or run only the %d of %d replicas that fit.", f.placed, f.placed+f.waiting)
		remedies = append(remedies, offer(summary)(s.editor.Scale(workload, f.placed)))
	}
	return remedies
}

func containerPath(init bool, index int) world.Path {
	if init {
		return world.Path{"spec", "initContainers"}.Index(index)
	}
	return world.Path{"spec", "containers"}.Index(index)
}

func portTaken(s *scene, pod *corev1.Pod, r place.PortTaken) *draft {
	path := containerPath(r.Port.Sidecar, r.Port.Container).Child("ports").Index(r.Port.Entry)
	fields := []world.Path{path.Child("hostPort")}
	if pod.Spec.HostNetwork {
		fields = []world.Path{path.Child("containerPort")}
	}
	holder, _ := core.Pod.Get(s.view, r.Holder.Namespace, r.Holder.Name)
	at, rival := s.blame(pod, fields...), s.workload(holder)
	port := fmt.Sprintf("%d/%s", r.Port.Port, r.Port.Protocol)
	d := &draft{
		subject: port, cause: at, advice: "Move one of the two to another port, or keep them on different nodes.",
		summary: fmt.Sprintf("%s needs host port %s, which %s holds on node %s.", named(at.key), port, rival, r.Node),
	}
	if pod.Spec.HostNetwork {
		d.evidence = []string{"With hostNetwork, every containerPort is a host port."}
	}
	if rival == at.key {
		d.summary = fmt.Sprintf("%s needs host port %s, and its own pods hold it on every node that will do.", named(at.key), port)
		d.advice = "Run no more pods than there are nodes, or use a Service in place of the host port."
		d.evidence = append(d.evidence, s.deadlock(at.key)...)
		d.remedies = func() []remedy { return s.makeRoom(pod, s.familyOf(pod)) }
	} else if !pod.Spec.HostNetwork {
		d.remedies = func() (remedies []remedy) {
			for port := r.Port.Port + 1; port <= r.Port.Port+3; port++ {
				remedies = append(remedies, s.change(at, port, fmt.Sprintf("Publish on host port %d; clients must use that port.", port))...)
			}
			return remedies
		}
	}
	return d
}

// demand is the part of a pod that asks for most of a resource.
type demand struct {
	resources world.Path
	quantity  resource.Quantity
	// container is nil for a request of the pod as a whole.
	container *sizedContainer
}

func largestDemand(pod *corev1.Pod, name corev1.ResourceName) (largest demand) {
	if own := pod.Spec.Resources; own != nil {
		if quantity, set := own.Requests[name]; set {
			return demand{world.Path{"spec", "resources"}, quantity, nil}
		}
	}
	for _, c := range sizedContainers(pod) {
		if quantity := c.Resources.Requests[name]; largest.resources == nil || quantity.Cmp(largest.quantity) > 0 {
			largest = demand{c.path.Child("resources"), quantity, &c}
		}
	}
	return largest
}

func partsOfRequest(pod *corev1.Pod, name corev1.ResourceName) string {
	var parts []string
	if overhead, set := pod.Spec.Overhead[name]; set && pod.Spec.RuntimeClassName != nil {
		parts = []string{fmt.Sprintf("%s as the overhead of RuntimeClass %s", &overhead, *pod.Spec.RuntimeClassName)}
	}
	for _, c := range sizedContainers(pod) {
		request, set := c.Resources.Requests[name]
		if !set {
			continue
		}
		part := fmt.Sprintf("%s for %s", &request, c)
		if c.RestartPolicy != nil {
			part += " (a sidecar, which adds to the others)"
		}
		if defaultedByRange(pod, c, "requests", name) {
			part += " (a LimitRange's default)"
		}
		parts = append(parts, part)
	}
	return "The requests are " + report.Some(parts) + "."
}

// roomTaken tells where the rest of a node went: to the largest other pod, or to the system.
func (s *scene) roomTaken(pod *corev1.Pod, r place.Insufficient) (evidence []string) {
	if capacity := s.node(r.Node).Status.Capacity[r.Resource]; r.Wanted > r.Allocatable && capacity.Cmp(*r.Quantity(r.Wanted)) >= 0 {
		return []string{fmt.Sprintf("The node's capacity is %s, and only what is allocatable is for pods.", &capacity)}
	}
	if r.Wanted > r.Allocatable {
		return nil
	}
	holder := s.largestHolder(r.Node, r.Resource)
	if holder == nil {
		return nil
	}
	held := place.Requests(holder)[r.Resource]
	evidence = []string{fmt.Sprintf("Requests count, not use. The largest there is %s, of %s.", &held, s.workload(holder))}
	if policy := pod.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		evidence = append(evidence, "PriorityClass "+pod.Spec.PriorityClassName+" has the preemptionPolicy Never, so the pod displaces none.")
	} else if at, byDefault := s.defaultedPriority(holder); byDefault && pod.Spec.PriorityClassName != holder.Spec.PriorityClassName {
		evidence = append(evidence, fmt.Sprintf("That pod has priority %d from %s, the globalDefault, so one of PriorityClass %s does not displace it.",
			ptr.Deref(holder.Spec.Priority, 0), named(at.key), quoted(pod.Spec.PriorityClassName)))
	}
	return evidence
}

func (s *scene) largestHolder(node string, name corev1.ResourceName) *corev1.Pod {
	holders, asked := s.takeCensus().holders, nodeResource{node, name}
	if _, known := holders[asked]; !known {
		var most resource.Quantity
		holders[asked] = nil
		pods, _ := core.Pod.Select(s.view, core.PodsByNode, node)
		for _, pod := range pods {
			if held := place.Requests(pod)[name]; held.Cmp(most) > 0 && !core.PodFinished(pod) {
				most, holders[asked] = held, pod
			}
		}
	}
	return holders[asked]
}

func insufficient(s *scene, pod *corev1.Pod, r place.Insufficient) *draft {
	name := string(r.Resource)
	if r.Resource == corev1.ResourcePods {
		return &draft{
			subject: name, summary: fmt.Sprintf("Node %s holds %d pods, its limit, and no other node will do.", r.Node, r.Allocatable),
			cause:    site{key: core.Node.Key("", r.Node), path: world.Path{"status", "allocatable", "pods"}},
			advice:   "Add a node, or run fewer pods.",
			remedies: func() []remedy { return s.makeRoom(pod, s.familyOf(pod)) },
		}
	}
	largest, total := largestDemand(pod, r.Resource), place.Requests(pod)[r.Resource]
	if overhead := pod.Spec.Overhead[r.Resource]; overhead.Cmp(largest.quantity) > 0 && pod.Spec.RuntimeClassName != nil {
		return s.overheadTooLarge(pod, overhead, r)
	}
	request := largest.resources.Child("requests", name)
	at := s.blame(pod, request, largest.resources.Child("limits", name))
	d := &draft{root: at.key, subject: name, cause: at, advice: "Ask for less, free some, or add a node that has it."}
	if largest.container != nil {
		d.cause, d.evidence = s.traceAmount(pod, *largest.container, "requests", r.Resource)
	}
	if r.Allocatable == 0 {
		d.summary = fmt.Sprintf("%s requests %s %s, and node %s, the nearest, offers none.", named(at.key), &total, name, r.Node)
		d.advice = "Add a node that offers it, and see that its device plugin runs."
		return s.suggestResource(d, pod, r)
	}
	d.summary = fmt.Sprintf("%s requests %s %s for a pod, and node %s, the nearest, has %s free of %s.",
		named(at.key), spelled(total), name, r.Node, rounded(r, r.Free()), rounded(r, r.Allocatable))
	if total.Cmp(largest.quantity) != 0 {
		d.evidence = append(d.evidence, partsOfRequest(pod, r.Resource))
	} else if c := largest.container; c != nil && len(pod.Spec.Containers)+len(pod.Spec.InitContainers) > 1 {
		d.evidence = append(d.evidence, fmt.Sprintf("All of that is the request of %s.", c))
	}
	d.evidence = append(d.evidence, s.roomTaken(pod, r)...)
	// No room that others make helps a pod that is larger than the node.
	couldFit := r.Wanted <= r.Allocatable
	if couldFit {
		d.evidence = append(d.evidence, s.deadlock(at.key)...)
	}
	meant, slip := unitSlip(largest.quantity, r)
	if slip {
		d.evidence = append(d.evidence, fmt.Sprintf("%s looks like a slip for %s.", spelled(largest.quantity), meant))
	}
	d.remedies = func() (remedies []remedy) {
		f := s.familyOf(pod)
		if slip {
			remedies = s.change(at, meant, "Ask for "+meant+".")
			if c := largest.container; c != nil && c.Resources.Limits[r.Resource].Equal(largest.quantity) && at.written {
				remedies = s.rewriteBoth(pod, *c, r.Resource, s.blame(pod, c.amountPath("limits", r.Resource)), meant)
			}
		}
		if couldFit || f.older == 0 {
			remedies = append(remedies, s.makeRoom(pod, f)...)
		}
		// An extended resource comes in whole devices, and its request must equal its limit.
		if lower := lowerRequest(largest.quantity, r, max(1, f.waiting)); lower != "" && !strings.Contains(name, "/") {
			summary := fmt.Sprintf("If the container can do with %s, ask for that; otherwise add a larger node.", lower)
			remedies = append(remedies, offer(summary)(s.editor.Patch(at.key, fix.Set(s.blame(pod, request).path, lower))))
		}
		return remedies
	}
	return d
}

func (s *scene) suggestResource(d *draft, pod *corev1.Pod, r place.Insufficient) *draft {
	var offered []string
	for name, quantity := range s.node(r.Node).Status.Allocatable {
		if !quantity.IsZero() {
			offered = append(offered, string(name))
		}
	}
	slices.Sort(offered)
	if meant, near := nearest(string(r.Resource), offered); near {
		d.evidence = append(d.evidence, fmt.Sprintf("Node %s offers %s.", r.Node, meant))
		d.remedies = func() []remedy { return s.renameResource(pod, r.Resource, meant) }
	} else if special := slices.DeleteFunc(offered, func(name string) bool {
		return !strings.ContainsRune(name, '/') && !strings.HasPrefix(name, corev1.ResourceHugePagesPrefix)
	}); len(special) > 0 {
		d.evidence = append(d.evidence, fmt.Sprintf("Node %s offers %s.", r.Node, report.Some(special)))
	}
	return d
}

// renameResource asks for the same amounts under another name, wherever they are written.
func (s *scene) renameResource(pod *corev1.Pod, name corev1.ResourceName, meant string) []remedy {
	var changes []fix.Change
	for _, c := range sizedContainers(pod) {
		for _, part := range []string{"limits", "requests"} {
			amount, set := c.part(part)[name]
			if at := s.blame(pod, c.amountPath(part, name)); set && at.written {
				changes = append(changes, fix.Set(at.path[:len(at.path)-1].Child(meant), amount.String()), fix.Remove(at.path))
			}
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return []remedy{offer("If " + meant + " will do, ask for that.")(s.editor.Patch(s.workload(pod), changes...))}
}

func (s *scene) overheadTooLarge(pod *corev1.Pod, overhead resource.Quantity, r place.Insufficient) *draft {
	name, class := string(r.Resource), *pod.Spec.RuntimeClassName
	d := &draft{
		subject: name, advice: "Lower the overhead, and then create the pods again: each keeps the overhead it was created with.",
		cause: site{key: node.RuntimeClass.Key("", class), path: world.Path{"overhead", "podFixed", name}},
		summary: fmt.Sprintf("RuntimeClass %s adds an overhead of %s %s to each pod, and node %s, the nearest, has %s free of %s.",
			class, &overhead, name, r.Node, rounded(r, r.Free()), rounded(r, r.Allocatable)),
	}
	if meant, slip := unitSlip(overhead, r); slip {
		d.evidence = []string{fmt.Sprintf("%s looks like a slip for %s.", spelled(overhead), meant)}
		d.remedies = func() []remedy {
			return s.andRemake(pod, "Write "+meant+".")(s.editor.Patch(d.cause.key, fix.Set(d.cause.path, meant)))
		}
	}
	return d
}

// unitSlip recognises a request that is far beyond the node, and sensible in the next unit down.
func unitSlip(quantity resource.Quantity, r place.Insufficient) (meant string, slip bool) {
	const farBeyond = 10
	text := quantity.String()
	switch number := strings.TrimRight(text, "kMGi"); {
	case r.Wanted < farBeyond*r.Allocatable:
		return "", false
	case r.Resource == corev1.ResourceCPU && strings.HasSuffix(text, "k"):
		meant = number + "000m"
	case r.Resource == corev1.ResourceCPU:
		meant = number + "m"
	case r.Resource == corev1.ResourceMemory && strings.Contains(text, "G"):
		meant = number + "Mi"
	}
	parsed, err := resource.ParseQuantity(meant)
	// Below this, the number was more likely meant as it stands.
	const leastNumber = 100
	sensible := parsed.MilliValue() >= leastNumber && (r.Resource == corev1.ResourceCPU || parsed.Value() >= leastNumber<<20)
	return meant, err == nil && sensible && parsed.Cmp(*r.Quantity(r.Allocatable)) <= 0
}

// lowerRequest returns a round request with which the waiting pods fit in what is free, or "".
func lowerRequest(part resource.Quantity, r place.Insufficient, pods int) string {
	// Less than one step is too little for any container.
	own, step := part.Value(), int64(32<<20)
	if r.Resource == corev1.ResourceCPU {
		own, step = part.MilliValue(), 50
	}
	lower := r.Free()/int64(pods) - max(0, r.Wanted-own)
	// Half of what is free leaves room for the extra pod of the next rollout.
	if lower /= 2; lower < step {
		return ""
	}
	if r.Resource == corev1.ResourceCPU {
		return r.Quantity(lower / step * step).String()
	}
	for step*2 <= lower {
		step *= 2
	}
	return r.Quantity(step).String()
}

// rounded shortens an amount of bytes that has no short exact form.
func rounded(r place.Insufficient, amount int64) string {
	exact := r.Quantity(amount).String()
	switch {
	case len(exact) <= 6 || r.Resource == corev1.ResourceCPU:
		return exact
	case amount >= 1<<30:
		return fmt.Sprintf("%.1fGi", float64(amount*10>>30)/10)
	}
	return fmt.Sprintf("%dMi", amount>>20)
}
