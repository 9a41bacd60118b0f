package netrules

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
)

// ReadyEndpoints counts a Service's ready endpoints by the name of their node.
func ReadyEndpoints(v view.View, service view.Key) map[string]int {
	counts, seen := map[string]int{}, map[string]bool{}
	for _, slice := range SlicesOf(v, service) {
		for _, endpoint := range slice.Endpoints {
			// An endpoint may be in two slices for a moment.
			if slice.AddressType == discoveryv1.AddressTypeIPv4 && len(endpoint.Addresses) > 0 && ptr.Deref(endpoint.Conditions.Ready, true) && !seen[endpoint.Addresses[0]] {
				seen[endpoint.Addresses[0]] = true
				counts[ptr.Deref(endpoint.NodeName, "")]++
			}
		}
	}
	return counts
}

// HealthPort is where an outside load balancer asks each node whether it has endpoints of a Service, or 0.
func HealthPort(v view.View, key view.Key) uint16 {
	service, _ := core.Service.Get(v, key.Namespace, key.Name)
	if service == nil || !proxied(service) || service.Spec.Type != corev1.ServiceTypeLoadBalancer || !isPort(service.Spec.HealthCheckNodePort) {
		return 0
	}
	return uint16(service.Spec.HealthCheckNodePort)
}
