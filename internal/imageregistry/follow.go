//go:build linux

// Package imageregistry is the cluster's image registry. A repository is an ImageStream, a password is
// a token of the cluster, and the files lie on the one node that runs it.
package imageregistry

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/image/hosts"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/discovery"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

type Config struct {
	// Client acts as the node, which has the registry's rights while it is chosen.
	Client   *client.Client
	NodeName string
	Dir      string
	// Spare is how much of a disk no push may take.
	Spare func(capacity int64) int64
	// Registries says how the sources of imported images are reached.
	Registries func() map[string]config.Registry
}

// post is where this node is to listen: for the cluster, and for clients outside it. The zero value is nowhere.
type post struct{ inside, outside netip.AddrPort }

func postOf(slice *discoveryv1.EndpointSlice, node string) post {
	if slice == nil || len(slice.Endpoints) == 0 || ptr.Deref(slice.Endpoints[0].NodeName, "") != node || len(slice.Endpoints[0].Addresses) == 0 {
		return post{}
	}
	inside, badAddress := netip.ParseAddr(slice.Endpoints[0].Addresses[0])
	outside, badListen := netip.ParseAddrPort(slice.Annotations[streams.ListenAnnotation])
	if badAddress != nil || badListen != nil {
		return post{}
	}
	return post{netip.AddrPortFrom(inside, streams.RegistryPort), outside}
}

// Follow runs the registry whenever its EndpointSlice, which source follows, names this node. Until then it runs nothing.
func Follow(ctx context.Context, source *live.Source, c Config) (stop func()) {
	var held post
	leave := func() {}
	unsubscribe := source.Subscribe(discovery.EndpointSlice.Resource(), func(change plan.Change) {
		slice, _ := change.New.(*discoveryv1.EndpointSlice)
		next := postOf(slice, c.NodeName)
		if change.Key() != discovery.EndpointSlice.Key(streams.RegistryNamespace, streams.RegistryName) || next == held {
			return
		}
		serving, cancel := context.WithCancel(ctx)
		done, leaveLast := make(chan struct{}), leave
		held, leave = next, func() { cancel(); <-done }
		go func() {
			defer close(done)
			if leaveLast(); next != (post{}) {
				run(serving, c, next)
			}
		}()
	})
	return func() {
		unsubscribe()
		leave()
	}
}

// Host is how a node reaches the registry: by its Service, whose name the machine itself cannot look up.
func Host(v view.View) hosts.Host {
	return hosts.Host{
		Address: func() (string, error) {
			service, presence := core.Service.Get(v, streams.RegistryNamespace, streams.RegistryName)
			if presence != view.Found {
				return "", errors.New("this cluster runs no registry: set registry.enabled in the server's configuration")
			}
			if slice, _ := discovery.EndpointSlice.Get(v, streams.RegistryNamespace, streams.RegistryName); slice == nil || len(slice.Endpoints) == 0 {
				return "", errors.New("no node may run the cluster's registry: see registry.nodeSelector and registry.tolerations")
			}
			return net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(streams.RegistryPort)), nil
		},
		Trusted: func() *x509.CertPool {
			pool := x509.NewCertPool()
			if service, presence := core.Service.Get(v, streams.RegistryNamespace, streams.RegistryName); presence == view.Found {
				pool.AppendCertsFromPEM([]byte(service.Annotations[streams.AuthorityAnnotation]))
			}
			return pool
		},
	}
}
