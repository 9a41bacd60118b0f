package convert

import (
	"maps"
	"strings"
)

// format is a kind of document.
type format struct {
	versions []string
	// rank orders the kinds, of which the first to give a key wins.
	rank int
	// alsoUnset has false for a kind that prints every switch that is off.
	alsoUnset []string
	// rules are by dotted path. A setting with none has no counterpart.
	rules map[string]rule
}

func (f format) hasRulesBelow(path string) bool {
	for known := range f.rules {
		if strings.HasPrefix(known, path+".") {
			return true
		}
	}
	return false
}

func formatOf(kind string) (format, bool) {
	kubeadm := []string{"kubeadm.k8s.io/v1beta4", "kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta2"}
	switch kind {
	case "InitConfiguration", "JoinConfiguration":
		return format{versions: kubeadm, rules: machineRules()}, true
	case "ClusterConfiguration":
		return format{versions: kubeadm, rank: 1, rules: clusterRules()}, true
	case "KubeletConfiguration":
		return kubeletFormat(), true
	case "KubeProxyConfiguration":
		return format{versions: []string{"kubeproxy.config.k8s.io/v1alpha1"}, rank: 3, alsoUnset: []string{"false"}, rules: map[string]rule{
			"clusterCIDR":                 firstIPv4("network.podCIDR"),
			"mode":                        needlessIf("nftables", "Services are always nftables rules"),
			"bindAddress":                 needlessIf("0.0.0.0", ""),
			"clientConnection.kubeconfig": needless,
		}}, true
	}
	return format{}, false
}

func machineRules() map[string]rule {
	const tokens = "`wherry token create` makes tokens, and prints the line that joins with one"
	rules := map[string]rule{
		"bootstrapTokens":                                lost(tokens),
		"discovery":                                      lost(tokens),
		"certificateKey":                                 lost(tokens),
		"localAPIEndpoint.advertiseAddress":              advertised,
		"localAPIEndpoint.bindPort":                      apiPort,
		"controlPlane.localAPIEndpoint.advertiseAddress": advertised,
		"controlPlane.localAPIEndpoint.bindPort":         apiPort,
		"nodeRegistration.name":                          to("node.name"),
		"nodeRegistration.taints":                        taints,
		"nodeRegistration.criSocket":                     runtime,
		"nodeRegistration.imagePullPolicy":               lost(noImages),
		"nodeRegistration.imagePullSerial":               lost(noImages),
	}
	maps.Copy(rules, under("nodeRegistration.kubeletExtraArgs", map[string]rule{
		"node-ip":                    firstIPv4("node.address"),
		"hostname-override":          to("node.name"),
		"node-labels":                labels,
		"register-with-taints":       taints,
		"cloud-provider":             to("node.cloudProvider"),
		"container-runtime-endpoint": runtime,
		"root-dir":                   to("node.kubeletDir"),
		"resolv-conf":                to("node.resolvConf"),
		"cluster-domain":             to("network.domain"),
		"max-pods":                   number("node.maxPods"),
		"system-reserved":            reserved,
		"kube-reserved":              reserved,
		"eviction-hard":              evictions,
		"allowed-unsafe-sysctls":     list("node.allowedSysctls"),
		"container-log-max-size":     to("node.containerLogMaxSize"),
		"container-log-max-files":    number("node.containerLogMaxFiles"),
		"image-gc-high-threshold":    number("node.imageGCHighThresholdPercent"),
		"image-gc-low-threshold":     number("node.imageGCLowThresholdPercent"),
		"feature-gates":              lost(noGates),
	}))
	return rules
}

const (
	noImages = "wherry itself needs no images"
	noGates  = "there are no feature gates"
	noMounts = "wherry runs on the host, and reads its files where they are"
)

