package system

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/decide/netpolicy"
	"github.com/wherry-io/wherry/internal/decide/records"
	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/rbac"
	"github.com/wherry-io/wherry/internal/view"
)

// networkRole is what a node's proxy, name server, policies and router see of the whole cluster.
// It has no Secrets and no Routes, which hold keys: package nodeaccess grants those where they are needed.
const networkRole = "wherry:node-network"

const dnsName = "kube-dns"

// networkObjects are those of a cluster that has a node.
func networkObjects(config Config) []wanted {
	address := config.API.Addr()
	if !address.IsValid() {
		return nil
	}
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: dnsName, Labels: map[string]string{"k8s-app": dnsName}},
		Spec:       corev1.ServiceSpec{ClusterIP: records.ServerAddress(config.ServiceCIDR).String()},
	}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: dnsName, Labels: map[string]string{discoveryv1.LabelServiceName: dnsName}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
	}
	for _, port := range []corev1.ServicePort{{Name: "dns", Protocol: corev1.ProtocolUDP}, {Name: "dns-tcp", Protocol: corev1.ProtocolTCP}} {
		port.Port, port.TargetPort = netpolicy.DNSPort, intstr.FromInt32(records.Port)
		service.Spec.Ports = append(service.Spec.Ports, port)
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal})
	}
	// A cluster that began with no node may have given the address away, which can only be undone through its API.
	nameServer := want(core.Service, service, nil)
	nameServer.blocked = func(v view.View) bool {
		others, _ := core.Service.List(v, "")
		return slices.ContainsFunc(others, func(other *corev1.Service) bool { return other.Spec.ClusterIP == service.Spec.ClusterIP })
	}
	class := &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: routes.Class, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: "true"}},
		Spec:       networkingv1.IngressClassSpec{Controller: routes.Controller},
	}
	config.Router.Publish(class)
	return []wanted{
		nameServer,
		want(discovery.EndpointSlice, slice, keepEndpoints),
		want(networking.IngressClass, class, func(stored, _ *networkingv1.IngressClass) { config.Router.Publish(stored) }),
		want(rbac.ClusterRole, role(networkRole,
			allow(read, "", "namespaces nodes pods services"),
			allow(read, discoveryv1.GroupName, "endpointslices"),
			allow(read, networkingv1.GroupName, "ingressclasses ingresses networkpolicies"),
			allow("update", networkingv1.GroupName, "ingresses/status"),
			allow("create patch update", "", "events"),
		), addMissingRules),
		want(rbac.ClusterRoleBinding, binding(networkRole, group(authz.WherryNodes)), addMissingSubjects),
	}
}

func keepEndpoints(stored, wanted *discoveryv1.EndpointSlice) {
	stored.Endpoints, stored.Ports = wanted.Endpoints, wanted.Ports
}
