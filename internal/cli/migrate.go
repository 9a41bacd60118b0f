package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/wherry-io/wherry/internal/migrate"
	"github.com/wherry-io/wherry/internal/migrate/manifest"
	"github.com/wherry-io/wherry/internal/why/report"
)

const (
	exitLeftOver       = 1
	exitCouldNotFinish = 2
)

func migrateCommand() *cobra.Command {
	var paths []string
	var to string
	var write, toDeployments bool
	command := &cobra.Command{
		Use:   "migrate -f PATH",
		Short: "Rewrite manifests for a newer Kubernetes",
		Long: `Rewrite manifests for a newer Kubernetes: removed API versions, with the defaults that they had,
images of k8s.gcr.io, retired annotations and labels, and OpenShift's kinds that are written as v1.
Comments and other lines stay as they are.

It prints a diff, and changes no file without --write. Notes go to standard error.

It exits with 0 when all could be converted, 1 when something is left for you, and 2 when it could not
read or write a file.`,
		Example: `  wherry migrate -f manifests/
  wherry migrate -f manifests/ --to 1.29 --write
  wherry migrate -f openshift/ --to-deployments
  helm template ./chart | wherry migrate -f - --write | kubectl apply -f -`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, arguments []string) error {
			version, err := migrate.ParseVersion(to)
			switch {
			case len(arguments) > 0 || len(paths) == 0:
				err = errors.New("give each file or folder with its own -f, or -f - for standard input")
			case err != nil:
				err = fmt.Errorf("--to: %w", err)
			default:
				m := migration{to: version, write: write, stdin: command.InOrStdin()}
				if toDeployments {
					m.options = []migrate.Option{migrate.ToDeployments}
				}
				if err = m.run(paths); err == nil && m.code != 0 {
					return exitError{code: m.code}
				}
			}
			if err != nil {
				return exitError{exitCouldNotFinish, errors.New(report.Printable(err.Error()))}
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&paths, "filename", "f", nil, "convert this `path`: a file, a folder, or - for standard input (repeatable)")
	flags.StringVar(&to, "to", migrate.Latest.String(), "the Kubernetes `version` to convert for")
	flags.BoolVar(&write, "write", false, "replace the files, and print standard input converted, instead of a diff")
	flags.BoolVar(&toDeployments, "to-deployments", false, "also turn OpenShift's DeploymentConfigs into Deployments")
	return command
}

// migration is one run of the command.
type migration struct {
	to      migrate.Version
	options []migrate.Option
	write   bool
	stdin   io.Reader

	code                           int
	objects, changed, left, review int
}

func (m *migration) run(paths []string) error {
	inputs, err := manifestsIn(paths)
	if err != nil {
		return err
	}
	for _, in := range inputs {
		if err := m.convert(in); err != nil {
			m.code = exitCouldNotFinish
			fmt.Fprintln(os.Stderr, "wherry:", report.Printable(err.Error()))
		}
	}
	if m.objects == 0 && m.code == 0 {
		return fmt.Errorf("no Kubernetes object in %s", strings.Join(paths, ", "))
	}
	summary := fmt.Sprintf("Read %s. ", report.Count(m.objects, "object"))
	switch {
	case m.changed == 0:
		summary += fmt.Sprintf("Nothing was changed for %s.", m.to)
	case m.write:
		summary += fmt.Sprintf("Rewrote %s for %s.", report.Count(m.changed, "file"), m.to)
	default:
		summary += fmt.Sprintf("--write would change %s for %s.", report.Count(m.changed, "file"), m.to)
	}
	if m.review > 0 {
		summary += fmt.Sprintf(" To review: %d.", m.review)
	}
	if m.left > 0 {
		summary += fmt.Sprintf(" Left for you: %d.", m.left)
	}
	fmt.Fprintln(os.Stderr, summary)
	return nil
}

func (m *migration) convert(in manifestInput) error {
	data, err := in.read(m.stdin)
	if err != nil {
		return err
	}
	file, err := manifest.Open(data)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", in.name, err)
	}
	objects, notes := migrate.Rewrite(file, m.to, m.options...)
	m.objects += objects
	// In a folder, a file with no sign of being a manifest is not at fault, and is named once.
	foreign := in.inFolder && objects == 0 && !strings.Contains(strings.ReplaceAll(string(data), "\x00", ""), "apiVersion")
	if foreign && len(notes) > 0 {
		if notes = notes[:1]; notes[0].Effect == migrate.Malformed {
			notes[0].Effect = migrate.Skipped
		}
	}
	for _, note := range notes {
		m.tell(in, note)
	}

	if file.Changed() {
		m.changed++
	}
	switch {
	case m.write && in.isStdin:
		_, err = os.Stdout.Write(file.Bytes())
	case m.write && file.Changed():
		if err = in.replace(data, file.Bytes()); err != nil {
			m.changed--
		}
	case file.Changed():
		err = m.printDiff(in, file)
	}
	return err
}

func (m *migration) tell(in manifestInput, note migrate.Note) {
	switch note.Effect {
	case migrate.Left, migrate.Malformed:
		m.left, m.code = m.left+1, max(m.code, exitLeftOver)
	case migrate.Review:
		m.review++
	case migrate.Rewritten:
		// The diff shows the rest.
		if !slices.Contains(note.Field, "apiVersion") {
			return
		}
	}
	if note.Object != "" {
		note.Text = note.Object + ": " + note.Text
	}
	fmt.Fprintln(os.Stderr, report.Printable(fmt.Sprintf("%s:%d: %s: %s", in.name, note.Line, note.Effect, note.Text)))
}

func (m *migration) printDiff(in manifestInput, file *manifest.File) error {
	about := func(effect migrate.Effect, text string) {
		m.tell(in, migrate.Note{Line: 1, Change: migrate.Change{Effect: effect, Text: text}})
	}
	hunks, err := file.Hunks()
	if err != nil {
		about(migrate.Left, "no diff is shown, since "+err.Error()+"; use --write")
		return nil
	}
	if !file.Patchable() {
		about(migrate.Review, "the file is UTF-16, so its diff is only for reading; use --write")
	}
	diff := "--- " + in.diffName("a/") + "\n+++ " + in.diffName("b/") + "\n" + hunks
	if term.IsTerminal(int(os.Stdout.Fd())) {
		diff = diffForTerminal(diff, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
	}
	_, err = os.Stdout.WriteString(diff)
	return err
}

func diffForTerminal(diff string, colour bool) string {
	colours := map[byte]string{'-': "\x1b[31m", '+': "\x1b[32m", '@': "\x1b[36m"}
	var out strings.Builder
	for line := range strings.Lines(diff) {
		parts := strings.Split(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\t")
		for i, part := range parts {
			parts[i] = report.Printable(part)
		}
		shown := strings.Join(parts, "\t")
		if code, found := colours[line[0]]; found && colour {
			shown = code + shown + "\x1b[0m"
		}
		out.WriteString(shown + "\n")
	}
	return out.String()
}
