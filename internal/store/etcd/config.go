package etcd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/wherry-io/wherry/internal/config"
)

// DefaultPrefix is not Kubernetes' own, so that its objects are never taken for wherry's.
const DefaultPrefix = "/wherry"

// Config says where an etcd is, and where in it the cluster.
type Config struct {
	// URLs are the members' client addresses, with commas between.
	URLs                      string
	Prefix                    string
	CAFile, CertFile, KeyFile string
}

func (c Config) members() []string {
	members := strings.Split(c.URLs, ",")
	for i, member := range members {
		members[i] = strings.TrimSuffix(strings.TrimSpace(member), "/")
	}
	return members
}

func (c Config) root() string { return cmp.Or(c.Prefix, DefaultPrefix) }

func (c Config) secure() bool { return strings.HasPrefix(c.members()[0], "https://") }

func (c Config) String() string { return fmt.Sprintf("etcd at %s, under %s", c.URLs, c.root()) }

// Check refuses what cannot work, without trying it.
func (c Config) Check() error {
	if err := cmp.Or(config.CheckEtcdURLs("--etcd", c.members()), config.CheckEtcdPrefix("--etcd-prefix", c.root())); err != nil {
		return err
	}
	switch {
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("--etcd-certfile and --etcd-keyfile must be given together")
	case !c.secure() && c.CAFile+c.CertFile != "":
		return errors.New("certificates are given for etcd, but its URLs begin with http://, which would not use them: write https://")
	}
	return nil
}

// Exposed reports whether objects would cross a network in plain text.
func (c Config) Exposed() bool {
	for _, member := range c.members() {
		if u, err := url.Parse(member); err == nil && u.Scheme == "http" && u.Hostname() != "localhost" {
			if address, err := netip.ParseAddr(u.Hostname()); err != nil || !address.IsLoopback() {
				return true
			}
		}
	}
	return false
}

// tls is nil for plain HTTP. The client's certificate is read anew for each connection, so it can be renewed in place.
func (c Config) tls() (*tls.Config, error) {
	if !c.secure() {
		return nil, nil
	}
	if c.CertFile != "" {
		if _, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile); err != nil {
			return nil, fmt.Errorf("the client certificate for etcd, %s with the key %s: %w", c.CertFile, c.KeyFile, err)
		}
	}
	secure, err := transport.TLSInfo{TrustedCAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile}.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the authority for etcd, %s: %w", c.CAFile, err)
	}
	return secure, nil
}
