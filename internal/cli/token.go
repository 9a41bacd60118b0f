//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/mesh"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/network"
	"github.com/wherry-io/wherry/internal/printable"
	"github.com/wherry-io/wherry/internal/view"
)

const (
	tokenCallLimit = 30 * time.Second
	longestTTL     = 365 * 24 * time.Hour
	// expiredKept is how long a late machine is still told that its token has expired.
	expiredKept        = 7 * 24 * time.Hour
	longestDescription = 200
)

type tokenOptions struct {
	ttl                 time.Duration
	server, description string
	marks               markFlags
}

func tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "token",
		Short: "Create, list and revoke the tokens that let machines join",
		Args:  noArguments,
		RunE:  showHelp,
	}
	var options tokenOptions
	create := &cobra.Command{
		Use:   "create",
		Short: "Print the command that makes another machine a node",
		Long: `Print the command that makes another machine a node of this cluster.

Any number of machines can use it until it expires. Keep it as secret as a password.`,
		Example: "  sudo wherry token create\n  sudo wherry token create --ttl 10m --role worker",
		Args:    noArguments,
		RunE:    onTokens(func(ctx context.Context, t tokens, _ []string) error { return t.create(ctx, options) }),
	}
	create.Flags().DurationVar(&options.ttl, "ttl", 24*time.Hour, "how long machines can join with it")
	create.Flags().StringVar(&options.server, "server", "", "the `host:port` at which they reach the API, if not this server's own address")
	create.Flags().StringVar(&options.description, "description", "", "a `note` for \"wherry token list\"")
	options.marks.add(create.Flags(), "each node that joins with it")
	command.AddCommand(create, &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the tokens, without their secrets",
		Args:    noArguments,
		RunE:    onTokens(func(ctx context.Context, t tokens, _ []string) error { return t.list(ctx) }),
	}, &cobra.Command{
		Use:               "revoke ID...",
		Short:             "Let no more machines join with a token",
		Long:              "Let no more machines join with a token. Those that have joined stay: \"kubectl delete node\" removes one.",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              onTokens(func(ctx context.Context, t tokens, ids []string) error { return t.revoke(ctx, ids) }),
	})
	return command
}

// tokens are those of the server that runs in a data folder.
type tokens struct {
	dir      datadir.Dir
	settings datadir.Settings
	admin    *rest.Config
	api      *client.Client
	pin      string
}

func onTokens(do func(context.Context, tokens, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, arguments []string) error {
		dir, err := dataDir(command)
		if err != nil {
			return err
		}
		t, err := openTokens(dir)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(command.Context(), tokenCallLimit)
		defer cancel()
		return do(ctx, t, arguments)
	}
}

func openTokens(dir datadir.Dir) (t tokens, err error) {
	t.dir = dir
	if t.settings, err = existingCluster(dir); err != nil {
		return t, err
	}
	if t.settings.Joined {
		return t, errors.New("this machine is a node that has joined, and only a server keeps tokens: run this there")
	}
	if _, running, err := dir.Holder(); err == nil && !running {
		return t, errNotRunning(dir)
	}
	if t.admin, err = clientcmd.BuildConfigFromFlags("", dir.Kubeconfig()); err != nil {
		return t, err
	}
	authorities, err := certutil.ParseCertsPEM(t.admin.CAData)
	if err != nil {
		return t, fmt.Errorf("the certificate authority in %s cannot be read: %w", dir.Kubeconfig(), err)
	}
	t.pin = enrol.Pin(authorities[0])
	t.api, err = client.New(t.admin)
	return t, err
}

func listed[T view.Object](ctx context.Context, api *client.Client, k *kind.Of[T], query client.Query) (all []T, _ error) {
	objects, err := api.List(ctx, k.Resource(), query)
	for _, obj := range objects {
		all = append(all, obj.(T))
	}
	return all, err
}

func (t tokens) stored(ctx context.Context) ([]*corev1.Secret, error) {
	query := client.Query{Namespace: metav1.NamespaceSystem}
	query.FieldSelector = fields.OneTermEqualSelector("type", string(corev1.SecretTypeBootstrapToken)).String()
	return listed(ctx, t.api, core.Secret, query)
}

func (t tokens) create(ctx context.Context, options tokenOptions) error {
	if options.ttl < time.Second || options.ttl > longestTTL {
		return fmt.Errorf("--ttl is %s, and must be from 1s to %.0fh: every token expires", options.ttl, longestTTL.Hours())
	}
	if len(options.description) > longestDescription {
		return fmt.Errorf("--description is longer than %d bytes", longestDescription)
	}
	marks, err := options.marks.parse()
	if err != nil {
		return err
	}
	server, err := t.server(ctx, options.server)
	if err != nil {
		return err
	}
	random := func(length int) string { return strings.ToLower(rand.Text()[:length]) }
	token := enrol.Token{Bearer: enrol.Bearer{ID: random(enrol.IDLength), Secret: random(enrol.SecretLength)}, Pin: t.pin}
	grant := enrol.Grant{ID: token.ID, Description: options.description, Expires: time.Now().Add(options.ttl).Round(time.Second), Marks: marks}
	secret, err := grant.Secret(token.Secret)
	if err != nil {
		return err
	}
	if _, err := t.api.Write(ctx, core.Secret.Create(secret)); err != nil {
		return fmt.Errorf("store the token: %w", err)
	}
	fmt.Fprintf(os.Stderr, "Run this as root on each machine, before %s. Add --detach to leave it running.\n", grant.Expires.Format("2006-01-02 15:04 MST"))
	fmt.Printf("wherry join https://%s --token %s\n", server, token.Text())
	t.forgetExpired(ctx)
	return nil
}

