package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/wherry-io/wherry/internal/decide/nodelife"
	"github.com/wherry-io/wherry/internal/decide/podlife"
	"github.com/wherry-io/wherry/internal/decide/pressure"
	"github.com/wherry-io/wherry/internal/kinds/check"
)

// Node is the settings of this machine as a node.
type Node struct {
	Disabled bool   `yaml:"disabled" doc:"Run the control plane alone, which needs no root." default:"false"`
	Name     string `yaml:"name" doc:"The name of the Node, kept from the first start. The default is the host's name." example:"worker-1"`
	Address  string `yaml:"address" doc:"The IPv4 address that the Node shows. The default is that of the default route, and follows it." example:"192.0.2.10"`
	Runtime  string `yaml:"runtime" doc:"built-in, or the socket of a containerd to run the pods. It is kept until another is named." example:"/run/containerd/containerd.sock"`

	CloudProvider string `yaml:"cloudProvider" doc:"external leaves the Node's addresses and zone, and load balancers, to a cloud controller; none does not. It is kept until the other is named." example:"external"`
	LeaseSeconds  int32  `yaml:"leaseSeconds" doc:"How long a sign of life lasts. A node that is silent for a quarter longer counts as lost." default:"40"`

	Labels map[string]string `yaml:"labels" live:"yes" doc:"Labels of the Node." example:"{topology.kubernetes.io/zone: a}"`
	Taints []string          `yaml:"taints" live:"yes" doc:"Taints of the Node, each KEY[=VALUE]:EFFECT." example:"['dedicated=db:NoSchedule']"`

	MaxPods             int               `yaml:"maxPods" live:"yes" doc:"The most pods that the node takes, up to 250." default:"250"`
	Reserved            map[string]string `yaml:"reserved" live:"yes" doc:"Amounts of cpu, memory and ephemeral-storage that pods cannot ask for." example:"{cpu: 200m, memory: 300Mi}"`
	EvictBelow          map[string]string `yaml:"evictBelow" live:"yes" doc:"Pods are evicted when memory.available, nodefs.available, nodefs.inodesFree or pid.available is below this: an amount, a percentage, or 0 for never." example:"{memory.available: 200Mi, nodefs.available: 10%}"`
	IgnoreStorageLimits bool              `yaml:"ignoreStorageLimits" live:"yes" doc:"Let pods write past their storage limits." default:"false"`
	AllowedSysctls      podlife.Sysctls   `yaml:"allowedSysctls" live:"yes" doc:"Sysctls that pods may set, besides the safe ones." example:"[net.core.somaxconn]"`

	ContainerMaxProcesses int    `yaml:"containerMaxProcesses" live:"yes" doc:"The most processes and threads in each new container. The default is 15% of what the machine allows." example:"4096"`
	ContainerLogMaxSize   string `yaml:"containerLogMaxSize" live:"yes" doc:"The size at which a container's log is rotated." default:"10Mi"`
	ContainerLogMaxFiles  int    `yaml:"containerLogMaxFiles" live:"yes" doc:"How many files of each container's log are kept." default:"5"`

	ImageGCHighThresholdPercent int                 `yaml:"imageGCHighThresholdPercent" live:"yes" doc:"Unused images are removed once the disk is this full. The default is to wait for evictBelow." example:"85"`
	ImageGCLowThresholdPercent  int                 `yaml:"imageGCLowThresholdPercent" live:"yes" doc:"Their removal stops once the disk is only this full. The default is to remove them all." example:"80"`
	Registries                  map[string]Registry `yaml:"registries" live:"yes" doc:"By host, the mirrors to ask first and a caFile to trust." example:"{docker.io: {mirrors: ['cache.example:5000']}}"`
	ImageArchives               string              `yaml:"imageArchives" path:"folder" doc:"A folder of image archives to load at start." example:"/opt/images"`

	ResolvConf string `yaml:"resolvConf" path:"file" doc:"The file that names the DNS servers for what is outside the cluster. The default is the host's." example:"/etc/wherry/resolv.conf"`
	KubeletDir string `yaml:"kubeletDir" path:"output" doc:"Where CSI drivers register and mount." default:"/var/lib/kubelet"`
}

const (
	// BuiltInRuntime is the name of the runtime that is part of wherry.
	BuiltInRuntime = "built-in"
	// ExternalCloud and NoCloud are the values of CloudProvider.
	ExternalCloud, NoCloud = "external", "none"
	// mostPods fit in the addresses of one /24.
	mostPods = 250
)

type Registry struct {
	// Mirrors are HOST[:PORT][/PATH], and are asked first, in order.
	Mirrors []string `yaml:"mirrors"`
	// CAFile has authorities to trust besides the system's.
	CAFile string `yaml:"caFile"`
}

// Pressure is the policy that Reserved and EvictBelow stand for.
func (n Node) Pressure() (pressure.Policy, error) {
	policy, err := pressure.ParsePolicy(n.Reserved, n.EvictBelow)
	if err != nil {
		return policy, fmt.Errorf("node.%w", err)
	}
	return policy, nil
}

// LogSize is ContainerLogMaxSize in bytes, and 0 if that is no amount.
func (n Node) LogSize() int64 {
	size, _ := check.ParseQuantity(n.ContainerLogMaxSize)
	return size.Value()
}

