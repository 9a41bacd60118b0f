package config

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Router is what serves Ingresses and Routes. Only a server reads it.
type Router struct {
	Domain    string `yaml:"domain" doc:"A Route with no host gets NAME-PROJECT in this domain." default:"apps.localhost"`
	Placement `yaml:",inline"`
}

func (r Router) check() error {
	if r.Domain != "" && len(validation.IsDNS1123Subdomain(r.Domain)) > 0 {
		return fmt.Errorf("router.domain is %q: write a name in lower case, such as apps.example.com", r.Domain)
	}
	return r.Check("router")
}
