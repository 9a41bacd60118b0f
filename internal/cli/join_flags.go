//go:build linux && cgo

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/enrol"
	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/detach"
	"github.com/wherry-io/wherry/internal/network"
)

const tokenVariable = "WHERRY_TOKEN"

type joinOptions struct {
	// upOptions has those that the two commands share.
	upOptions
	// server is a HOST:PORT, and empty on a later start that names none.
	server           string
	token, tokenFile string
	nodeName, nodeIP string
	marks            markFlags
	skipPortCheck    bool
}

func joinCommand() *cobra.Command {
	var options joinOptions
	command := &cobra.Command{
		Use:   "join [https://SERVER:6443 --token TOKEN]",
		Short: "Run this machine as a node of a cluster",
		Long: `Run this machine as a node of a cluster. "wherry token create", on a server, prints the whole command.

Only the first start needs the server and the token. Ctrl-C stops the node and its containers,
as "wherry down" does. After SIGTERM or a crash the containers keep running, and the next
"wherry join" adopts them.`,
		Example: `  sudo wherry join https://192.0.2.11:6443 --token TOKEN --detach --role worker
  sudo wherry join --detach`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, arguments []string) (err error) {
			if options.detach {
				detach.Run()
			}
			options.given = command.Flags().Changed
			if len(arguments) > 1 {
				return exitError{2, errors.New("join takes one server, and the token after --token (see wherry join --help)")}
			} else if len(arguments) == 1 {
				if options.server, err = enrol.ParseServer(arguments[0]); err != nil {
					return err
				}
			}
			options.token = takeToken(options.token)
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			return (&nodeSession{folderUse: folderUse{dir: dir}, options: options}).run(command.Context())
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&options.detach, "detach", "d", false, "return once the node is ready, and leave it running")
	flags.StringVar(&options.token, "token", "", "the `token` from \"wherry token create\" (default $"+tokenVariable+")")
	flags.StringVar(&options.tokenFile, "token-file", "", "a `file` that holds the token")
	flags.StringVar(&options.configFile, "config", "", "a `file` of settings, of which those under node count here")
	flags.StringVar(&options.nodeName, "node-name", "", "the node's `name`, kept from the first start (default the host's)")
	flags.StringVar(&options.nodeIP, "node-ip", "", "the `address` at which other nodes reach this one; kept for later starts (default the one that leads to the server)")
	flags.StringVar(&options.runtime, "runtime", "", "the `socket` of a containerd to run the pods, or "+builtIn+"; kept for later starts (default "+builtIn+")")
	flags.StringVar(&options.cloudProvider, "cloud-provider", "", "`external` leaves the node's set-up and load balancers to a cloud controller, and none does not; kept for later starts")
	flags.BoolVar(&options.skipPortCheck, "skip-port-check", false, "join even if ports between this machine and the server seem blocked")
	options.marks.add(flags, "the node when it first joins")
	command.MarkFlagsMutuallyExclusive("token", "token-file")
	return command
}

// takeToken returns the token of the flag or the environment. It blanks the first on the command
// line, which any user could read for as long as the node runs, and keeps the second from child processes.
func takeToken(flag string) string {
	token := strings.Clone(cmp.Or(flag, os.Getenv(tokenVariable)))
	_ = os.Unsetenv(tokenVariable) // it cannot fail for this name
	for _, argument := range os.Args {
		if flag != "" && (argument == token || argument == "--token="+token) {
			// The strings of os.Args are the very memory that the kernel shows.
			copy(unsafe.Slice(unsafe.StringData(argument), len(argument))[len(argument)-len(token):], strings.Repeat("x", len(token)))
		}
	}
	return token
}

var errNoToken = errors.New(`this machine needs a server and a token: run "wherry token create" on the server, and the line that it prints here`)

func (o *joinOptions) readToken() (enrol.Token, error) {
	if o.tokenFile == "" {
		if o.token == "" {
			return enrol.Token{}, errNoToken
		}
		return enrol.ParseToken(strings.TrimSpace(o.token))
	}
	text, err := config.ReadText(o.tokenFile)
	if err != nil {
		return enrol.Token{}, fmt.Errorf("--token-file: %w", err)
	}
	token, err := enrol.TokenIn(string(text))
	if err != nil {
		return token, fmt.Errorf("%s: %w", o.tokenFile, err)
	}
	return token, nil
}

// settle lays the flags and the file over what the folder keeps.
func (o *joinOptions) settle(kept datadir.Settings, file config.File) (_ datadir.Settings, err error) {
	if file.Node.Disabled {
		return kept, errors.New("node.disabled is set, and a machine that joins is nothing but a node")
	}
	o.takeFrom(file)
	name, givenBy := file.Node.Name, "node.name"
	if o.nodeName != "" {
		name, givenBy = o.nodeName, "--node-name"
		if err := config.CheckNodeName(givenBy, name); err != nil {
			return kept, err
		}
	}
	if name != "" && kept.NodeName != "" && name != kept.NodeName {
		return kept, fmt.Errorf("%s is %s, but this node is %s and keeps that name, since pods and volumes are bound to it", givenBy, name, kept.NodeName)
	}
	if kept.NodeAddress, err = o.settleAddress(kept.NodeAddress, file); err != nil {
		return kept, err
	}
	if kept.Containerd, err = settleRuntime(o.name("runtime"), o.runtime, kept); err != nil {
		return kept, err
	}
	kept.NodeName, kept.Joined, kept.NodeUp = cmp.Or(kept.NodeName, name, hostNodeName()), true, true
	kept.CloudProvider, err = settleCloud(o.name("cloud-provider"), o.cloudProvider, kept.CloudProvider)
	return kept, err
}

func (o *joinOptions) settleAddress(kept netip.Addr, file config.File) (netip.Addr, error) {
	switch {
	case o.nodeIP != "":
		address, _ := netip.ParseAddr(o.nodeIP)
		if !address.Is4() || !address.IsGlobalUnicast() || !network.HasAddress(address) {
			return kept, fmt.Errorf("--node-ip %q is not an IPv4 address of this machine that others can reach", o.nodeIP)
		}
		return address, nil
	case o.given("node-ip"), file.Node.Address != "":
		return netip.Addr{}, nil
	case kept.IsValid() && !network.HasAddress(kept):
		return kept, fmt.Errorf("this node was given the address %s, which the machine no longer has: name another with --node-ip, or none with --node-ip=", kept)
	}
	return kept, nil
}

// markFlags are the labels, roles and taints on a command line.
type markFlags struct{ labels, roles, taints []string }

func (f *markFlags) add(flags *pflag.FlagSet, whom string) {
	flags.StringSliceVar(&f.labels, "label", nil, "a label, as `key=value`, for "+whom)
	flags.StringSliceVar(&f.roles, "role", nil, "a `role`, such as worker, for "+whom)
	flags.StringSliceVar(&f.taints, "taint", nil, "a taint, as `key[=value]:effect`, for "+whom)
}

func (f *markFlags) parse() (marks.Marks, error) {
	labels, roles := map[string]string{}, map[string]string{}
	for _, text := range f.labels {
		key, value, paired := strings.Cut(text, "=")
		if !paired {
			return marks.Marks{}, fmt.Errorf("--label %q is not KEY=VALUE", text)
		}
		labels[key] = value
	}
	for _, role := range f.roles {
		roles[enrol.RolePrefix+role] = ""
	}
	taints, err := config.ParseTaints("--taint", f.taints)
	return marks.Marks{Labels: labels, Taints: taints}.Over(marks.Marks{Labels: roles}),
		errors.Join(config.CheckLabels("--label", labels), config.CheckLabels("--role", roles), err)
}
