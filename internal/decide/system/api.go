package system

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/wherry-io/wherry/internal/kinds/core"
)

const apiName, apiPortName = "kubernetes", "https"

func apiMeta(labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiName, Labels: labels}
}

// apiObjects are the Service default/kubernetes and, with one server, its endpoints.
func apiObjects(config Config) []wanted {
	objects := []wanted{want(core.Service, &corev1.Service{
		ObjectMeta: apiMeta(map[string]string{"component": "apiserver", "provider": "kubernetes"}),
		Spec: corev1.ServiceSpec{
			ClusterIP: config.ServiceCIDR.Addr().Next().String(),
			Ports:     []corev1.ServicePort{{Name: apiPortName, Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(int32(config.API.Port()))}},
		},
	}, func(stored, wanted *corev1.Service) { stored.Spec.Ports = wanted.Spec.Ports })}
	if config.SeveralServers || !config.API.Addr().IsValid() {
		return objects
	}
	return append(objects, serverObjects([]netip.AddrPort{config.API})...)
}
