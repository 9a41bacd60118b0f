// Package balance gives Services of type LoadBalancer the nodes' own addresses. Each node's proxy then answers there.
package balance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/decide/netrules"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// condition says how a Service stands, and marks its status as this planner's.
const condition = "OnNodeAddresses"

const sshPort = 22

var balanced = kind.Index(func(service *corev1.Service) []string {
	if ours(service) {
		return []string{""}
	}
	return nil
})

// ours leaves out a Service that asks for another balancer, or that another has already given an address.
func ours(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil &&
		(len(service.Status.LoadBalancer.Ingress) == 0 || meta.FindStatusCondition(service.Status.Conditions, condition) != nil)
}

type port struct {
	number   int32
	protocol corev1.Protocol
}

// Planner plans Services. The nodes keep apiPort for themselves, and the ports of SSH, their agents and their tunnel.
func Planner(apiPort uint16) plan.Planner {
	kept := map[port]string{
		{sshPort, corev1.ProtocolTCP}: "SSH", {enrol.AgentPort, corev1.ProtocolTCP}: "the nodes' agents",
		{int32(apiPort), corev1.ProtocolTCP}: "the API server", {mesh.TunnelPort, corev1.ProtocolUDP}: "the tunnel between the nodes",
	}
	return plan.Planner{
		Name: "service-controller",
		Reads: []plan.Read{
			core.Service.Read(func(v view.View, change plan.Change) []view.Key {
				if !slices.ContainsFunc(change.Versions(), func(obj view.Object) bool { return ours(obj.(*corev1.Service)) }) {
					return nil
				}
				return append(all(v), change.Key())
			}),
			networking.Ingress.Read(everyService), networking.IngressClass.Read(everyService), openshift.Route.Read(everyService),
			core.Node.Read(func(v view.View, change plan.Change) []view.Key {
				old, _ := change.Old.(*corev1.Node)
				if node, _ := change.New.(*corev1.Node); addressOf(old) == addressOf(node) && mesh.InCloud(old) == mesh.InCloud(node) {
					return nil
				}
				return all(v)
			}),
			discovery.EndpointSlice.Read(func(v view.View, change plan.Change) []view.Key {
				key, _ := netrules.ServiceOf(change.Latest())
				if service, _ := core.Service.Get(v, key.Namespace, key.Name); service != nil && ours(service) && keepsTrafficLocal(service) {
					return []view.Key{key}
				}
				return nil
			}),
		},
		Writes: []plan.Permit{core.Service.PermitOn("status", plan.Update)},
		Plan:   func(v view.View, key view.Key, now time.Time) plan.Plan { return planService(v, key, kept, now) },
	}
}

func everyService(v view.View, _ plan.Change) []view.Key { return all(v) }

func all(v view.View) (keys []view.Key) {
	services, _ := core.Service.Select(v, balanced, "")
	for _, service := range services {
		keys = append(keys, core.Service.KeyOf(service))
	}
	return keys
}

// addressOf is empty for a node that takes no traffic.
func addressOf(node *corev1.Node) string {
	if node == nil || metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) {
		return ""
	}
	return routes.AddressOf(node)
}

func planService(v view.View, key view.Key, kept map[port]string, now time.Time) (p plan.Plan) {
	service, presence := core.Service.Get(v, key.Namespace, key.Name)
	if presence != view.Found {
		return p
	}
	next := service.DeepCopy()
	if !ours(service) {
		if meta.RemoveStatusCondition(&next.Status.Conditions, condition) {
			next.Status.LoadBalancer.Ingress = nil
			p.Write(core.Service.UpdateStatus(next))
		}
		return p
	}
	if mesh.HasCloudController(v) {
		// Addresses that it has go on working until the cloud controller writes its own.
		if meta.RemoveStatusCondition(&next.Status.Conditions, condition) {
			p.Write(core.Service.UpdateStatus(next))
		}
		return p
	}
	addresses, obstacle := addressesFor(v, service, kept)
	if obstacle != nil {
		p.Because(obstacle)
	}
	if _, unseen := obstacle.(reason.Unseen); unseen {
		return p
	}
	state := metav1.Condition{Type: condition, Status: metav1.ConditionTrue, Reason: "Published", LastTransitionTime: metav1.NewTime(now)}
	news := core.Service.Normal(service, "EnsuredLoadBalancer", "Ensured load balancer")
	if obstacle != nil {
		state.Status, state.Reason, state.Message = metav1.ConditionFalse, string(obstacle.Code()), obstacle.Message()
		news = core.Service.Warning(service, "SyncLoadBalancerFailed", obstacle.Message())
	}
	meta.SetStatusCondition(&next.Status.Conditions, state)
	next.Status.LoadBalancer.Ingress = nil
	for _, address := range addresses {
		next.Status.LoadBalancer.Ingress = append(next.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address, IPMode: new(corev1.LoadBalancerIPModeVIP)})
	}
	if !equality.Semantic.DeepEqual(next.Status, service.Status) {
		p.Write(core.Service.UpdateStatus(next))
		p.Record(news)
	}
	return p
}

