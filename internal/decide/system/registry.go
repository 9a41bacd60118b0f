package system

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/infra"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	registryRole = "system:registry"
	// homeAnnotation, on the registry's namespace, names the node that has its files. It outlasts the registry's being off.
	homeAnnotation                   = "wherry.io/registry-node"
	hostsAnnotation, renewAnnotation = "wherry.io/hosts", "wherry.io/renew-at"
	managedBy                        = "app.kubernetes.io/managed-by"
)

// Registry is the cluster's image registry. It runs on one node, which learns so from its EndpointSlice.
type Registry struct {
	Placement infra.Placement
	// Listen is where that node takes requests from outside the cluster, and Names what it is called there.
	Listen netip.AddrPort
	Names  []string
	// Issue makes a serving certificate, which lasts for Lifetime. Authority, as PEM, vouches for it.
	Authority string
	Issue     func(hosts []string) (certificate, key []byte, err error)
	Lifetime  time.Duration
}

// Planner chooses the registry's node, and keeps its Service, its certificate and its rights. Wake streams.RegistryService once.
func (r *Registry) Planner() plan.Planner {
	planner := plan.Planner{Name: "image-registry", Plan: r.plan}
	roles := registryRoles()
	ours := func(_ view.View, change plan.Change) []view.Key {
		key := change.Key()
		if change.Resource == core.Node.Resource() || key.Namespace == streams.RegistryNamespace || key.Name == streams.RegistryNamespace ||
			slices.ContainsFunc(roles, func(role *rbacv1.ClusterRole) bool { return role.Name == key.Name }) {
			return []view.Key{streams.RegistryService()}
		}
		return nil
	}
	for _, k := range []kind.Kind{core.Node, core.Namespace, core.Service, core.Secret, discovery.EndpointSlice, rbac.ClusterRole, rbac.ClusterRoleBinding} {
		planner.Reads = append(planner.Reads, plan.Read{Resource: k.Resource(), Wakes: ours, MetadataOnly: k == kind.Kind(core.Secret)})
		if k != kind.Kind(core.Node) {
			planner.Writes = append(planner.Writes, plan.Permit{Resource: k.Resource(), Verbs: []plan.Verb{plan.Create, plan.Update}})
		}
	}
	return planner
}

func registryRoles() []*rbacv1.ClusterRole {
	pull, push := allow(streams.PullVerb, openShiftImages, "imagestreams/layers"), allow(streams.PushVerb, openShiftImages, "imagestreams/layers")
	return []*rbacv1.ClusterRole{
		role("system:image-puller", pull),
		role("system:image-pusher", pull, push),
		role("system:image-builder", pull, push, allow("create", openShiftImages, "imagestreams")),
		role(registryRole,
			allow("get", openShiftImages, "imagestreams imagestreams/layers imagestreams/secrets"),
			allow("create", openShiftImages, "imagestreammappings"),
			allow("create "+read, openShiftImages, "images"),
			named(allow(read, "", "secrets"), streams.RegistrySecret)),
	}
}

func registryMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: streams.RegistryNamespace, Name: name, Labels: map[string]string{managedBy: "wherry"}}
}

func (r *Registry) plan(v view.View, _ view.Key, now time.Time) (p plan.Plan) {
	namespace, presence := core.Namespace.Get(v, "", streams.RegistryNamespace)
	if presence == view.Absent {
		p.Write(core.Namespace.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: streams.RegistryNamespace}}))
	}
	nodes, complete := core.Node.List(v, "")
	if presence != view.Found || namespace.DeletionTimestamp != nil || !complete {
		return p
	}
	home := namespace.Annotations[homeAnnotation]
	node, refusals := r.choose(nodes, home)
	if node != nil && node.Name != home {
		moved := namespace.DeepCopy()
		metav1.SetMetaDataAnnotation(&moved.ObjectMeta, homeAnnotation, node.Name)
		p.Write(core.Namespace.Update(moved))
	}
	keep := func(objects ...wanted) {
		for _, w := range objects {
			if stored, presence := v.Get(w.key); presence != view.Unknown {
				p.Write(w.step(v, stored)...)
			}
		}
	}
	keep(registryAccess(node)...)
	keep(r.service(node))
	service, presence := core.Service.Get(v, streams.RegistryNamespace, streams.RegistryName)
	if presence != view.Found {
		return p
	}
	r.certify(&p, v, r.hosts(service, node), now)
	keep(r.slice(node))
	switch {
	case node == nil:
		p.Because(refusals...)
		if len(refusals) > 0 {
			p.Record(core.Service.Warning(service, "NoRegistryNode", "No node may run the registry. "+refusals[0].Explain()))
		}
	case node.Name != home && home != "":
		p.Record(core.Service.Warning(service, "RegistryMoved", fmt.Sprintf("The registry moved from node %s to %s. What was pushed stays behind: push it again.", home, node.Name)))
	}
	return p
}

// choose keeps the registry where its files are, ready or not, and else takes the oldest node that may have it.
func (r *Registry) choose(nodes []*corev1.Node, home string) (chosen *corev1.Node, refusals []reason.Reason) {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	for _, node := range nodes {
		judged := node
		if node.Name == home {
			// As with a pod, only NoExecute drives it off.
			judged = node.DeepCopy()
			judged.Spec.Taints = slices.DeleteFunc(judged.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectNoExecute })
		}
		if refusal := r.Placement.Refuses(judged); refusal != nil {
			refusals = append(refusals, refusal)
		} else if chosen == nil || node.Name == home {
			chosen = node
		}
	}
	return chosen, refusals
}

