// Package internal_test holds the rules on which package may import which.
package internal_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/wherry-io/wherry/internal/"

// layers lists the top-level packages, lowest first. One may import its own layer and those below.
var layers = [][]string{
	{"view", "reason", "plan", "printable", "version"},
	{"kind", "kinds"},
	{"decide"},
	{"migrate", "simulate", "why"},
	{"atomicfile", "backup", "client", "config", "datadir", "detach", "diskuse", "drain", "footprint", "image", "latest", "loop", "member", "mount", "nft", "pki", "portcheck", "quickjson", "resolvconf", "service", "source", "store", "survive", "testhost", "volume", "wallclock"},
	{"agent", "apiserver", "boot", "controllers", "dns", "fence", "imageregistry", "network", "provisioner", "proxy", "router", "runtime", "simnode"},
	{"cluster", "earlyinit", "node", "standin"},
	{"cli"},
}

const (
	// lastPure is the highest layer with no I/O, clock or goroutines.
	lastPure = 3
	// components meet only at the API, at CRI or at CNI.
	components = 5
)

// sharedTypes are the imports between components that carry no calls.
var sharedTypes = map[string]string{"proxy": "network", "fence": "network"}

type sourceFile struct {
	path    string
	syntax  *ast.File
	imports []string
}

func topOf(importPath string) string {
	top, _, _ := strings.Cut(importPath, "/")
	return top
}

func layerOf(t *testing.T, importPath string) int {
	layer := slices.IndexFunc(layers, func(names []string) bool { return slices.Contains(names, topOf(importPath)) })
	if layer < 0 {
		t.Fatalf("%s is in no layer: add it to the table", importPath)
	}
	return layer
}

// productFiles parses all but tests and the packages that only tests import.
func productFiles(t *testing.T) (files []sourceFile) {
	err := filepath.WalkDir(".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name := entry.Name(); entry.IsDir() && (name == "testdata" || name == "transcript" || strings.HasSuffix(name, "test")) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return nil
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		parsed := sourceFile{path: filepath.ToSlash(file), syntax: syntax}
		for _, spec := range syntax.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			parsed.imports = append(parsed.imports, imported)
		}
		files = append(files, parsed)
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files: %v", len(files), err)
	}
	return files
}

func TestPackagesImportOnlyDownwards(t *testing.T) {
	for _, file := range productFiles(t) {
		own := layerOf(t, file.path)
		for _, imported := range file.imports {
			if strings.HasPrefix(imported, "k8s.io/kubernetes") {
				t.Errorf("%s imports %s, which is what wherry replaces", file.path, imported)
			}
			other, ours := strings.CutPrefix(imported, module)
			if !ours || topOf(other) == topOf(file.path) {
				continue
			}
			if layer := layerOf(t, other); layer > own {
				t.Errorf("%s (layer %d) imports %s (layer %d)", file.path, own, other, layer)
			} else if own == components && layer == components && sharedTypes[topOf(file.path)] != other {
				t.Errorf("%s imports %s: components meet only at the API, CRI or CNI", file.path, other)
			}
		}
	}
}

func TestDecisionsArePure(t *testing.T) {
	outside := []string{"os", "os/exec", "syscall", "context", "crypto/rand", "log", "k8s.io/client-go/rest"}
	clock := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.AfterFunc", "time.NewTimer", "time.NewTicker", "metav1.Now"}
	for _, file := range productFiles(t) {
		if layerOf(t, file.path) > lastPure {
			continue
		}
		for _, imported := range file.imports {
			if slices.Contains(outside, imported) {
				t.Errorf("%s imports %s: a decision does no I/O", file.path, imported)
			}
		}
		for node := range ast.Preorder(file.syntax) {
			switch node := node.(type) {
			case *ast.GoStmt:
				t.Errorf("%s starts a goroutine", file.path)
			case *ast.SelectorExpr:
				if from, ok := node.X.(*ast.Ident); ok && slices.Contains(clock, from.Name+"."+node.Sel.Name) {
					t.Errorf("%s calls %s.%s: a decision is given the time", file.path, from.Name, node.Sel.Name)
				}
			}
		}
	}
}

func TestTheControlPlaneAndWhyNeedNoNode(t *testing.T) {
	imports := map[string][]string{}
	for _, file := range productFiles(t) {
		for _, imported := range file.imports {
			if other, ours := strings.CutPrefix(imported, module); ours {
				imports[path.Dir(file.path)] = append(imports[path.Dir(file.path)], other)
			}
		}
	}
	reached := []string{"cluster", "simnode", "standin", "why", "source/files", "source/remote"}
	for i := 0; i < len(reached); i++ {
		for _, next := range imports[reached[i]] {
			if slices.Contains([]string{"node", "runtime", "agent", "network", "earlyinit"}, topOf(next)) {
				t.Errorf("%s imports %s, and so would need Linux and cgo", reached[i], next)
			} else if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
}
