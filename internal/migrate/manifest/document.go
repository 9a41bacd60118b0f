package manifest

import (
	"errors"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// Document is one value of a file, or the reason that it cannot be read.
type Document struct {
	Problem *Problem

	file              *File
	offset, firstLine int
	text              string
	root              *node
	json              bool
	lineStarts        []int
}

// Problem is why a document cannot be read. It holds none of the document's text.
type Problem struct {
	Line int
	Text string
}

// Value is made of map[string]any, []any, string, int64, float64, bool and nil. It must not be changed.
func (d *Document) Value() any { return d.root.value }

// Text is the document as it is written.
func (d *Document) Text() string { return d.text }

// Line returns the line, in the file, of the deepest part of a path that is written down.
func (d *Document) Line(path []string) int {
	if d.root == nil {
		return d.firstLine
	}
	n, at := d.root, d.root.start
	for _, step := range path {
		var key *entry
		if n, key = n.child(step); n == nil {
			break
		}
		if at = n.start; key != nil {
			at = key.key.start
		}
	}
	return d.lineAt(at)
}

func (d *Document) lineAt(offset int) int {
	if d.lineStarts == nil {
		for at := 0; at < len(d.text); at = nextLine(d.text, at) {
			d.lineStarts = append(d.lineStarts, at)
		}
	}
	return d.firstLine + max(0, sort.SearchInts(d.lineStarts, offset+1)-1)
}

// Origin tells where the value at a path was before, if it was moved or copied.
type Origin func(path []string) (from []string, moved bool)

// ErrLayout is for text that did not come out with the value wanted.
var ErrLayout = errors.New("the way this document is written defeats editing it in place")

// Rewrite changes the document's text in the file to have another value. A value that has an origin
// brings its text and comments along. Rewrite documents in order, and each at most once.
func (d *Document) Rewrite(want any, origin Origin) error {
	if equal(d.root.value, want) {
		return nil
	}
	edits := edited(d, want, origin)
	result := Document{text: apply(d.text, span{0, len(d.text)}, edits)}
	root, problem := result.parse(new(int))
	if problem != nil || root == nil || !equal(root.value, want) || len(split(result.text)) != len(split(d.text)) {
		return ErrLayout
	}
	// The next document's marker must still begin a line.
	if strings.HasSuffix(d.text, "\n") && !strings.HasSuffix(result.text, "\n") {
		return ErrLayout
	}
	for i, e := range edits {
		if e.end < e.start || i > 0 && e.start < edits[i-1].end {
			return ErrLayout
		}
	}
	for _, e := range edits {
		d.file.edits = append(d.file.edits, edit{span{e.start + d.offset, e.end + d.offset}, e.text})
	}
	return nil
}

// hideSecrets also hides what cannot be told from a Secret.
func (d *Document) hideSecrets() {
	hide := func(start, end int) { d.file.hidden = append(d.file.hidden, span{d.offset + start, d.offset + end}) }
	if d.root == nil || d.root.kindName() == "" || d.root.kindName() == "Secret" || d.root.kindName() == "SecretList" {
		hide(0, len(d.text))
		return
	}
	var visit func(n *node, end int)
	visit = func(n *node, end int) {
		holdsValues := slices.ContainsFunc(n.entries, func(e *entry) bool {
			return e.merge || e.name == "data" || e.name == "stringData" || e.name == "metadata" || e.name == "items"
		})
		if kind := n.kindName(); (kind == "Secret" || kind == "SecretList") && holdsValues {
			switch first := n.entries[0]; {
			case n.linked:
				hide(0, len(d.text))
			case !n.flow && len(n.entries) > 1 && (first.name == "apiVersion" || first.name == "kind"):
				// git apply needs a line after a change.
				hide(nextLine(d.text, first.value.end), end)
			default:
				hide(n.entries[0].key.start, n.end)
			}
			return
		}
		for _, e := range n.entries {
			visit(e.value, e.value.end)
		}
		for i, item := range n.items {
			// Comments up to the next item may hold old values.
			if end = item.end; !n.flow && i+1 < len(n.items) {
				end = max(end, lineStart(d.text, n.items[i+1].start))
			}
			visit(item, end)
		}
	}
	visit(d.root, len(d.text))
}

type shape int

const (
	scalar shape = iota
	mapping
	sequence
	alias
)

// node is a value and its place in the document's text.
type node struct {
	shape shape
	// span starts at the anchor or tag, if there is one, and body after them.
	span
	body  int
	value any
	// size is about the bytes of the value, with aliases expanded, and depth its nesting.
	size, depth int
	flow        bool
	anchored    bool
	// linked is set if the node has an anchor or an alias in it.
	linked  bool
	entries []*entry
	items   []*node
	target  *node
}

type entry struct {
	name       string
	merge      bool
	key, value *node
}

func (n *node) kindName() string {
	fields, _ := n.value.(map[string]any)
	kind, _ := fields["kind"].(string)
	return kind
}

// child returns the last entry of a name, or an item.
func (n *node) child(step string) (*node, *entry) {
	if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.items) {
		return n.items[i], nil
	}
	for _, e := range slices.Backward(n.entries) {
		if e.name == step && !e.merge {
			return e.value, e
		}
	}
	return nil, nil
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		if !ok || len(a) != len(b) {
			return false
		}
		for key, value := range a {
			if other, found := b[key]; !found || !equal(value, other) {
				return false
			}
		}
		return true
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	case int64:
		return b == any(a) || b == any(float64(a))
	case float64:
		whole, ok := b.(int64)
		return b == any(a) || ok && float64(whole) == a
	}
	return a == b
}