// server is where other machines are to reach the API.
func (t tokens) server(ctx context.Context, given string) (string, error) {
	if given != "" {
		return enrol.ParseServer(given)
	}
	local, err := netip.ParseAddrPort(strings.TrimPrefix(t.admin.Host, "https://"))
	if err != nil || !local.Addr().IsLoopback() {
		return enrol.ParseServer(t.admin.Host)
	}
	// The kubeconfig names loopback also for a server that listens on every address.
	if outer := netip.AddrPortFrom(t.ownAddress(ctx), local.Port()); !outer.Addr().IsGlobalUnicast() || t.settings.PodCIDR.Contains(outer.Addr()) {
		return "", errors.New("this machine has no address that others can reach: connect it to a network, or name the API's address with --server")
	} else if t.answersAt(ctx, outer) {
		return outer.String(), nil
	}
	return "", fmt.Errorf(`the API listens only on this machine's loopback, where no other machine can reach it. To open it, restart wherry; the containers keep running:
    kill $(cat %s)
    %s`, shellQuote(t.dir.PID()), suggest(t.dir, "up --detach --listen 0.0.0.0:6443"))
}

func (t tokens) ownAddress(ctx context.Context) netip.Addr {
	if t.settings.NodeUp {
		if own, err := t.api.Get(ctx, core.Node.Resource(), "", t.settings.NodeName); err == nil {
			return cmp.Or(mesh.AddressOf(own.(*corev1.Node)), network.HostAddress())
		}
	}
	return network.HostAddress()
}

func (t tokens) answersAt(ctx context.Context, address netip.AddrPort) bool {
	there := rest.CopyConfig(t.admin)
	there.Host, there.Proxy = "https://"+address.String(), http.ProxyURL(nil)
	api, err := client.New(there)
	if err == nil {
		_, err = api.Raw(ctx, "/version")
	}
	return err == nil
}

// forgetExpired is housekeeping: what it cannot delete grants nothing.
func (t tokens) forgetExpired(ctx context.Context) {
	secrets, _ := t.stored(ctx)
	for _, secret := range secrets {
		if grant, ok := enrol.GrantIn(secret); ok && grant.Expired(time.Now().Add(-expiredKept)) {
			_, _ = t.api.Write(ctx, core.Secret.Delete(secret))
		}
	}
}

func (t tokens) list(ctx context.Context) error {
	secrets, err := t.stored(ctx)
	if err != nil {
		return err
	}
	nodes, err := listed(ctx, t.api, core.Node, client.Query{})
	if err != nil {
		return err
	}
	joined := map[string][]string{}
	for _, node := range nodes {
		id := node.Annotations[enrol.TokenAnnotation]
		joined[id] = append(joined[id], node.Name)
	}
	rows := []string{"ID\tEXPIRES\tNODES\tLABELS AND TAINTS\tDESCRIPTION"}
	for _, secret := range secrets {
		grant, ok := enrol.GrantIn(secret)
		if !ok {
			continue
		}
		var marks []string
		for _, key := range slices.Sorted(maps.Keys(grant.Marks.Labels)) {
			marks = append(marks, key+"="+grant.Marks.Labels[key])
		}
		for _, taint := range grant.Marks.Taints {
			marks = append(marks, taint.ToString())
		}
		cells := []string{grant.ID, expiry(grant), strings.Join(joined[grant.ID], ","), strings.Join(marks, ","), grant.Description}
		for i, cell := range cells {
			cells[i] = cmp.Or(printable.Line(cell), "-")
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	if len(rows) == 1 {
		fmt.Fprintf(os.Stderr, "There are no tokens. Make one with: %s\n", suggest(t.dir, "token create"))
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err = fmt.Fprintln(table, strings.Join(rows, "\n"))
	return errors.Join(err, table.Flush())
}

func expiry(grant enrol.Grant) string {
	switch {
	case grant.Expires.IsZero():
		return "never"
	case grant.Expired(time.Now()):
		return "expired"
	}
	return "in " + duration.HumanDuration(time.Until(grant.Expires))
}

// revoke takes IDs, or whole tokens.
func (t tokens) revoke(ctx context.Context, named []string) error {
	var problems []error
	for _, text := range named {
		id, _, _ := strings.Cut(text, ".")
		if !enrol.IsID(id) {
			problems = append(problems, fmt.Errorf("a token's ID is its first %d characters, as \"wherry token list\" shows them", enrol.IDLength))
			continue
		}
		secret, err := t.api.Get(ctx, core.Secret.Resource(), metav1.NamespaceSystem, enrol.SecretName(id))
		if err == nil {
			_, err = t.api.Write(ctx, core.Secret.Delete(secret.(*corev1.Secret)))
		}
		if apierrors.IsNotFound(err) {
			err = fmt.Errorf("there is no token %s", id)
		} else if err == nil {
			fmt.Printf("The token %s is revoked.\n", id)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}