// Check returns every mistake in the settings.
func (n Node) Check() error {
	_, badPressure := n.Pressure()
	_, badTaints := ParseTaints("node.taints", n.Taints)
	problems := []error{n.checkIdentity(), CheckLabels("node.labels", n.Labels), badTaints, n.checkLimits(), badPressure, n.checkRegistries()}
	if err := n.AllowedSysctls.Check(); err != nil {
		problems = append(problems, fmt.Errorf("node.allowedSysctls: %w", err))
	}
	return errors.Join(problems...)
}

// CheckCloudProvider takes the name of the key or flag that gave the value.
func CheckCloudProvider(given, value string) error {
	if value != "" && value != ExternalCloud && value != NoCloud {
		return fmt.Errorf("%s is %q, and must be %s or %s: no cloud's code is built in, so run its cloud controller in the cluster", given, value, ExternalCloud, NoCloud)
	}
	return nil
}

func (n Node) checkIdentity() error {
	problems := []error{CheckCloudProvider("node.cloudProvider", n.CloudProvider)}
	if n.Name != "" {
		problems = append(problems, CheckNodeName("node.name", n.Name))
	}
	if address, _ := netip.ParseAddr(n.Address); n.Address != "" && (!address.Is4() || !address.IsGlobalUnicast()) {
		problems = append(problems, fmt.Errorf("node.address %q is not an IPv4 address that others can reach, such as 192.0.2.10", n.Address))
	}
	if n.Runtime != "" && n.Runtime != BuiltInRuntime && !path.IsAbs(strings.TrimPrefix(n.Runtime, "unix://")) {
		problems = append(problems, fmt.Errorf("node.runtime %q is neither %s nor the full path of a socket, such as /run/containerd/containerd.sock", n.Runtime, BuiltInRuntime))
	}
	return errors.Join(problems...)
}

func (n Node) checkLimits() error {
	const smallestLog = 1 << 10
	// The runtime needs some threads to start a container, and Linux counts no higher.
	const fewestProcesses, mostProcesses = 32, 1 << 22
	var problems []error
	if n.LeaseSeconds != 0 && (n.LeaseSeconds < nodelife.ShortestLeaseSeconds || n.LeaseSeconds > nodelife.LongestLeaseSeconds) {
		problems = append(problems, fmt.Errorf("node.leaseSeconds is %d, and must be from %d to %d", n.LeaseSeconds, nodelife.ShortestLeaseSeconds, nodelife.LongestLeaseSeconds))
	}
	if n.MaxPods < 0 || n.MaxPods > mostPods {
		problems = append(problems, fmt.Errorf("node.maxPods is %d, and must be from 1 to %d, which fit in a node's addresses", n.MaxPods, mostPods))
	}
	if most := n.ContainerMaxProcesses; most != 0 && (most < fewestProcesses || most > mostProcesses) {
		problems = append(problems, fmt.Errorf("node.containerMaxProcesses is %d, and must be from %d to %d", most, fewestProcesses, mostProcesses))
	}
	if n.ContainerLogMaxSize != "" && n.LogSize() < smallestLog {
		problems = append(problems, fmt.Errorf("node.containerLogMaxSize is %q: write an amount of at least 1Ki, such as 10Mi", n.ContainerLogMaxSize))
	}
	if n.ContainerLogMaxFiles != 0 && n.ContainerLogMaxFiles < 2 {
		problems = append(problems, fmt.Errorf("node.containerLogMaxFiles is %d, and must be at least 2", n.ContainerLogMaxFiles))
	}
	switch high, low := n.ImageGCHighThresholdPercent, n.ImageGCLowThresholdPercent; {
	case high < 0 || high > 100:
		problems = append(problems, fmt.Errorf("node.imageGCHighThresholdPercent is %d, and must be from 1 to 100", high))
	case low < 0 || low > 0 && low >= high:
		problems = append(problems, fmt.Errorf("node.imageGCLowThresholdPercent is %d, and must be from 0 to less than node.imageGCHighThresholdPercent", low))
	}
	return errors.Join(problems...)
}

func (n Node) checkRegistries() error {
	// Without a dot or a port, the first part of an image's name is a folder on Docker Hub.
	const host = `^((localhost|[a-z0-9-]+(\.[a-z0-9-]+)+)(:[0-9]+)?|([a-z0-9-]+|\[[0-9a-f:]+\]):[0-9]+)`
	for _, name := range slices.Sorted(maps.Keys(n.Registries)) {
		if !regexp.MustCompile(host + `$`).MatchString(name) {
			return fmt.Errorf("node.registries has a key that is no host: write it as the names of images do, such as docker.io or registry.example:5000%s", unlessSecret(name))
		}
		for _, mirror := range n.Registries[name].Mirrors {
			if !regexp.MustCompile(host + `(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$`).MatchString(mirror) {
				return fmt.Errorf("node.registries has a bad mirror of %s: write HOST[:PORT][/PATH], with no https:// or password%s", name, unlessSecret(mirror))
			}
		}
	}
	return nil
}

// unlessSecret quotes an address that has no password in it.
func unlessSecret(address string) string {
	if slices.Contains([]byte(address), '@') {
		return ""
	}
	return fmt.Sprintf(", not %q", address)
}
