package wherrytest

import (
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/simnode"
)

// An Option changes the cluster that [Start] makes. The zero value changes nothing.
type Option struct{ apply func(*settings) }

type settings struct {
	definitionPaths, webhookPaths []string
	webhookHandler                http.Handler
	controllers                   config.Controllers
	nodes                         int
	behavior                      func(*corev1.Pod) Behavior
	mistakes                      []error
}

func defaults() settings {
	// Importing images would reach beyond the test.
	return settings{nodes: 3, controllers: config.Controllers{Disable: []string{streams.Imports().Name}}}
}

// CRDs installs the CustomResourceDefinitions in some YAML or JSON files, and has [Start] wait until they are served.
// A path may be a folder, whose own .yaml, .yml and .json files are read. Objects of other kinds are passed
// over, and a path with no definition in it is an error. The option may be repeated.
func CRDs(paths ...string) Option {
	return Option{func(s *settings) { s.definitionPaths = append(s.definitionPaths, paths...) }}
}

// Webhooks serves handler over TLS on a loopback port, and installs the ValidatingWebhookConfigurations and
// MutatingWebhookConfigurations in paths, which are read as by [CRDs]. Each of their webhooks, and the conversion
// webhook of each definition from [CRDs], is pointed at handler and keeps the path of its service or URL.
//
// Routes may be added to handler after [Start]. With controller-runtime:
//
//	mux := http.NewServeMux()
//	config := wherrytest.Start(t, wherrytest.Webhooks(mux, "config/webhook"))
//	manager, err := ctrl.NewManager(config, ctrl.Options{
//		WebhookServer: webhook.NewServer(webhook.Options{WebhookMux: mux, Port: -1}),
//	})
//
// The option may be given once.
func Webhooks(handler http.Handler, paths ...string) Option {
	return Option{func(s *settings) {
		if handler == nil || s.webhookHandler != nil {
			s.mistakes = append(s.mistakes, errors.New("the option Webhooks takes a handler that is not nil, and may be given once"))
		}
		s.webhookHandler, s.webhookPaths = handler, paths
	}}
}

// Controllers runs only the controllers of these names, such as "namespace-controller" and "default-scheduler", or
// none if there is no name. A name that is not known fails the start, with an error that lists them all.
// By default all run but "image-import-controller", which would use the network.
func Controllers(names ...string) Option {
	return Option{func(s *settings) { s.controllers = config.OnlyControllers(names...) }}
}

// WithoutControllers leaves the controllers of these names off. Give it after [Controllers], if both are given.
func WithoutControllers(names ...string) Option {
	return Option{func(s *settings) { s.controllers.Disable = append(s.controllers.Disable, names...) }}
}

// Nodes sets the number of simulated nodes, from 0 to 250; the default is 3. They are named node-1, node-2 and so on.
// With 0 there is no default StorageClass either, and the statuses of pods are the test's to write.
func Nodes(count int) Option {
	return Option{func(s *settings) {
		if s.nodes = count; count < 0 || count > simnode.MostNodes {
			s.mistakes = append(s.mistakes, fmt.Errorf("the option Nodes takes 0 to %d, not %d", simnode.MostNodes, count))
		}
	}}
}

// Pods has decide say what each pod does, unless [Tell] has said so. It is called with a copy of the pod,
// from other goroutines, at least when the pod reaches a node and whenever it changes.
func Pods(decide func(*corev1.Pod) Behavior) Option {
	return Option{func(s *settings) { s.behavior = decide }}
}
