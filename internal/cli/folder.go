//go:build linux && cgo

package cli

import (
	"errors"
	"fmt"

	"github.com/wherry-io/wherry/internal/datadir"
	"github.com/wherry-io/wherry/internal/node"
)

// folderUse is a data folder as one run of a server or a node has it.
type folderUse struct {
	dir datadir.Dir
	// before is what the folder held when it was locked; fresh means that was nothing.
	before, settings datadir.Settings
	fresh            bool
}

// read refuses a folder that is in use.
func (s *folderUse) read() (err error) {
	if s.before, err = s.dir.Read(); errors.Is(err, datadir.ErrNoCluster) {
		s.fresh = true
	} else if err != nil {
		return err
	}
	pid, held, err := s.dir.Holder()
	if err != nil || !held {
		return err
	}
	return fmt.Errorf("the data folder %s is in use by a running %s (process %d): stop it with %q, or choose another with --data-dir. "+
		"To restart it and keep its containers, as for an upgrade, send it SIGTERM and run this again",
		s.dir, occupant(s.before), pid, suggest(s.dir, "down"))
}

func (s *folderUse) lock() (*datadir.Lock, error) {
	if err := s.dir.Make(); err != nil {
		return nil, err
	}
	lock, err := s.dir.Lock()
	if err != nil {
		return nil, err
	}
	// Another wherry may have come and gone since the checks.
	if now, _ := s.dir.Read(); now != s.before {
		lock.Release()
		return nil, fmt.Errorf("the data folder %s was changed while wherry was starting: try again", s.dir)
	}
	return lock, nil
}

// undoStart leaves the host and the folder as a start that failed found them.
func (s *folderUse) undoStart() error {
	if stored, _ := s.dir.Read(); stored.NodeUp && !s.before.NodeUp {
		if err := node.Down(nodeConfig(s.dir, s.settings)); err != nil {
			return err
		}
	}
	if s.fresh {
		return s.dir.Purge()
	}
	if stored, _ := s.dir.Read(); stored.NodeUp != s.before.NodeUp {
		stored.NodeUp, stored.Containerd = s.before.NodeUp, s.before.Containerd
		return s.dir.Write(stored)
	}
	return nil
}
