package why

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/decide/workload"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// network is who serves and who calls whom, worked out once for all the checks of traffic.
type network struct {
	*scene
	districts map[string]*district
	// inhabited are the namespaces in question that have pods or workloads.
	inhabited []string
	// configured holds the hosts that the files of each ConfigMap name.
	configured map[view.Key][]hostMention
}

// district is a namespace's part of the network.
type district struct {
	parties  []*party
	byLabel  map[string][]*party
	services []*corev1.Service
	backends map[*corev1.Service][]*party
	// ingresses, and Routes too, are by the name of the Service that they send to.
	ingresses map[string][]view.Key
}

// party is the pods of one controller, which are alike in all that traffic depends on.
type party struct {
	// pod stands for all. It is made from the template when there is none.
	pod      *corev1.Pod
	pods     []*corev1.Pod
	workload view.Key
	// idle is a workload that is scaled to zero or has finished, and outdated a revision that is being left.
	idle, outdated bool
	services       []*corev1.Service
	ports          *openPorts
	// view holds the ConfigMaps that it mounts.
	view view.View
}

func (p *party) String() string { return named(p.workload) }

// has starts a sentence about the labels of the pods.
func (p *party) has() string {
	if p.workload.Kind == core.Pod.Resource().Kind {
		return p.String() + " has"
	}
	return "The pods of " + p.String() + " have"
}

func (p *party) matches(selector labels.Selector) bool {
	return slices.ContainsFunc(p.pods, func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
}

// writtenLabels leaves out those that controllers add.
func (p *party) writtenLabels() labels.Set {
	written := maps.Clone(p.pod.Labels)
	maps.DeleteFunc(written, func(key, _ string) bool {
		return strings.HasSuffix(key, "-hash") || strings.HasSuffix(key, "controller-uid") || strings.HasSuffix(key, "job-name") ||
			strings.HasSuffix(key, ".kubernetes.io/pod-name") || strings.HasSuffix(key, "-index") || key == "pod-template-generation" ||
			strings.HasPrefix(key, "topology.kubernetes.io/")
	})
	return written
}

// trafficFaults follows every link from an Ingress or a client to a pod's port.
func trafficFaults(s *scene) (drafts []*draft) {
	n := &network{scene: s, districts: map[string]*district{}, configured: map[view.Key][]hostMention{}}
	n.inhabited = n.namespacesWithPods()
	services, _ := core.Service.List(s.view, s.namespace)
	for _, service := range services {
		if service.DeletionTimestamp == nil {
			drafts = append(drafts, n.serviceFaults(service)...)
		}
	}
	calls, misdialled := n.calls()
	return slices.Concat(drafts, n.addressClashes(), n.governingServices(), n.ingressFaults(), n.routeFaults(), misdialled, n.localOnly(services, calls), n.policyFaults(calls))
}

// foldIntoWebhooks leaves a field of a Service to the finding about the webhook behind it, which also tells what is refused.
func foldIntoWebhooks(drafts []*draft) []*draft {
	field := func(d *draft) identity { return identity{root: d.cause.key, subject: d.cause.path.String()} }
	told := map[identity]*draft{}
	for _, d := range drafts {
		if d.cause.key.Kind == core.Service.Resource().Kind && strings.HasPrefix(string(d.code), "Webhook") && d.severity != report.Note {
			told[field(d)] = d
		}
	}
	return slices.DeleteFunc(drafts, func(d *draft) bool {
		webhook := told[field(d)]
		if webhook == nil || strings.HasPrefix(string(d.code), "Webhook") || d.severity.Rank() < webhook.severity.Rank() {
			return false
		}
		webhook.affects = append(webhook.affects, d.affects...)
		return true
	})
}

func (n *network) in(namespace string) *district {
	if d := n.districts[namespace]; d != nil {
		return d
	}
	d := &district{
		parties: n.partiesIn(namespace), byLabel: map[string][]*party{}, backends: map[*corev1.Service][]*party{}, ingresses: map[string][]view.Key{},
	}
	n.districts[namespace] = d
	for _, p := range d.parties {
		for _, pod := range p.pods {
			for key, value := range pod.Labels {
				if filed := d.byLabel[key+"="+value]; len(filed) == 0 || filed[len(filed)-1] != p {
					d.byLabel[key+"="+value] = append(filed, p)
				}
			}
		}
	}
	d.services, _ = core.Service.List(n.view, namespace)
	for _, service := range d.services {
		if len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName {
			d.backends[service] = d.selected(&metav1.LabelSelector{MatchLabels: service.Spec.Selector})
			for _, p := range d.backends[service] {
				p.services = append(p.services, service)
			}
		}
	}
	ingresses, _ := networking.Ingress.List(n.view, namespace)
	for _, ingress := range ingresses {
		for _, b := range backendsOfIngress(ingress) {
			d.ingresses[b.Service.Name] = append(d.ingresses[b.Service.Name], networking.Ingress.KeyOf(ingress))
		}
	}
	exposed, _ := openshift.Route.List(n.view, namespace)
	for _, route := range exposed {
		for _, backend := range openshift.RouteBackends(route) {
			d.ingresses[backend.Name] = append(d.ingresses[backend.Name], openshift.Route.KeyOf(route))
		}
	}
	return d
}

func (n *network) partiesIn(namespace string) (parties []*party) {
	byController, present := map[view.Key]*party{}, map[view.Key]bool{}
	pods, _ := core.Pod.List(n.view, namespace)
	for _, pod := range pods {
		if core.PodFinished(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		controller, controlled := controllerOf(pod)
		if !controlled {
			controller = core.Pod.KeyOf(pod)
		}
		p := byController[controller]
		if p == nil {
			p = &party{view: n.view, pod: pod, workload: n.workload(pod), outdated: n.superseded(pod)}
			byController[controller], parties = p, append(parties, p)
			_, helps := workload.RolloutOfPod(pod)
			present[p.workload] = present[p.workload] || !p.outdated && !helps
		}
		p.pods = append(p.pods, pod)
	}
	for _, k := range Kinds {
		if !makesPods(k) {
			continue
		}
		objects, _ := n.view.List(k.Resource().Kind, namespace)
		for _, obj := range objects {
			key := k.Resource().KeyOf(obj)
			template := podTemplate(k, obj)
			if template == nil || present[key] || byController[key] != nil || n.workloadOf(key, obj) != key {
				continue
			}
			pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, Labels: template.Labels,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(obj, k.Resource().GroupVersionKind())},
			}}
			p := &party{view: n.view, pod: pod, pods: []*corev1.Pod{pod}, workload: key, idle: k.Traits().Scalable && k.Scale(obj).Spec.Replicas == 0}
			if job, presence := batch.Job.Get(n.view, namespace, key.Name); k == kind.Kind(batch.Job) && presence == view.Found {
				p.idle = batch.Finished(job)
			}
			parties = append(parties, p)
		}
	}
	return parties
}

