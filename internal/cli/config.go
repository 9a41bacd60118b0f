//go:build linux && cgo

package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/config/convert"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/printable"
)

func configCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "config",
		Short: "Print, check and convert the file of settings",
		Args:  noArguments,
		RunE:  showHelp,
	}
	command.AddCommand(&cobra.Command{
		Use:               "defaults",
		Short:             "Print a file with every setting, its default and its meaning",
		Example:           "  wherry config defaults >wherry.yaml",
		Args:              noArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run:               func(*cobra.Command, []string) { fmt.Print(config.Defaults()) },
	}, readingFiles(checkConfigs, &cobra.Command{
		Use:   "check FILE...",
		Short: "Check a file of settings, and the files that it names",
		Long: `Check a file of settings, and the files that it names. Each mistake is given with its line.

It starts nothing, asks no server and needs no root. FILE may be - for standard input.`,
	}), readingFiles(migrateConfigs, &cobra.Command{
		Use:   "migrate FILE...",
		Short: "Turn the configuration of kubeadm or a kubelet into wherry's",
		Long: `Print wherry's settings for the configurations of kubeadm, a kubelet and kube-proxy, also in their ConfigMaps.
What has no counterpart is listed on standard error. Several files are merged, and FILE may be - for standard input.`,
		Example: `  wherry config migrate kubeadm.yaml /var/lib/kubelet/config.yaml >wherry.yaml
  kubeadm config print init-defaults | wherry config migrate -`,
	}))
	return command
}

// readingFiles has a command take its files as arguments, or after -f as the commands for manifests do.
func readingFiles(run func(paths []string) error, command *cobra.Command) *cobra.Command {
	flagged := command.Flags().StringArrayP("filename", "f", nil, "a `file` to read, like one that is given as an argument")
	command.RunE = func(_ *cobra.Command, paths []string) error {
		if paths = append(*flagged, paths...); len(paths) == 0 {
			return exitError{2, fmt.Errorf("name a file, or - for standard input (see %s --help)", command.CommandPath())}
		}
		return run(paths)
	}
	return command
}

func readSettingsText(path string) (input convert.Input, err error) {
	if input.Name = path; path != "-" {
		input.Text, err = config.ReadText(path)
		return input, err
	}
	input.Name = "standard input"
	input.Text, err = config.ReadTextFrom(input.Name, os.Stdin)
	return input, err
}

func checkConfigs(paths []string) error {
	var problems []error
	for _, path := range paths {
		input, err := readSettingsText(path)
		if err == nil {
			err = checkConfig(input)
		}
		if problems = append(problems, err); err == nil {
			fmt.Printf("%s is valid.\n", input.Name)
		}
	}
	return forTerminal(errors.Join(problems...))
}

func checkConfig(input convert.Input) error {
	file, err := config.ParseAt(input.Name, input.Text)
	if err != nil {
		return err
	}
	if err := file.CheckPaths(); err != nil {
		return file.Locate(err)
	}
	return file.Locate(errors.Join(cluster.CheckSettings(file), image.CheckRegistries(file.Node.Registries)))
}

// forTerminal keeps an error that quotes a file from steering the terminal.
func forTerminal(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = printable.Line(line)
	}
	return errors.New(strings.Join(lines, "\n"))
}

func migrateConfigs(paths []string) error {
	var inputs []convert.Input
	for _, path := range paths {
		input, err := readSettingsText(path)
		if err != nil {
			return err
		}
		inputs = append(inputs, input)
	}
	result, err := convert.Convert(inputs)
	if err != nil {
		return forTerminal(err)
	}
	if _, err := os.Stdout.Write(result.Text); err != nil {
		return err
	}
	tell := func(heading string, notes []convert.Note) {
		if len(notes) > 0 {
			fmt.Fprintf(os.Stderr, "\n%s:\n", heading)
		}
		for _, note := range notes {
			fmt.Fprintf(os.Stderr, "  %s\n", printable.Line(note.String()))
		}
	}
	tell("No counterpart, and left out", result.Lost)
	tell("Not needed, since wherry does so anyway", result.Needless)
	tell("To look over", result.Remarks)
	return nil
}
