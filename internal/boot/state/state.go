// Package state is the folder that the boot commands share. None of them needs another to be running.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/wherry-io/wherry/internal/atomicfile"
	"github.com/wherry-io/wherry/internal/decide/leasing"
	"github.com/wherry-io/wherry/internal/pki"
)

const (
	format        = 1
	formatFile    = "format.json"
	authorityFile = "ca.pem"
)

// ErrUnused means that no boot command has made the folder yet.
var ErrUnused = errors.New("holds nothing of wherry boot")

// Dir is the path of a folder whose format has been checked.
type Dir string

type header struct {
	Format int `json:"format"`
}

// Open returns a folder that exists, or ErrUnused.
func Open(path string) (Dir, error) {
	var found header
	if err := read(filepath.Join(path, formatFile), &found); errors.Is(err, fs.ErrPermission) {
		return "", fmt.Errorf("%w: use sudo, or choose another folder with --data-dir", err)
	} else if err != nil {
		return "", err
	}
	switch {
	case found.Format < 1:
		return "", fmt.Errorf("%s %w", path, ErrUnused)
	case found.Format > format:
		return "", fmt.Errorf("%s has format %d, and this wherry reads up to %d: use a newer wherry", path, found.Format, format)
	}
	return Dir(path), nil
}

// Make is Open that first creates a missing folder, with a certificate authority of its own.
func Make(path string) (Dir, error) {
	if dir, err := Open(path); !errors.Is(err, ErrUnused) {
		return dir, err
	}
	_ = os.Remove(path) // only an empty folder goes
	err := makeOnce(path, func(draft string) error {
		_, err := pki.OpenAuthority(filepath.Join(draft, authorityFile))
		return errors.Join(err, os.Mkdir(Dir(draft).FilesDir(), 0o700), write(filepath.Join(draft, formatFile), header{format}))
	})
	if err != nil {
		return "", fmt.Errorf("cannot create %s: %w; choose another folder with --data-dir", path, err)
	}
	dir, err := Open(path)
	if errors.Is(err, ErrUnused) {
		err = fmt.Errorf("%s holds files that are not wherry's: choose another folder with --data-dir", path)
	}
	return dir, err
}

// makeOnce makes a folder appear whole. Of several processes that try at once, one wins and none fails.
func makeOnce(path string, fill func(draft string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(path), ".draft-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(draft) }() // it is gone if it was renamed
	if err := fill(draft); err != nil {
		return err
	}
	if err = os.Rename(draft, path); errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// read leaves into alone if there is no file.
func read[T any](file string, into *T) error {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is damaged: %w", file, err)
	}
	return nil
}

func write[T any](file string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(file, append(data, '\n'), 0o600)
}

func (d Dir) join(name string) string { return filepath.Join(string(d), name) }

// Authority signs the server's certificate. It is not a cluster's.
func (d Dir) Authority() (*pki.Authority, error) { return pki.ReadAuthority(d.join(authorityFile)) }

// Server is how `boot serve` last ran.
type Server struct {
	// Address is where it serves files. It is unset if it has never run.
	Address      netip.AddrPort        `json:"address"`
	Domain       string                `json:"domain"`
	Reservations []leasing.Reservation `json:"reservations,omitempty"`
}

func (d Dir) Server() (s Server, err error) {
	err = read(d.join("server.json"), &s)
	return s, err
}

func (d Dir) SetServer(s Server) error { return write(d.join("server.json"), s) }

func (d Dir) Leases() (leases []leasing.Lease, err error) {
	err = read(d.join("leases.json"), &leases)
	return leases, err
}

// SetLeases returns once they would survive a power cut.
func (d Dir) SetLeases(leases []leasing.Lease) error { return write(d.join("leases.json"), leases) }

// Fetch is a machine's latest request for one file.
type Fetch struct {
	Address netip.Addr `json:"address"`
	// MAC is empty for a machine with no lease, and File and ID for a request that named no file.
	MAC  string    `json:"mac,omitempty"`
	File string    `json:"file,omitempty"`
	ID   string    `json:"id,omitempty"`
	Time time.Time `json:"time"`
	// Problem is empty if the whole file was sent.
	Problem string `json:"problem,omitempty"`
}

// Backend is the health of one machine behind one port of the balancer.
type Backend struct {
	Port uint16 `json:"port"`
	To   string `json:"to"`
	// Problem is empty while it is healthy.
	Problem string `json:"problem,omitempty"`
}

// Activity is what the server has seen.
type Activity struct {
	Fetches  []Fetch   `json:"fetches"`
	Backends []Backend `json:"backends"`
}

func (d Dir) Activity() (a Activity, err error) {
	err = read(d.join("activity.json"), &a)
	return a, err
}

func (d Dir) SetActivity(a Activity) error { return write(d.join("activity.json"), a) }
