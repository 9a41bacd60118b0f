//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/image"
)

func imageCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "image",
		Aliases: []string{"images"},
		Short:   "Load, pull, list and remove the node's images",
		Long:    "Load, pull, list and remove the node's images, whether or not the cluster is running.",
		Args:    noArguments,
		RunE:    showHelp,
	}
	command.AddCommand(&cobra.Command{
		Use:   "load FILE|-",
		Short: "Add the images in an archive",
		Long: `Add the images in a "docker save" or OCI archive, which may be compressed with gzip or zstd.

A pod whose image has the tag "latest", or none, asks a registry even so,
unless it sets imagePullPolicy to IfNotPresent or Never.`,
		Example: "  sudo wherry image load app.tar\n  docker save app:1 | sudo wherry image load -",
		Args:    imageArgs(cobra.ExactArgs(1), "one archive, or - for standard input"),
		RunE:    loadImages,
	}, imagePullCommand(), imageListCommand(), &cobra.Command{
		Use:     "remove NAME...",
		Aliases: []string{"rm"},
		Short:   "Remove images by name, digest or ID",
		Long: `Remove images by name, digest or ID.

An image's files are deleted once it has no name left and no container uses it.`,
		Args:              imageArgs(cobra.MinimumNArgs(1), "the names or IDs of images"),
		ValidArgsFunction: completeImages,
		RunE:              removeImages,
	})
	return command
}

func imageListCommand() *cobra.Command {
	var paths []string
	command := &cobra.Command{
		Use:               "list [-f PATH]",
		Aliases:           []string{"ls"},
		Short:             "List the node's images, or those that manifests need",
		Args:              imageArgs(noArguments, "no arguments"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if len(paths) > 0 {
				return listNeededImages(paths)
			}
			return listImages(command)
		},
	}
	command.Flags().StringArrayVarP(&paths, "filename", "f", nil, "name the images that the manifests at this `path` need: a file, a folder, or - (repeatable)")
	return command
}

type pullOptions struct {
	paths                        []string
	configFile, bundle, platform string
}

func imagePullCommand() *cobra.Command {
	var options pullOptions
	command := &cobra.Command{
		Use:   "pull NAME | -f PATH",
		Short: "Fetch an image, or all that manifests need, from their registries",
		Long: `Fetch an image, or all that some manifests need, with the credentials that "docker login" stored.
With --output they go into one archive, for "wherry image load" at a site with no registry. That needs no root.

Under sudo the credentials are root's: set DOCKER_CONFIG to use your own.`,
		Example: `  sudo wherry image pull busybox:1.37
  sudo DOCKER_CONFIG=$HOME/.docker wherry image pull ghcr.io/team/app:1
  wherry image pull -f manifests/ --output bundle.tar`,
		Args: imageArgs(func(command *cobra.Command, args []string) error {
			return cobra.ExactArgs(1-min(len(options.paths), 1))(command, args)
		}, "the name of one image, or -f with manifests"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(command *cobra.Command, names []string) error { return options.pull(command, names) },
	}
	flags := command.Flags()
	flags.StringArrayVarP(&options.paths, "filename", "f", nil, "pull what the manifests at this `path` need: a file, a folder, or - (repeatable)")
	flags.StringVarP(&options.bundle, "output", "o", "", "write the images to this `file`, or - for standard output, and not to the node")
	flags.StringVar(&options.platform, "platform", "", "the `OS/ARCH` of the machines that --output is for (default: this one's)")
	flags.StringVar(&options.configFile, "config", "", "the `file` given to up, for its mirrors and certificate authorities")
	return command
}

func imageArgs(fit cobra.PositionalArgs, wanted string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if fit(command, args) != nil {
			return exitError{2, fmt.Errorf("image %s takes %s (see %s --help)", command.Name(), wanted, command.CommandPath())}
		}
		return nil
	}
}

