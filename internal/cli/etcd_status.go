//go:build linux && cgo

package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/cluster"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/kinds/coordination"
	"github.com/wherry-io/wherry/internal/printable"
	"github.com/wherry-io/wherry/internal/store/etcd"
)

// etcdStatus shows the members and the live servers. It needs no server of this folder to be running.
func etcdStatus(ctx context.Context, row printRow, dir datadir.Dir, where etcd.Config, running bool) {
	row("Store", "etcd, under %s", cmp.Or(where.Prefix, etcd.DefaultPrefix))
	members, err := where.Members(ctx)
	if err != nil {
		row("etcd", "%v", err)
	}
	answering := false
	for _, member := range members {
		row("etcd", "%s", printable.Line(member.String()))
		answering = answering || member.Fault == nil
	}
	if !answering {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	servers, err := liveServers(ctx, where)
	if errors.Is(err, context.DeadlineExceeded) {
		row("Server", "unknown: no majority of etcd's members answers")
	} else if err != nil {
		row("Server", "unknown: %s", printable.Line(err.Error()))
	} else if len(servers) == 0 {
		row("Server", "none is running")
	}
	var leader string
	if running && len(servers) > 0 {
		leader = leaderOf(ctx, dir)
	}
	for _, server := range servers {
		facts := []string{server.ID}
		if server.Address.IsValid() {
			facts = append(facts, "at "+server.Address.String())
		}
		if server.ID == leader {
			facts = append(facts, "leads")
		}
		if server.ID == serverID(dir) {
			facts = append(facts, "this one")
		}
		row("Server", "%s", printable.Line(strings.Join(facts, ", ")))
	}
}

func liveServers(ctx context.Context, where etcd.Config) ([]etcd.Server, error) {
	shared, err := openQuietly(ctx, where)
	if err != nil {
		return nil, err
	}
	defer shared.Close()
	return shared.Servers(ctx)
}

// leaderOf is empty if the API does not tell, of which the status has other news.
func leaderOf(ctx context.Context, dir datadir.Dir) string {
	api, err := adminClient(dir)
	if err != nil {
		return ""
	}
	found, _ := api.Get(ctx, coordination.Lease.Resource(), metav1.NamespaceSystem, cluster.LeaderLease)
	if lease, is := found.(*coordinationv1.Lease); is && lease.Spec.HolderIdentity != nil {
		return *lease.Spec.HolderIdentity
	}
	return ""
}
