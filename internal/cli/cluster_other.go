//go:build !linux || !cgo

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

const runsClusters = false

// clusterCommands says why this build runs no cluster.
func clusterCommands() (commands []*cobra.Command) {
	for _, name := range []string{"up", "join", "token", "down", "status", "backup", "restore", "config", "service", "image"} {
		commands = append(commands, &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
			return fmt.Errorf("%s needs a wherry that is built for Linux with cgo; this one has why, explain, migrate, kubectl and envtest", name)
		}})
	}
	return commands
}
