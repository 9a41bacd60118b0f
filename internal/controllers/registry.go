package controllers

import (
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/pki"
)

// Registry returns nil unless the cluster is to have an image registry.
func Registry(settings config.ImageRegistry, authority *pki.Authority) (*system.Registry, error) {
	if !settings.Enabled {
		return nil, nil
	}
	// With the cluster's own authority, the registry's node could pass for an API server on 127.0.0.1.
	own, err := authority.Derive("wherry-registry-ca")
	if err != nil {
		return nil, err
	}
	own = own.WithLifetime(authority.Lifetime())
	return &system.Registry{
		Placement: settings.Rule(), Listen: settings.Address(), Names: settings.CertificateNames,
		Authority: string(own.PEM()), Lifetime: own.Lifetime(),
		Issue: func(hosts []string) (certificate, key []byte, err error) {
			pair, err := own.Server("image-registry", hosts...)
			return pair.Cert, pair.Key, err
		},
	}, nil
}
