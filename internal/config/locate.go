package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// origin is where a File was read from. It is zero for one that was not.
type origin struct {
	name string
	root *yaml.Node
}

// Locate puts FILE:LINE before each error that names a key which the file sets, such as node.maxPods.
// If the error also quotes an entry of that key, the line is the entry's. Other errors stay as they are.
func (f *File) Locate(err error) error {
	if joined, many := err.(interface{ Unwrap() []error }); many {
		var each []error
		for _, one := range joined.Unwrap() {
			each = append(each, f.Locate(one))
		}
		return errors.Join(each...)
	}
	if err == nil || f.origin.root == nil {
		return err
	}
	return f.origin.locate(err)
}

func (o origin) locate(err error) error {
	text := err.Error()
	if strings.HasPrefix(text, o.name+":") {
		return err
	}
	for _, name := range regexp.MustCompile(`^version\b|\b[a-z]\w*(\.[a-z]\w*)+`).FindAllString(text, -1) {
		if key, value := o.find(name); key != nil {
			line, _ := mentioned(value, text)
			return fmt.Errorf("%s:%d: %w", o.name, max(key.Line, line), err)
		}
	}
	return err
}

// find returns the nodes of a dotted key, or nil.
func (o origin) find(name string) (key, value *yaml.Node) {
	value = o.root
	for part := range strings.SplitSeq(name, ".") {
		if key, value = entry(value, part); key == nil {
			break
		}
	}
	return key, value
}

func entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if mapping.Kind == yaml.AliasNode {
		mapping = mapping.Alias
	}
	if mapping.Kind != yaml.MappingNode {
		return nil, nil
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == name {
			return pair[0], pair[1]
		}
		if pair[0].Tag == "!!merge" {
			key, value = entry(pair[1], name)
		}
	}
	return key, value
}

// mentioned returns the line under node that a text speaks of most surely, and a score that is 0 for none.
func mentioned(node *yaml.Node, text string) (line, score int) {
	switch {
	case node.Kind != yaml.ScalarNode:
	case strings.Contains(text, strconv.Quote(node.Value)):
		return node.Line, 2
	case slices.Contains(strings.Fields(strings.NewReplacer(": ", " ", ", ", " ").Replace(text)), node.Value):
		return node.Line, 1
	}
	step := 1
	if node.Kind == yaml.MappingNode {
		step = 2
	}
	// A key and its value count together, which tells two entries with one value apart.
	for parts := range slices.Chunk(node.Content, step) {
		var at, sum int
		for _, part := range parts {
			if found, points := mentioned(part, text); points > 0 {
				at, sum = found, sum+points
			}
		}
		if sum > score {
			line, score = at, sum
		}
	}
	return line, score
}

func (o origin) withoutVersion() error {
	line := o.root.Line
	if key, _ := o.find("version"); key != nil {
		line = key.Line
	}
	return fmt.Errorf(`%s:%d: it must say "version: %d"`, o.name, line, version)
}
