//go:build linux && cgo

package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/member"
)

// memberStatus shows a joined node's place in its cluster. It asks a server only while the node runs.
func memberStatus(ctx context.Context, row printRow, dir datadir.Dir, name string, running bool) error {
	m, err := member.Open(memberFiles(dir))
	if err == nil && m.Removed() {
		err = member.ErrRemoved
	}
	if errors.Is(err, member.ErrUnfinished) || errors.Is(err, member.ErrRemoved) {
		row("Identity", "none, as %v: join with a token", err)
		return exitError{code: 1}
	} else if err != nil {
		return err
	}
	_, servers := m.Servers()
	row("Identity", "node %s, valid until %s", name, m.Expires().Format(time.DateOnly))
	row("Servers", "%s", strings.Join(servers, ", "))
	if !running {
		return nil
	}
	api, err := client.New(m.API())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	if _, err := api.Raw(ctx, "/readyz"); err != nil {
		row("API", "no server is ready")
		return err
	}
	server, _ := m.Servers()
	row("API", "https://%s", server)
	return nodeStatus(ctx, row, api)
}
