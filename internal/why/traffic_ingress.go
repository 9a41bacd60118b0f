package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/networking"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

const (
	ingressClassAnnotation = "kubernetes.io/ingress.class"
	nginxAnnotations       = "nginx.ingress.kubernetes.io/"
)

// ingressBackend is a backend that names a Service.
type ingressBackend struct {
	*networkingv1.IngressBackend
	path world.Path
	host string
	// rule is nil for the default backend.
	rule *networkingv1.HTTPIngressPath
}

func backendsOfIngress(ingress *networkingv1.Ingress) (backends []ingressBackend) {
	if b := ingress.Spec.DefaultBackend; b != nil {
		backends = append(backends, ingressBackend{IngressBackend: b, path: world.Path{"spec", "defaultBackend", "service"}})
	}
	for i, rule := range ingress.Spec.Rules {
		for j := 0; rule.HTTP != nil && j < len(rule.HTTP.Paths); j++ {
			path := world.Path{"spec", "rules"}.Index(i).Child("http", "paths").Index(j).Child("backend", "service")
			backends = append(backends, ingressBackend{&rule.HTTP.Paths[j].Backend, path, rule.Host, &rule.HTTP.Paths[j]})
		}
	}
	// The AWS controller takes such a backend from an annotation.
	return slices.DeleteFunc(backends, func(b ingressBackend) bool { return b.Service == nil || b.Service.Port.Name == "use-annotation" })
}

func (b ingressBackend) pathField() world.Path { return b.path[:len(b.path)-2].Child("path") }

func (b ingressBackend) port() string {
	return cmp.Or(b.Service.Port.Name, portText(b.Service.Port.Number))
}

func ingressClassName(ingress *networkingv1.Ingress) string {
	return ptr.Deref(ingress.Spec.IngressClassName, ingress.Annotations[ingressClassAnnotation])
}

func (n *network) ingressFaults() (drafts []*draft) {
	ingresses, _ := networking.Ingress.List(n.view, n.namespace)
	for _, ingress := range ingresses {
		own := append(n.tlsFaults(ingress), n.classFault(ingress))
		for _, b := range backendsOfIngress(ingress) {
			own = append(own, n.backendFault(ingress, b), n.pathFault(ingress, b))
		}
		for _, d := range presentDrafts(own...) {
			d.affects, drafts = append(d.affects, networking.Ingress.KeyOf(ingress)), append(drafts, d)
		}
	}
	return append(drafts, n.ingressConflicts()...)
}

// everyBackend offers one patch for all the backends that have the same fault.
func (n *network) everyBackend(ingress *networkingv1.Ingress, like ingressBackend, field string, value any, summary string) func() []remedy {
	return func() []remedy {
		var changes []fix.Change
		for _, b := range backendsOfIngress(ingress) {
			if b.Service.Name == like.Service.Name && (field == "name" || b.Service.Port == like.Service.Port) {
				changes = append(changes, fix.Set(b.path.Child(field), value))
			}
		}
		return []remedy{offer(summary)(n.editor.Patch(networking.Ingress.KeyOf(ingress), changes...))}
	}
}

func (n *network) backendFault(ingress *networkingv1.Ingress, b ingressBackend) *draft {
	key, serviceKey := networking.Ingress.KeyOf(ingress), core.Service.Key(ingress.Namespace, b.Service.Name)
	service, _ := core.Service.Get(n.view, serviceKey.Namespace, serviceKey.Name)
	switch _, why := (routes.Rule{Ingress: ingress, Backend: b.IngressBackend}).Resolve(n.view); why.(type) {
	case routes.ServiceMissing, reason.Unseen:
		d := &draft{
			code: "IngressServiceMissing", cause: site{key: key, path: b.path.Child("name")}, subject: serviceKey.Name,
			summary: fmt.Sprintf("%s sends to %s, which %s.", named(key), named(serviceKey), n.lacking(serviceKey)),
			advice:  "Create the Service in namespace " + ingress.Namespace + ", or name one that is there.",
		}
		meant, evidence := n.serviceMeant(serviceKey, b.Service.Port.Number)
		if d.evidence = evidence; meant != nil && meant.Namespace == ingress.Namespace {
			d.remedies = n.everyBackend(ingress, b, "name", meant.Name, "Send to Service "+meant.Name+".")
		} else if meant != nil {
			d.evidence = append(d.evidence, "An Ingress sends only to Services of its own namespace, "+ingress.Namespace+".")
			d.advice = "Move the Ingress to namespace " + meant.Namespace + "."
		}
		return n.missing(d, serviceKey, meant != nil)
	case routes.PortMissing:
		return n.ingressPortMissing(ingress, b, service)
	case routes.BackendUnsupported:
		if routes.Served(n.view, ingress) {
			return &draft{
				code: "IngressBackendUnsupported", cause: site{key: key, path: b.path.Child("name")}, subject: serviceKey.Name,
				summary: fmt.Sprintf("%s sends to the ExternalName %s, which wherry's router does not follow.", named(key), named(serviceKey)),
				advice:  "Put the Ingress beside the Service that is meant, or use a Service without a selector and an EndpointSlice.",
			}
		}
		return nil
	}
	return n.plainToTLS(ingress, b, service)
}

