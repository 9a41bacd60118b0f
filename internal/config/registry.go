package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// ImageRegistry is the cluster's own. Only a server reads it.
type ImageRegistry struct {
	Enabled          bool     `yaml:"enabled" doc:"Run a registry whose repositories are the ImageStreams." default:"false"`
	Listen           string   `yaml:"listen" doc:"Where its node takes pushes from outside the cluster. 0.0.0.0 opens it to other machines." default:"127.0.0.1:5000"`
	CertificateNames []string `yaml:"certificateNames" doc:"Further names and addresses at which clients reach it. ImageStreams show the first." example:"[registry.example.com]"`
	Placement        `yaml:",inline"`
}

// Address is Listen, or its default.
func (r ImageRegistry) Address() netip.AddrPort {
	address, _ := netip.ParseAddrPort(cmp.Or(r.Listen, "127.0.0.1:5000")) // check has read it
	return address
}

func (r ImageRegistry) check() error {
	problems := []error{r.Check("registry")}
	if r.Address().Port() == 0 {
		problems = append(problems, fmt.Errorf("registry.listen %q is not an IP address and a port, such as 0.0.0.0:5000", r.Listen))
	}
	for _, name := range r.CertificateNames {
		problems = append(problems, CheckCertificateName("registry.certificateNames", name))
	}
	if len(r.CertificateNames) > 0 && strings.HasPrefix(r.CertificateNames[0], "*") {
		problems = append(problems, errors.New("registry.certificateNames starts with a wildcard: put first the name that clients push to"))
	}
	return errors.Join(problems...)
}
