//go:build linux && cgo

package cli

import (
	"cmp"
	"fmt"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/records"
)

// keysOfFlags has the key in the configuration file that each flag of up stands for.
var keysOfFlags = map[string]string{
	"listen": "apiServer.listen", "pod-cidr": "network.podCIDR", "service-cidr": "network.serviceCIDR",
	"runtime": "node.runtime", "no-node": "node.disabled",
	"etcd": "etcd.urls", "etcd-prefix": "etcd.prefix", "etcd-cafile": "etcd.caFile", "etcd-certfile": "etcd.certFile", "etcd-keyfile": "etcd.keyFile", "cloud-provider": "node.cloudProvider",
}

// takeFrom fills in what no flag gave.
func (o *upOptions) takeFrom(file config.File) {
	if !o.given("no-node") && !o.given("runtime") {
		o.noNode = file.Node.Disabled
	}
	if o.noNode {
		file.Node.Runtime = ""
	}
	take := func(flag string, option *string, value string) {
		if !o.given(flag) {
			*option = cmp.Or(value, *option)
		}
	}
	take("listen", &o.listen, file.APIServer.Listen)
	take("pod-cidr", &o.podCIDR, file.Network.PodCIDR)
	take("service-cidr", &o.serviceCIDR, file.Network.ServiceCIDR)
	take("runtime", &o.runtime, file.Node.Runtime)
	take("cloud-provider", &o.cloudProvider, file.Node.CloudProvider)
}

// name is what to call a setting in an error: its key if the file may have given it, and else its flag.
func (o *upOptions) name(flag string) string {
	if o.configFile != "" && !o.given(flag) {
		return keysOfFlags[flag]
	}
	return "--" + flag
}

// overridden lists the keys for which a flag was given.
func overridden(given func(flag string) bool) (keys []string) {
	for flag, key := range keysOfFlags {
		if given(flag) {
			keys = append(keys, key)
		}
	}
	return keys
}

// settleCloud returns the provider to keep.
func settleCloud(name, given, kept string) (string, error) {
	if given == config.NoCloud {
		return "", nil
	}
	return cmp.Or(given, kept), config.CheckCloudProvider(name, given)
}

// settleNames takes the names that a cluster keeps from its first start.
func settleNames(kept datadir.Settings, file config.File) (datadir.Settings, error) {
	if name := file.Node.Name; name != "" && kept.NodeName != "" && name != kept.NodeName {
		return kept, fmt.Errorf("node.name is %s, but this node is %s and keeps that name, since pods and volumes are bound to it: leave it out, or use another --data-dir", name, kept.NodeName)
	}
	domain, had := file.Network.Domain, cmp.Or(kept.Domain, records.Domain)
	if domain != "" && kept.PodCIDR.IsValid() && domain != had {
		return kept, fmt.Errorf("network.domain is %s, but this cluster was made with %s and keeps it: leave it out, or use another --data-dir", domain, had)
	}
	if kept.NodeName = cmp.Or(kept.NodeName, file.Node.Name); domain != "" && domain != records.Domain {
		kept.Domain = domain
	}
	return kept, nil
}