// openImages opens the data folder's images, once prepare has accepted the folder.
func openImages(command *cobra.Command, prepare func(datadir.Dir) error) (*image.Store, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the node's images belong to root: run this with sudo")
	}
	dir, err := dataDir(command)
	if err != nil {
		return nil, err
	}
	if err := prepare(dir); err != nil {
		return nil, err
	}
	if settings, _ := dir.Read(); settings.Containerd != "" { // prepare has read them
		return nil, fmt.Errorf("this cluster's images are containerd's, so use: ctr --address %s --namespace k8s.io images %s",
			shellQuote(settings.Containerd), map[string]string{"load": "import FILE", "pull": "pull NAME", "list": "list", "remove": "remove NAME"}[command.Name()])
	}
	return image.Open(dir.Images())
}

// readableOrAbsent lets a folder that does not exist yet be one without images.
func readableOrAbsent(dir datadir.Dir) error {
	if _, err := dir.Read(); !errors.Is(err, datadir.ErrNoCluster) {
		return err
	}
	return nil
}

func loadImages(command *cobra.Command, args []string) error {
	archive, label := os.Stdin, "standard input"
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return fmt.Errorf("cannot load %s: %w", args[0], errors.Unwrap(err))
		}
		defer func() { _ = file.Close() }() // it is only read
		archive, label = file, args[0]
	}
	if term.IsTerminal(int(archive.Fd())) {
		return fmt.Errorf("%s is a terminal: pipe an archive in, or name a file", label)
	}
	if info, err := archive.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder; if it is an OCI layout, use: tar -C %s -c . | wherry image load -", label, shellQuote(args[0]))
	}
	store, err := openImages(command, datadir.Dir.Claim)
	if err != nil {
		return err
	}
	var images []image.Image
	err = transfer(command.Context(), "Loading", func(ctx context.Context, progress image.Progress) (err error) {
		images, err = store.Load(ctx, archive, progress)
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot load %s: %w", label, err)
	}
	for _, row := range imageRows(images) {
		fmt.Printf("Loaded %s\n", cmp.Or(row.name, row.ID))
		if row.name == "" {
			fmt.Fprintln(os.Stderr, "The archive gives that image no name, so a pod must use its ID. To avoid that, save it by name.")
		}
	}
	return nil
}

// pull goes on past an image that fails.
func (o pullOptions) pull(command *cobra.Command, names []string) (err error) {
	if o.platform != "" && o.bundle == "" {
		return exitError{2, errors.New("--platform is for a bundle: give --output too")}
	}
	var needed neededImages
	if len(o.paths) > 0 {
		needed, err = imagesNeededBy(o.paths)
	} else {
		needed.names = names
		names[0], err = image.Normalize(names[0])
	}
	var settings config.File
	if o.configFile != "" && err == nil {
		settings, err = config.Read(o.configFile)
	}
	switch {
	case err != nil:
		return err
	case len(needed.names) == 0:
		return errors.New("these manifests name no image")
	case o.bundle != "":
		return bundleImages(command.Context(), needed, o.bundle, o.platform, settings.Node.Registries)
	}
	store, err := openImages(command, datadir.Dir.Claim)
	if err != nil {
		return err
	}
	if err := store.UseRegistries(settings.Node.Registries); err != nil {
		return err
	}
	var failures []error
	for _, name := range needed.names {
		err := pullImage(command.Context(), store, name)
		if failures = append(failures, err); errors.Is(err, errTransferInterrupted) {
			break
		}
	}
	return errors.Join(failures...)
}

func pullImage(ctx context.Context, store *image.Store, name string) error {
	err := transfer(ctx, "Pulling", func(ctx context.Context, progress image.Progress) error {
		auth, err := image.DockerCredentials(ctx, name)
		if err == nil {
			_, err = store.Pull(ctx, name, auth, progress)
		}
		return err
	})
	if errors.Is(err, image.ErrDenied) {
		return fmt.Errorf("%w\nCredentials come from docker login. Under sudo they are root's, unless you use: sudo DOCKER_CONFIG=$HOME/.docker wherry image pull", err)
	} else if err != nil {
		return err
	}
	fmt.Printf("Pulled %s\n", name)
	return nil
}

