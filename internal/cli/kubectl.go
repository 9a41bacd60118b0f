package cli

import (
	"os"
	"slices"
	"strings"
	_ "unsafe" // for go:linkname

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	componentcli "k8s.io/component-base/cli"
	componentversion "k8s.io/component-base/version"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	_ "github.com/wherry-io/wherry/internal/cli/untranslated"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/version"
)

// linkedVersion is what Kubernetes' own build sets with a linker flag, which `go install` cannot pass.
// Without it, `kubectl version` fails.
//
//go:linkname linkedVersion k8s.io/component-base/version.gitVersion
var linkedVersion string

func kubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "kubectl [ARGUMENTS]",
		Short:              "Run kubectl on this cluster",
		DisableFlagParsing: true,
		RunE: func(command *cobra.Command, arguments []string) error {
			arguments, err := aimKubectl(command, arguments)
			if err != nil {
				return err
			}
			runKubectl(arguments)
			return nil
		},
		ValidArgsFunction: func(command *cobra.Command, arguments []string, partial string) ([]string, cobra.ShellCompDirective) {
			if arguments, err := aimKubectl(command, arguments); err == nil {
				// kubectl answers the shell itself, in the same protocol.
				runKubectl(slices.Concat([]string{cobra.ShellCompRequestCmd}, arguments, []string{partial}))
				os.Exit(0)
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		},
	}
}

// aimKubectl points kubectl at the cluster, and returns the arguments that are its own.
func aimKubectl(command *cobra.Command, arguments []string) ([]string, error) {
	var own []string
	for i := 0; i < len(arguments); i++ {
		if arguments[i] == "--" {
			own = append(own, arguments[i:]...)
			break
		}
		name, value, joined := strings.Cut(arguments[i], "=")
		if name != "--"+dataDirFlag {
			own = append(own, arguments[i])
			continue
		}
		if !joined && i+1 < len(arguments) {
			i++
			value = arguments[i]
		}
		if err := command.Flag(dataDirFlag).Value.Set(value); err != nil {
			return nil, err
		}
	}
	dir, err := dataDir(command)
	if err != nil {
		return nil, err
	}
	// A build that runs no cluster is a plain kubectl, unless it is shown a data folder.
	if !runsClusters && dir == datadir.Default() {
		return own, nil
	}
	if needsCluster(own) {
		if _, err := existingCluster(dir); err != nil {
			return nil, err
		}
		if _, running, err := dir.Holder(); err == nil && !running {
			return nil, errNotRunning(dir)
		}
	}
	return own, os.Setenv("KUBECONFIG", dir.Kubeconfig())
}

// needsCluster is false for what kubectl does by itself, or on a cluster that it is told of.
func needsCluster(arguments []string) bool {
	offline := []string{"help", "options", "config", "completion", "kustomize", "plugin"}
	if len(arguments) == 0 || slices.Contains(offline, arguments[0]) {
		return false
	}
	if end := slices.Index(arguments, "--"); end >= 0 {
		arguments = arguments[:end]
	}
	return !slices.ContainsFunc(arguments, func(argument string) bool {
		name, _, _ := strings.Cut(argument, "=")
		return argument == "--dry-run=client" || slices.Contains([]string{"-h", "--help", "--client", "--local", "--kubeconfig"}, name)
	})
}

// runKubectl exits the process if kubectl fails, with kubectl's own message and code.
func runKubectl(arguments []string) {
	// Parts of kubectl read the command line for themselves.
	os.Args = append([]string{"kubectl"}, arguments...)
	linkedVersion = version.Kubernetes
	kubectlutil.CheckErr(componentversion.SetDynamicVersion(version.Kubernetes))
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	command := kubectl.NewDefaultKubectlCommandWithArgs(kubectl.KubectlOptions{
		PluginHandler: kubectl.NewDefaultPluginHandler([]string{"kubectl"}),
		Arguments:     os.Args,
		ConfigFlags:   genericclioptions.NewConfigFlags(true).WithDiscoveryBurst(300).WithDiscoveryQPS(50).WithWarningPrinter(streams),
		IOStreams:     streams,
	})
	kubectlutil.CheckErr(componentcli.RunNoErrOutput(command))
}
