package standin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/client-go/util/cert"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/streams"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
)

// ControllersVariable turns controllers on for a suite that is not to be changed.
const ControllersVariable = "WHERRY_ENVTEST_CONTROLLERS"

type apiFlags struct {
	address, certDir, certFile, keyFile, clientCAFile, tokenFile string
	port                                                         uint16
	etcd, serviceRanges, modes, pluginsOff, controllers          []string
	settings                                                     config.APIServer
}

func (f *apiFlags) flagSet() *pflag.FlagSet {
	flags := pflag.NewFlagSet(APIServer, pflag.ContinueOnError)
	flags.StringVar(&f.address, "bind-address", "127.0.0.1", "the `address` to listen on")
	flags.Uint16Var(&f.port, "secure-port", 6443, "the `port` to listen on")
	flags.StringVar(&f.certDir, "cert-dir", "", "the `folder` that holds apiserver.crt and apiserver.key")
	flags.StringVar(&f.certFile, "tls-cert-file", "", "a `file` in place of apiserver.crt")
	flags.StringVar(&f.keyFile, "tls-private-key-file", "", "a `file` in place of apiserver.key")
	flags.StringVar(&f.clientCAFile, "client-ca-file", "", "a `file` of authorities that vouch for users")
	flags.StringVar(&f.tokenFile, "token-auth-file", "", "a CSV `file` of tokens and their users")
	flags.StringSliceVar(&f.etcd, "etcd-servers", nil, "the `URL` of the stand-in for etcd")
	flags.StringSliceVar(&f.serviceRanges, "service-cluster-ip-range", []string{"10.0.0.0/24"}, "the `ranges` of cluster IPs, of which the IPv4 one is used")
	flags.StringSliceVar(&f.modes, "authorization-mode", []string{"RBAC"}, "AlwaysAllow among these `modes` allows everything; otherwise RBAC and Node apply")
	flags.StringSliceVar(&f.pluginsOff, "disable-admission-plugins", nil, "these `plugins` cannot be chosen; ServiceAccount is on only with its controller")
	flags.StringVar(&f.settings.AuthenticationFile, "authentication-config", "", "an AuthenticationConfiguration `file`")
	flags.StringVar(&f.settings.TokenWebhookFile, "authentication-token-webhook-config-file", "", "a kubeconfig `file` for TokenReviews")
	flags.StringVar(&f.settings.AuthorizationWebhookFile, "authorization-webhook-config-file", "", "a kubeconfig `file` for SubjectAccessReviews")
	flags.StringVar(&f.settings.EncryptionFile, "encryption-provider-config", "", "an EncryptionConfiguration `file`")
	flags.StringVar(&f.settings.AuditPolicyFile, "audit-policy-file", "", "an audit Policy `file`")
	flags.StringVar(&f.settings.AuditLog, "audit-log-path", "", "the `file` for audit events")
	flags.StringSliceVar(&f.controllers, "controllers", strings.Fields(strings.ReplaceAll(os.Getenv(ControllersVariable), ",", " ")),
		"the `names` of the controllers to run, or all (default $"+ControllersVariable+")")
	return flags
}

// RunAPIServer serves until ctx ends.
func RunAPIServer(ctx context.Context, arguments []string, out io.Writer) (err error) {
	var f apiFlags
	if helped, err := parse(f.flagSet(), arguments, out); helped || err != nil {
		return err
	}
	wanted, err := f.cluster(out)
	if err != nil {
		return err
	}
	if len(f.etcd) == 0 {
		return errors.New("give --etcd-servers")
	}
	folder, err := askFolder(ctx, f.etcd[0])
	if err != nil {
		return err
	}
	if wanted.Store, err = store.Open(filepath.Join(folder, "store.db")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, wanted.Store.Close()) }()
	// It signs the tokens of service accounts, which so outlast a restart.
	if wanted.Authority, err = pki.OpenAuthority(filepath.Join(folder, "authority.pem")); err != nil {
		return err
	}
	address := net.JoinHostPort(cmp.Or(f.address, "127.0.0.1"), strconv.Itoa(int(f.port)))
	if wanted.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
		return err
	}
	running, err := cluster.Start(ctx, wanted)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-running.Done():
	}
	return running.Close()
}

func (f *apiFlags) cluster(out io.Writer) (c cluster.Config, err error) {
	if f.settings.AuditPolicyFile == "" || f.settings.AuditLog == "" {
		f.settings.AuditPolicyFile, f.settings.AuditLog = "", ""
	} else if f.settings.AuditLog == "-" {
		return c, errors.New("--audit-log-path must name a file")
	}
	c.Settings.APIServer, c.Settings.Controllers = f.settings, config.OnlyControllers(f.controllers...)
	if slices.Equal(f.controllers, []string{"all"}) {
		// Importing images would reach beyond the test.
		c.Settings.Controllers = config.Controllers{Disable: []string{streams.Imports().Name}}
	}
	for _, plugin := range f.pluginsOff {
		if plugin != "ServiceAccount" {
			note(out, "the admission plugin %q cannot be disabled", plugin)
		}
	}
	if c.ServiceCIDR, err = serviceRange(f.serviceRanges); err != nil {
		return c, err
	}
	serving, err := tls.LoadX509KeyPair(cmp.Or(f.certFile, filepath.Join(f.certDir, "apiserver.crt")), cmp.Or(f.keyFile, filepath.Join(f.certDir, "apiserver.key")))
	if err != nil {
		return c, fmt.Errorf("the serving certificate, from --cert-dir or --tls-cert-file: %w", err)
	}
	c.Serving = &serving
	c.Guests, err = f.guests()
	return c, err
}

func (f *apiFlags) guests() (guests apiserver.Guests, err error) {
	if slices.Contains(f.modes, "AlwaysAllow") {
		guests.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	}
	if f.clientCAFile != "" {
		if guests.Authorities, err = cert.CertsFromFile(f.clientCAFile); err != nil {
			return guests, fmt.Errorf("--client-ca-file: %w", err)
		}
	}
	if f.tokenFile != "" {
		tokens, err := tokenfile.NewCSV(f.tokenFile)
		if err != nil {
			return guests, fmt.Errorf("--token-auth-file: %w", err)
		}
		guests.Tokens = []authenticator.Token{tokens}
	}
	return guests, nil
}

// serviceRange takes the IPv4 half of a dual stack.
func serviceRange(ranges []string) (netip.Prefix, error) {
	ipv4 := slices.DeleteFunc(slices.Clone(ranges), func(text string) bool { return strings.Contains(text, ":") })
	return config.ServiceRange().Parse("--service-cluster-ip-range", cmp.Or(strings.Join(ipv4, ","), strings.Join(ranges, ",")))
}
