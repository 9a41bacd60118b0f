// Package standin plays the programs that controller-runtime's envtest starts: etcd and kube-apiserver.
// The first only says where its data folder is, and the second keeps wherry's own store there.
package standin

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
)

// The names under which envtest looks for its programs.
const (
	APIServer = "kube-apiserver"
	Etcd      = "etcd"
	Kubectl   = "kubectl"
)

// Install puts this program into dir under each of those names. It replaces only what an earlier Install left.
func Install(dir string) error {
	program, err := os.Executable()
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil {
		return err
	}
	var files []string
	for _, name := range []string{APIServer, Etcd, Kubectl} {
		if runtime.GOOS == "windows" {
			name += ".exe"
		}
		file := filepath.Join(dir, name)
		if _, err := os.Lstat(file); err == nil && !isOwn(file) {
			return fmt.Errorf("%s is not wherry's, and stays as it is: give a folder of its own", file)
		}
		files = append(files, file)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		if err := place(program, file); err != nil {
			return fmt.Errorf("cannot write %s: %w", file, err)
		}
		// Where the first had to be a copy, the others are links to it.
		program = file
	}
	return nil
}

func isOwn(file string) bool {
	own, known := debug.ReadBuildInfo()
	other, err := buildinfo.ReadFile(file)
	return known && err == nil && other.Path == own.Path
}

// place makes a hard link or else a copy, either of which outlasts `go run`. A suite that is running meanwhile is not disturbed.
func place(program, file string) error {
	scratch, err := os.MkdirTemp(filepath.Dir(file), ".wherry-")
	if err != nil {
		return withoutPath(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }() // it is empty, unless the cause is already being returned
	made := filepath.Join(scratch, filepath.Base(file))
	if os.Link(program, made) != nil {
		if err := copyProgram(program, made); err != nil {
			return withoutPath(err)
		}
	}
	return os.Rename(made, file)
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // it was only read
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func withoutPath(err error) error {
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		return inPath.Err
	}
	return err
}
