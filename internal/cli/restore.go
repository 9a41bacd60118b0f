//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/decide/system"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/pki"
	"github.com/wherry-io/wherry/internal/printable"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

type restoreOptions struct {
	overwrite, embedded, check bool
	configFile                 string
	etcd                       etcdFlags
	given                      func(flag string) bool
}

func restoreCommand() *cobra.Command {
	var options restoreOptions
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a cluster back from a backup, or move it to or from etcd",
		Long: `Check a backup, and then make it the cluster of the data folder. FILE may be - for standard input.

The objects go where the folder keeps its own, unless --etcd or --embedded says otherwise.
No server of the cluster may be running. Start it afterwards with "wherry up".`,
		Args: oneFile,
		RunE: func(command *cobra.Command, args []string) error {
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			options.given = command.Flags().Changed
			return (&restoration{dir: dir, options: options}).run(command.Context(), args[0])
		},
	}
	flags := command.Flags()
	flags.BoolVar(&options.overwrite, "overwrite", false, "replace the cluster that the data folder or etcd holds, whose objects are then lost")
	flags.BoolVar(&options.embedded, "embedded", false, "restore into the embedded store, though the folder's cluster is in etcd")
	flags.BoolVar(&options.check, "check", false, "only check the backup, and say what it holds")
	flags.StringVar(&options.configFile, "config", "", "the `file` that the cluster will be started with, for its etcd and to check its encryption keys")
	options.etcd.addTo(command)
	command.MarkFlagsMutuallyExclusive("etcd", "embedded")
	return command
}

// restoration is one restore. All that can be refused is, before anything is written.
type restoration struct {
	dir     datadir.Dir
	options restoreOptions

	configured config.File
	backup     *backup.Backup
	authority  *pki.Authority
	// before is what the folder holds, and settings what it will.
	before, settings datadir.Settings
	// own is the fingerprint of the folder's authority, if it has one that can be read.
	own string
}

func (r *restoration) run(ctx context.Context, path string) (err error) {
	if err := r.verify(ctx, path); err != nil {
		return err
	}
	held := fmt.Sprintf("%d objects, as of %s", len(r.backup.Objects), r.backup.Made.Format(time.RFC3339))
	if r.options.check {
		fmt.Printf("The backup is whole. It holds %s.\n%s", held, r.keysNote())
		return nil
	}
	if err := r.settle(); err != nil {
		return err
	}
	if err := r.leaveEtcd(ctx); err != nil {
		return err
	}
	place := "the embedded store in " + string(r.dir)
	if r.settings.Etcd.URLs == "" {
		err = r.intoEmbedded()
	} else {
		place, err = etcd.Config(r.settings.Etcd).String(), r.intoEtcd(ctx)
	}
	if err != nil {
		return err
	}
	start := "up --detach"
	if r.options.configFile != "" {
		start += " --config " + shellQuote(r.options.configFile)
	}
	fmt.Printf("Restored %s, into %s.\n%s", held, place, r.keysNote())
	if was := r.before.Etcd; was.URLs != "" && r.settings.Etcd.URLs == "" {
		fmt.Printf("The cluster in %s is left as it was: see that none of its servers runs any more.\n", etcd.Config(was))
	}
	fmt.Printf("Volumes' contents and images are not in a backup, and were not touched.\nStart the cluster with the flags that it had: %s\n", suggest(r.dir, start))
	return nil
}

func (r *restoration) keysNote() string {
	needed := encryption.Needed(r.backup.Objects)
	if len(needed) == 0 || r.options.configFile != "" {
		return ""
	}
	return fmt.Sprintf("Its encrypted objects were not checked, which --config would do. They need %s, in apiServer.encryptionFile.\n", strings.Join(needed, " and "))
}

func (r *restoration) verify(ctx context.Context, path string) (err error) {
	defer showWhileSlow("Checking the backup")()
	if r.options.configFile != "" {
		if r.configured, err = config.Read(r.options.configFile); err != nil {
			return err
		}
	}
	if r.backup, err = readBackup(path); err != nil {
		if failed, is := errors.AsType[*fs.PathError](err); is {
			err = failed.Err
		}
		return fmt.Errorf("cannot use the backup %s: %w; nothing was changed", path, err)
	}
	if r.authority, err = pki.ParseAuthority([]byte(r.backup.Authority)); err != nil || r.options.configFile == "" {
		return err
	}
	if err := apiserver.CheckKeys(ctx, r.backup.Objects, r.configured.APIServer.EncryptionFile); err != nil {
		return fmt.Errorf("cannot use the backup %s with %s: %w", path, r.options.configFile, err)
	}
	return nil
}

