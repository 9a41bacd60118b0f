package state

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/wherry-io/wherry/internal/atomicfile"
)

const (
	idLength    = 12
	recordFile  = "record.json"
	contentFile = "content"
)

// File is one version of a file that machines may fetch. The folder keeps a copy, since a stub holds its hash.
type File struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	SHA512 string `json:"sha512"`
	Size   int    `json:"size"`
	Token  string `json:"token"`
	// Source is the config that it is a copy of, if that can be read again.
	Source string `json:"source,omitempty"`
	// Servers are the HOST:PORT at which stubs look for it.
	Servers []string  `json:"servers,omitempty"`
	Added   time.Time `json:"added"`
}

// Path is where the server has it.
func (f File) Path() string { return "/files/" + f.ID + "/" + f.Name }

// Hash is the SHA-512 of content, as a File gives it.
func Hash(content []byte) string {
	sum := sha512.Sum512(content)
	return hex.EncodeToString(sum[:])
}

// FilesDir has an entry for each File.
func (d Dir) FilesDir() string { return d.join("files") }

// Publish makes content fetchable. The same name and content keep their token, so a stub can be made again byte for
// byte. The source and the server may be empty.
func (d Dir) Publish(name string, content []byte, source, server string) (File, error) {
	file := File{Name: plainName(name), SHA512: Hash(content), Size: len(content), Token: rand.Text(), Added: time.Now()}
	id := sha256.Sum256([]byte(file.Name + "/" + file.SHA512))
	file.ID = hex.EncodeToString(id[:])[:idLength]
	folder := filepath.Join(d.FilesDir(), file.ID)
	err := makeOnce(folder, func(draft string) error {
		return errors.Join(atomicfile.Write(filepath.Join(draft, contentFile), content, 0o600), write(filepath.Join(draft, recordFile), file))
	})
	if err == nil {
		file, err = d.File(file.ID)
	}
	if err != nil {
		return File{}, err
	}
	if copied, damaged := d.Content(file); damaged != nil {
		err = atomicfile.Write(filepath.Join(folder, contentFile), content, 0o600)
	} else {
		err = copied.Close()
	}
	file.Source = cmp.Or(source, file.Source)
	if server != "" && !slices.Contains(file.Servers, server) {
		file.Servers = append(file.Servers, server)
	}
	return file, errors.Join(err, write(filepath.Join(folder, recordFile), file))
}

// plainName is a name that needs no escaping in a URL or on a terminal.
func plainName(name string) string {
	return cmp.Or(strings.TrimLeft(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, name[:min(len(name), 64)]), ".-"), "config.ign")
}

// File finds a file by an ID, which may be any text. Its error is fs.ErrNotExist if there is none.
func (d Dir) File(id string) (file File, err error) {
	if len(id) != idLength || strings.Trim(id, "0123456789abcdef") != "" {
		return file, fs.ErrNotExist
	}
	if err = read(filepath.Join(d.FilesDir(), id, recordFile), &file); err == nil && (file.ID != id || file.Token == "") {
		err = fs.ErrNotExist
	}
	return file, err
}

// Files lists them by name, oldest first. With an error, it still lists those that can be read.
func (d Dir) Files() (files []File, err error) {
	entries, err := os.ReadDir(d.FilesDir())
	for _, entry := range entries {
		if file, failed := d.File(entry.Name()); failed == nil {
			files = append(files, file)
		} else if !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Added.Compare(b.Added)) })
	return files, err
}

// Content opens the copy, if it still has the hash that stubs expect.
func (d Dir) Content(file File) (io.ReadCloser, error) {
	copied, err := os.Open(filepath.Join(d.FilesDir(), file.ID, contentFile))
	if err != nil {
		return nil, err
	}
	hash := sha512.New()
	if _, err = io.Copy(hash, copied); err == nil && hex.EncodeToString(hash.Sum(nil)) != file.SHA512 {
		err = fmt.Errorf("%s is damaged", copied.Name())
	}
	if err == nil {
		_, err = copied.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, copied.Close())
	}
	return copied, nil
}

// Revoke deletes the copy and its token.
func (d Dir) Revoke(file File) error { return os.RemoveAll(filepath.Join(d.FilesDir(), file.ID)) }
