package routes

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/infra"
	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
)

// DefaultDomain needs no DNS record: browsers and curl take every name in it for this machine.
const DefaultDomain = "apps.localhost"

const (
	domainAnnotation    = "wherry.io/route-domain"
	serviceCAAnnotation = "wherry.io/service-ca"
)

// Settings are what every node's router must agree on. The servers publish them on the IngressClass.
type Settings struct {
	Placement infra.Placement
	// Domain is where generated hosts lie.
	Domain string
	// ServiceCA has signed the serving certificates of Services.
	ServiceCA string
}

func (s Settings) Publish(class *networkingv1.IngressClass) {
	s.Placement.Annotate(&class.ObjectMeta)
	for name, value := range map[string]string{domainAnnotation: s.Domain, serviceCAAnnotation: s.ServiceCA} {
		if delete(class.Annotations, name); value != "" {
			metav1.SetMetaDataAnnotation(&class.ObjectMeta, name, value)
		}
	}
}

// SettingsOf has the defaults, and is not published, on a cluster that has no router of ours.
func SettingsOf(v view.View) (s Settings, published bool) {
	class, presence := networking.IngressClass.Get(v, "", Class)
	if presence != view.Found {
		return Settings{Domain: DefaultDomain}, false
	}
	return Settings{infra.Of(class), cmp.Or(class.Annotations[domainAnnotation], DefaultDomain), class.Annotations[serviceCAAnnotation]}, true
}

// RunsOn reports whether a node is one of the router's.
func RunsOn(v view.View, name string) bool {
	settings, published := SettingsOf(v)
	node, presence := core.Node.Get(v, "", name)
	return published && presence == view.Found && settings.Placement.Refuses(node) == nil
}

// AddressOf is empty for a node that takes no requests, even if the router may run there.
func AddressOf(node *corev1.Node) string {
	if !nodelife.Ready(node) {
		return ""
	}
	return infra.Address(node)
}

// addresses are where the router can answer.
func addresses(v view.View) (all []string) {
	settings, _ := SettingsOf(v)
	nodes, _ := settings.Placement.Nodes(v)
	for _, node := range nodes {
		if address := AddressOf(node); address != "" {
			all = append(all, address)
		}
	}
	return all
}

// SecretsInUse returns the Secrets that hold certificates of what is served, in one namespace or in all for "".
func SecretsInUse(v view.View, namespace string) (keys []view.Key) {
	ingresses, _ := networking.Ingress.List(v, namespace)
	for _, ingress := range ingresses {
		if Served(v, ingress) {
			keys = append(keys, SecretsOf(ingress)...)
		}
	}
	all, _ := openshift.Route.List(v, namespace)
	for _, route := range all {
		if name := openshift.RouteSecret(route); name != "" {
			keys = append(keys, core.Secret.Key(route.Namespace, name))
		}
	}
	return keys
}

// NodeReads reports whether the router on a node needs a Secret.
func NodeReads(v view.View, node string, secret view.Key) bool {
	return RunsOn(v, node) && slices.Contains(SecretsInUse(v, secret.Namespace), secret)
}