func readBackup(path string) (*backup.Backup, error) {
	if path == "-" {
		return backup.Read(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return backup.Read(file)
}

// withWayBack says what to do about a damaged store.
func withWayBack(dir datadir.Dir, err error) error {
	if !errors.Is(err, store.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w\nIt was left as it is. Move it away to start empty, or replace it from a backup: %s", err, suggest(dir, "restore BACKUP --overwrite"))
}

func errCutShort(dir datadir.Dir) error {
	return fmt.Errorf(`a restore into %s was cut short: run "wherry restore" again`, dir)
}

// settle works out the folder's settings, if it may be restored into.
func (r *restoration) settle() (err error) {
	if r.before, err = r.dir.Read(); err != nil && !errors.Is(err, datadir.ErrNoCluster) {
		return err
	}
	if r.before.Joined {
		return fmt.Errorf("the data folder %s is that of a joined node: restore on a server, or choose another with --data-dir", r.dir)
	}
	if pid, held, err := r.dir.Holder(); err != nil {
		return err
	} else if held {
		return fmt.Errorf("the cluster in %s is running (process %d): stop it with %q first", r.dir, pid, suggest(r.dir, "down"))
	}
	from, settings := r.backup.Cluster, r.before
	settings.PodCIDR, settings.ServiceCIDR, settings.Domain, settings.Restoring = from.PodCIDR, from.ServiceCIDR, from.Domain, false
	settings.CloudProvider = cmp.Or(settings.CloudProvider, from.CloudProvider)
	settings.NodeName = cmp.Or(settings.NodeName, r.configured.Node.Name, from.NodeName)
	if settings.Etcd = (datadir.Etcd{}); !r.options.embedded {
		if settings.Etcd, err = r.options.etcd.settle(r.options.given, r.configured.Etcd, r.before.Etcd); err != nil {
			return err
		}
	}
	r.settings = settings
	if own, err := pki.ReadAuthority(r.dir.Authority()); err == nil {
		r.own = own.Fingerprint()
	}
	if !r.before.PodCIDR.IsValid() || r.before.Restoring {
		return nil
	}
	switch same := r.own == r.authority.Fingerprint(); {
	case !r.options.overwrite && same:
		return fmt.Errorf("%s already holds this cluster: add --overwrite to lose all changes since the backup, or choose another --data-dir", r.dir)
	case !r.options.overwrite:
		return fmt.Errorf("%s holds another cluster: add --overwrite to lose that, or choose another --data-dir", r.dir)
	case r.before.NodeUp && !same:
		return fmt.Errorf("the cluster in %s may still have containers: stop them with %q first", r.dir, suggest(r.dir, "down"))
	}
	return nil
}

// leaveEtcd refuses to make a second live cluster with the same authority. An etcd that is gone is a reason to leave it.
func (r *restoration) leaveEtcd(ctx context.Context) error {
	if r.before.Etcd.URLs == "" || r.settings.Etcd.URLs != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	servers, _ := liveServers(ctx, etcd.Config(r.before.Etcd))
	for _, server := range servers {
		if server.ID != serverID(r.dir) {
			return fmt.Errorf("the server %s still runs this cluster on etcd: stop it first", printable.Line(server.ID))
		}
	}
	return nil
}

// lock makes the folder a data folder, and takes it.
func (r *restoration) lock() (*datadir.Lock, error) {
	return (&folderUse{dir: r.dir, before: r.before}).lock()
}

func (r *restoration) intoEmbedded() error {
	defer showWhileSlow("Restoring")()
	lock, err := r.lock()
	if err != nil {
		return err
	}
	defer lock.Release()
	// Without its settings, a folder with a staged store would be taken for a stranger's.
	if err := r.dir.Claim(); err != nil {
		return err
	}
	staged := r.dir.Store() + ".new"
	known := r.backup.Revision
	if holdsEmbedded(r.dir) {
		if old, err := store.Open(r.dir.Store()); err == nil { // damage is a reason to restore
			known = max(known, old.Snapshot().Revision)
			_ = old.Close() // it is about to be replaced
		} else if errors.Is(err, store.ErrNewerFormat) || errors.Is(err, store.ErrLocked) {
			return err
		}
	}
	// One server has one port, and would leave pods being sent to the others'.
	objects := slices.DeleteFunc(slices.Clone(r.backup.Objects), func(object store.Value) bool {
		name, inDefault := strings.CutPrefix(object.Key, "/discovery.k8s.io/endpointslices/default/")
		return inDefault && system.ForAnotherPort(name)
	})
	if err := store.Write(staged, objects, store.RevisionAfterRestore(known, time.Now())); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return r.switchOver(func() error { return os.Rename(staged, r.dir.Store()) })
}

func (r *restoration) intoEtcd(ctx context.Context) error {
	// An interrupted restore gives up its lock in etcd.
	ctx, stop := untilSignal(ctx)
	defer stop()
	shared, err := openEtcd(ctx, r.settings.Etcd)
	if err != nil {
		return err
	}
	defer shared.Close()
	defer showWhileSlow("Restoring")()
	// This is asked before the wait for servers to stop, and again when nobody can come between.
	if err := r.mayReplace(shared); err != nil {
		return err
	}
	alone, err := shared.Exclusive(ctx)
	if err != nil {
		return err
	}
	defer alone.Release(ctx)
	if err := r.mayReplace(shared); err != nil {
		return err
	}
	lock, err := r.lock()
	if err != nil {
		return err
	}
	defer lock.Release()
	known, err := shared.Revision(ctx)
	if err != nil {
		return err
	}
	// Where objects are encrypted, the first server stores the authority, under its keys.
	var authority []byte
	if len(encryption.Needed(r.backup.Objects)) == 0 && r.configured.APIServer.EncryptionFile == "" {
		if authority, err = apiserver.Seal(ctx, &encryption.Keys{}, r.authority); err != nil {
			return err
		}
	}
	if err := alone.Stage(ctx, r.backup.Objects); err != nil {
		return fmt.Errorf("%w; no cluster was changed", err)
	}
	identity := etcd.Identity{Authority: r.authority.Fingerprint(), PodCIDR: r.settings.PodCIDR, ServiceCIDR: r.settings.ServiceCIDR, Domain: r.settings.Domain}
	return r.switchOver(func() error {
		if err := alone.Switch(ctx, identity, authority, store.RevisionAfterRestore(max(known, r.backup.Revision), time.Now())); err != nil {
			return err
		}
		return os.RemoveAll(r.dir.Store())
	})
}

func (r *restoration) mayReplace(shared *etcd.Client) error {
	found, exists := shared.Identity()
	switch {
	case !exists:
		return nil
	case found.Authority != r.authority.Fingerprint() && r.before.PodCIDR.IsValid() && found.Authority != r.own:
		// --overwrite was needed for the folder, and may have meant no more.
		return fmt.Errorf("%s holds a cluster that is neither the backup's nor this data folder's: choose another --etcd-prefix, or restore with an empty --data-dir", shared)
	case r.options.overwrite:
		return nil
	case found.Authority == r.authority.Fingerprint():
		return fmt.Errorf("%s already holds this cluster: add --overwrite to lose all changes since the backup, or choose another --etcd-prefix", shared)
	}
	return fmt.Errorf("%s holds another cluster: add --overwrite to lose that, or choose another --etcd-prefix", shared)
}

// switchOver changes several files, so the folder is marked as unusable from before the first until after the last.
func (r *restoration) switchOver(switchObjects func() error) error {
	marked := r.before
	marked.Restoring = true
	if err := r.dir.Write(marked); err != nil {
		return err
	}
	err := switchObjects()
	if err == nil {
		err = r.authority.Save(r.dir.Authority())
	}
	if err == nil && r.backup.NodeRange.IsValid() && r.before.NodeName == "" && r.settings.NodeName == r.backup.NodeName {
		err = node.RememberRange(nodeConfig(r.dir, r.settings), r.backup.NodeRange)
	}
	if err == nil {
		err = r.dir.Write(r.settings)
	}
	if err != nil {
		return errors.Join(err, errCutShort(r.dir))
	}
	return nil
}
