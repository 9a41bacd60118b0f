package apiserver

import (
	"context"
	"fmt"
	"net/http"

	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// This file has what a server does only when it shares etcd with others.

// SharedAuthority returns the authority of the cluster in etcd, and makes the cluster first if there is none.
// own is the one that this server had before, if any. Of wanted, only the network counts.
func SharedAuthority(ctx context.Context, shared *etcd.Client, own *pki.Authority, wanted etcd.Identity, encryptionFile string) (*pki.Authority, error) {
	ctx, closeKeys := context.WithCancel(ctx)
	defer closeKeys()
	keys, err := encryption.Open(ctx, encryptionFile)
	if err != nil {
		return nil, err
	}
	if _, exists := shared.Identity(); !exists {
		if own != nil {
			return nil, fmt.Errorf("%s holds no cluster, though this server belongs to one: check the URLs and the prefix, or bring it back with \"wherry restore\"", shared)
		}
		if err := createShared(ctx, shared, keys, wanted); err != nil {
			return nil, err
		}
	}
	found, _ := shared.Identity()
	switch {
	case own != nil && own.Fingerprint() != found.Authority:
		return nil, fmt.Errorf("%s holds another cluster than the one that this data folder belongs to: use another --data-dir", shared)
	case found.PodCIDR != wanted.PodCIDR || found.ServiceCIDR != wanted.ServiceCIDR:
		return nil, fmt.Errorf("the cluster in %s has the pod range %s and the service range %s, and this server %s and %s", shared, found.PodCIDR, found.ServiceCIDR, wanted.PodCIDR, wanted.ServiceCIDR)
	case found.Domain != wanted.Domain:
		return nil, fmt.Errorf("the cluster in %s has another network.domain than this server: leave that setting out", shared)
	case own != nil:
		return own, nil
	}
	return fetchAuthority(ctx, shared, keys)
}

func createShared(ctx context.Context, shared *etcd.Client, keys *encryption.Keys, identity etcd.Identity) error {
	authority, err := pki.NewAuthority()
	if err != nil {
		return err
	}
	sealed, err := Seal(ctx, keys, authority)
	if err != nil {
		return err
	}
	identity.Authority = authority.Fingerprint()
	return shared.Create(ctx, identity, sealed)
}

// Seal gives an authority the form that it has in etcd.
func Seal(ctx context.Context, keys *encryption.Keys, authority *pki.Authority) ([]byte, error) {
	exported, err := authority.Export()
	if err != nil {
		return nil, err
	}
	return keys.Seal(ctx, exported)
}

func fetchAuthority(ctx context.Context, shared *etcd.Client, keys *encryption.Keys) (*pki.Authority, error) {
	sealed, err := shared.Authority(ctx)
	if err != nil {
		return nil, err
	}
	if sealed == nil {
		return nil, fmt.Errorf("the cluster in %s was restored with encrypted objects: first start the server whose data folder it was restored with", shared)
	}
	exported, _, err := keys.Unseal(ctx, sealed)
	if err != nil {
		return nil, err
	}
	authority, err := pki.ParseAuthority(exported)
	if err != nil {
		return nil, fmt.Errorf("the authority in %s: %w", shared, err)
	}
	if recorded, _ := shared.Identity(); authority.Fingerprint() != recorded.Authority {
		return nil, fmt.Errorf("the authority in %s is not that of its cluster", shared)
	}
	return authority, nil
}

// convertShared brings the objects in etcd, and the authority, under the first key. If any cannot be read, it changes nothing.
func (s *Server) convertShared(ctx context.Context) error {
	shared, keys := s.config.Etcd, s.operation.keys
	sealed, err := shared.Authority(ctx)
	stale := sealed == nil
	if err == nil && !stale {
		_, stale, err = keys.Unseal(ctx, sealed)
	}
	if err != nil {
		return err
	}
	contents, err := shared.Read(ctx)
	if err != nil {
		return err
	}
	if err := keys.Convert(ctx, contents, storedAt); err != nil || !stale {
		return err
	}
	if sealed, err = Seal(ctx, keys, s.config.Authority); err != nil {
		return err
	}
	return shared.SetAuthority(ctx, sealed)
}

// guardable lets admission make its decisions conditions of a request's write.
func guardable(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api.ServeHTTP(w, r.WithContext(etcd.Guardable(r.Context())))
	})
}