func (n *network) ingressPortMissing(ingress *networkingv1.Ingress, b ingressBackend, service *corev1.Service) *draft {
	key := networking.Ingress.KeyOf(ingress)
	d := &draft{
		code: "IngressPortMissing", cause: site{key: key, path: b.path.Child("port")}, subject: service.Name + ":" + b.port(), affects: []view.Key{core.Service.KeyOf(service)},
		summary: fmt.Sprintf("%s sends to port %s of Service %s, which has %s.", named(key), b.port(), service.Name, servicePortsText(service)),
		advice:  "Name a TCP port of the Service.",
	}
	meant, found := n.forwardingTo(service, b.Service.Port.Number, b.Service.Port.Name)
	if found && meant.Protocol == corev1.ProtocolTCP {
		d.evidence = []string{fmt.Sprintf("%s is the pod's port. An Ingress names the Service's own, %d.", b.port(), meant.Port)}
		// ingress-nginx also takes a targetPort.
		if n.servedByNginx(ingress) && meant.TargetPort.String() == b.port() {
			presumed(d).evidence = append(d.evidence, "ingress-nginx lets this pass, and other controllers do not.")
		}
	}
	for _, port := range service.Spec.Ports {
		if _, near := distance(port.Name, b.Service.Port.Name); !found && (near || len(service.Spec.Ports) == 1) {
			meant, found = port, true
		}
	}
	if found && meant.Protocol == corev1.ProtocolTCP {
		d.remedies = n.everyBackend(ingress, b, "port", networkingv1.ServiceBackendPort{Number: meant.Port}, fmt.Sprintf("Send to port %d.", meant.Port))
	}
	return d
}

func (n *network) servedByNginx(ingress *networkingv1.Ingress) bool {
	if class, presence := networking.IngressClass.Get(n.view, "", ingressClassName(ingress)); presence == view.Found {
		return class.Spec.Controller == "k8s.io/ingress-nginx"
	}
	return ingressClassName(ingress) == "nginx"
}

func (n *network) plainToTLS(ingress *networkingv1.Ingress, b ingressBackend, service *corev1.Service) *draft {
	const annotation = nginxAnnotations + "backend-protocol"
	secure := slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		chosen := port.Port == b.Service.Port.Number || port.Name != "" && port.Name == b.Service.Port.Name
		// Services often lead 443 to the same plain port as 80.
		return chosen && (port.TargetPort.IntVal == 443 || port.TargetPort.IntVal == 8443 || port.TargetPort.StrVal == "https")
	})
	if !secure || !n.servedByNginx(ingress) || ingress.Annotations[annotation]+ingress.Annotations[nginxAnnotations+"ssl-passthrough"] != "" {
		return nil
	}
	return presumed(&draft{
		code: "IngressBackendNeedsTLS", cause: site{key: networking.Ingress.KeyOf(ingress), path: b.path.Child("port")}, subject: service.Name,
		summary: fmt.Sprintf("Ingress %s sends plain HTTP to port %s of Service %s, which looks like HTTPS.", ingress.Name, b.port(), service.Name),
		advice:  "If the pods speak TLS there, set the annotation " + annotation + " to HTTPS.",
	})
}

var rewriteGroup = regexp.MustCompile(`\$([1-9])`)

func (n *network) pathFault(ingress *networkingv1.Ingress, b ingressBackend) *draft {
	if b.rule == nil {
		return nil
	}
	path, pathType := b.rule.Path, ptr.Deref(b.rule.PathType, "")
	at := site{key: networking.Ingress.KeyOf(ingress), path: b.pathField(), written: true}
	d := presumed(&draft{code: "IngressPathMismatch", cause: at, subject: path})
	target := ingress.Annotations[nginxAnnotations+"rewrite-target"]
	if group := rewriteGroup.FindStringSubmatch(target); group != nil {
		if wanted, _ := strconv.Atoi(group[1]); wanted <= strings.Count(path, "(") || path == "/" {
			return nil
		}
		d.summary = fmt.Sprintf("The rewrite-target of %s is %s, and its path %s has no such group, so the rest of each URL is lost.", named(at.key), target, path)
		d.advice = "Capture the rest, as in /app(/|$)(.*) for /$2, with the pathType ImplementationSpecific."
		return d
	}
	if pathType == networkingv1.PathTypeImplementationSpecific || !strings.ContainsAny(path, "*(") || target+ingress.Annotations[nginxAnnotations+"use-regex"] != "" {
		return nil
	}
	d.summary = fmt.Sprintf("The path %s of %s is of the pathType %s, which takes it letter for letter and not as a pattern.", path, named(at.key), pathType)
	d.advice = "Use a plain prefix, or the pathType ImplementationSpecific if the controller has patterns."
	if prefix := strings.TrimRight(path, ".*"); pathType == networkingv1.PathTypePrefix && !strings.ContainsAny(prefix, "*(") {
		d.remedies = func() []remedy { return n.change(at, prefix, "Use the prefix "+prefix+".") }
	}
	return d
}

