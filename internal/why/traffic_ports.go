package why

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/wherry-io/wherry/internal/decide/endpoints"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/world"
)

// openPorts is all that a pod's spec tells of its ports.
type openPorts struct {
	// numbers are taken to be open; the value tells how that is known.
	numbers  map[int32]string
	declared []corev1.ContainerPort
	// loopback are the listeners that no other pod can reach, with their fields below the pod.
	loopback map[int32]listener
	// whole is set when no other port is open.
	whole bool
}

// stockPorts are those of the official images, as long as nothing configures them.
var stockPorts = map[string]int32{"nginx": 80, "httpd": 80, "redis": 6379, "postgres": 5432, "mysql": 3306, "mariadb": 3306, "mongo": 27017, "memcached": 11211}

func imageRepository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if i := strings.LastIndex(image, ":"); i > strings.LastIndex(image, "/") {
		image = image[:i]
	}
	return strings.TrimPrefix(strings.TrimPrefix(image, "docker.io/"), "library/")
}

func stockPort(c *corev1.Container) (port int32, known bool) {
	configures := func(m corev1.VolumeMount) bool {
		return !slices.ContainsFunc([]string{"/var/run/secrets/", "/usr/share/nginx/html", "/var/log", "/var/www"}, func(dir string) bool { return strings.HasPrefix(m.MountPath, dir) })
	}
	port, known = stockPorts[imageRepository(c.Image)]
	return port, known && len(c.Command)+len(c.Args)+len(c.EnvFrom) == 0 && c.Lifecycle == nil && !slices.ContainsFunc(c.VolumeMounts, configures) &&
		!slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool { return strings.Contains(env.Name, "PORT") })
}

func (p *party) open() *openPorts {
	if p.ports == nil {
		p.ports = &openPorts{numbers: map[int32]string{}, loopback: map[int32]listener{}, whole: !p.pod.Spec.HostNetwork}
		for i := range p.pod.Spec.Containers {
			p.ports.add(&p.pod.Spec.Containers[i], p.nginxPorts(&p.pod.Spec.Containers[i]), world.Path{"spec", "containers"}.Index(i))
		}
		for i := range p.pod.Spec.InitContainers {
			if c := &p.pod.Spec.InitContainers[i]; c.RestartPolicy != nil {
				p.ports.add(c, nil, world.Path{"spec", "initContainers"}.Index(i))
			}
		}
	}
	return p.ports
}

var nginxListen = regexp.MustCompile(`(?m)^[^#\n]*?\blisten\s+(?:\S*:)?([0-9]+)\b`)

// nginxPorts returns the ports in the ConfigMaps that a container mounts as nginx's configuration, each with its source.
func (p *party) nginxPorts(c *corev1.Container) map[int32]string {
	ports := map[int32]string{}
	for _, mount := range c.VolumeMounts {
		i := slices.IndexFunc(p.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.ConfigMap != nil })
		if i < 0 || !strings.HasPrefix(mount.MountPath, "/etc/nginx") {
			continue
		}
		source, presence := core.ConfigMap.Get(p.view, p.pod.Namespace, p.pod.Spec.Volumes[i].ConfigMap.Name)
		if presence != view.Found {
			continue
		}
		for _, text := range source.Data {
			for _, m := range nginxListen.FindAllStringSubmatch(text, -1) {
				ports[portIn(m[1])] = fmt.Sprintf("ConfigMap %s tells nginx to listen on %s.", source.Name, m[1])
			}
		}
	}
	return ports
}

