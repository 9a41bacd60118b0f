package convert

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/wherry-io/wherry/internal/config"
)

// rule deals with a setting that has a value.
type rule func(*conversion, setting)

func lost(why string) rule { return func(c *conversion, s setting) { c.lose(s, why) } }

func needless(c *conversion, s setting) { c.Needless = append(c.Needless, s.note("")) }

// unless passes over the one value that means what wherry does anyway.
func unless(usual string, otherwise rule) rule {
	return func(c *conversion, s setting) {
		if s.text() == usual {
			needless(c, s)
		} else {
			otherwise(c, s)
		}
	}
}

func needlessIf(usual, whyNot string) rule { return unless(usual, lost(whyNot)) }

func to(key string) rule {
	return func(c *conversion, s setting) {
		if s.text() == "" {
			c.lose(s, "it should be a single value")
			return
		}
		c.set(s, key, text(s.text()))
	}
}

func whole(n int64) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: strconv.FormatInt(n, 10)}
}

func number(key string) rule {
	return func(c *conversion, s setting) {
		if n, err := strconv.ParseInt(s.text(), 10, 32); err != nil {
			c.lose(s, "it should be a whole number")
		} else {
			c.set(s, key, whole(n))
		}
	}
}

func duration(key string) rule {
	return func(c *conversion, s setting) {
		if length, err := time.ParseDuration(s.text()); err != nil {
			c.lose(s, "it should be a time, such as 8760h")
		} else {
			c.set(s, key, text(strings.Replace(length.String(), "h0m0s", "h", 1)))
		}
	}
}

func list(key string) rule {
	return func(c *conversion, s setting) {
		for _, item := range s.items() {
			c.add(item, key, item.text())
		}
	}
}

// firstIPv4 takes that half of a dual-stack address or range.
func firstIPv4(key string) rule {
	return func(c *conversion, s setting) {
		for _, item := range s.items() {
			if strings.Contains(item.text(), ":") {
				c.lose(item, "its IPv6 part is left out, since wherry has IPv4 alone")
			} else {
				to(key)(c, item)
			}
		}
	}
}

func advertised(c *conversion, s setting) {
	// kubeadm prints this where an address is to be filled in.
	const placeholder = "1.2.3.4"
	if address, _ := netip.ParseAddr(s.text()); s.text() == placeholder {
		c.lose(s, placeholder+" is kubeadm's placeholder")
	} else if !address.IsUnspecified() {
		c.add(s, "apiServer.certificateNames", s.text())
	}
	c.listen(s)
}

func apiPort(c *conversion, s setting) {
	c.port = cmp.Or(c.port, s.text())
	c.listen(s)
}

func apiHost(c *conversion, s setting) {
	c.host = s.text()
	c.listen(s)
}

func endpoint(c *conversion, s setting) {
	host, _, err := net.SplitHostPort(s.text())
	if err != nil {
		host = s.text()
	}
	c.add(s, "apiServer.certificateNames", host)
	c.listen(s)
}

// listen opens the API to other machines, as kubeadm does.
func (c *conversion) listen(s setting) {
	c.values["apiServer.listen"], c.origins["apiServer.listen"] = text(net.JoinHostPort(cmp.Or(c.host, "0.0.0.0"), cmp.Or(c.port, "6443"))), s
}

func auditLog(c *conversion, s setting) {
	if s.text() == "-" {
		c.lose(s, "audit events go only to a file")
		return
	}
	to("apiServer.auditLog")(c, s)
}

func runtime(c *conversion, s setting) {
	switch socket := strings.TrimPrefix(s.text(), "unix://"); {
	case !strings.Contains(socket, "containerd"):
		c.lose(s, "the runtimes are the built-in one and containerd")
	case slices.Contains([]string{"/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock"}, socket):
		c.remark(s, "this is the default, and so is left to wherry's, the built-in runtime; to keep containerd, set node.runtime to "+socket)
	default:
		c.set(s, "node.runtime", text(socket))
	}
}

func storageIsolation(c *conversion, s setting) {
	if s.text() != "false" {
		needless(c, s)
		return
	}
	c.set(s, "node.ignoreStorageLimits", &yaml.Node{Kind: yaml.ScalarNode, Value: "true"})
}

func taints(c *conversion, s setting) {
	for _, item := range s.items() {
		taint := cmp.Or(item.text(), strings.TrimSuffix(item.field("key").text()+"="+item.field("value").text(), "=")+":"+item.field("effect").text())
		if _, err := config.ParseTaints("node.taints", []string{taint}); err != nil {
			c.lose(item, err.Error())
		} else {
			c.add(item, "node.taints", taint)
		}
	}
}

// fits refuses one entry of a map, which would otherwise take the others with it.
func (c *conversion) fits(s setting, alone config.Node) bool {
	err := alone.Check()
	if err != nil {
		c.lose(s, err.Error())
	}
	return err == nil
}

func labels(c *conversion, s setting) {
	for _, label := range s.pairs("=") {
		if c.fits(label, config.Node{Labels: map[string]string{label.name: label.text()}}) {
			c.entry(label, "node.labels", label.name).Value = label.text()
		}
	}
}

// reserved adds up what is kept for the system and for Kubernetes.
func reserved(c *conversion, s setting) {
	for _, amount := range s.pairs("=") {
		if !c.fits(amount, config.Node{Reserved: map[string]string{amount.name: amount.text()}}) {
			continue
		}
		entry := c.entry(amount, "node.reserved", amount.name)
		sum, _ := resource.ParseQuantity(amount.text())   // it fits
		earlier, _ := resource.ParseQuantity(entry.Value) // none is zero
		sum.Add(earlier)
		entry.Value = sum.String()
	}
}

func evictions(c *conversion, s setting) {
	for _, threshold := range s.pairs("<") {
		// For the kubelet, both ends of the scale turn a threshold off.
		value := cmp.Or(map[string]string{"100%": "0"}[threshold.text()], threshold.text())
		if strings.HasPrefix(threshold.name, "imagefs.") || strings.HasPrefix(threshold.name, "containerfs.") {
			c.lose(threshold, "images and containers count towards nodefs")
		} else if c.fits(threshold, config.Node{EvictBelow: map[string]string{threshold.name: value}}) {
			entry := c.entry(threshold, "node.evictBelow", threshold.name)
			entry.Value = cmp.Or(entry.Value, value)
		}
	}
}

// complete adds what the kubelet would have assumed, and tells of what is easily overlooked.
func (c *conversion) complete() {
	const high, low, usualHigh, usualLow = "node.imageGCHighThresholdPercent", "node.imageGCLowThresholdPercent", 85, 80
	if c.values[low] != nil && c.values[high] == nil {
		c.set(c.origins[low], high, whole(usualHigh))
	}
	if c.values[high] != nil && c.values[low] == nil {
		if percent, _ := strconv.Atoi(c.values[high].Value); percent > usualLow {
			c.set(c.origins[high], low, whole(usualLow))
		}
	}
	if c.values["apiServer.listen"] != nil && c.host == "" {
		c.remark(c.origins["apiServer.listen"], "apiServer.listen opens the API to other machines, as kubeadm does")
	}
	if c.values["etcd.urls"] != nil {
		c.remark(c.origins["etcd.urls"], "wherry starts a new cluster in this etcd, under keys of its own, and does not read the old one's")
	}
	for _, key := range config.Keys() {
		if key.Path == "file" && c.values[key.Name] != nil && strings.Contains(c.origins[key.Name].path, ".extraArgs.") {
			c.remark(c.origins[key.Name], "this was a path in a container: see that "+key.Name+" names the file on the host")
		}
	}
}
