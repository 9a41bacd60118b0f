//go:build linux && cgo

package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/store"
)

// snapshotLimit is above the minute after which the server gives a request up.
const snapshotLimit = 90 * time.Second

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save a cluster's objects and keys in a file",
		Long: `Save all of a cluster's objects, as they are at one moment, and its certificate authority.
The cluster may be running or stopped. FILE may be an earlier backup, which is replaced, or - for standard output.

The backup leaves out what is in volumes, images, logs, static pods' manifests, and the configuration
with the files that it names. Whoever reads it can become the cluster's administrator.`,
		Args: oneFile,
		RunE: func(command *cobra.Command, args []string) error {
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			return backUp(command.Context(), dir, args[0])
		},
	}
}

func oneFile(command *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return exitError{2, fmt.Errorf("name one file, as in: %s cluster.backup", command.CommandPath())}
	}
	return nil
}

func backUp(ctx context.Context, dir datadir.Dir, path string) error {
	if err := checkBackupTarget(path); err != nil {
		return err
	}
	made, err := gather(ctx, dir)
	if err != nil {
		return err
	}
	file, err := made.Encode()
	if err == nil {
		_, err = backup.Read(bytes.NewReader(file))
	}
	if err != nil {
		return fmt.Errorf("the backup could not be restored, and was not written: %w", err)
	}
	report, name := io.Writer(os.Stdout), path
	if path == "-" {
		report, name = os.Stderr, "standard output"
		_, err = os.Stdout.Write(file)
	} else {
		err = atomicfile.Write(path, file, 0o600)
	}
	if failed, is := errors.AsType[*fs.PathError](err); is {
		err = failed.Err // its path is a temporary one
	}
	if err != nil {
		return fmt.Errorf("cannot write the backup to %s: %w", name, err)
	}
	_, err = fmt.Fprintf(report, `Saved %d objects and the certificate authority to %s (%s).
Keep it secret: whoever reads it can become the cluster's administrator.

It leaves out:
  - what is in volumes (those of the class local are in %s, on each node)
  - images, also those pushed to the registry, and the logs of containers
  - static pods' manifests, and the configuration with the files that it names
`, len(made.Objects), name, imageSize(int64(len(file))), dir.Volumes())
	for _, key := range encryption.Needed(made.Objects) {
		_, _ = fmt.Fprintf(report, "  - %s, without which its encrypted objects cannot be read\n", key) // the backup is made
	}
	return err
}

// checkBackupTarget keeps a slip of the hand from replacing a file that is no backup.
func checkBackupTarget(path string) error {
	if path == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("a backup is not written to a terminal: name a file, or send standard output elsewhere")
		}
		return nil
	}
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return nil //nolint:nilerr // writing tells what is wrong, if anything is
	case info.IsDir():
		return fmt.Errorf("%s is a folder: name a file, such as %s", path, filepath.Join(path, "cluster.backup"))
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a link or a device: name a file, or - for standard output", path)
	case info.Size() > 0 && !backup.Is(path):
		return fmt.Errorf("%s exists and is not a backup: choose another name", path)
	}
	return nil
}

func gather(ctx context.Context, dir datadir.Dir) (*backup.Backup, error) {
	defer showWhileSlow("Reading the cluster")()
	settings, err := existingCluster(dir)
	switch {
	case err != nil:
		return nil, err
	case settings.Joined:
		return nil, fmt.Errorf("%s is the data folder of a joined node, which holds no objects: make the backup on a server", dir)
	case settings.Restoring:
		return nil, errCutShort(dir)
	case settings.Etcd.URLs == "" && !holdsEmbedded(dir):
		return nil, fmt.Errorf("%s holds no objects: its cluster has never been started", dir)
	}
	authority, err := pki.ReadAuthority(dir.Authority())
	if err != nil {
		return nil, err
	}
	exported, err := authority.Export()
	if err != nil {
		return nil, err
	}
	made := &backup.Backup{Cluster: backup.Cluster{
		Made: time.Now().UTC().Truncate(time.Second), Authority: string(exported),
		PodCIDR: settings.PodCIDR, ServiceCIDR: settings.ServiceCIDR, Domain: settings.Domain, CloudProvider: settings.CloudProvider,
		NodeName: settings.NodeName, NodeRange: node.RememberedRange(nodeConfig(dir, settings)),
	}}
	if settings.Etcd.URLs != "" {
		made.Snapshot, err = snapshotEtcd(ctx, settings.Etcd, authority)
	} else {
		made.Snapshot, err = snapshotEmbedded(ctx, dir)
	}
	return made, err
}

func snapshotEtcd(ctx context.Context, where datadir.Etcd, own *pki.Authority) (store.Snapshot, error) {
	shared, err := openEtcd(ctx, where)
	if err != nil {
		return store.Snapshot{}, err
	}
	defer shared.Close()
	if found, _ := shared.Identity(); found.Authority != own.Fingerprint() {
		return store.Snapshot{}, fmt.Errorf("%s does not hold the cluster that this data folder belongs to", shared)
	}
	contents, err := shared.Read(ctx)
	if err != nil {
		return store.Snapshot{}, err
	}
	return contents.Snapshot, nil
}

func snapshotEmbedded(ctx context.Context, dir datadir.Dir) (store.Snapshot, error) {
	lock, err := dir.Lock()
	if errors.Is(err, datadir.ErrInUse) {
		return snapshotRunning(ctx, dir)
	} else if err != nil {
		return store.Snapshot{}, err
	}
	defer lock.Release()
	db, err := store.Open(dir.Store())
	if err != nil {
		return store.Snapshot{}, withWayBack(dir, err)
	}
	return db.Snapshot(), db.Close()
}

func snapshotRunning(ctx context.Context, dir datadir.Dir) (store.Snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotLimit)
	defer cancel()
	api, err := adminClient(dir)
	var answer []byte
	if err == nil {
		answer, err = api.Raw(ctx, backup.SnapshotPath)
	}
	if apierrors.IsNotFound(err) {
		return store.Snapshot{}, errors.New("the running cluster is an older wherry, which gives no backup while it runs: restart it with this one, or stop it")
	} else if err != nil {
		return store.Snapshot{}, fmt.Errorf("the cluster in %s is in use, and its API gave no backup: %s", dir, strings.TrimSpace(err.Error()))
	}
	snapshot, err := backup.ReadSnapshot(bytes.NewReader(answer))
	if err != nil {
		return snapshot, fmt.Errorf("the server's answer: %w", err)
	}
	return snapshot, nil
}
