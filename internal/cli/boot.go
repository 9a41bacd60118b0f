package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/boot/report"
	"github.com/wherry-io/wherry/internal/boot/state"
)

func bootCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "boot",
		Short: "Take bare machines through their first boot: DHCP, DNS and Ignition configs of any size",
		Long: `Take bare machines through their first boot, on a network with no DHCP or with an Ignition config that is too
big for user data. It works for anyone's Ignition files, and needs no cluster.`,
		Example: `  sudo wherry boot serve --interface eth1 --pool 192.0.2.100-192.0.2.199
  sudo wherry boot stub --platform nutanix bootstrap.ign >stub.ign
  sudo wherry boot node "$(sudo wherry token create)" >node.ign`,
		Args: noArguments,
		RunE: showHelp,
	}
	command.AddCommand(bootServeCommand(), bootStubCommand(), bootNodeCommand(), bootStatusCommand(), bootLeasesCommand(), bootRevokeCommand())
	return command
}

// bootDir is the boot commands' part of the data folder, as state.Open or state.Make gives it.
func bootDir(command *cobra.Command, open func(string) (state.Dir, error)) (state.Dir, error) {
	data, err := dataDir(command)
	if err != nil {
		return "", err
	}
	dir, err := open(filepath.Join(string(data), "boot"))
	if errors.Is(err, state.ErrUnused) {
		err = fmt.Errorf("%w: run this as the user, and with the --data-dir, that `wherry boot serve` has", err)
	}
	return dir, err
}

func printIndented[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func bootStatusCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "status",
		Short: "Show which machine has fetched what, the files on offer, and the balancer's backends",
		Args:  noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			if output != "text" && output != "json" {
				return exitError{2, fmt.Errorf("there is no output format %q: choose text or json", output)}
			}
			dir, err := bootDir(command, state.Open)
			if err != nil {
				return err
			}
			status, err := report.Read(dir, time.Now())
			if output == "json" {
				return errors.Join(err, printIndented(status))
			}
			if !status.Serving {
				fmt.Fprintln(os.Stderr, "wherry boot serve is not running.")
			}
			fmt.Print(status)
			return err
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "text", "the `format`: text or json")
	return command
}

func bootLeasesCommand() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "leases",
		Short: "List the addresses that machines hold, also for Terraform or Ansible",
		Args:  noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			dir, err := bootDir(command, state.Open)
			if err != nil {
				return err
			}
			machines, err := report.Leases(dir, time.Now())
			if err != nil {
				return err
			}
			return printLeases(machines, output)
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "text", "the `format`: text, json, terraform (for an external data source) or ansible (an inventory)")
	return command
}

func printLeases(machines []report.Machine, format string) error {
	type variables = map[string]string
	addresses, hosts := variables{}, map[string]variables{}
	for _, m := range machines {
		addresses[m.Name], hosts[m.Name] = m.Address.String(), variables{"ansible_host": m.Address.String(), "mac": m.MAC}
	}
	switch format {
	case "text":
		if len(machines) == 0 {
			fmt.Fprintln(os.Stderr, "No machine holds a lease.")
		}
		fmt.Print(report.LeaseTable(machines))
		return nil
	case "json":
		return printIndented(map[string][]report.Machine{"leases": machines})
	case "terraform":
		return printIndented(addresses)
	case "ansible":
		return printIndented(map[string]map[string]map[string]variables{"all": {"hosts": hosts}})
	}
	return exitError{2, fmt.Errorf("there is no output format %q: choose text, json, terraform or ansible", format)}
}

func bootRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME|ID...",
		Short: "Stop serving a file, and delete its copy and its token",
		Long:  "Stop serving a file, and delete its copy and its token. A name stands for every version of the file.",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, names []string) error {
			dir, err := bootDir(command, state.Open)
			if err != nil {
				return err
			}
			files, unreadable := dir.Files()
			for _, name := range names {
				if !slices.ContainsFunc(files, func(f state.File) bool { return f.Name == name || f.ID == name }) {
					return errors.Join(fmt.Errorf("no file has the name or ID %q: `wherry boot status` lists them", name), unreadable)
				}
			}
			for _, f := range files {
				if slices.Contains(names, f.Name) || slices.Contains(names, f.ID) {
					if err := dir.Revoke(f); err != nil {
						return err
					}
					fmt.Printf("Revoked %s (%s)\n", f.Name, f.ID)
				}
			}
			return unreadable
		},
	}
}
