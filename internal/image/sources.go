package image

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wherry-io/wherry/internal/config"
)

// moved has the registries that were frozen, and whose images another now serves under the same paths.
var moved = map[string]string{"k8s.gcr.io": "registry.k8s.io"}

// registryRules is how one host is reached.
type registryRules struct {
	mirrors []string
	// authorities is PEM.
	authorities []byte
}

// UseRegistries sets the mirrors and authorities of later pulls. After an error, the earlier ones stay.
func (s *Store) UseRegistries(settings map[string]config.Registry) error {
	registries, err := readRegistries(settings)
	if err == nil {
		s.registries.Store(&registries)
	}
	return err
}

// CheckRegistries returns the error that UseRegistries would.
func CheckRegistries(settings map[string]config.Registry) error {
	_, err := readRegistries(settings)
	return err
}

func readRegistries(settings map[string]config.Registry) (map[string]registryRules, error) {
	registries := map[string]registryRules{}
	for _, host := range slices.Sorted(maps.Keys(settings)) {
		rules := registryRules{mirrors: settings[host].Mirrors}
		if file := settings[host].CAFile; file != "" {
			var err error
			if rules.authorities, err = config.ReadText(file); err != nil {
				return nil, fmt.Errorf("node.registries: the caFile of the registry %s: %w", host, err)
			}
			if !x509.NewCertPool().AppendCertsFromPEM(rules.authorities) {
				return nil, fmt.Errorf("node.registries: the caFile of the registry %s: %s holds no certificate in PEM form", host, file)
			}
		}
		registries[host] = rules
	}
	return registries, nil
}

func (s *Store) rulesOf(host string) registryRules {
	if registries := s.registries.Load(); registries != nil {
		return (*registries)[host]
	}
	return registryRules{}
}

func hostOf(name string) string {
	host, _, _ := strings.Cut(name, "/")
	return host
}

// sources lists the names under which to ask for an image, in order. Its own registry comes last.
func (s *Store) sources(normalized string) (names []string) {
	host, path, _ := strings.Cut(normalized, "/")
	places := slices.Clone(s.rulesOf(host).mirrors)
	if heir, isMoved := moved[host]; isMoved {
		host, places = heir, append(places, s.rulesOf(heir).mirrors...)
	}
	for _, place := range append(places, host) {
		names = append(names, place+"/"+path)
	}
	return names
}

// trusted returns nil where the system's authorities are all.
func (s *Store) trusted(host string) *x509.CertPool {
	extra := s.rulesOf(host).authorities
	if extra == nil {
		return nil
	}
	// A private registry may send its clients on to public storage.
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(extra)
	return pool
}
