package allocate

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/apiserver/registry"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/store/etcd"
	"github.com/wherry-io/wherry/internal/view"
)

// viewWait is how long the view is given to show another server's write, before all Services are read instead.
const viewWait = time.Second

// With several servers, the pools are only a good guess. What keeps a number from being given twice is
// that the writes which take one are made in turn, each after a look at all before it.

// learn notes the claims that other servers have made. The caller holds s.mu.
func (s *Services) learn(services []*corev1.Service) {
	for _, service := range services {
		for p, numbers := range s.numbersOf(service) {
			for _, number := range numbers {
				if !p.claims[number].inFlight() {
					p.claims[number] = claim{service: nameOf(service)}
				}
			}
		}
	}
}

func (s *Services) numbersOf(service *corev1.Service) map[*pool][]int {
	return map[*pool][]int{&s.addresses: addressesOf(service), &s.ports: portsOf(service)}
}

// guard has a Service stored only while no other has the numbers that it gains.
func (s *Services) guard(ctx context.Context, service *corev1.Service, old view.Object) {
	gained := s.numbersOf(service)
	if before, updated := old.(*corev1.Service); updated {
		for p, had := range s.numbersOf(before) {
			gained[p] = slices.DeleteFunc(gained[p], func(number int) bool { return slices.Contains(had, number) })
		}
	}
	if len(gained[&s.addresses])+len(gained[&s.ports]) == 0 {
		return
	}
	name := nameOf(service)
	etcd.InTurn(ctx, "services", func(ctx context.Context, last string) error {
		others, err := s.asOf(ctx, last)
		if err != nil {
			return err
		}
		for _, other := range others {
			for p, held := range s.numbersOf(other) {
				for _, number := range held {
					// The view may still show one that was deleted.
					if slices.Contains(gained[p], number) && nameOf(other) != name && p.holds(ctx, nameOf(other), number) {
						s.mu.Lock()
						defer s.mu.Unlock()
						p.claims[number] = claim{service: nameOf(other)}
						return registry.ErrRaced
					}
				}
			}
		}
		return nil
	})
}

// asOf returns the Services, with the write of this resource version and all before it.
func (s *Services) asOf(ctx context.Context, version string) ([]*corev1.Service, error) {
	waiting, cancel := context.WithTimeout(ctx, viewWait)
	defer cancel()
	if s.View.AwaitVersion(waiting, core.Service.Resource(), version) == nil {
		if services, complete := core.Service.List(s.View, ""); complete {
			return services, nil
		}
	}
	list, err := s.stored.ReadAll(ctx)
	if err != nil {
		return nil, err
	}
	var services []*corev1.Service
	for _, service := range list.(*corev1.ServiceList).Items {
		services = append(services, &service)
	}
	return services, nil
}
