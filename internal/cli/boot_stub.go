package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/boot/ignite"
	"github.com/wherry-io/wherry/internal/boot/site"
	"github.com/wherry-io/wherry/internal/boot/state"
	"github.com/wherry-io/wherry/internal/config"
)

func bootStubCommand() *cobra.Command {
	var (
		server            bootServer
		platformName, iso string
		inline            bool
	)
	command := &cobra.Command{
		Use:   "stub --platform NAME FILE",
		Short: "Print user data that gets a large Ignition config onto a machine",
		Long: `Print a small Ignition config that fetches FILE from "wherry boot serve", with its hash, the server's
certificate authority and a token. FILE is copied to the data folder, and may be - for standard input.

If no server is named and none has run from the data folder, the stub holds FILE itself where that fits.`,
		Example: `  sudo wherry boot stub --platform nutanix bootstrap.ign >stub.ign
  wherry boot stub --platform aws --inline worker.ign >stub.ign
  wherry boot stub --iso config.iso bootstrap.ign`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if platformName == "" && iso == "" {
				return exitError{2, fmt.Errorf("give a --platform: %s", strings.Join(ignite.PlatformNames(), ", "))}
			}
			platform, err := ignite.FindPlatform(cmp.Or(platformName, "none"))
			if err != nil {
				return exitError{2, err}
			}
			child, err := readIgnition(args[0])
			switch {
			case err != nil:
				return err
			case iso != "":
				return child.writeDrive(platform, iso)
			case inline:
				return child.printInline(platform)
			}
			address, err := server.known(command)
			if err != nil {
				return err
			}
			if address == "" {
				if _, tooLarge := child.Inline(platform); tooLarge == nil {
					fmt.Fprintln(os.Stderr, "No boot server is known, and none is needed. For a stub that points at one, give --server.")
					return child.printInline(platform)
				}
			}
			return child.printPointer(command, platform, address)
		},
	}
	flags := command.Flags()
	flags.StringVar(&platformName, "platform", "", "whose limit on user data to keep to: the `name` "+strings.Join(ignite.PlatformNames(), ", "))
	flags.BoolVar(&inline, "inline", false, "put the config in the stub, gzipped, so that it needs no server")
	flags.StringVar(&iso, "iso", "", "write the config to this `file` as a config-2 ISO image, which needs no network")
	server.addFlags(command)
	command.MarkFlagsMutuallyExclusive("inline", "iso", "server")
	return command
}

// ignitionFile is a config that the user named.
type ignitionFile struct {
	ignite.Config
	name string
	// source is empty for a stream.
	source string
}

func readIgnition(path string) (f ignitionFile, err error) {
	from := os.Stdin
	if f.name = "stdin.ign"; path != "-" {
		if from, err = os.Open(path); err != nil {
			return f, err
		}
		defer func() { _ = from.Close() }() // it was only read
		f.name = filepath.Base(path)
		if info, err := from.Stat(); err == nil && info.Mode().IsRegular() {
			f.source, _ = filepath.Abs(path) // without it, only a warning is lost
		}
	} else {
		path = "standard input"
	}
	f.Config, err = ignite.Read(path, from)
	bootWarn(f.Warnings...)
	return f, err
}

func bootWarn(warnings ...string) {
	for _, warning := range warnings {
		if warning != "" {
			fmt.Fprintln(os.Stderr, "warning:", warning)
		}
	}
}

func (f ignitionFile) writeDrive(platform ignite.Platform, path string) error {
	if !platform.ConfigDrive {
		return fmt.Errorf("on %s, Ignition does not read a config-2 ISO: it does on nutanix and openstack", platform.Name)
	}
	bootWarn(f.NetworkWarning(false))
	if path == "-" {
		_, err := os.Stdout.Write(f.ConfigDrive())
		return err
	}
	existing, _ := os.Stat(path)
	if source, err := os.Stat(f.source); err == nil && existing != nil && os.SameFile(source, existing) {
		return fmt.Errorf("--iso would overwrite the config %s: give it another name", path)
	}
	if err := os.WriteFile(path, f.ConfigDrive(), 0o600); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Wrote %s. Attach it as a CD-ROM, and give the machine no other user data.\n", path)
	return nil
}