func (n *network) classFault(ingress *networkingv1.Ingress) *draft {
	key, name := networking.Ingress.KeyOf(ingress), ingressClassName(ingress)
	classes, complete := networking.IngressClass.List(n.world.Objects, "")
	var names, defaults []string
	for _, class := range classes {
		if names = append(names, class.Name); class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true" {
			defaults = append(defaults, class.Name)
		}
	}
	// An address shows that some controller has taken it.
	if slices.Contains(names, name) || len(ingress.Status.LoadBalancer.Ingress) > 0 || !complete && len(classes) == 0 {
		return nil
	}
	at := site{key: key, path: world.Path{"spec", "ingressClassName"}, written: true}
	d := &draft{
		code: "IngressClassMissing", cause: at, advice: "Name the class of the controller that should serve it, or install one.",
		summary:  fmt.Sprintf("%s is of the IngressClass %s, which %s, so no controller serves it.", named(key), name, n.lacking(networking.IngressClass.Key("", name))),
		evidence: []string{"The classes are: " + cmp.Or(report.Some(names), "none") + "."},
	}
	switch {
	case name == "" && len(defaults) > 0 && !n.fromCluster(key):
		return nil
	case name == "" && len(defaults) > 0:
		d.summary = fmt.Sprintf("%s has no ingressClassName: the default, %s, is given only to an Ingress that is created after it.", named(key), defaults[0])
	case name == "":
		d.summary = named(key) + " has no ingressClassName, and no IngressClass is marked as the default."
	case ingress.Spec.IngressClassName == nil:
		at.path = world.Path{"metadata", "annotations", ingressClassAnnotation}
		d.cause = at
	}
	meant, clear := nearest(name, names)
	if !clear && (len(names) == 1 || len(defaults) == 1) {
		meant, clear = append(defaults, names...)[0], true
	}
	if clear {
		d.remedies = func() []remedy { return n.change(at, meant, "Use the class "+meant+".") }
	}
	// Some controllers take an Ingress with no class, or go by the annotation alone.
	if !complete || ingress.Spec.IngressClassName == nil {
		return presumed(d)
	}
	return d
}

func tlsCovers(pattern, host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return pattern == host || pattern == "*."+parent
}

func (n *network) tlsFaults(ingress *networkingv1.Ingress) (drafts []*draft) {
	key := networking.Ingress.KeyOf(ingress)
	var bare []string
	for _, rule := range ingress.Spec.Rules {
		if rule.Host != "" && !slices.ContainsFunc(ingress.Spec.TLS, func(tls networkingv1.IngressTLS) bool {
			return len(tls.Hosts) == 0 || slices.ContainsFunc(tls.Hosts, func(pattern string) bool { return tlsCovers(pattern, rule.Host) })
		}) {
			bare = append(bare, rule.Host)
		}
	}
	for i, tls := range ingress.Spec.TLS {
		path := world.Path{"spec", "tls"}.Index(i)
		if tls.SecretName != "" {
			drafts = append(drafts, n.tlsSecretFault(ingress, site{key: key, path: path.Child("secretName"), written: true}, tls.SecretName))
		}
		for j, host := range tls.Hosts {
			if len(bare) == 0 || slices.ContainsFunc(ingress.Spec.Rules, func(rule networkingv1.IngressRule) bool { return tlsCovers(host, rule.Host) }) {
				continue
			}
			meant, _ := nearest(host, bare)
			meant = cmp.Or(meant, bare[0])
			drafts = append(drafts, &draft{
				code: "IngressTLSHostMismatch", severity: report.Warning, cause: site{key: key, path: path.Child("hosts").Index(j)}, subject: meant,
				summary: fmt.Sprintf("%s has TLS for %s and a rule for %s, which therefore gets the controller's default certificate.", named(key), host, meant),
				advice:  "Name the same host in both places, and see that the certificate is for it. A wildcard stands for one label.",
			})
		}
	}
	return drafts
}

