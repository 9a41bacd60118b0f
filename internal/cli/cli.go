// Package cli is the wherry command. Results go to standard output, and progress to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/version"
)

// Main runs the command line, and returns the exit code.
func Main() int {
	name := strings.TrimSuffix(strings.ToLower(filepath.Base(os.Args[0])), ".exe")
	if acted, err := standIn(name); acted {
		return exitCode(err)
	}
	root := &cobra.Command{
		Use:   "wherry",
		Short: "A Kubernetes cluster in one binary, which says why things are stuck",
		Example: `  sudo wherry up --detach
  sudo wherry kubectl apply -f app.yaml
  sudo wherry why
  sudo wherry down`,
		Version:       version.Wherry,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("wherry {{.Version}}\n")
	// kubectl runs a program of this name for `kubectl why`.
	if name == "kubectl-why" {
		root = whyCommand()
		root.SilenceErrors, root.SilenceUsage, root.CompletionOptions.DisableDefaultCmd = true, true, true
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl why"}
		root.Example = strings.ReplaceAll(root.Example, "wherry why", "kubectl why")
	} else {
		root.AddCommand(clusterCommands()...)
		root.AddCommand(kubectlCommand(), envtestCommand(), whyCommand(), migrateCommand(), explainCommand(), bootCommand(), versionCommand())
		root.Args, root.RunE = noArguments, showHelp
	}
	root.PersistentFlags().String(dataDirFlag, string(datadir.Default()), "the `folder` that holds the cluster")
	cobra.CheckErr(root.MarkPersistentFlagDirname(dataDirFlag))
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return exitError{2, fmt.Errorf("%w (see %s --help)", err, command.CommandPath())}
	})

	return exitCode(root.ExecuteContext(context.Background()))
}

func showHelp(command *cobra.Command, _ []string) error { return command.Help() }

// otherWords are what people who know other tools type.
var otherWords = map[string]string{
	"start": "up", "stop": "down", "get": "kubectl get", "apply": "kubectl apply", "describe": "kubectl describe", "logs": "kubectl logs",
}

// noArguments refuses a word that is no subcommand, and names the one that was likely meant.
func noArguments(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	path := command.CommandPath()
	if !command.HasSubCommands() {
		return fmt.Errorf("%s takes no arguments (see %[1]s --help)", path)
	}
	command.SuggestionsMinimumDistance = 2
	meant := command.SuggestionsFor(args[0])
	if other, known := otherWords[args[0]]; known && !command.HasParent() {
		meant = []string{other}
	}
	if len(meant) == 0 {
		return fmt.Errorf("unknown command %q for %q (see %[2]s --help)", args[0], path)
	}
	return fmt.Errorf("unknown command %q for %q; did you mean \"%[2]s %s\"?", args[0], path, meant[0])
}

// exitCode prints err, if there is one.
func exitCode(err error) int {
	if err == nil {
		return 0
	}
	exit, found := errors.AsType[exitError](err)
	if !found {
		exit = exitError{1, err}
	}
	if exit.err != nil {
		for line := range strings.Lines(strings.TrimSpace(exit.err.Error()) + "\n") {
			fmt.Fprint(os.Stderr, "wherry: ", line)
		}
	}
	return exit.code
}

// exitError ends the program with an exit code, and with a message unless err is nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.err) }

func (e exitError) Unwrap() error { return e.err }

const dataDirFlag = "data-dir"

// dataDir is the folder that a command was pointed at.
func dataDir(command *cobra.Command) (datadir.Dir, error) {
	given := command.Flag(dataDirFlag).Value.String()
	if given == "" {
		return "", errors.New("--data-dir is empty")
	}
	absolute, err := filepath.Abs(given)
	return datadir.Dir(absolute), err
}

// existingCluster reads a folder's settings. Where there are none, its error says what to do.
func existingCluster(dir datadir.Dir) (datadir.Settings, error) {
	settings, err := dir.Read()
	if !errors.Is(err, datadir.ErrNoCluster) {
		return settings, err
	}
	if _, found := os.Stat(string(datadir.System)); found == nil && dir == datadir.Default() && dir != datadir.System {
		return settings, fmt.Errorf("%w; to use the one in %s, run this with sudo", err, datadir.System)
	}
	return settings, fmt.Errorf("%w; start one with: %s", err, suggest(dir, "up --detach"))
}

// suggest words a wherry command for the user to run on the same cluster.
func suggest(dir datadir.Dir, arguments string) string {
	program := "wherry"
	if os.Getenv("SUDO_USER") != "" && os.Geteuid() == 0 {
		program = "sudo wherry"
	}
	if dir != datadir.Default() {
		program += " --data-dir " + shellQuote(string(dir))
	}
	return program + " " + arguments
}

func shellQuote(word string) string {
	plain := func(r rune) bool {
		return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || strings.ContainsRune("/._-", r)
	}
	if word != "" && strings.TrimFunc(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version of wherry, and of the Kubernetes API that it serves",
		Args:  noArguments,
		Run: func(*cobra.Command, []string) {
			fmt.Printf("wherry %s\nKubernetes API %s\n", version.Wherry, version.Kubernetes)
		},
	}
}
