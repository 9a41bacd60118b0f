// Package resolvconf reads the file that tells a machine's programs which DNS servers to ask.
package resolvconf

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Path is where the file is from the root: at the absolute path that was chosen, or else the usual one.
func Path(chosen string) string {
	return strings.TrimPrefix(path.Clean(cmp.Or(chosen, "/etc/resolv.conf")), "/")
}

// File is the content of a resolv.conf.
type File struct{ Servers, Searches, Options []string }

// Read takes a file that is not there for an empty one.
func Read(root fs.FS, name string) (File, error) {
	text, err := fs.ReadFile(root, name)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return parse(string(text)), err
}

func parse(text string) File {
	var r File
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.Servers = append(r.Servers, words[1])
		case "search", "domain":
			r.Searches = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
		case "options":
			r.Options = append(r.Options, words[1:]...)
		}
	}
	return r
}
