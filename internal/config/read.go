package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSize = 1 << 20
	// mostProblems keeps the report on a file that is something else altogether short.
	mostProblems = 20
)

// Read reads a file strictly. Paths in it are relative to its folder, and come back absolute.
// Each line of an error begins FILE:LINE.
func Read(path string) (File, error) {
	data, err := ReadText(path)
	if err != nil {
		return File{}, err
	}
	return ParseAt(path, data)
}

// ParseAt is Read for the text of a file.
func ParseAt(path string, data []byte) (File, error) {
	file, err := Parse(path, data)
	if err != nil {
		return File{}, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	resolve := func(named string) string {
		if named == "" || filepath.IsAbs(named) {
			return named
		}
		return filepath.Join(dir, named)
	}
	for _, key := range Keys() {
		if value := key.in(&file); key.Path != "" && value.Kind() == reflect.String {
			value.SetString(resolve(value.String()))
		}
	}
	for host, registry := range file.Node.Registries {
		registry.CAFile = resolve(registry.CAFile)
		file.Node.Registries[host] = registry
	}
	return file, err
}

// CheckPaths returns the keys that name a file or folder which is not there.
func (f *File) CheckPaths() error {
	var problems []error
	for _, key := range Keys() {
		value := key.in(f)
		if key.Path != "file" && key.Path != "folder" || value.Kind() != reflect.String || value.String() == "" {
			continue
		}
		if info, err := os.Stat(value.String()); err != nil {
			problems = append(problems, fmt.Errorf("%s %s: %w", key.Name, value, errors.Unwrap(err)))
		} else if info.IsDir() != (key.Path == "folder") {
			problems = append(problems, fmt.Errorf("%s %s: it is not a %s", key.Name, value, key.Path))
		}
	}
	return errors.Join(problems...)
}

// ReadText returns a small file of settings as UTF-8, also if it was saved with a BOM or as UTF-16.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return ReadTextFrom(path, file)
}

// ReadTextFrom is ReadText for a stream.
func ReadTextFrom(name string, stream io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err == nil && len(data) > maxSize {
		err = fmt.Errorf("%s is larger than the 1 MiB that a file of settings may be", name)
	}
	return data, err
}

// Parse reads and checks the text of a file. Paths stay as they are written.
func Parse(name string, data []byte) (File, error) {
	documents, err := Documents(name, data)
	switch {
	case err != nil:
		return File{}, err
	case len(documents) == 0:
		// To take the defaults would turn off auditing, say, when a file was lost to a failed copy.
		return File{}, fmt.Errorf(`%s:1: it is empty, and must at least say "version: %d"`, name, version)
	}
	from := origin{name, documents[0]}
	var header struct {
		Version int    `yaml:"version"`
		Kind    string `yaml:"kind"`
	}
	_ = from.root.Decode(&header) // the strict reading below says what is wrong
	switch {
	case header.Version > version:
		return File{}, from.locate(fmt.Errorf("version: the file has version %d, and this wherry reads up to %d: use a newer wherry", header.Version, version))
	case header.Version == 0 && header.Kind != "":
		return File{}, fmt.Errorf(`%s:%d: this is a %.64q of Kubernetes, and not wherry's own settings: "wherry config migrate" converts those of kubeadm and the kubelet`, name, from.root.Line, header.Kind)
	case len(documents) > 1:
		return File{}, fmt.Errorf("%s:%d: it holds more than one document", name, documents[1].Line)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	var file *File
	for file == nil && err == nil {
		err = decoder.Decode(&file)
	}
	if err != nil {
		return File{}, decodingError(name, data, err)
	}
	file.origin = from
	if err := file.check(); err != nil {
		return File{}, file.Locate(err)
	}
	return *file, nil
}

// Documents returns those of a YAML text that are not empty.
func Documents(name string, data []byte) (documents []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var (
			next    yaml.Node
			content any
		)
		err := decoder.Decode(&next)
		if err == nil {
			// This finds repeated keys and runaway aliases.
			err = next.Decode(&content)
		}
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, decodingError(name, data, err)
		case content != nil:
			documents = append(documents, next.Content[0])
		}
	}
}

func decodingError(name string, data []byte, err error) error {
	var problems []error
	texts := rewordEach(err, data)
	for _, text := range texts[:min(len(texts), mostProblems)] {
		// The parser leaves the line out of an error on the first.
		line := 1
		if found := regexp.MustCompile(`^line (\d+): `).FindStringSubmatch(text); found != nil {
			line, _ = strconv.Atoi(found[1])
			text = text[len(found[0]):]
		}
		problems = append(problems, fmt.Errorf("%s:%d: %s", name, line, text))
	}
	if more := len(texts) - mostProblems; more > 0 {
		problems = append(problems, fmt.Errorf("%s: and %d more", name, more))
	}
	return errors.Join(problems...)
}
