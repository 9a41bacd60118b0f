package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/why/explain"
	"github.com/wherry-io/wherry/internal/why/report"
)

func explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "explain [CODE]",
		Short:     "Explain a code that `wherry why` reports, or list them all",
		Example:   "  wherry explain ClaimMissing",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: explain.Codes(),
		RunE: func(_ *cobra.Command, arguments []string) error {
			if len(arguments) == 0 {
				return listCodes()
			}
			page, found := explain.Find(arguments[0])
			if !found {
				return exitError{2, unknownCode(arguments[0])}
			}
			_, err := fmt.Printf("%s\n\n%s\n\nAn example. Lines marked - are in the broken version, and those marked + in the fixed one:\n\n%s",
				page.Code, page.Text, page.Example)
			return err
		},
	}
}

func listCodes() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, code := range explain.Codes() {
		page, _ := explain.Find(code)
		_, _ = fmt.Fprintf(table, "%s\t%s\n", code, page.Meaning) // Flush tells of a failure
	}
	return table.Flush()
}

func unknownCode(asked string) error {
	const longest = 64
	lower := strings.ToLower(asked[:min(len(asked), longest)])
	distance := func(code string) int { return levenshtein.ComputeDistance(lower, strings.ToLower(code)) }
	if nearest := slices.MinFunc(explain.Codes(), func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= len(nearest)/3 {
		return fmt.Errorf("there is no code %q; did you mean %s?", asked, nearest)
	}
	// It may be a status that kubectl shows, such as CrashLoopBackOff.
	var telling []string
	for _, code := range explain.Codes() {
		if page, _ := explain.Find(code); len(lower) > 5 && strings.Contains(strings.ToLower(page.Text), lower) {
			telling = append(telling, code)
		}
	}
	if len(telling) > 0 {
		return fmt.Errorf("there is no code %q; these speak of it: %s", asked, report.Some(telling))
	}
	return fmt.Errorf("there is no code %q; `wherry explain` lists them, and `kubectl explain` describes the API's fields", asked)
}