func addressesFor(v view.View, service *corev1.Service, kept map[port]string) (addresses []string, obstacle reason.Reason) {
	nodes, nodesSeen := core.Node.List(v, "")
	rivals, rivalsSeen := core.Service.Select(v, balanced, "")
	if !nodesSeen || !rivalsSeen {
		return nil, reason.Unseen{Key: core.Node.Key("", "")}
	}
	if obstacle := clash(service, rivals, kept, routes.InUse(v)); obstacle != nil {
		return nil, obstacle
	}
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return addressOf(node) == "" })
	if keepsTrafficLocal(service) {
		nodes = withEndpoints(v, service, nodes)
	}
	for _, node := range nodes {
		addresses = append(addresses, addressOf(node))
	}
	if len(addresses) == 0 {
		return nil, NoAddress{}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}

func keepsTrafficLocal(service *corev1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// withEndpoints leaves out the nodes that would drop a Service's traffic. If that is all of them, it
// leaves out none, so that the Service keeps its ports.
func withEndpoints(v view.View, service *corev1.Service, nodes []*corev1.Node) []*corev1.Node {
	ready := netrules.ReadyEndpoints(v, core.Service.KeyOf(service))
	if serving := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return ready[node.Name] == 0 }); len(serving) > 0 {
		return serving
	}
	return nodes
}

// clash hands the ports out: first to the Services that are published, then to the router if it routes, and then by age.
func clash(service *corev1.Service, rivals []*corev1.Service, kept map[port]string, routing bool) reason.Reason {
	holders := maps.Clone(kept)
	waiting := func(s *corev1.Service) int { return 1 - min(len(s.Status.LoadBalancer.Ingress), 1) }
	slices.SortStableFunc(rivals, func(a, b *corev1.Service) int {
		return cmp.Or(cmp.Compare(waiting(a), waiting(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	for _, rival := range rivals {
		if routing && waiting(rival) > 0 {
			for _, number := range []int32{routes.HTTPPort, routes.HTTPSPort} {
				holders[port{number, corev1.ProtocolTCP}] = cmp.Or(holders[port{number, corev1.ProtocolTCP}], "the Ingress router")
			}
		}
		taken := slices.IndexFunc(rival.Spec.Ports, func(p corev1.ServicePort) bool { return holders[port{p.Port, p.Protocol}] != "" })
		switch {
		case taken >= 0 && rival.UID == service.UID:
			p := rival.Spec.Ports[taken]
			return PortTaken{Port: p.Port, Protocol: p.Protocol, By: holders[port{p.Port, p.Protocol}]}
		case taken < 0:
			for _, p := range rival.Spec.Ports {
				holders[port{p.Port, p.Protocol}] = core.Service.KeyOf(rival).String()
			}
		}
	}
	return nil
}

// PortTaken is a port that the nodes' addresses already serve.
type PortTaken struct {
	Port     int32
	Protocol corev1.Protocol
	By       string
}

func (PortTaken) Code() reason.Code { return "LoadBalancerPortTaken" }

func (r PortTaken) Message() string { return r.Explain() }

func (r PortTaken) Explain() string {
	return fmt.Sprintf("Port %d/%s on the nodes' addresses belongs to %s: choose another port, or use the node port.", r.Port, r.Protocol, r.By)
}

// NoAddress is a cluster with no node to take traffic.
type NoAddress struct{}

func (NoAddress) Code() reason.Code { return "LoadBalancerHasNoNode" }

func (r NoAddress) Message() string { return r.Explain() }

func (NoAddress) Explain() string {
	return "No node is ready, has an address, and lacks the label " + corev1.LabelNodeExcludeBalancers + "."
}
