//go:build linux && cgo

package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/term"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/decide/needs"
	"github.com/wherry-io/wherry/internal/image"
	"github.com/wherry-io/wherry/internal/printable"
	"github.com/wherry-io/wherry/internal/source/files"
	"github.com/wherry-io/wherry/internal/why/world"
)

// neededImages is what some manifests name.
type neededImages struct {
	// names are in full, sorted, and each there once.
	names []string
	// alwaysPulled tells of the containers that ask a registry even when their image is loaded.
	alwaysPulled []string
}

// imagesNeededBy fails for a document or a name that cannot be read, since the list would lack an image. It still returns the rest.
func imagesNeededBy(paths []string) (needed neededImages, _ error) {
	inventory, err := files.Inventory(paths, os.Stdin)
	if err != nil {
		return needed, err
	}
	var problems []error
	at := func(p world.Position) string { return printable.Line(fmt.Sprintf("%s:%d", p.File, p.Line)) }
	for _, flaw := range inventory.Flaws {
		switch flaw.Kind {
		case world.Malformed:
			problems = append(problems, fmt.Errorf("%s: %s", at(flaw.At), printable.Line(flaw.Problem)))
		case world.Skipped:
			fmt.Fprintf(os.Stderr, "Passed over %s: %s.\n", printable.Line(flaw.At.File), flaw.Problem)
		}
	}
	for _, item := range inventory.Items {
		for _, mention := range needs.Images(&item.Unstructured) {
			where := at(item.Locate(mention.Path))
			name, err := image.Normalize(mention.Name)
			switch {
			case mention.Guessed && (err != nil || !strings.ContainsAny(mention.Name, ":/")):
				fmt.Fprintf(os.Stderr, "Passed over %s, which may not name a container image.\n", where)
			case err != nil:
				problems = append(problems, fmt.Errorf("%s: %w", where, err))
			default:
				needed.names = append(needed.names, name)
				if mention.PullPolicy == "Always" || mention.PullPolicy == "" && strings.HasSuffix(name, ":latest") {
					needed.alwaysPulled = append(needed.alwaysPulled, where+": "+name)
				}
			}
		}
	}
	slices.Sort(needed.names)
	needed.names = slices.Compact(needed.names)
	return needed, errors.Join(problems...)
}

func listNeededImages(paths []string) error {
	needed, err := imagesNeededBy(paths)
	for _, name := range needed.names {
		fmt.Println(name)
	}
	if len(needed.names) == 0 && err == nil {
		fmt.Fprintln(os.Stderr, "These manifests name no image.")
	}
	return err
}

func bundlePlatform(given string) (v1.Platform, error) {
	platform, err := v1.ParsePlatform(cmp.Or(given, "linux/"+runtime.GOARCH))
	if err != nil || platform.OS != "linux" || platform.Architecture == "" {
		return v1.Platform{}, exitError{2, fmt.Errorf("--platform %q is not one such as linux/amd64 or linux/arm64", given)}
	}
	return *platform, nil
}

// bundleImages writes all the images to a file, or none.
func bundleImages(ctx context.Context, needed neededImages, file, platformName string, registries map[string]config.Registry) error {
	platform, err := bundlePlatform(platformName)
	if err != nil {
		return err
	}
	bundle, err := image.NewBundle(platform, registries)
	if err != nil {
		return err
	}
	err = intoFile(file, func(out io.Writer) error {
		return transfer(ctx, "Pulling", func(ctx context.Context, progress image.Progress) error {
			var failures []error
			for _, name := range needed.names {
				auth, err := image.DockerCredentials(ctx, name)
				if err == nil {
					err = bundle.Add(ctx, name, auth)
				}
				failures = append(failures, err)
			}
			if err := errors.Join(failures...); err != nil {
				return err
			}
			return bundle.Write(ctx, out, progress)
		})
	})
	if err != nil {
		return err
	}
	for _, name := range needed.names {
		fmt.Fprintf(os.Stderr, "Bundled %s\n", name)
	}
	for _, mention := range needed.alwaysPulled {
		fmt.Fprintf(os.Stderr, "warning: %s is asked of its registry even when it is loaded: set imagePullPolicy to IfNotPresent\n", mention)
	}
	fmt.Fprintf(os.Stderr, "The bundle is for %s. On each node, run: sudo wherry image load %s\n", platform, shellQuote(file))
	return nil
}

// intoFile replaces a file only once all is written. "-" is standard output.
func intoFile(file string, write func(io.Writer) error) error {
	buffered := func(out *os.File) error {
		buffer := bufio.NewWriterSize(out, 1<<20)
		if err := write(buffer); err != nil {
			return err
		}
		return buffer.Flush()
	}
	if file == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("standard output is a terminal: pipe it on, or name a file")
	} else if file == "-" {
		return buffered(os.Stdout)
	}
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cannot write %s: it is not a plain file", file)
	}
	draft, err := os.CreateTemp(filepath.Dir(file), "."+filepath.Base(file)+".*")
	if err != nil {
		return cannot("write", file, err)
	}
	defer func() { _ = os.Remove(draft.Name()) }() // it is gone if it was renamed
	if err := errors.Join(buffered(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), file)
}
