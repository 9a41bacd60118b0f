// Package convert turns the configurations of kubeadm, the kubelet and kube-proxy into wherry's.
package convert

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/wherry-io/wherry/internal/config"
)

// Input is a file with one or more documents.
type Input struct {
	Name string
	Text []byte
}

// Note is about a setting that was not simply carried over. It never holds a value that may be secret.
type Note struct {
	File    string
	Line    int
	Setting string
	Text    string
}

func (n Note) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s: %s", n.File, n.Line, n.Setting, n.Text), ": ")
}

// Result accounts for every setting that the inputs give a value.
type Result struct {
	// Text is a file that config.Parse accepts.
	Text []byte
	// Lost have no counterpart, Needless ask for what wherry does anyway, and Remarks are about what was carried over.
	Lost, Needless, Remarks []Note
}

type conversion struct {
	Result
	// values are by wherry's dotted keys, and origins say which setting gave each.
	values  map[string]*yaml.Node
	origins map[string]setting
	// host and port make up apiServer.listen.
	host, port string
}

// Convert merges the inputs into one file. A file that is wherry's own comes back as it is.
func Convert(inputs []Input) (Result, error) {
	var all []document
	for _, input := range inputs {
		found, err := documentsOf(input)
		if errors.Is(err, errOwn) && len(inputs) == 1 {
			_, err = config.Parse(input.Name, input.Text)
			return Result{Text: input.Text}, err
		} else if err != nil {
			return Result{}, err
		}
		all = append(all, found...)
	}
	// The first to give a key wins, and the kubelet's flags, which kubeadm holds, win over its file.
	slices.SortStableFunc(all, func(a, b document) int { return cmp.Compare(a.format.rank, b.format.rank) })
	c := &conversion{values: map[string]*yaml.Node{}, origins: map[string]setting{}}
	for _, d := range all {
		c.walk(d.format, setting{file: d.file, line: d.root.Line, value: d.root})
	}
	c.complete()
	err := c.write()
	for _, notes := range [][]Note{c.Lost, c.Needless, c.Remarks} {
		slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	}
	return c.Result, err
}

func (c *conversion) walk(f format, s setting) {
	apply, known := f.rules[s.path]
	switch {
	case s.path == "apiVersion" || s.path == "kind" || s.unset(f.alsoUnset...):
	case known:
		apply(c, s)
	case s.path == "" || f.hasRulesBelow(s.path):
		entries, isSection := s.entries()
		if !isSection {
			c.lose(s, "it should hold names with values")
		}
		for _, entry := range entries {
			c.walk(f, entry)
		}
	default:
		c.lose(s, "")
	}
}

func (c *conversion) lose(s setting, why string) { c.Lost = append(c.Lost, s.note(why)) }

func (c *conversion) remark(s setting, text string) { c.Remarks = append(c.Remarks, s.note(text)) }

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// set gives a key its one value.
func (c *conversion) set(s setting, key string, value *yaml.Node) {
	if earlier := c.values[key]; earlier == nil {
		c.values[key], c.origins[key] = value, s
	} else if earlier.Value != value.Value {
		from := c.origins[key]
		c.lose(s, fmt.Sprintf("%s was taken from %s:%d, which differs", key, from.file, from.line))
	}
}

func (c *conversion) collection(s setting, key string, kind yaml.Kind) *yaml.Node {
	if c.values[key] == nil {
		c.values[key], c.origins[key] = &yaml.Node{Kind: kind}, s
	}
	return c.values[key]
}

// add puts an item in a list, once.
func (c *conversion) add(s setting, key, item string) {
	list := c.collection(s, key, yaml.SequenceNode)
	if !slices.ContainsFunc(list.Content, func(other *yaml.Node) bool { return other.Value == item }) {
		list.Content = append(list.Content, text(item))
	}
}

// entry returns the value of a name in a map, which is empty if it is new.
func (c *conversion) entry(s setting, key, name string) *yaml.Node {
	entries := c.collection(s, key, yaml.MappingNode)
	for pair := range slices.Chunk(entries.Content, 2) {
		if pair[0].Value == name {
			return pair[1]
		}
	}
	value := text("")
	entries.Content = append(entries.Content, text(name), value)
	return value
}

// write leaves out the values that wherry would refuse, so that the result is always a good file.
func (c *conversion) write() (err error) {
	const name = "the result"
	for {
		if c.Text, err = c.render(); err != nil {
			return err
		}
		_, refusal := config.Parse(name, c.Text)
		if refusal == nil {
			return nil
		}
		first, _, _ := strings.Cut(refusal.Error(), "\n")
		_, why, _ := strings.Cut(first, ": ")
		var key string
		for word := range strings.FieldsSeq(why) {
			if word = strings.TrimRight(word, ":,"); key == "" && c.values[word] != nil {
				key = word
			}
		}
		if key == "" {
			return refusal
		}
		c.lose(c.origins[key], why)
		delete(c.values, key)
	}
}

func (c *conversion) render() ([]byte, error) {
	root := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{text("version"), {Kind: yaml.ScalarNode, Value: "1"}}}
	sections := map[string]*yaml.Node{}
	for _, key := range config.Keys() {
		if c.values[key.Name] == nil {
			continue
		}
		parts, within := strings.Split(key.Name, "."), root
		for i, part := range parts[:len(parts)-1] {
			path := strings.Join(parts[:i+1], ".")
			if sections[path] == nil {
				sections[path] = &yaml.Node{Kind: yaml.MappingNode}
				within.Content = append(within.Content, text(part), sections[path])
			}
			within = sections[path]
		}
		within.Content = append(within.Content, text(parts[len(parts)-1]), c.values[key.Name])
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(root), encoder.Close())
	return out.Bytes(), err
}