// selected starts from the rarest label of a selector. A nil selector takes all.
func (d *district) selected(given *metav1.LabelSelector) (parties []*party) {
	if given == nil {
		return slices.Clone(d.parties)
	}
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return nil
	}
	candidates := d.parties
	for key, value := range given.MatchLabels {
		if filed := d.byLabel[key+"="+value]; len(filed) < len(candidates) {
			candidates = filed
		}
	}
	for _, p := range candidates {
		if p.matches(selector) {
			parties = append(parties, p)
		}
	}
	return parties
}

// serving returns the parties that a Service sends to, now or once they are up.
func (n *network) serving(service *corev1.Service) []*party {
	all := slices.DeleteFunc(slices.Clone(n.in(service.Namespace).backends[service]), func(p *party) bool { return p.idle })
	if current := slices.DeleteFunc(slices.Clone(all), func(p *party) bool { return p.outdated }); len(current) > 0 {
		return current
	}
	return all
}

// about says that a finding concerns a Service, what is in front of it, and some parties.
func (n *network) about(service *corev1.Service, parties ...*party) []view.Key {
	keys := append([]view.Key{core.Service.KeyOf(service)}, n.in(service.Namespace).ingresses[service.Name]...)
	for _, p := range parties {
		keys = append(keys, p.workload)
	}
	return keys
}

// seesAll reports whether an object that is not found does not exist.
func (n *network) seesAll(of schema.GroupKind, namespace string) bool {
	_, presence := n.world.Objects.Get(view.Key{Kind: of, Namespace: namespace})
	return presence == view.Absent && (namespace == "" || n.namespace == "" || n.namespace == namespace)
}

// missing grades a finding that rests on an object's not being there. It returns nil when nothing can be told.
func (n *network) missing(d *draft, key view.Key, nearMiss bool) *draft {
	if n.seesAll(key.Kind, key.Namespace) {
		return d
	}
	if n.world.Files == nil || slices.ContainsFunc(n.world.Flaws, func(flaw world.Flaw) bool { return flaw.Object == key }) {
		return nil
	}
	if presumed(d); !nearMiss && !n.holdsNamespace(key.Namespace) {
		d.severity, d.remedies, d.advice = report.Note, nil, "See that the cluster has it."
	}
	return d
}

// lacking completes "Service web, which ...".
func (n *network) lacking(key view.Key) string {
	if n.seesAll(key.Kind, key.Namespace) {
		return "does not exist"
	}
	return "is not in the files"
}

func (n *network) holdsNamespace(name string) bool {
	_, presence := core.Namespace.Get(n.world.Objects, "", name)
	return presence == view.Found
}

// fromCluster tells a copy from a cluster from a manifest.
func (n *network) fromCluster(key view.Key) bool {
	return n.world.Files == nil || !n.world.Files.Unapplied(key)
}

// presumed marks a finding that rests on more than the objects show.
func presumed(d *draft) *draft {
	d.severity, d.basis = report.Warning, report.Inferred
	return d
}

func presentDrafts(drafts ...*draft) []*draft {
	return slices.DeleteFunc(drafts, func(d *draft) bool { return d == nil })
}

func portText(port int32) string { return strconv.Itoa(int(port)) }

// labelsText keeps a long list of labels from filling a finding.
func labelsText(set map[string]string) string {
	if len(set) == 0 {
		return "no labels"
	}
	return report.Some(strings.Split(labels.Set(set).String(), ","))
}
