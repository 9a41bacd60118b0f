package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/migrate"
	"github.com/wherry-io/wherry/internal/source/files"
	"github.com/wherry-io/wherry/internal/source/remote"
	"github.com/wherry-io/wherry/internal/why"
	"github.com/wherry-io/wherry/internal/why/fix"
	"github.com/wherry-io/wherry/internal/why/report"
	"github.com/wherry-io/wherry/internal/why/upgrade"
	"github.com/wherry-io/wherry/internal/why/world"
)

const (
	exitFindings     = 1
	exitCouldNotLook = 2
)

type whyOptions struct {
	namespace, kubeconfig, context, output string
	upgradeTo                              string
	allNamespaces, overCluster             bool
	paths                                  []string
	access                                 accessOptions
}

func whyCommand() *cobra.Command {
	var o whyOptions
	command := &cobra.Command{
		Use:   "why [TYPE/NAME]",
		Short: "Say why something is stuck, on any cluster or in files",
		Long: `Say why something is stuck, on any cluster or in files. It only reads.

Without -f, --kubeconfig or --data-dir it uses $KUBECONFIG, else the wherry cluster
if there is one, else ~/.kube/config.

It exits with 0 when there is no error or warning, 1 when there is, and 2 when it could not look.`,
		Example: `  wherry why
  wherry why deployment/web -n shop
  wherry why pvc/data
  wherry why -A --context staging
  helm template ./chart | wherry why -f -
  wherry why -f app.yaml --cluster
  wherry why --as system:serviceaccount:shop:web list pods -n shop
  wherry why --upgrade-to 1.37`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, arguments []string) error {
			answer, err := o.ask(command, arguments)
			if err == nil {
				err = o.print(answer)
			}
			if err != nil {
				// A server's or a file's words may be in it.
				return exitError{exitCouldNotLook, errors.New(report.Printable(err.Error()))}
			}
			if answer.Failed() {
				return exitError{code: exitFindings}
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringVarP(&o.namespace, "namespace", "n", "", "look at this `namespace` (default: the context's, or all that are in the files)")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "look at every namespace")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "read the cluster that this `file` points at")
	flags.StringVar(&o.context, "context", "", "use the kubeconfig's context of this `name`")
	flags.StringArrayVarP(&o.paths, "filename", "f", nil, "read this `path`, and no cluster unless --cluster: a file, a folder, or - for standard input (repeatable)")
	flags.BoolVar(&o.overCluster, "cluster", false, "with -f, say what would happen if the files were applied to the cluster")
	flags.StringVar(&o.upgradeTo, "upgrade-to", "", "list what an upgrade to this `version` of Kubernetes would break")
	o.access.addTo(flags)
	flags.StringVarP(&o.output, "output", "o", "text", "the `format`: text, json, sarif or html")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(whyFormats, cobra.ShellCompDirectiveNoFileComp)))
	return command
}

var whyFormats = []string{"text", "json", "sarif", "html"}

func (o *whyOptions) check(command *cobra.Command, arguments []string) error {
	ownCluster := command.Flag(dataDirFlag).Changed
	switch {
	case !slices.Contains(whyFormats, o.output):
		return fmt.Errorf("-o must be text, json, sarif or html, not %q", o.output)
	case len(arguments) > 2 || len(arguments) == 2 && strings.Contains(arguments[0]+arguments[1], "/"):
		return errors.New("give one TYPE/NAME, such as deployment/web; each file needs its own -f")
	case o.allNamespaces && o.namespace != "":
		return errors.New("give -n or -A, not both")
	case o.overCluster && len(o.paths) == 0:
		return errors.New("--cluster lays files over the cluster: name them with -f")
	case command.Flag("upgrade-to").Changed && (len(arguments) > 0 || o.overCluster):
		return errors.New("--upgrade-to looks at a whole cluster or at files, so it does not go with TYPE/NAME or --cluster")
	case len(o.paths) > 0 && !o.overCluster && (ownCluster || o.kubeconfig != "" || o.context != ""):
		return errors.New("-f reads only files, so it does not go with --data-dir, --kubeconfig or --context; add --cluster to lay the files over that cluster")
	case ownCluster && o.kubeconfig != "":
		return errors.New("give --data-dir or --kubeconfig, not both")
	}
	return nil
}

func (o *whyOptions) ask(command *cobra.Command, arguments []string) (report.Report, error) {
	if command.Flag("as").Changed || command.Flag("as-group").Changed {
		return o.askAccess(command, arguments)
	}
	if err := o.check(command, arguments); err != nil {
		return report.Report{}, err
	}
	question := why.Question{Namespace: o.namespace, Target: strings.Join(arguments, "/"), Kubectl: "kubectl"}
	if command.Flag("upgrade-to").Changed {
		return o.askOfUpgrade(command)
	}
	seen, err := o.read(command, &question, why.Kinds)
	if err != nil {
		return report.Report{}, err
	}
	return why.Ask(seen, question)
}