// registryAccess gives the registry's rights to its node, and to no other.
func registryAccess(node *corev1.Node) (all []wanted) {
	for _, r := range registryRoles() {
		all = append(all, want(rbac.ClusterRole, r, addMissingRules))
	}
	bound := binding(registryRole)
	if bound.Labels[managedBy] = "wherry"; node != nil {
		bound.Subjects = []rbacv1.Subject{person(authz.NodeUserPrefix + node.Name)}
	}
	return append(all, want(rbac.ClusterRoleBinding, bound, func(stored, wanted *rbacv1.ClusterRoleBinding) { stored.Subjects = wanted.Subjects }))
}

func (r *Registry) service(node *corev1.Node) wanted {
	service := &corev1.Service{ObjectMeta: registryMeta(streams.RegistryName), Spec: corev1.ServiceSpec{
		Ports: []corev1.ServicePort{{Name: apiPortName, Protocol: corev1.ProtocolTCP, Port: streams.RegistryPort, TargetPort: intstr.FromInt32(streams.RegistryPort)}},
	}}
	host := r.Listen.Addr().String()
	if len(r.Names) > 0 {
		host = r.Names[0]
	} else if r.Listen.Addr().IsUnspecified() && node != nil {
		host = cmp.Or(infra.Address(node), host)
	}
	service.Annotations = map[string]string{
		streams.PublicHostAnnotation: net.JoinHostPort(host, strconv.Itoa(int(r.Listen.Port()))), streams.AuthorityAnnotation: r.Authority,
	}
	return want(core.Service, service, func(stored, wanted *corev1.Service) {
		stored.Annotations = labels.Merge(stored.Annotations, wanted.Annotations)
	})
}

// slice leads to the node's address among its pods, which only the cluster can reach.
func (r *Registry) slice(node *corev1.Node) wanted {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: registryMeta(streams.RegistryName), AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{{Name: new(apiPortName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(streams.RegistryPort))}},
	}
	slice.Labels[discoveryv1.LabelServiceName] = streams.RegistryName
	slice.Annotations = map[string]string{streams.ListenAnnotation: r.Listen.String()}
	if pods, err := netip.ParsePrefix(cmp.Or(node, &corev1.Node{}).Spec.PodCIDR); err == nil {
		slice.Endpoints = []discoveryv1.Endpoint{{
			Addresses: []string{pods.Addr().Next().String()}, NodeName: &node.Name, Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
		}}
	}
	return want(discovery.EndpointSlice, slice, func(stored, wanted *discoveryv1.EndpointSlice) {
		keepEndpoints(stored, wanted)
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, streams.ListenAnnotation, r.Listen.String())
	})
}

func (r *Registry) hosts(service *corev1.Service, node *corev1.Node) []string {
	hosts := append([]string{streams.RegistryDomain, "localhost", "127.0.0.1", service.Spec.ClusterIP}, r.Names...)
	if !r.Listen.Addr().IsUnspecified() {
		hosts = append(hosts, r.Listen.Addr().String())
	} else if node != nil {
		hosts = append(hosts, infra.Address(node))
	}
	slices.Sort(hosts)
	return slices.DeleteFunc(slices.Compact(hosts), func(host string) bool { return host == "" })
}

// certify goes by the Secret's annotations, so that no Secret's data need be in the view.
func (r *Registry) certify(p *plan.Plan, v view.View, hosts []string, now time.Time) {
	stored, presence := v.Get(core.Secret.Key(streams.RegistryNamespace, streams.RegistrySecret))
	if presence == view.Unknown {
		return
	}
	secret := &corev1.Secret{ObjectMeta: registryMeta(streams.RegistrySecret), Type: corev1.SecretTypeTLS}
	write := core.Secret.Create
	if presence == view.Found {
		renewal, _ := time.Parse(time.RFC3339, stored.GetAnnotations()[renewAnnotation]) // without one, it is due
		if stored.GetAnnotations()[hostsAnnotation] == strings.Join(hosts, ",") && now.Before(renewal) {
			p.AgainAt(renewal)
			return
		}
		secret.ResourceVersion, write = stored.GetResourceVersion(), core.Secret.Update
	}
	certificate, key, err := r.Issue(hosts)
	if err != nil {
		p.AgainAt(now.Add(time.Minute))
		return
	}
	secret.Annotations = map[string]string{hostsAnnotation: strings.Join(hosts, ","), renewAnnotation: now.Add(r.Lifetime / 2).UTC().Format(time.RFC3339)}
	secret.Data = map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key}
	p.Write(write(secret))
}

// withoutRegistry removes what would keep a registry running that has been switched off. Its files stay.
func withoutRegistry(config Config) []wanted {
	if config.Registry != nil {
		return nil
	}
	ours := map[string]string{managedBy: "wherry"}
	return []wanted{
		unwanted(core.Service.Resource(), streams.RegistryNamespace, streams.RegistryName, ours),
		unwanted(discovery.EndpointSlice.Resource(), streams.RegistryNamespace, streams.RegistryName, ours),
		unwanted(rbac.ClusterRoleBinding.Resource(), "", registryRole, ours),
	}
}
