//go:build linux && cgo

package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/wallclock"
)

// keepKubeconfig renews the kubeconfig, which has just been written, until ctx ends. It does so long
// before it must, so that any copy has most of its life ahead.
func keepKubeconfig(ctx context.Context, dir datadir.Dir, running *cluster.Cluster) {
	const parts, retry = 12, time.Minute
	lifetime := running.CertificateLifetime()
	// Without the monotonic reading, the times are compared as the wall clock shows them.
	wall := func() time.Time { return time.Now().Round(0) }
	written := wall()
	due := written.Add(max(lifetime/parts, time.Second))
	for wallclock.Await(ctx, due); ctx.Err() == nil; wallclock.Await(ctx, due) {
		if now := wall(); !now.Before(written) && now.Before(due) {
			continue
		}
		written = wall()
		due = written.Add(max(lifetime/parts, time.Second))
		if err := renewKubeconfig(dir, running); err != nil {
			klog.ErrorS(err, "The kubeconfig could not be renewed; will try again")
			due = written.Add(min(due.Sub(written), retry))
		}
	}
}

// renewKubeconfig keeps the owner and mode that the file has been given since the start.
func renewKubeconfig(dir datadir.Dir, running *cluster.Cluster) error {
	admin, err := running.NewAdmin()
	if err != nil {
		return err
	}
	before, missing := os.Stat(dir.Kubeconfig())
	if err := client.WriteKubeconfig(dir.Kubeconfig(), admin); err != nil || errors.Is(missing, fs.ErrNotExist) {
		return err
	} else if missing != nil {
		return missing
	}
	owner := before.Sys().(*syscall.Stat_t)
	return errors.Join(os.Chown(dir.Kubeconfig(), int(owner.Uid), int(owner.Gid)), os.Chmod(dir.Kubeconfig(), before.Mode().Perm()))
}

func adminClient(dir datadir.Dir) (*client.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig())
	if err != nil {
		return nil, err
	}
	return client.New(config)
}
