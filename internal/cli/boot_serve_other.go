//go:build !linux

package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

func bootServeCommand() *cobra.Command {
	return &cobra.Command{Use: "serve", Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return errors.New("boot serve needs Linux")
	}}
}
