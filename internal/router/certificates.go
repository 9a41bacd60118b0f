package router

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"

	routev1 "github.com/openshift/api/route/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/source/live"
	"github.com/wherry-io/wherry/internal/view"
)

// certificates watches the Secrets that Ingresses and Routes name, and no others.
type certificates struct {
	source   *live.Source
	releases map[view.Key]func()
	// parsed holds a keyPair for each Secret's key.
	parsed sync.Map
	// written holds the pairs of Routes, by their text.
	written *lru.Cache
}

type keyPair struct {
	from *corev1.Secret
	// pair is nil for a Secret that holds none.
	pair *tls.Certificate
}

func newCertificates(source *live.Source) *certificates {
	return &certificates{source: source, releases: map[view.Key]func(){}, written: lru.New(keptParsed)}
}

// follow returns once the view can tell of each of these Secrets, and lets the others go.
func (c *certificates) follow(ctx context.Context, secrets []view.Key) {
	for key, release := range c.releases {
		if !slices.Contains(secrets, key) {
			release()
			delete(c.releases, key)
			c.parsed.Delete(key)
		}
	}
	for _, key := range secrets {
		if c.releases[key] == nil {
			c.releases[key] = c.source.FollowOne(core.Secret.Resource(), key.Namespace, key.Name)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, retry)
	defer cancel()
	for _, key := range secrets {
		_ = c.source.AwaitKnown(ctx, key) // one that stays unknown is not blamed, and is served once it is seen
	}
}

func (c *certificates) forHello(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	secrets := routes.Certificates(c.source, hello.ServerName)
	for _, route := range routes.Holding(c.source, hello.ServerName) {
		// No other namespace gets to speak for a Route's host.
		secrets = slices.DeleteFunc(secrets, func(key view.Key) bool { return key.Namespace != route.Namespace })
		if name := openshift.RouteSecret(route); name != "" {
			secrets = slices.Insert(secrets, 0, core.Secret.Key(route.Namespace, name))
		} else if pair := c.writtenIn(route); pair != nil {
			return pair, nil
		}
	}
	for _, key := range secrets {
		secret, presence := core.Secret.Get(c.source, key.Namespace, key.Name)
		if presence != view.Found {
			continue
		}
		stored, _ := c.parsed.Load(key)
		known, _ := stored.(keyPair)
		if known.from != secret {
			known.from = secret
			known.pair, _ = routes.KeyPair(secret) // the Ingress gets an event
			c.parsed.Store(key, known)
		}
		if known.pair != nil {
			return known.pair, nil
		}
	}
	return standIn()
}

func (c *certificates) writtenIn(route *routev1.Route) *tls.Certificate {
	given := route.Spec.TLS
	if given == nil || given.Certificate == "" {
		return nil
	}
	text := [...]string{given.Certificate, given.Key, given.CACertificate}
	if pair, known := c.written.Get(text); known {
		return pair.(*tls.Certificate)
	}
	pair, _ := openshift.RouteKeyPair(given) // the API takes no Route with a bad one
	c.written.Add(text, pair)
	return pair
}

// standIn comes from an authority of its own, which nobody trusts.
var standIn = sync.OnceValues(func() (*tls.Certificate, error) {
	authority, err := pki.NewAuthority()
	if err != nil {
		return nil, err
	}
	pair, err := authority.Server("wherry ingress without a certificate", "ingress.invalid")
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	return &certificate, err
})