func listImages(command *cobra.Command) error {
	rows, err := storedImageRows(command)
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		fmt.Fprintln(os.Stderr, `No images. Add one with "wherry image load" or "wherry image pull".`)
		return nil
	}
	var lines strings.Builder
	lines.WriteString("NAME\tID\tSIZE\n")
	for _, row := range rows {
		id := strings.TrimPrefix(row.ID, "sha256:")
		fmt.Fprintf(&lines, "%s\t%.*s\t%s\n", cmp.Or(row.name, "<none>"), image.ShortIDLength, id, imageSize(row.Size))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, err = io.WriteString(table, lines.String())
	return errors.Join(err, table.Flush())
}

// removeImages goes on past a name that fails, as rm does.
func removeImages(command *cobra.Command, args []string) error {
	store, err := openImages(command, readableOrAbsent)
	if err != nil {
		return err
	}
	defer showWhileSlow("Removing images")()
	var failures []error
	for _, name := range args {
		if err := store.Remove(name); err != nil {
			failures = append(failures, err)
			continue
		}
		fmt.Printf("Removed %s\n", name)
	}
	return errors.Join(failures...)
}

func completeImages(command *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	rows, _ := storedImageRows(command) // a store that cannot be read offers nothing
	var names []string
	for _, row := range rows {
		if name := cmp.Or(row.name, row.ID); !slices.Contains(given, name) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// imageRow is an image under one of its names, which are normalized and so safe to print.
type imageRow struct {
	name string
	image.Image
}

func storedImageRows(command *cobra.Command) ([]imageRow, error) {
	store, err := openImages(command, readableOrAbsent)
	if err != nil {
		return nil, err
	}
	images, err := store.List()
	return imageRows(images), err
}

// imageRows gives each image a row for each tag, or failing that for each digest, sorted by name.
func imageRows(images []image.Image) []imageRow {
	var rows []imageRow
	for _, img := range images {
		names := img.Tags
		if len(names) == 0 {
			names = img.Digests
		}
		if len(names) == 0 {
			names = []string{""}
		}
		for _, name := range names {
			rows = append(rows, imageRow{name, img})
		}
	}
	slices.SortFunc(rows, func(a, b imageRow) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.ID, b.ID)) })
	return rows
}

func imageSize(bytes int64) string {
	size, unit := float64(bytes), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	if unit == "B" {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}

var errTransferInterrupted = errors.New("interrupted; no image was added")

// transfer runs a load or pull, showing its progress if it is slow. An interrupt lets it clean up, and a second does not.
func transfer(ctx context.Context, verb string, work func(context.Context, image.Progress) error) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	var done, total atomic.Int64
	result := make(chan error, 1)
	go func() {
		result <- work(ctx, func(d, t int64) {
			total.Store(t)
			done.Store(d)
		})
	}()
	terminal := term.IsTerminal(int(os.Stderr.Fd())) && os.Getenv("TERM") != "dumb"
	erase, end, every := "", "\n", 10*time.Second
	if terminal {
		end, every = "", 100*time.Millisecond
	}
	for wait := time.Second; ; wait = every {
		select {
		case err := <-result:
			fmt.Fprint(os.Stderr, erase)
			if err != nil && ctx.Err() != nil {
				return errTransferInterrupted
			}
			return err
		case <-time.After(wait):
			if terminal {
				erase = "\r\x1b[K"
			}
			fmt.Fprint(os.Stderr, erase, progressLine(verb, done.Load(), total.Load()), end)
		}
	}
}

func progressLine(verb string, done, total int64) string {
	switch {
	case done == 0:
		return verb + "..."
	case total <= 0:
		return fmt.Sprintf("%s: %s read", verb, imageSize(done))
	}
	return fmt.Sprintf("%s: %s of %s (%.0f%%)", verb, imageSize(done), imageSize(total), 100*float64(done)/float64(total))
}
