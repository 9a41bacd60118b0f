//go:build linux && cgo

package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/wherry-io/wherry/internal/apiserver"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/node"
	"github.com/wherry-io/wherry/internal/store"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// stopLimit is how long a cluster gets to stop, before it is killed and again after.
const stopLimit = 15 * time.Second

func downCommand() *cobra.Command {
	var purge bool
	command := &cobra.Command{
		Use:   "down",
		Short: "Stop a cluster, or a joined node, and its containers",
		Long: `Stop a cluster and its containers, and remove its links, firewall rules, mounts and cgroups.

Its objects, images and volumes stay for the next "wherry up", unless --purge is given.`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			dir, err := dataDir(command)
			if err != nil {
				return err
			}
			return down(dir, purge)
		},
	}
	command.Flags().BoolVar(&purge, "purge", false, "also delete the cluster's objects, images and keys, and its volumes unless their policy is Retain")
	return command
}

func down(dir datadir.Dir, purge bool) error {
	if _, err := dir.Read(); errors.Is(err, datadir.ErrNoCluster) {
		fmt.Printf("Nothing to stop: %v.\n", err)
		return nil
	} else if err != nil {
		return err
	}
	lock, err := stop(dir)
	if err != nil {
		return err
	}
	defer lock.Release()
	settings, err := dir.Read()
	if err != nil {
		return err
	}
	if err := takeNodeDown(dir, settings); err != nil {
		return err
	}
	if !purge {
		fmt.Printf("The %s is down. Its data stays in %s.\n", occupant(settings), dir)
		return nil
	}
	defer showWhileSlow("Deleting the cluster's data")()
	kept, err := node.PurgeVolumes(nodeConfig(dir, settings), storedVolumes(dir))
	if err != nil {
		return err
	}
	if err := dir.Purge(); err != nil {
		return err
	}
	if len(kept) == 0 {
		fmt.Printf("The %s is down, and its data is deleted.\n", occupant(settings))
	} else {
		fmt.Printf("The %s is down, and its data is deleted, but for these volumes, which are under a Retain policy or unreadable:\n  %s\n", occupant(settings), strings.Join(kept, "\n  "))
	}
	if settings.Etcd.URLs != "" {
		fmt.Printf("That was this server's data: the cluster's objects and keys stay in %s.\n", etcd.Config(settings.Etcd))
	}
	if settings.Joined {
		fmt.Printf("If the cluster still lists it, run this on a server: wherry kubectl delete node %s\n", settings.NodeName)
	}
	return nil
}

// storedVolumes has the last word on reclaim policies, of which a node may have missed a change.
// A damaged store has none to give, and purging is the way to be rid of it.
func storedVolumes(dir datadir.Dir) []*corev1.PersistentVolume {
	for _, path := range []string{dir.Volumes(), dir.Store()} {
		if _, err := os.Stat(path); err != nil {
			return nil
		}
	}
	db, err := store.Open(dir.Store())
	if err != nil {
		return nil
	}
	defer func() { _ = db.Close() }() // nothing was written
	return apiserver.StoredVolumes(db)
}

// stop ends the process that has the folder, if there is one, and takes its lock.
func stop(dir datadir.Dir) (*datadir.Lock, error) {
	defer showWhileSlow("Stopping the cluster")()
	lock, err := dir.Lock()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if !errors.Is(err, datadir.ErrInUse) {
			break
		}
		if err := signalHolder(dir, signal); err != nil {
			return nil, err
		}
		for deadline := time.Now().Add(stopLimit); errors.Is(err, datadir.ErrInUse) && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
			lock, err = dir.Lock()
		}
	}
	return lock, err
}

func signalHolder(dir datadir.Dir, signal syscall.Signal) error {
	pid, held, err := dir.Holder()
	if err != nil || !held {
		return err
	}
	if pid == 0 {
		return fmt.Errorf("the cluster in %s runs in another PID namespace: stop it from there", dir)
	}
	if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("cannot stop the cluster (process %d): %w", pid, err)
	}
	return nil
}

// takeNodeDown removes what a stopped cluster's node has left on the host.
func takeNodeDown(dir datadir.Dir, settings datadir.Settings) error {
	if !settings.NodeUp {
		return nil
	}
	defer showWhileSlow("Stopping containers")()
	if err := node.Down(nodeConfig(dir, settings)); err != nil {
		return err
	}
	settings.NodeUp = false
	// On a full disk this fails, and the next down only finds nothing to do.
	_ = dir.Write(settings)
	return nil
}
