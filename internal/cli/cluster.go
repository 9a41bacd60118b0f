//go:build linux && cgo

package cli

import "github.com/spf13/cobra"

const runsClusters = true

// clusterCommands are those that run a cluster on this machine, or act on one.
func clusterCommands() []*cobra.Command {
	return []*cobra.Command{upCommand(), joinCommand(), tokenCommand(), downCommand(), statusCommand(), backupCommand(), restoreCommand(), configCommand(), serviceCommand(), imageCommand()}
}
