//go:build linux && cgo

package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/service"
)

func serviceCommand() *cobra.Command {
	const long = `

The unit runs this binary on this data folder, with the flags that are given here: as "wherry up", or as
"wherry join" on a machine that has joined a cluster. Stopping or restarting it leaves the containers running.`
	command := &cobra.Command{
		Use:   "service",
		Short: "Print or install a systemd unit, so that wherry starts with the machine",
		Args:  noArguments,
		RunE:  showHelp,
	}
	show := &cobra.Command{
		Use:   "print [flags of up]",
		Short: "Print the unit",
		Long:  "Print a systemd unit." + long,
		Args:  noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			unit, err := unitFor(command)
			fmt.Print(unit)
			return err
		},
	}
	install := &cobra.Command{
		Use:     "install [flags of up]",
		Short:   "Write the unit to " + service.InstalledFile,
		Long:    "Write a systemd unit to " + service.InstalledFile + "." + long,
		Example: "  sudo wherry service install --config /etc/wherry/config.yaml\n  sudo systemctl daemon-reload\n  sudo systemctl enable --now wherry",
		Args:    noArguments,
		RunE:    func(command *cobra.Command, _ []string) error { return installUnit(command) },
	}
	for _, sub := range []*cobra.Command{show, install} {
		upCommand().Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Name != "detach" {
				sub.Flags().AddFlag(flag)
			}
		})
	}
	command.AddCommand(show, install)
	return command
}

func unitFor(command *cobra.Command) (string, error) {
	dir, err := dataDir(command)
	if err != nil {
		return "", err
	}
	settings, err := dir.Read()
	if err != nil && !errors.Is(err, datadir.ErrNoCluster) && !errors.Is(err, fs.ErrPermission) {
		return "", err
	}
	// A mistake would otherwise show only in the journal.
	if file := command.Flag("config").Value.String(); file != "" {
		if _, err := config.Read(file); err != nil {
			return "", err
		}
	}
	options := service.Options{Arguments: []string{"up"}, DataDir: string(dir)}
	if settings.Joined {
		options.Arguments, options.Description = []string{"join"}, "wherry, a Kubernetes node"
	}
	runs, _, err := command.Root().Find(options.Arguments)
	if err != nil {
		return "", err
	}
	if dir != datadir.System {
		options.Arguments = append(options.Arguments, "--"+dataDirFlag+"="+string(dir))
	}
	var problems []error
	command.Flags().Visit(func(flag *pflag.Flag) {
		if runs.Flag(flag.Name) == nil {
			problems = append(problems, fmt.Errorf("this machine has joined a cluster, and wherry join has no flag --%s", flag.Name))
		} else if flag.Name != dataDirFlag {
			options.Arguments = append(options.Arguments, argumentsOf(flag)...)
		}
	})
	if options.Program, err = os.Executable(); err != nil || len(problems) > 0 {
		return "", errors.Join(append(problems, err)...)
	}
	return service.Unit(options), nil
}

// argumentsOf gives a flag again, for a process that runs in another folder.
func argumentsOf(flag *pflag.Flag) (arguments []string) {
	values := []string{flag.Value.String()}
	if list, isList := flag.Value.(pflag.SliceValue); isList {
		values = list.GetSlice()
	}
	takes, _ := pflag.UnquoteUsage(flag)
	for _, value := range values {
		isPath := takes == "file" || takes == "socket" && value != builtIn && !strings.Contains(value, "://")
		if absolute, err := filepath.Abs(value); isPath && value != "" && err == nil {
			value = absolute
		}
		arguments = append(arguments, "--"+flag.Name+"="+value)
	}
	return arguments
}

func installUnit(command *cobra.Command) error {
	if os.Geteuid() != 0 {
		return errors.New("installing a unit needs root: use sudo, or `wherry service print`")
	}
	unit, err := unitFor(command)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Dir(service.InstalledFile)); err != nil {
		return fmt.Errorf("this machine seems to have no systemd: %w", err)
	}
	if old, err := os.ReadFile(service.InstalledFile); err == nil && !service.IsOwn(old) {
		return fmt.Errorf("%s was not written by wherry, and stays as it is: move it away first", service.InstalledFile)
	}
	if err := atomicfile.Write(service.InstalledFile, []byte(unit), 0o644); err != nil {
		return err
	}
	fmt.Printf("Wrote %s. To start it now and with the machine:\n\n", service.InstalledFile)
	dir, _ := dataDir(command) // the unit names it
	if pid, held, _ := dir.Holder(); held && pid > 0 && !service.Runs(pid) {
		fmt.Printf("  sudo kill %d    # the wherry that runs now; its containers go on\n", pid)
	}
	fmt.Print("  sudo systemctl daemon-reload\n  sudo systemctl enable wherry\n  sudo systemctl restart wherry\n")
	return nil
}
