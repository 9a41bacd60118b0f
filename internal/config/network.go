package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Network is what all machines of a cluster agree on.
type Network struct {
	PodCIDR     string `yaml:"podCIDR" doc:"Pod addresses: IPv4, from /8 to /24. Kept from the first start." default:"10.244.0.0/16"`
	ServiceCIDR string `yaml:"serviceCIDR" doc:"Service addresses: IPv4, from /12 to /28. Kept from the first start." default:"10.96.0.0/16"`
	Domain      string `yaml:"domain" doc:"The DNS domain of Services and pods. Kept from the first start." default:"cluster.local"`
}

// Range is a kind of address range.
type Range struct {
	Usual                netip.Prefix
	fewestBits, mostBits int
}

func PodRange() Range     { return Range{netip.MustParsePrefix("10.244.0.0/16"), 8, 24} }
func ServiceRange() Range { return Range{netip.MustParsePrefix("10.96.0.0/16"), 12, 28} }

// Parse reads the range that a flag or a key gives.
func (r Range) Parse(name, given string) (netip.Prefix, error) {
	asked, err := netip.ParsePrefix(given)
	switch {
	case err != nil || !asked.Addr().Is4() || !asked.Addr().IsGlobalUnicast():
		return asked, fmt.Errorf("%s %q is not an IPv4 range such as %s", name, given, r.Usual)
	case asked.Bits() < r.fewestBits || asked.Bits() > r.mostBits:
		return asked, fmt.Errorf("%s %s must be between /%d and /%d in size", name, asked, r.fewestBits, r.mostBits)
	case asked != asked.Masked():
		return asked, fmt.Errorf("%s %s does not name the start of a range: did you mean %s?", name, asked, asked.Masked())
	}
	return asked, nil
}

func (n Network) check() error {
	pods, badPods := PodRange().Parse("network.podCIDR", cmp.Or(n.PodCIDR, PodRange().Usual.String()))
	services, badServices := ServiceRange().Parse("network.serviceCIDR", cmp.Or(n.ServiceCIDR, ServiceRange().Usual.String()))
	problems := []error{badPods, badServices}
	// A range that the file leaves out may be given by a flag, or be kept from the first start.
	if n.PodCIDR != "" && n.ServiceCIDR != "" && badPods == nil && badServices == nil && pods.Overlaps(services) {
		problems = append(problems, fmt.Errorf("network.podCIDR %s overlaps network.serviceCIDR %s: move one", pods, services))
	}
	if n.Domain != "" {
		problems = append(problems, CheckDomain("network.domain", n.Domain))
	}
	return errors.Join(problems...)
}

// CheckDomain checks the cluster domain that a flag or a key gives.
func CheckDomain(name, given string) error {
	// The longest pod name that DNS is asked for has three labels and "svc" before it.
	const longest = 253 - 3*64 - len("svc.")
	if len(given) > longest || len(validation.IsDNS1123Subdomain(given)) > 0 {
		return fmt.Errorf("%s %q is not a domain such as cluster.local: in lower case, with no dot at its end, and of at most %d characters", name, given, longest)
	}
	return nil
}

// CheckListen checks the address that a flag or a key gives.
func CheckListen(name, given string) error {
	_, port, err := net.SplitHostPort(given)
	if err == nil {
		_, err = strconv.ParseUint(cmp.Or(port, "0"), 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%s %q is not an address and a port, such as 127.0.0.1:6443", name, given)
	}
	return nil
}

// CheckCertificateName checks a name for the API's certificate that a flag or a key gives.
func CheckCertificateName(name, given string) error {
	if net.ParseIP(given) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(given, "*.")))) > 0 {
		return fmt.Errorf("%s has %q, which is neither a DNS name nor an address: leave out https:// and the port", name, given)
	}
	return nil
}