func (n *network) tlsSecretFault(ingress *networkingv1.Ingress, at site, name string) *draft {
	key := core.Secret.Key(ingress.Namespace, name)
	d := &draft{severity: report.Warning, cause: at, subject: name}
	secret, presence := core.Secret.Get(n.view, key.Namespace, key.Name)
	if presence == view.Found {
		_, certificate := secret.Data[corev1.TLSCertKey]
		_, private := secret.Data[corev1.TLSPrivateKeyKey]
		// Dumps are often made without the data.
		if certificate && private || len(secret.Data) == 0 {
			return nil
		}
		var keys []string
		for entry := range secret.Data {
			keys = append(keys, entry)
		}
		slices.Sort(keys)
		d.code = "IngressTLSSecretUnusable"
		d.summary = fmt.Sprintf("%s takes its certificate from %s, which has the keys %s and not tls.crt and tls.key.", named(at.key), named(key), report.Some(keys))
		d.advice = "Create it again with kubectl create secret tls."
		return d
	}
	d.code = "IngressTLSSecretMissing"
	d.summary = fmt.Sprintf("%s takes its TLS certificate from %s, which %s.", named(at.key), named(key), n.lacking(key))
	d.advice = "Create it in namespace " + key.Namespace + " with kubectl create secret tls. Until then a default certificate is served, or none."
	if issuer := ingress.Annotations["cert-manager.io/cluster-issuer"] + ingress.Annotations["cert-manager.io/issuer"] + ingress.Annotations["kubernetes.io/tls-acme"]; issuer != "" {
		if !n.seesAll(key.Kind, key.Namespace) || n.now.Sub(ingress.CreationTimestamp.Time) < 5*startGrace {
			return nil
		}
		d.advice = "cert-manager should have made it: look at the Certificate of that name."
		return d
	}
	secrets, _ := core.Secret.List(n.view, key.Namespace)
	var certificates []string
	for _, other := range secrets {
		if _, has := other.Data[corev1.TLSCertKey]; has || other.Type == corev1.SecretTypeTLS {
			certificates = append(certificates, other.Name)
		}
	}
	elsewhere, _ := n.world.Objects.Select(key.Kind, byName, name)
	if meant, near := nearest(name, certificates); near {
		d.evidence = []string{"There is one named " + meant + "."}
		d.remedies = func() []remedy { return n.change(at, meant, "Use Secret "+meant+".") }
	} else if len(elsewhere) > 0 {
		d.evidence = []string{fmt.Sprintf("There is one in namespace %s, and an Ingress reads only from its own, %s.", elsewhere[0].GetNamespace(), key.Namespace)}
	} else if len(certificates) > 0 {
		d.evidence = []string{"The Secrets with certificates there are: " + report.Some(certificates) + "."}
	}
	return n.missing(d, key, len(d.evidence) > 0)
}

// ingressConflicts finds a host and path that two rules send to different places. The oldest keeps it.
func (n *network) ingressConflicts() (drafts []*draft) {
	type route struct {
		class, host, path string
		exact             bool
	}
	type holder struct {
		ingress *networkingv1.Ingress
		backend ingressBackend
	}
	ingresses, _ := networking.Ingress.List(n.view, "")
	slices.SortStableFunc(ingresses, func(a, b *networkingv1.Ingress) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	holders := map[route]holder{}
	for _, ingress := range ingresses {
		class := ingressClassName(ingress)
		// The controllers of clouds give each Ingress a balancer of its own.
		if ingress.Annotations[nginxAnnotations+"canary"] == "true" || class == "alb" || strings.HasPrefix(class, "gce") {
			continue
		}
		for _, b := range backendsOfIngress(ingress) {
			if b.rule == nil {
				continue
			}
			r := route{class, b.host, b.rule.Path, ptr.Deref(b.rule.PathType, "") == networkingv1.PathTypeExact}
			if !r.exact {
				r.path = strings.TrimRight(r.path, "/")
			}
			first, taken := holders[r]
			if !taken {
				holders[r] = holder{ingress, b}
			}
			if !taken || first.ingress.Namespace == ingress.Namespace && first.backend.Service.Name == b.Service.Name {
				continue
			}
			key := networking.Ingress.KeyOf(ingress)
			drafts = append(drafts, &draft{
				code: "IngressPathConflict", severity: report.Warning, cause: site{key: key, path: b.pathField()}, subject: b.host + r.path,
				affects: []view.Key{key, networking.Ingress.KeyOf(first.ingress)},
				summary: fmt.Sprintf("%s sends %s to Service %s, and Ingress %s in namespace %s sends the same host and path to Service %s.",
					named(key), b.host+b.rule.Path, b.Service.Name, first.ingress.Name, first.ingress.Namespace, first.backend.Service.Name),
				evidence: []string{"Only one of them gets the requests: with most controllers, the older."},
				advice:   "Give one of them another host or path, or delete the one that is left over.",
			})
		}
	}
	return drafts
}
