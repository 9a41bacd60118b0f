package allocate

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/view"
)

const firstNodePort, lastNodePort = 30000, 32767

// apiService is the one Service that may have the first address of the range.
var apiService = types.NamespacedName{Namespace: "default", Name: "kubernetes"}

// Services allocates for the Services of one store.
type Services struct {
	// View shows what other servers have allocated. It must be set if there can be any.
	View *live.Source

	stored *registry.Resource
	cidr   netip.Prefix

	mu               sync.Mutex
	addresses, ports pool
}

// ForServices reads what the stored Services hold. cidr is an IPv4 range.
func ForServices(ctx context.Context, stored *registry.Resource, cidr netip.Prefix) (*Services, error) {
	holds := func(numbers func(*corev1.Service) []int) func(context.Context, types.NamespacedName, int) bool {
		return func(ctx context.Context, name types.NamespacedName, number int) bool {
			service, err := stored.Read(ctx, name.Namespace, name.Name)
			if err != nil {
				return !apierrors.IsNotFound(err)
			}
			return slices.Contains(numbers(service.(*corev1.Service)), number)
		}
	}
	size := 1<<(32-cidr.Bits()) - 2
	s := &Services{
		stored:    stored,
		cidr:      cidr,
		addresses: pool{first: numberOf(cidr.Addr()) + 1, size: size, reserved: min(256, size/4), claims: map[int]claim{}, holds: holds(addressesOf)},
		ports:     pool{first: firstNodePort, size: lastNodePort - firstNodePort + 1, reserved: 86, claims: map[int]claim{}, holds: holds(portsOf)},
	}
	list, err := stored.ReadAll(ctx)
	if err != nil {
		return nil, err
	}
	for _, service := range list.(*corev1.ServiceList).Items {
		held := claim{service: nameOf(&service)}
		for _, number := range addressesOf(&service) {
			if !s.addresses.contains(number) {
				return nil, fmt.Errorf("the stored Service %s has the address %s, which is outside the service range %s", held.service, service.Spec.ClusterIP, cidr)
			}
			s.addresses.claims[number] = held
		}
		for _, number := range portsOf(&service) {
			s.ports.claims[number] = held
		}
	}
	return s, nil
}

func nameOf(service *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
}

func numberOf(address netip.Addr) int { return int(binary.BigEndian.Uint32(address.AsSlice())) }

func addressOf(number int) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(number))))
}

func addressesOf(service *corev1.Service) []int {
	if address, err := netip.ParseAddr(service.Spec.ClusterIP); err == nil && address.Is4() {
		return []int{numberOf(address)}
	}
	return nil
}

func portsOf(service *corev1.Service) []int {
	numbers := []int{int(service.Spec.HealthCheckNodePort)}
	for _, port := range service.Spec.Ports {
		numbers = append(numbers, int(port.NodePort))
	}
	return slices.DeleteFunc(numbers, func(number int) bool { return number == 0 })
}

// Allocate claims what a valid Service asks for, and fills in what it leaves to the server.
func (s *Services) Allocate(ctx context.Context, obj, old view.Object) field.ErrorList {
	s.mu.Lock()
	defer s.mu.Unlock()
	service := obj.(*corev1.Service)
	if etcd.Shared(ctx) {
		known, _ := core.Service.List(s.View, "")
		s.learn(known)
		defer s.guard(ctx, service, old)
	}
	if err := s.address(ctx, service); err != nil {
		return field.ErrorList{err}
	}
	if err := s.nodePorts(ctx, service); err != nil {
		return field.ErrorList{err}
	}
	return nil
}

func (s *Services) address(ctx context.Context, service *corev1.Service) *field.Error {
	spec, name, path := &service.Spec, nameOf(service), field.NewPath("spec", "clusterIPs")
	if spec.Type == corev1.ServiceTypeExternalName || spec.ClusterIP == corev1.ClusterIPNone {
		return nil
	}
	if spec.ClusterIP == "" {
		number, err := s.addresses.takeAny(ctx, name, map[int]bool{s.addresses.first: true})
		if err != nil {
			return field.Invalid(path, spec.ClusterIPs, fmt.Sprintf("failed to allocate a serviceIP: %v (%s); delete a Service to free an address", err, s.cidr))
		}
		spec.ClusterIP = addressOf(number).String()
		spec.ClusterIPs = []string{spec.ClusterIP}
		return nil
	}
	failed := "failed to allocate IP " + spec.ClusterIP + ": "
	asked := addressesOf(service)
	if len(asked) == 0 || !s.addresses.contains(asked[0]) {
		return field.Invalid(path, spec.ClusterIPs, failed+"the provided IP ("+spec.ClusterIP+") is not in the valid range. The range of valid IPs is "+s.cidr.String())
	}
	if asked[0] == s.addresses.first && name != apiService || s.addresses.take(ctx, name, asked[0]) != nil {
		holder := apiService
		if asked[0] != s.addresses.first {
			holder = s.addresses.claims[asked[0]].service
		}
		return field.Invalid(path, spec.ClusterIPs, failed+"provided IP is already allocated"+toNeighbour(name, holder))
	}
	return nil
}

// toNeighbour names a holder only to someone who is already working in its namespace.
func toNeighbour(asker, holder types.NamespacedName) string {
	if asker.Namespace != holder.Namespace {
		return ", to a Service in another namespace"
	}
	return ", to Service " + holder.Name
}

func (s *Services) nodePorts(ctx context.Context, service *corev1.Service) *field.Error {
	spec, name := &service.Spec, nameOf(service)
	balanced := spec.Type == corev1.ServiceTypeLoadBalancer
	if !balanced && spec.Type != corev1.ServiceTypeNodePort {
		return nil
	}
	used := map[int]bool{}
	for _, number := range portsOf(service) {
		used[number] = true
	}
	settle := func(port *int32, path *field.Path) *field.Error {
		if *port == 0 {
			number, err := s.ports.takeAny(ctx, name, used)
			if err != nil {
				return field.Invalid(path, *port, fmt.Sprintf("failed to allocate a nodePort: %v; delete a Service to free one", err))
			}
			*port, used[number] = int32(number), true
		} else if !s.ports.contains(int(*port)) {
			return field.Invalid(path, *port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d", firstNodePort, lastNodePort))
		} else if s.ports.take(ctx, name, int(*port)) != nil {
			return field.Invalid(path, *port, "provided port is already allocated"+toNeighbour(name, s.ports.claims[int(*port)].service))
		}
		return nil
	}
	automatic := !balanced || spec.AllocateLoadBalancerNodePorts == nil || *spec.AllocateLoadBalancerNodePorts
	for i := range spec.Ports {
		port := &spec.Ports[i]
		if port.NodePort == 0 && !automatic {
			continue
		}
		// One port offered over several protocols has one node port.
		if twin := slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port.Port && p.NodePort != 0 }); port.NodePort == 0 && twin >= 0 {
			port.NodePort = spec.Ports[twin].NodePort
		}
		if err := settle(&port.NodePort, field.NewPath("spec", "ports").Index(i).Child("nodePort")); err != nil {
			return err
		}
	}
	if balanced && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		return settle(&spec.HealthCheckNodePort, field.NewPath("spec", "healthCheckNodePort"))
	}
	return nil
}