func (o *whyOptions) read(command *cobra.Command, question *why.Question, wanted []kind.Kind) (*world.World, error) {
	if len(o.paths) > 0 && !o.overCluster {
		return files.Read(o.paths, command.InOrStdin(), cmp.Or(o.namespace, metav1.NamespaceDefault))
	}
	config, err := o.findCluster(command, question)
	if err != nil {
		return nil, err
	}
	if !o.overCluster {
		return remote.Read(command.Context(), config, question.Namespace, wanted)
	}
	manifests, err := files.Read(o.paths, command.InOrStdin(), cmp.Or(question.Namespace, metav1.NamespaceDefault))
	if err != nil {
		return nil, err
	}
	if !o.allNamespaces {
		question.Namespace = files.Namespace(manifests, question.Namespace)
	}
	cluster, err := remote.Read(command.Context(), config, question.Namespace, wanted)
	if err != nil {
		return nil, err
	}
	return files.LayOver(manifests, cluster), nil
}

func (o *whyOptions) askOfUpgrade(command *cobra.Command) (report.Report, error) {
	to, err := migrate.ParseVersion(o.upgradeTo)
	if err != nil {
		return report.Report{}, fmt.Errorf("--upgrade-to: %w", err)
	}
	var inventory world.Inventory
	var config *rest.Config
	if len(o.paths) > 0 {
		inventory, err = files.Inventory(o.paths, command.InOrStdin())
	} else if config, err = o.findCluster(command, &why.Question{}); err == nil {
		// An upgrade is of the whole cluster, whatever the context's namespace.
		inventory, err = remote.Inventory(command.Context(), config, o.namespace)
	}
	if err != nil {
		return report.Report{}, err
	}
	return upgrade.To(to, inventory)
}

// findCluster also sets the question's namespace, and aims the commands of fixes at the same cluster.
func (o *whyOptions) findCluster(command *cobra.Command, question *why.Question) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// These rules would copy a kubeconfig from its old place, and this command writes nothing.
	rules.MigrationRules = nil
	dir, err := dataDir(command)
	if err != nil {
		return nil, err
	}
	chosen := command.Flag(dataDirFlag).Changed
	_, noCluster := existingCluster(dir)
	origin := strings.Join(rules.Precedence, string(os.PathListSeparator))
	switch {
	case o.kubeconfig != "":
		rules.ExplicitPath, origin = o.kubeconfig, o.kubeconfig
		question.Kubectl += fix.Kubectl(" --kubeconfig " + shellQuote(o.kubeconfig))
	case !chosen && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "":
		origin = "$KUBECONFIG (" + origin + ")"
	// A context is one of the user's own: a wherry cluster's kubeconfig has no choice of them.
	case chosen || o.context == "" && !errors.Is(noCluster, datadir.ErrNoCluster):
		if noCluster != nil {
			return nil, noCluster
		}
		if _, running, err := dir.Holder(); err == nil && !running {
			return nil, errNotRunning(dir)
		}
		rules.ExplicitPath, origin = dir.Kubeconfig(), "the wherry cluster in "+string(dir)
		question.Kubectl = fix.Kubectl(suggest(dir, "kubectl"))
	}
	if o.context != "" {
		question.Kubectl += fix.Kubectl(" --context " + shellQuote(o.context))
	}

	loaded, err := rules.Load()
	if err != nil {
		return nil, err
	}
	if _, found := loaded.Contexts[o.context]; o.context != "" && !found {
		return nil, fmt.Errorf("%s has no context named %s", origin, o.context)
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*loaded, o.context, &clientcmd.ConfigOverrides{}, rules)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%s names no cluster; give --kubeconfig, or -f for files", origin)
	}
	if err != nil {
		return nil, err
	}
	if question.Namespace == "" && !o.allNamespaces {
		if question.Namespace, _, err = loader.Namespace(); err != nil {
			return nil, err
		}
	}
	if !chosen && o.kubeconfig == "" {
		command.PrintErrln(report.Printable(fmt.Sprintf("Using %s, context %s.", origin, cmp.Or(o.context, loaded.CurrentContext))))
	}
	return config, nil
}

func (o *whyOptions) print(answer report.Report) error {
	switch o.output {
	case "json":
		return answer.WriteJSON(os.Stdout)
	case "sarif":
		return answer.WriteSARIF(os.Stdout)
	case "html":
		return answer.WriteHTML(os.Stdout)
	}
	colour := term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return answer.WriteText(os.Stdout, colour)
}
