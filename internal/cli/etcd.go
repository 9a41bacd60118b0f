//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// etcdFlags are what up and restore are told of an etcd.
type etcdFlags datadir.Etcd

func (f *etcdFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.URLs, "etcd", "", "keep the cluster in the etcd at these `URLs`, with commas between, where several servers can share it; kept for later starts, as all --etcd flags are")
	flags.StringVar(&f.Prefix, "etcd-prefix", "", "the `prefix` of the cluster's keys in etcd (default "+etcd.DefaultPrefix+")")
	flags.StringVar(&f.CAFile, "etcd-cafile", "", "a `file` with the authority of etcd's certificates")
	flags.StringVar(&f.CertFile, "etcd-certfile", "", "a `file` with a client certificate for etcd")
	flags.StringVar(&f.KeyFile, "etcd-keyfile", "", "a `file` with the key of that certificate")
}

// settle takes each setting from its flag, or else the file, or else the folder. The result is zero for the embedded store.
func (f etcdFlags) settle(given func(flag string) bool, file config.Etcd, kept datadir.Etcd) (settled datadir.Etcd, err error) {
	if given("etcd") && f.URLs == "" {
		return settled, errors.New("--etcd is empty")
	}
	urls := cmp.Or(f.URLs, strings.Join(file.URLs, ","), kept.URLs)
	if strings.HasPrefix(urls, "http://") {
		kept.CAFile, kept.CertFile, kept.KeyFile = "", "", ""
	}
	settled = datadir.Etcd{
		URLs: urls, Prefix: cmp.Or(f.Prefix, file.Prefix, kept.Prefix), CAFile: cmp.Or(f.CAFile, file.CAFile, kept.CAFile),
		CertFile: cmp.Or(f.CertFile, file.CertFile, kept.CertFile), KeyFile: cmp.Or(f.KeyFile, file.KeyFile, kept.KeyFile),
	}
	if settled == (datadir.Etcd{}) {
		return settled, nil
	}
	if urls == "" {
		return settled, errors.New("there are settings for etcd, but not its URLs: give them with --etcd")
	}
	for _, path := range []*string{&settled.CAFile, &settled.CertFile, &settled.KeyFile} {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return settled, err
			}
		}
	}
	return settled, etcd.Config(settled).Check()
}

func openEtcd(ctx context.Context, where datadir.Etcd) (*etcd.Client, error) {
	if etcd.Config(where).Exposed() {
		fmt.Fprintln(os.Stderr, "wherry: warning: etcd is reached over plain http, so anyone on its network can read the cluster's Secrets and keys, and change them: use https")
	}
	defer showWhileSlow("Waiting for etcd")()
	return openQuietly(ctx, etcd.Config(where))
}

// openQuietly keeps gRPC's note of each failed try from the terminal. A server opens its log afterwards.
func openQuietly(ctx context.Context, where etcd.Config) (*etcd.Client, error) {
	klog.LogToStderr(false)
	klog.SetOutput(io.Discard)
	return etcd.Open(ctx, where)
}

// holdsEmbedded reports whether a folder has objects of its own.
func holdsEmbedded(dir datadir.Dir) bool {
	_, err := os.Lstat(dir.Store())
	return !errors.Is(err, fs.ErrNotExist)
}

// settleEtcd opens the etcd that the cluster is to be in, if any. A new server takes over the network of the cluster that is there.
func (s *session) settleEtcd(ctx context.Context, kept datadir.Settings) (_ datadir.Settings, err error) {
	if kept.Restoring {
		return kept, errCutShort(s.dir)
	}
	was := kept.Etcd
	if kept.Etcd, err = s.options.etcd.settle(s.options.given, s.configured.Etcd, was); err != nil || kept.Etcd.URLs == "" {
		return kept, err
	}
	if was.URLs == "" && holdsEmbedded(s.dir) {
		return kept, fmt.Errorf("the cluster in %s is in the embedded store: move it to etcd with %q and then %q, or use another --data-dir",
			s.dir, suggest(s.dir, "backup FILE"), suggest(s.dir, "restore FILE --overwrite --etcd URL,..."))
	}
	if s.etcd, err = openEtcd(ctx, kept.Etcd); err != nil {
		return kept, err
	}
	if found, exists := s.etcd.Identity(); exists && !kept.PodCIDR.IsValid() {
		kept.PodCIDR, kept.ServiceCIDR, kept.Domain = found.PodCIDR, found.ServiceCIDR, found.Domain
	}
	return kept, nil
}

func (s *session) closeEtcd() {
	if s.etcd != nil {
		s.etcd.Close()
	}
}

// sharedAuthority returns the authority in etcd, unless the folder has it already. It writes nothing to the folder.
func (s *session) sharedAuthority(ctx context.Context) (fetched *pki.Authority, _ error) {
	if s.etcd == nil {
		return nil, nil
	}
	own, err := pki.ReadAuthority(s.dir.Authority())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	network := etcd.Identity{PodCIDR: s.settings.PodCIDR, ServiceCIDR: s.settings.ServiceCIDR, Domain: s.settings.Domain}
	shared, err := apiserver.SharedAuthority(ctx, s.etcd, own, network, s.configured.APIServer.EncryptionFile)
	if shared == own {
		return nil, err
	}
	return shared, err
}

// serverID is the same after a restart, and differs between copies of a machine: only one process in one boot has a folder's lock.
func serverID(dir datadir.Dir) string {
	// What cannot be read only makes it less distinct.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	sum := sha256.Sum256(fmt.Appendln(boot, network, dir))
	return fmt.Sprintf("%s_%x", hostNodeName(), sum[:4])
}
