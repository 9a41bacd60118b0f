// Package hosts reaches image registries: their mirrors, their authorities, and what their refusals mean.
package hosts

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/wherry-io/wherry/internal/config"
)

// moved has the registries that were frozen, and whose images another now serves under the same paths.
var moved = map[string]string{"k8s.gcr.io": "registry.k8s.io"}

// Host is how one registry is reached.
type Host struct {
	Mirrors []string
	// Trusted is nil where the system's authorities are all.
	Trusted func() *x509.CertPool
	// Address, if set, is dialled in place of the name, with no proxy.
	Address func() (string, error)
}

// Table is by HOST[:PORT]. A host that it lacks has no mirrors, and a public certificate.
type Table map[string]Host

// Read makes a table of the configuration's node.registries.
func Read(settings map[string]config.Registry) (Table, error) {
	table := Table{}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		host := Host{Mirrors: settings[name].Mirrors}
		if file := settings[name].CAFile; file != "" {
			authorities, err := config.ReadText(file)
			if err != nil {
				return nil, fmt.Errorf("node.registries: the caFile of the registry %s: %w", name, err)
			}
			if !x509.NewCertPool().AppendCertsFromPEM(authorities) {
				return nil, fmt.Errorf("node.registries: the caFile of the registry %s: %s holds no certificate in PEM form", name, file)
			}
			host.Trusted = func() *x509.CertPool { return systemAnd(authorities) }
		}
		table[name] = host
	}
	return table, nil
}

// systemAnd keeps the system's authorities, since a private registry may send its clients on to public storage.
func systemAnd(authorities []byte) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(authorities)
	return pool
}

func hostOf(name string) string {
	host, _, _ := strings.Cut(name, "/")
	return host
}

// sources lists the names under which to ask for an image, in order. Its own registry comes last.
func (t Table) sources(normalized string) (names []string) {
	host, path, _ := strings.Cut(normalized, "/")
	places := slices.Clone(t[host].Mirrors)
	if heir, isMoved := moved[host]; isMoved {
		host, places = heir, append(places, t[heir].Mirrors...)
	}
	for _, place := range append(places, host) {
		names = append(names, place+"/"+path)
	}
	return names
}

// Request is an image to ask for.
type Request struct {
	// Name is in full, as docker.io/library/busybox:latest.
	Name string
	// Credentials are tried in turn. With none, the request is anonymous.
	Credentials []authn.Authenticator
	// Insecure accepts any certificate, and plain HTTP.
	Insecure bool
	// Discreet keeps a plain error page out of the error: the host may be no registry, and its pages not for whoever named it.
	Discreet bool
	// Silence is how long a connection may say nothing.
	Silence time.Duration
	// Hopeless, if set, recognises a failure that no other source would cure.
	Hopeless func(error) bool
}

// Try calls attempt for each mirror of an image and then for its registry, until one succeeds.
func (t Table) Try(ctx context.Context, request Request, attempt func(*Session) error) error {
	var failures []error
	for _, source := range t.sources(request.Name) {
		err := t.tryAt(source, request, attempt)
		if err == nil {
			return nil
		}
		if source != request.Name {
			err = fmt.Errorf("from %s: %w", hostOf(source), err)
		}
		if failures = append(failures, err); ctx.Err() != nil || request.Hopeless != nil && request.Hopeless(err) {
			break
		}
	}
	// The last says what kind of failure it is.
	err := failures[len(failures)-1]
	for _, earlier := range failures[:len(failures)-1] {
		err = fmt.Errorf("%w; %s", err, earlier.Error())
	}
	return err
}

func (t Table) tryAt(source string, request Request, attempt func(*Session) error) (err error) {
	credentials, own := request.Credentials, hostOf(source) == hostOf(request.Name)
	if len(credentials) == 0 || !own {
		credentials = []authn.Authenticator{authn.Anonymous} // they are for one host, and no other may see them
	}
	insecure := request.Insecure && own
	connections := t[hostOf(source)].transport(request.Silence, insecure)
	defer connections.CloseIdleConnections()
	for _, auth := range credentials {
		var session *Session
		if session, err = open(source, auth, connections, insecure); err == nil {
			err = explain(attempt(session), auth, request.Discreet)
		}
		if !errors.Is(err, ErrDenied) {
			break
		}
	}
	return err
}
