package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/footprint"
	"github.com/wherry-io/wherry/internal/standin"
)

func envtestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "envtest DIR",
		Short: "Write the programs that controller-runtime's envtest needs",
		Long: `Write kube-apiserver, etcd and kubectl into a folder, and print its path for KUBEBUILDER_ASSETS.
Each is this binary under another name, so run this again after an upgrade.

As under envtest, no controller runs. To turn some on, set ` + standin.ControllersVariable + `
to their names with commas between, or to all.`,
		Example: `  KUBEBUILDER_ASSETS=$(wherry envtest bin/envtest) go test ./...`,
		Args: func(_ *cobra.Command, arguments []string) error {
			if len(arguments) != 1 || arguments[0] == "" {
				return exitError{2, errors.New("give the folder to write to, as in: wherry envtest bin/envtest")}
			}
			return nil
		},
		RunE: func(_ *cobra.Command, arguments []string) error {
			dir, err := filepath.Abs(arguments[0])
			if err == nil {
				err = standin.Install(dir)
			}
			if err == nil {
				fmt.Println(dir)
			}
			return err
		},
	}
}

// standIn acts as the program of a name, if it is one that `wherry envtest` writes.
func standIn(name string) (acted bool, _ error) {
	var run func(context.Context, []string, io.Writer) error
	switch name {
	case standin.Kubectl:
		runKubectl(os.Args[1:])
		return true, nil
	case standin.Etcd:
		run = standin.RunEtcd
	case standin.APIServer:
		footprint.Manage()
		run = standin.RunAPIServer
	default:
		return false, nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	return true, run(ctx, os.Args[1:], os.Stderr)
}