func (o *openPorts) add(c *corev1.Container, configured map[int32]string, at world.Path) {
	heard := listeningOf(c)
	o.declared, o.whole = append(o.declared, c.Ports...), o.whole && heard.whole
	// overrides is set when what the container is told says more than what it declares.
	overrides := heard.whole && len(heard.listeners) > 0
	for _, l := range heard.listeners {
		l, _ = heard.on(l.port)
		_, taken := o.numbers[l.port]
		if l.field = at.Child(l.field...); !l.loopback() {
			delete(o.loopback, l.port)
		} else if !taken {
			o.loopback[l.port] = l
		}
		o.numbers[l.port] = fmt.Sprintf("Container %s is told to listen on %d, in %s.", c.Name, l.port, l.field[len(at):])
		overrides = overrides || len(c.Ports) == 1 && slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool {
			return (env.Name == "PORT" || env.Name == "SERVER_PORT") && env.Value == portText(l.port)
		})
	}
	if port, stock := stockPort(c); stock {
		o.numbers[port], overrides = fmt.Sprintf("The image %s listens on %d, and nothing here configures it otherwise.", imageRepository(c.Image), port), true
	}
	maps.Copy(o.numbers, configured)
	// One more file beside the image's own leaves its port open.
	if overrides || len(configured) > 0 && !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool {
		return strings.HasPrefix(m.MountPath, "/etc/nginx/conf.d/") && m.SubPath != "" && !strings.HasSuffix(m.MountPath, "/default.conf")
	}) {
		return
	}
	for _, port := range c.Ports {
		o.numbers[port.ContainerPort] = cmp.Or(o.numbers[port.ContainerPort], fmt.Sprintf("Container %s declares port %d.", c.Name, port.ContainerPort))
		// A proxy may hold the same port on the pod's own address.
		if _, own := heard.on(port.ContainerPort); !own {
			delete(o.loopback, port.ContainerPort)
		}
	}
	for _, probe := range []*corev1.Probe{c.ReadinessProbe, c.LivenessProbe} {
		var port int32
		switch {
		case probe != nil && probe.HTTPGet != nil:
			port = probe.HTTPGet.Port.IntVal
		case probe != nil && probe.TCPSocket != nil:
			port = probe.TCPSocket.Port.IntVal
		}
		if port != 0 {
			o.numbers[port] = cmp.Or(o.numbers[port], fmt.Sprintf("Container %s is probed on port %d.", c.Name, port))
		}
	}
}

func (o *openPorts) has(port int32) bool { return o.numbers[port] != "" }

func (o *openPorts) sorted() []int32 { return slices.Sorted(maps.Keys(o.numbers)) }

func (o *openPorts) String() string {
	var ports []string
	for _, port := range o.sorted() {
		ports = append(ports, portText(port))
	}
	return cmp.Or(report.Some(ports), "no port")
}

// answers reports whether a party is taken to serve a port of a Service.
func (p *party) answers(port corev1.ServicePort) bool {
	number, found := endpoints.TargetOf(port, p.pod)
	return found && p.open().has(number)
}

func (p *party) answersAny(service *corev1.Service) bool {
	return slices.ContainsFunc(service.Spec.Ports, p.answers)
}

// spare returns the open ports that other pods can reach, and that a Service does not send to.
func (p *party) spare(service *corev1.Service) []int32 {
	return slices.DeleteFunc(p.open().sorted(), func(number int32) bool {
		_, local := p.open().loopback[number]
		return local || slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			target, _ := endpoints.TargetOf(port, p.pod)
			return target == number
		})
	})
}

