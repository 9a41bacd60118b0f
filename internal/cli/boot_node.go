package cli

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/boot/ignite"
	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/config"
)

type bootNodeOptions struct {
	server                             bootServer
	platform, binary, binDir, hostname string
	keyFiles                           []string
}

func bootNodeCommand() *cobra.Command {
	var o bootNodeOptions
	command := &cobra.Command{
		Use:   "node [flags] JOIN-LINE",
		Short: "Print an Ignition config that makes a CoreOS-style machine install wherry and join a cluster",
		Long: `Print an Ignition config that makes a machine fetch wherry from "wherry boot serve", and run it as a service
that joins a cluster. JOIN-LINE is what "wherry token create" prints, with any further flags of "wherry join".
It may be - for standard input, which keeps the token out of the list of processes.`,
		Example: `  sudo wherry token create | sudo wherry boot node --ssh-key ~/.ssh/id_ed25519.pub - >node.ign
  sudo wherry boot node wherry join https://192.0.2.11:6443 --token TOKEN --role worker >node.ign`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			// Flags after a line that is one argument are this command's, and after its bare words they are join's.
			if args[0] == "-" || strings.Contains(args[0], " ") {
				if err := command.Flags().Parse(args[1:]); err != nil {
					return exitError{2, err}
				} else if command.Flags().NArg() > 0 && len(args) > 1 {
					return exitError{2, errors.New("give the join line as one argument, or all of it without quotes")}
				}
				args = args[:1]
			}
			return o.run(command, args)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.platform, "platform", "none", "whose limit on user data to keep to: the `name` "+strings.Join(ignite.PlatformNames(), ", "))
	flags.StringVar(&o.hostname, "hostname", "", "the machine's `name` (default: the one that DHCP gives)")
	flags.StringArrayVar(&o.keyFiles, "ssh-key", nil, "a `file` of public keys that may log in as core (repeatable)")
	flags.StringVar(&o.binary, "binary", "", "the wherry to install, a `file` built for the machine (default: this one)")
	flags.StringVar(&o.binDir, "bin-dir", "/usr/local/bin", "the `folder` to install it in; on Flatcar, /opt/bin")
	o.server.addFlags(command)
	return command
}

func (o *bootNodeOptions) run(command *cobra.Command, line []string) error {
	platform, err := ignite.FindPlatform(o.platform)
	if err != nil {
		return exitError{2, err}
	}
	node, err := o.describe(command, line)
	if err != nil {
		return err
	}
	binary, err := readLinuxProgram(o.binary)
	if err != nil {
		return err
	}
	address, err := o.server.known(command)
	if err != nil {
		return err
	}
	if node.Binary, err = bootPublish(command, "wherry", binary, "", address); err != nil {
		return err
	}
	text := node.Config()
	if _, err := ignite.Read("the generated config", bytes.NewReader(text)); err != nil {
		return err
	}
	if err := platform.Check(text); err != nil {
		return fmt.Errorf("the config does not fit: %w; leave out --platform, and give the result to `wherry boot stub`", err)
	}
	fmt.Fprintf(os.Stderr, "The config holds the join token, and fetches %s. It takes %s.\n", node.Binary.URL, platform.Measure(text))
	_, err = os.Stdout.Write(text)
	return err
}

func (o *bootNodeOptions) describe(command *cobra.Command, line []string) (node ignite.Node, err error) {
	node = ignite.Node{Hostname: strings.ToLower(o.hostname), Program: path.Join(o.binDir, "wherry")}
	switch {
	case node.Hostname != "" && (!site.IsName(node.Hostname) || len(node.Hostname) > 64):
		return node, fmt.Errorf("--hostname: %q is not a host name of up to 64 letters, digits, hyphens and dots", o.hostname)
	case !path.IsAbs(o.binDir):
		return node, fmt.Errorf("--bin-dir: %q is not an absolute path", o.binDir)
	case line[0] == "-":
		text, err := config.ReadTextFrom("standard input", os.Stdin)
		if err != nil {
			return node, err
		}
		line = []string{string(text)}
	}
	if node.Join, err = ignite.ParseJoin(line); err != nil {
		return node, err
	}
	// A mistake would otherwise show only in the journal of a machine that nobody may be able to log in to.
	if join, _, err := command.Root().Find([]string{"join"}); err == nil && join.Name() == "join" && !join.DisableFlagParsing {
		for _, word := range node.Join.Arguments {
			flag, _, _ := strings.Cut(word, "=")
			if name, long := strings.CutPrefix(flag, "--"); long && join.Flag(name) == nil {
				return node, fmt.Errorf("wherry join has no flag %.30q; those of wherry boot node go before the join line", flag)
			}
		}
	}
	for _, file := range o.keyFiles {
		text, err := config.ReadText(file)
		if err != nil {
			return node, err
		}
		keys, err := ignite.ParseKeys(file, text)
		if err != nil {
			return node, err
		}
		node.SSHKeys = append(node.SSHKeys, keys...)
	}
	return node, nil
}

// readLinuxProgram reads this program if file is empty.
func readLinuxProgram(file string) (content []byte, err error) {
	if file == "" {
		if file, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	const maxSize = 1 << 30
	if info, err := os.Stat(file); err == nil && (!info.Mode().IsRegular() || info.Size() > maxSize) {
		return nil, fmt.Errorf("%s is not a file of up to 1 GiB", file)
	}
	if content, err = os.ReadFile(file); err != nil {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("%s is not a program for Linux: give one with --binary", file)
	}
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		bootWarn(file + " needs shared libraries that the machine may lack: `make build` makes a static wherry")
	}
	return content, nil
}
