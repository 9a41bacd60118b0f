package system

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// ServersKey is the one key of the planner that Servers returns. It must be woken once.
var ServersKey = core.Endpoints.Key(metav1.NamespaceDefault, apiName)

// Servers keeps the endpoints of the Service default/kubernetes at the given addresses, of which there is at least one.
func Servers(addresses []netip.AddrPort) plan.Planner {
	wakes := func(_ view.View, change plan.Change) []view.Key {
		key := change.Key()
		if key == core.Namespace.Key("", metav1.NamespaceDefault) || key.Namespace == metav1.NamespaceDefault && strings.HasPrefix(key.Name, apiName) {
			return []view.Key{ServersKey}
		}
		return nil
	}
	objects := serverObjects(addresses)
	return plan.Planner{
		Name:   "api-endpoints",
		Reads:  []plan.Read{core.Namespace.Read(wakes), core.Endpoints.Read(wakes), discovery.EndpointSlice.Read(wakes)},
		Writes: []plan.Permit{core.Endpoints.Permit(plan.Create, plan.Update), discovery.EndpointSlice.Permit(plan.Create, plan.Update, plan.Delete)},
		Plan: func(v view.View, _ view.Key, _ time.Time) (p plan.Plan) {
			if _, presence := core.Namespace.Get(v, "", metav1.NamespaceDefault); presence != view.Found {
				p.Because(reason.Unseen{Key: core.Namespace.Key("", metav1.NamespaceDefault)})
				return p
			}
			for _, w := range objects {
				stored, _ := v.Get(w.key)
				p.Write(w.step(v, stored)...)
			}
			for _, slice := range serverSlices(v) {
				if !slices.ContainsFunc(objects, func(w wanted) bool { return w.key == discovery.EndpointSlice.KeyOf(slice) }) {
					p.Write(discovery.EndpointSlice.Delete(slice))
				}
			}
			return p
		},
	}
}

// ForAnotherPort reports whether an EndpointSlice in default has the name of one for the servers on a further port.
func ForAnotherPort(name string) bool {
	port, named := strings.CutPrefix(name, apiName+"-")
	_, err := strconv.ParseUint(port, 10, 16)
	return named && err == nil
}

func serverSlices(v view.View) []*discoveryv1.EndpointSlice {
	all, _ := discovery.EndpointSlice.List(v, metav1.NamespaceDefault)
	return slices.DeleteFunc(all, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.Labels[discoveryv1.LabelServiceName] != apiName || slice.Name != apiName && !ForAnotherPort(slice.Name)
	})
}

// serverObjects makes a slice for each port, since all the addresses of one have the same.
func serverObjects(addresses []netip.AddrPort) (objects []wanted) {
	byPort := map[int32][]string{}
	for _, address := range slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.AddrPort.Compare)) {
		byPort[int32(address.Port())] = append(byPort[int32(address.Port())], address.Addr().String())
	}
	endpoints := &corev1.Endpoints{ObjectMeta: apiMeta(map[string]string{discoveryv1.LabelSkipMirror: "true"})}
	for i, port := range slices.Sorted(maps.Keys(byPort)) {
		subset := corev1.EndpointSubset{Ports: []corev1.EndpointPort{{Name: apiPortName, Protocol: corev1.ProtocolTCP, Port: port}}}
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: apiMeta(map[string]string{discoveryv1.LabelServiceName: apiName}), AddressType: discoveryv1.AddressTypeIPv4,
			Ports: []discoveryv1.EndpointPort{{Name: new(apiPortName), Protocol: new(corev1.ProtocolTCP), Port: &port}},
		}
		if i > 0 {
			slice.Name = fmt.Sprintf("%s-%d", apiName, port)
		}
		for _, address := range byPort[port] {
			subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: address})
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
		}
		endpoints.Subsets = append(endpoints.Subsets, subset)
		objects = append(objects, want(discovery.EndpointSlice, slice, keepEndpoints))
	}
	return append(objects, want(core.Endpoints, endpoints, func(stored, wanted *corev1.Endpoints) { stored.Subsets = wanted.Subsets }))
}