// targetPortFault checks one port of a Service against the parties behind it.
func (n *network) targetPortFault(service *corev1.Service, i int, parties []*party) *draft {
	port, key := service.Spec.Ports[i], core.Service.KeyOf(service)
	at := site{key: key, path: world.Path{"spec", "ports"}.Index(i).Child("targetPort"), written: true}
	if j := slices.IndexFunc(parties, func(p *party) bool { return p.answers(port) }); j >= 0 {
		return cmp.Or(n.wrongProtocol(service, i, parties[j]), n.loopbackOnly(service, port, parties[j]))
	}
	j := slices.IndexFunc(parties, func(p *party) bool {
		_, found := endpoints.TargetOf(port, p.pod)
		return found && len(p.open().numbers) > 0
	})
	if j < 0 {
		if slices.ContainsFunc(parties, func(p *party) bool { _, found := endpoints.TargetOf(port, p.pod); return found }) {
			return nil
		}
		return n.portNameMissing(service, i, parties[0], at)
	}
	p := parties[j]
	target, _ := endpoints.TargetOf(port, p.pod)
	spare, sure := p.spare(service), p.open().whole && len(parties) == 1
	// Nothing is forwarded for a headless Service, whose port is often there only for form.
	if len(spare) == 0 && (!sure || p.answersAny(service)) || isHeadless(service) && len(n.in(service.Namespace).ingresses[service.Name]) == 0 {
		return nil
	}
	d := &draft{
		code: "TargetPortMismatch", cause: at, subject: portText(port.Port), affects: n.about(service, p),
		summary: fmt.Sprintf("%s forwards port %d to port %d of %s, which listens on %s.", named(key), port.Port, target, p, p.open()),
		advice:  "Set targetPort to the port that the container listens on.",
	}
	if port.TargetPort.Type == intstr.String {
		d.evidence = []string{fmt.Sprintf("The targetPort %s is the name of containerPort %d.", port.TargetPort.StrVal, target)}
	} else if target == port.Port {
		d.evidence = []string{"Its targetPort equals its port, as it does when none is given."}
	}
	if slices.ContainsFunc(p.open().declared, func(c corev1.ContainerPort) bool { return c.ContainerPort == target }) {
		d.evidence = append(d.evidence, fmt.Sprintf("Declaring containerPort %d does not make a program listen there.", target))
	}
	if meant, clear := p.meantPort(port, spare); clear {
		d.evidence = append(d.evidence, p.open().numbers[meant])
		d.remedies = func() []remedy { return n.change(at, meant, fmt.Sprintf("Forward to port %d.", meant)) }
	}
	if !sure {
		presumed(d).evidence = append(d.evidence, "A program can also listen on a port that its spec does not show.")
	}
	return d
}

func (p *party) meantPort(port corev1.ServicePort, spare []int32) (meant int32, clear bool) {
	for _, declared := range p.open().declared {
		if slices.Contains(spare, declared.ContainerPort) && (declared.Name != "" && declared.Name == port.Name || declared.ContainerPort == port.Port) {
			return declared.ContainerPort, true
		}
	}
	if len(spare) != 1 {
		return 0, false
	}
	return spare[0], true
}

func (n *network) portNameMissing(service *corev1.Service, i int, p *party, at site) *draft {
	port := service.Spec.Ports[i]
	name := port.TargetPort.StrVal
	d := &draft{
		code: "TargetPortNameMissing", cause: at, subject: portText(port.Port), affects: n.about(service, p),
		summary: fmt.Sprintf("%s forwards port %d to the %s port named %s, and %s has none of that name.", named(at.key), port.Port, port.Protocol, name, p),
		advice:  "Give the container's port that name, or set targetPort to its number.",
	}
	var names, all []string
	for _, declared := range p.open().declared {
		all = append(all, fmt.Sprintf("%s (%d/%s)", cmp.Or(declared.Name, "unnamed"), declared.ContainerPort, declared.Protocol))
		if declared.Name == name {
			return n.protocolDraft(service, i, p, declared)
		}
		if declared.Protocol == port.Protocol {
			names = append(names, declared.Name)
		}
	}
	d.evidence = []string{"Its pods declare " + cmp.Or(report.Some(all), "no port") + ", so that port of the Service has no endpoints."}
	if meant, near := nearest(name, names); near {
		d.remedies = func() []remedy { return n.change(at, meant, "Forward to the port named "+meant+".") }
	} else if meant, clear := p.meantPort(port, p.spare(service)); clear {
		d.remedies = func() []remedy { return n.change(at, meant, fmt.Sprintf("Forward to port %d.", meant)) }
	}
	// A webhook may add a sidecar with that port to a pod that is not made yet, and charts list ports that are turned off.
	if p.answersAny(service) {
		if d.severity = report.Warning; n.asSeen(p.pod) == nil {
			presumed(d)
		}
	}
	return d
}

func (n *network) wrongProtocol(service *corev1.Service, i int, p *party) *draft {
	port := service.Spec.Ports[i]
	target, _ := endpoints.TargetOf(port, p.pod)
	declared := slices.DeleteFunc(slices.Clone(p.open().declared), func(c corev1.ContainerPort) bool { return c.ContainerPort != target })
	if len(declared) != 1 || declared[0].Protocol == port.Protocol || isHeadless(service) ||
		slices.ContainsFunc(service.Spec.Ports, func(other corev1.ServicePort) bool { return other.Port == port.Port && other.Protocol != port.Protocol }) {
		return nil
	}
	return presumed(n.protocolDraft(service, i, p, declared[0]))
}

