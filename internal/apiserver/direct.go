package apiserver

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/endpoints/deprecation"
	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/wherry-io/wherry/internal/apiserver/direct"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/core"
)

// serveDirectly takes the plain requests for stored kinds from the library, unless its handlers have to tell the audit log of them.
func (s *Server) serveDirectly(config *genericserver.Config, served *routes) {
	if config.AuditBackend != nil {
		return
	}
	shared := sharedTypes()
	s.direct.Config = direct.Config{Scheme: shared.scheme, Codecs: shared.codecs, Types: shared.models, Admission: config.AdmissionControl, Equivalents: config.EquivalentResourceRegistry}
	for _, k := range kinds.All {
		// A request for a namespace counts as being in it, and one for a deprecated kind gets a warning.
		resource := k.Resource()
		if storage := served.byVersion[resource.GroupVersion()][resource.Plural]; storage == s.resources[k] && resource != core.Namespace.Resource() && !deprecation.IsDeprecated(k.New(), 0, 0) {
			s.direct.Add(resource, "", resource.GroupVersionKind(), storage)
		}
	}
	s.direct.Add(core.Pod.Resource(), "binding", corev1.SchemeGroupVersion.WithKind("Binding"), served.byVersion[corev1.SchemeGroupVersion]["pods/binding"])
}
