package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/migrate/manifest"
)

const (
	// Malformed is a document that cannot be read.
	Malformed Effect = "malformed"
	// Skipped is a template, or a document that is no Kubernetes object.
	Skipped Effect = "skipped"
)

// Note is a change at its line.
type Note struct {
	Change
	Line int
	// Object reads deployment/web. It is empty where no object could be read.
	Object string
}

// Rewrite converts the objects of a file in place. It returns how many it read, and notes in the order of the file.
func Rewrite(file *manifest.File, to Version, options ...Option) (objects int, notes []Note) {
	for document := range file.Documents() {
		if document.Problem != nil {
			notes = append(notes, unreadable(document, to))
			continue
		}
		r := rewrite{document: document, to: to, options: options, origins: map[string]Path{}}
		want := r.convert(document.Value(), nil, schema.GroupVersionKind{})
		if err := document.Rewrite(want, r.origin); err != nil {
			r.notes = []Note{{Change: Change{Effect: Left, Text: err.Error() + "; write it in plain block style, or convert it by hand"}, Line: document.Line(nil)}}
		}
		slices.SortStableFunc(r.notes, func(a, b Note) int { return a.Line - b.Line })
		objects, notes = objects+r.objects, append(notes, slices.CompactFunc(r.notes, func(a, b Note) bool { return a.Line == b.Line && a.Text == b.Text })...)
	}
	return objects, notes
}

var (
	templateAction = regexp.MustCompile(`(?m)(^|: |- )\s*(\{\{|\{%|<%)`)
	apiVersionLine = regexp.MustCompile(`(?m)^apiVersion: *["']?([\w./-]+)`)
	kindLine       = regexp.MustCompile(`(?m)^kind: *["']?(\w+)`)
)

func unreadable(document *manifest.Document, to Version) Note {
	text := document.Text()
	note := Note{Change: Change{Effect: Malformed, Text: document.Problem.Text}, Line: document.Problem.Line}
	if templateAction.MatchString(text) {
		note.Effect, note.Text = Skipped, "a template; render it first"
		if version, kind := apiVersionLine.FindStringSubmatch(text), kindLine.FindStringSubmatch(text); version != nil && kind != nil {
			if removal, found := Removed(schema.FromAPIVersionAndKind(version[1], kind[1])); found && removal.In <= to {
				note.Effect, note.Text = Left, fmt.Sprintf("a template of %s %s, which was removed in %s; render it to see the changes to make", version[1], kind[1], removal.In)
			}
		}
	}
	return note
}

// rewrite is the work on one document, which may be a list of objects.
type rewrite struct {
	document *manifest.Document
	to       Version
	options  []Option
	objects  int
	notes    []Note
	origins  map[string]Path
}

func (r *rewrite) origin(path []string) ([]string, bool) {
	from, moved := r.origins[Path(path).key()]
	return from, moved
}

// convert takes the kind that the items of a typed list have without saying so.
func (r *rewrite) convert(value any, path Path, implied schema.GroupVersionKind) any {
	fields, _ := value.(object)
	root := field{c: &conversion{Result: Result{Object: fields}}}
	kind := root.groupVersionKind()
	if items, isList := value.(list); isList && len(path) == 0 && slices.ContainsFunc(items, namesKind) {
		return r.convertItems(items, path, implied)
	}
	if kind.Empty() && fields != nil && !implied.Empty() {
		whole := maps.Clone(fields)
		whole["apiVersion"], whole["kind"] = implied.ToAPIVersionAndKind()
		converted := r.convert(whole, path, implied).(object)
		delete(converted, "apiVersion")
		delete(converted, "kind")
		return converted
	}
	if kind.Kind == "" || kind.Version == "" {
		r.notes = append(r.notes, Note{Change: Change{Effect: Skipped, Text: "not a Kubernetes object: it has no apiVersion and kind"}, Line: r.document.Line(path)})
		return value
	}
	if problem := misspelt(kind); problem != "" {
		r.notes = append(r.notes, Note{Change: Change{Effect: Malformed, Text: problem}, Line: r.document.Line(slices.Concat(path, Path{"apiVersion"}))})
		return value
	}
	if itemKind, isList := strings.CutSuffix(kind.Kind, "List"); isList && root.in("items").list() != nil {
		return r.convertList(fields, path, kind.GroupVersion().WithKind(itemKind))
	}
	if objects := root.in("objects").list(); kind.Kind == "Template" && objects != nil {
		converted := r.regrouped(fields, path, "template/"+root.in("metadata", "name").text())
		converted["objects"] = r.convertItems(objects, slices.Concat(path, Path{"objects"}), schema.GroupVersionKind{})
		return converted
	}

	r.objects++
	result := Convert(fields, r.to, r.options...)
	name := strings.ToLower(kind.Kind) + "/" + cmp.Or(root.in("metadata", "name").text(), root.in("metadata", "generateName").text())
	for _, change := range result.Changes {
		r.notes = append(r.notes, Note{change, r.document.Line(slices.Concat(path, change.Field)), name})
	}
	for key, from := range result.origins {
		r.origins[slices.Concat(path, Path{key}).key()] = slices.Concat(path, from)
	}
	return result.Object
}