func clusterRules() map[string]rule {
	rules := map[string]rule{
		"networking.podSubnet":        firstIPv4("network.podCIDR"),
		"networking.serviceSubnet":    firstIPv4("network.serviceCIDR"),
		"networking.dnsDomain":        to("network.domain"),
		"controlPlaneEndpoint":        endpoint,
		"apiServer.certSANs":          list("apiServer.certificateNames"),
		"certificateValidityPeriod":   duration("certificates.lifetime"),
		"caCertificateValidityPeriod": lost("the authority lasts 20 years, and is extended before it ends"),
		"certificatesDir":             lost("the authority is ca.pem in the data folder, and is made anew"),
		"encryptionAlgorithm":         needlessIf("ECDSA-P256", "every key is ECDSA P-256"),
		"kubernetesVersion":           lost("`wherry version` prints the one that is served"),
		"imageRepository":             lost(noImages),
		"featureGates":                lost(noGates),
		"etcd.local":                  lost("objects are kept in the data folder"),
		"etcd.external.endpoints":     list("etcd.urls"),
		"etcd.external.caFile":        to("etcd.caFile"),
		"etcd.external.certFile":      to("etcd.certFile"),
		"etcd.external.keyFile":       to("etcd.keyFile"),

		"apiServer.extraVolumes":                          lost(noMounts),
		"scheduler.extraVolumes":                          lost(noMounts),
		"controllerManager.extraVolumes":                  lost(noMounts),
		"scheduler.extraArgs.config":                      to("scheduler.configFile"),
		"controllerManager.extraArgs.cloud-provider":      to("node.cloudProvider"),
		"controllerManager.extraArgs.cluster-cidr":        firstIPv4("network.podCIDR"),
		"controllerManager.extraArgs.node-cidr-mask-size": needlessIf("24", "each node gets a /24"),
	}
	const issuers = "describe the issuer in an AuthenticationConfiguration, and name that as apiServer.authenticationFile"
	maps.Copy(rules, under("apiServer.extraArgs", map[string]rule{
		"bind-address":                             apiHost,
		"service-cluster-ip-range":                 firstIPv4("network.serviceCIDR"),
		"audit-policy-file":                        to("apiServer.auditPolicyFile"),
		"audit-log-path":                           auditLog,
		"encryption-provider-config":               to("apiServer.encryptionFile"),
		"authentication-config":                    to("apiServer.authenticationFile"),
		"authentication-token-webhook-config-file": to("apiServer.tokenWebhookFile"),
		"authentication-token-webhook-version":     to("apiServer.reviewVersion"),
		"authorization-webhook-config-file":        to("apiServer.authorizationWebhookFile"),
		"authorization-webhook-version":            to("apiServer.reviewVersion"),
		"authorization-mode":                       needlessIf("Node,RBAC", "Node and RBAC always decide first, and then a webhook if there is one"),
		"oidc-issuer-url":                          lost(issuers),
		"oidc-client-id":                           lost(issuers),
		"feature-gates":                            lost(noGates),
	}))
	return rules
}

func kubeletFormat() format {
	const resolved = "/run/systemd/resolve/resolv.conf"
	return format{versions: []string{"kubelet.config.k8s.io/v1beta1"}, rank: 2, rules: map[string]rule{
		"clusterDomain":                 to("network.domain"),
		"maxPods":                       number("node.maxPods"),
		"systemReserved":                reserved,
		"kubeReserved":                  reserved,
		"evictionHard":                  evictions,
		"allowedUnsafeSysctls":          list("node.allowedSysctls"),
		"podPidsLimit":                  unless("-1", number("node.containerMaxProcesses")),
		"containerLogMaxSize":           to("node.containerLogMaxSize"),
		"containerLogMaxFiles":          number("node.containerLogMaxFiles"),
		"imageGCHighThresholdPercent":   number("node.imageGCHighThresholdPercent"),
		"imageGCLowThresholdPercent":    number("node.imageGCLowThresholdPercent"),
		"nodeLeaseDurationSeconds":      number("node.leaseSeconds"),
		"registerWithTaints":            taints,
		"containerRuntimeEndpoint":      runtime,
		"localStorageCapacityIsolation": storageIsolation,
		"resolvConf":                    unless(resolved, to("node.resolvConf")),

		"authentication.anonymous.enabled": needlessIf("false", "the node's port takes only certificates of the cluster"),
		"authentication.webhook.enabled":   lost("the node's port takes only certificates of the cluster"),
		"authentication.x509.clientCAFile": needless,
		"authorization.mode":               needlessIf("Webhook", "the API always decides who may use the node's port"),
		"rotateCertificates":               needlessIf("true", "certificates are always renewed"),
		"serverTLSBootstrap":               needless,
		"failSwapOn":                       needlessIf("false", "swap does not stop a start"),
		"clusterDNS":                       lost("DNS is at the tenth address of the service range"),
		"cgroupDriver":                     lost("the runtime chooses"),
		"staticPodPath":                    lost("static pods go in manifests/ in the data folder; leave out kubeadm's own"),
		"evictionSoft":                     lost("there are only hard thresholds, as node.evictBelow"),
		"featureGates":                     lost(noGates),
	}}
}

func under(section string, rules map[string]rule) map[string]rule {
	moved := map[string]rule{}
	for name, apply := range rules {
		moved[section+"."+name] = apply
	}
	return moved
}