func (n *network) protocolDraft(service *corev1.Service, i int, p *party, declared corev1.ContainerPort) *draft {
	port := service.Spec.Ports[i]
	at := site{key: core.Service.KeyOf(service), path: world.Path{"spec", "ports"}.Index(i).Child("protocol"), written: true}
	return &draft{
		code: "ServiceProtocolMismatch", cause: at, subject: portText(port.Port), affects: n.about(service, p),
		summary: fmt.Sprintf("%s forwards port %d as %s to port %s, which %s declares as %d/%s.",
			named(at.key), port.Port, port.Protocol, port.TargetPort.String(), p, declared.ContainerPort, declared.Protocol),
		evidence: []string{"With no protocol given, either side is TCP."},
		remedies: func() []remedy {
			return n.change(at, declared.Protocol, fmt.Sprintf("If the program speaks %[1]s, forward %[1]s.", declared.Protocol))
		},
	}
}

func (n *network) loopbackOnly(service *corev1.Service, port corev1.ServicePort, p *party) *draft {
	target, _ := endpoints.TargetOf(port, p.pod)
	l, local := p.open().loopback[target]
	// A probe of that port fails first, and has its own finding.
	if !local || probesPort(p.pod, target) {
		return nil
	}
	at := n.blame(p.pod, l.field)
	d := &draft{
		code: "ServiceTargetOnLoopback", cause: at, subject: portText(target), affects: n.about(service, p),
		summary:  fmt.Sprintf("%s listens on %s:%d, which Service %s cannot reach.", p, l.address, target, service.Name),
		evidence: []string{"A Service sends to the pod's own address. Only the pod itself, and kubectl port-forward, reach its loopback address."},
		advice:   "Listen on 0.0.0.0.",
		remedies: func() []remedy {
			if !at.written || strings.Count(l.text, l.address) != 1 || mayHoldSecret.MatchString(l.text) || strings.Contains(l.address, ":") {
				return nil
			}
			listen := offer("Listen on 0.0.0.0.")(n.editor.Patch(at.key, fix.Set(at.path, strings.Replace(l.text, l.address, "0.0.0.0", 1))))
			return []remedy{listen.risky("This opens the port to other pods.")}
		},
	}
	if !p.open().whole {
		return presumed(d)
	}
	return d
}

func probesPort(pod *corev1.Pod, port int32) bool {
	is := func(given intstr.IntOrString) bool {
		number, _ := core.NamedPort(pod, given.StrVal, corev1.ProtocolTCP)
		return given.IntVal == port || given.Type == intstr.String && number == port
	}
	for _, c := range pod.Spec.Containers {
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
			if probe != nil && (probe.HTTPGet != nil && is(probe.HTTPGet.Port) || probe.TCPSocket != nil && is(probe.TCPSocket.Port)) {
				return true
			}
		}
	}
	return false
}

func isHeadless(service *corev1.Service) bool { return service.Spec.ClusterIP == corev1.ClusterIPNone }

// servicePortsText reads "80 (http), 53/UDP".
func servicePortsText(service *corev1.Service) string {
	var ports []string
	for _, port := range service.Spec.Ports {
		text := portText(port.Port)
		if port.Protocol != corev1.ProtocolTCP {
			text += "/" + string(port.Protocol)
		}
		if port.Name != "" {
			text += " (" + port.Name + ")"
		}
		ports = append(ports, text)
	}
	return cmp.Or(report.Some(ports), "no port")
}

// forwardingTo returns the port of a Service that leads to a pod's port, given by number or by name.
func (n *network) forwardingTo(service *corev1.Service, number int32, name string) (port corev1.ServicePort, found bool) {
	for _, port := range service.Spec.Ports {
		if number != 0 && port.TargetPort.IntVal == number || name != "" && port.TargetPort.StrVal == name {
			return port, true
		}
		for _, p := range n.serving(service) {
			byName, _ := core.NamedPort(p.pod, name, port.Protocol)
			if target, found := endpoints.TargetOf(port, p.pod); found && (target == number || name != "" && target == byName) {
				return port, true
			}
		}
	}
	return port, false
}