// regrouped returns a shallow copy of a Template or a list, which has its group if it is an old one of OpenShift's.
func (r *rewrite) regrouped(fields object, path Path, name string) object {
	c := &conversion{to: r.to, Result: Result{Object: maps.Clone(fields)}}
	regroup(field{c: c})
	for _, change := range c.Changes {
		r.notes = append(r.notes, Note{change, r.document.Line(slices.Concat(path, change.Field)), name})
	}
	return c.Object
}

var (
	groupVersion = regexp.MustCompile(`^[a-z0-9.-]*/[a-z0-9-]+$`)
	kindName     = regexp.MustCompile(`^[A-Za-z0-9-]+$`)
)

// misspelt finds what would otherwise pass for a kind that needs nothing.
func misspelt(kind schema.GroupVersionKind) string {
	if !groupVersion.MatchString(kind.Group + "/" + kind.Version) {
		return fmt.Sprintf("%+q is no apiVersion: one is a group and a version in lower case, such as apps/v1", kind.GroupVersion())
	}
	if !kindName.MatchString(kind.Kind) {
		return fmt.Sprintf("%+q is no kind: one has only letters and digits", kind.Kind)
	}
	for _, removal := range Removals {
		if name := removal.Kind.Kind; removal.Kind.GroupVersion() == kind.GroupVersion() && name != kind.Kind && strings.EqualFold(name, kind.Kind) {
			return fmt.Sprintf("the kind is spelt %s, not %s", name, kind.Kind)
		}
	}
	return ""
}

func namesKind(item any) bool {
	fields, _ := item.(object)
	return fields["apiVersion"] != nil && fields["kind"] != nil
}

func (r *rewrite) convertItems(items list, path Path, implied schema.GroupVersionKind) list {
	converted := make(list, len(items))
	for i, item := range items {
		converted[i] = r.convert(item, slices.Concat(path, Path{strconv.Itoa(i)}), implied)
	}
	return converted
}

func (r *rewrite) convertList(fields object, path Path, item schema.GroupVersionKind) object {
	if item.Kind == "" {
		item = schema.GroupVersionKind{}
	}
	converted, first := r.regrouped(fields, path, ""), len(r.notes)
	if options := r.options; item.Kind == "DeploymentConfig" && slices.Contains(options, ToDeployments) {
		r.notes = append(r.notes, Note{Change: Change{Effect: Left, Text: "a DeploymentConfigList cannot hold Deployments; make it a List"}, Line: r.document.Line(path)})
		r.options = nil
		defer func() { r.options = options }()
	}
	converted["items"] = r.convertItems(fields["items"].(list), slices.Concat(path, Path{"items"}), item)
	removal, removed := Removed(item)
	if !removed || removal.In > r.to {
		return converted
	}
	// The items of a typed list share its version, so all are converted or none.
	notLeft := func(note Note) bool { return note.Effect != Left }
	next, found := removal.SuccessorIn(r.to)
	if left := slices.DeleteFunc(slices.Clone(r.notes[first:]), notLeft); len(left) > 0 || !found {
		r.notes = append(r.notes[:first], left...)
		return fields
	}
	converted["apiVersion"], converted["kind"] = next.GroupVersion().String(), next.Kind+"List"
	return converted
}