func (f ignitionFile) printInline(platform ignite.Platform) error {
	stub, err := f.Inline(platform)
	if err != nil {
		return fmt.Errorf("%s does not fit inline, even gzipped: %w; leave out --inline for a stub that fetches it", f.name, err)
	}
	bootWarn(f.NetworkWarning(false))
	fmt.Fprintf(os.Stderr, "The stub holds all of %s. It takes %s.\n", f.name, platform.Measure(stub))
	_, err = os.Stdout.Write(stub)
	return err
}

func (f ignitionFile) printPointer(command *cobra.Command, platform ignite.Platform, address string) error {
	remote, err := bootPublish(command, f.name, f.Text, f.source, address)
	if err != nil {
		return err
	}
	stub := f.Pointer(remote)
	if err := platform.Check(stub); err != nil {
		return fmt.Errorf("the stub does not fit: %w", err)
	}
	bootWarn(f.NetworkWarning(true))
	fmt.Fprintf(os.Stderr, "The stub fetches %s. It takes %s.\n", remote.URL, platform.Measure(stub))
	_, err = os.Stdout.Write(stub)
	return err
}

// bootServer is the flags that say where machines find `boot serve`.
type bootServer struct{ address, settings string }

func (s *bootServer) addFlags(command *cobra.Command) {
	command.Flags().StringVar(&s.address, "server", "", "the `HOST[:PORT]` at which machines reach wherry boot serve (default: where it last ran)")
	command.Flags().StringVar(&s.settings, "config", "", "the `file` of wherry boot serve, to learn its address from")
	command.MarkFlagsMutuallyExclusive("server", "config")
}

func readBootSite(path string) (*site.Site, error) {
	text, err := config.ReadText(path)
	if err != nil {
		return nil, err
	}
	return site.Parse(path, text)
}

// known is HOST:PORT, or empty if nothing says.
func (s bootServer) known(command *cobra.Command) (string, error) {
	if s.settings != "" {
		settings, err := readBootSite(s.settings)
		if err != nil {
			return "", err
		}
		_, addresses, err := site.FindInterface(settings.Interface)
		if err != nil {
			return "", err
		}
		own, err := settings.Place(addresses)
		return fmt.Sprintf("%s:%d", own.Addr(), settings.Port), err
	}
	var last state.Server
	dir, err := bootDir(command, state.Open)
	if err == nil {
		last, err = dir.Server()
	}
	switch {
	case err != nil && !errors.Is(err, state.ErrUnused):
		return "", err
	case s.address != "":
		return site.ParseServer("--server", s.address, cmp.Or(last.Address.Port(), site.DefaultPort))
	case last.Address.IsValid():
		return last.Address.String(), nil
	}
	return "", nil
}

// bootPublish hands a file to the server, which may run now or later. Without its address, it takes this machine's only one.
func bootPublish(command *cobra.Command, name string, content []byte, source, address string) (ignite.Remote, error) {
	if address == "" {
		own := site.HostAddresses()
		if len(own) != 1 {
			return ignite.Remote{}, fmt.Errorf("machines must fetch %s from `wherry boot serve`: start that first, as the same user, or give its address with --server (this machine has %v)", name, own)
		}
		address = fmt.Sprintf("%s:%d", own[0], site.DefaultPort)
	}
	dir, err := bootDir(command, state.Make)
	if err != nil {
		return ignite.Remote{}, err
	}
	authority, err := dir.Authority()
	if err != nil {
		return ignite.Remote{}, err
	}
	file, err := dir.Publish(name, content, source, address)
	if err != nil {
		return ignite.Remote{}, err
	}
	files, _ := dir.Files() // `boot status` tells of one that is damaged
	for _, old := range files {
		if old.Name == file.Name && old.Source == file.Source && old.ID != file.ID {
			bootWarn(fmt.Sprintf("%s has changed since an earlier stub was made, and that stub still gets the old content; `wherry boot revoke %s` ends that", file.Name, old.ID))
		}
	}
	if !dir.Serving() {
		fmt.Fprintf(os.Stderr, "Machines will wait until you run: sudo wherry --data-dir %s boot serve --interface NAME\n", shellQuote(filepath.Dir(string(dir))))
	}
	return ignite.Remote{URL: "https://" + address + file.Path(), Token: file.Token, SHA512: file.SHA512, Authority: authority.PEM()}, nil
}
