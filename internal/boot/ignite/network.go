package ignite

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/vincent-petithory/dataurl"
)

// maxProfile is as much of a network profile as is searched.
const maxProfile = 64 << 10

// NetworkWarning is empty unless the config sets a static address, and Ignition needs the network before it applies
// anything: for the config itself if that is fetched, or for what the config names.
func (c Config) NetworkWarning(fetched bool) string {
	static, needed := c.staticNetworking(), "the config itself"
	if !fetched {
		needed = c.firstRemote()
	}
	if static == "" || needed == "" {
		return ""
	}
	warning := fmt.Sprintf("the static networking in %s cannot help to fetch %s: Ignition fetches before it applies any, so the first boot needs DHCP",
		brief(static), brief(needed))
	if fetched && c.firstRemote() == "" {
		warning += "; --inline and --iso need no network"
	}
	return warning
}

// staticNetworking names the first place that sets an address.
func (c Config) staticNetworking() string {
	// These are NetworkManager's keyfiles, ifcfg files, systemd-networkd's units and nmstate's YAML.
	folders := []string{"/etc/NetworkManager/system-connections/", "/etc/sysconfig/network-scripts/", "/etc/systemd/network/", "/etc/nmstate/"}
	address := regexp.MustCompile(`(?mi)^[\s-]*(method\s*=\s*manual|(address(es)?|ipaddr)\d*\s*=|ip:\s)`)
	for _, f := range c.parsed.Storage.Files {
		if slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(f.Path, folder) }) &&
			slices.ContainsFunc(append([]types.Resource{f.Contents}, f.Append...), func(r types.Resource) bool { return address.Match(contentOf(r)) }) {
			return f.Path
		}
	}
	staticArgument := regexp.MustCompile(`^ip=(\d+\.|\[)`)
	for _, argument := range c.parsed.KernelArguments.ShouldExist {
		if staticArgument.MatchString(string(argument)) {
			return "the kernel argument " + string(argument)
		}
	}
	return ""
}

// contentOf is as much of an embedded file as can be read.
func contentOf(r types.Resource) []byte {
	if r.Source == nil {
		return nil
	}
	decoded, err := dataurl.DecodeString(*r.Source)
	if err != nil {
		return nil
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(decoded.Data))
	if err != nil {
		return decoded.Data
	}
	content, _ := io.ReadAll(io.LimitReader(unpacked, maxProfile))
	return content
}

// firstRemote names the first server that the config fetches from, without the parts of a URL that may be secret.
func (c Config) firstRemote() string {
	head := c.parsed.Ignition
	all := slices.Concat(head.Config.Merge, []types.Resource{head.Config.Replace}, head.Security.TLS.CertificateAuthorities)
	for _, f := range c.parsed.Storage.Files {
		all = append(append(all, f.Contents), f.Append...)
	}
	for _, r := range all {
		if r.Source == nil || strings.HasPrefix(*r.Source, "data:") {
			continue
		}
		if source, err := url.Parse(*r.Source); err == nil && source.Scheme != "" {
			return "from " + source.Scheme + "://" + source.Host
		}
	}
	return ""
}
