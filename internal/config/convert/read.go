package convert

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/wherry-io/wherry/internal/config"
)

var errOwn = errors.New("it is wherry's own already, and cannot be merged with others")

// document is one configuration of a known kind.
type document struct {
	file   string
	root   *yaml.Node
	format format
}

// setting is a part of a document.
type setting struct {
	file, path string
	// name is the last part of the path, and may itself hold dots.
	name  string
	line  int
	value *yaml.Node
}

func documentsOf(input Input) (found []document, _ error) {
	roots, err := config.Documents(input.Name, input.Text)
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		more, err := unwrap(setting{file: input.Name, line: root.Line, value: root}, true)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s:1: it holds no configuration of kubeadm, the kubelet or kube-proxy", input.Name)
	}
	return found, nil
}

// unwrap also finds configurations where a cluster keeps them: in a ConfigMap, and in a kubelet's /configz.
func unwrap(s setting, outermost bool) (found []document, _ error) {
	kind, version := s.field("kind").text(), s.field("apiVersion").text()
	f, known := formatOf(kind)
	switch {
	case known && slices.Contains(f.versions, version):
		return []document{{s.file, s.value, f}}, nil
	case known:
		return nil, fmt.Errorf("%s:%d: a %s is read in %s, and this one has the apiVersion %.64q", s.file, s.line, kind, strings.Join(f.versions, " or "), version)
	case kind == "" && !s.field("kubeletconfig").unset():
		return []document{{s.file, s.field("kubeletconfig").value, kubeletFormat()}}, nil
	case kind == "" && !s.field("version").unset() && outermost:
		return nil, fmt.Errorf("%s:%d: %w", s.file, s.line, errOwn)
	case kind == "ConfigMap" && outermost:
		entries, _ := s.field("data").entries()
		for _, entry := range entries {
			// Its other entries, such as a kubeconfig, are passed over. Lines count from the entry's own.
			roots, _ := config.Documents(s.file, []byte(strings.Repeat("\n", entry.line)+entry.text()))
			for _, root := range roots {
				inner, _ := unwrap(setting{file: s.file, line: root.Line, value: root}, false)
				found = append(found, inner...)
			}
		}
		return found, nil
	case kind == "":
		return nil, fmt.Errorf("%s:%d: this is no configuration of kubeadm, the kubelet or kube-proxy: it lacks a kind", s.file, s.line)
	}
	advice := "only those of kubeadm, the kubelet and kube-proxy are converted"
	if key := map[string]string{
		"KubeSchedulerConfiguration": "scheduler.configFile", "EncryptionConfiguration": "apiServer.encryptionFile",
		"AuthenticationConfiguration": "apiServer.authenticationFile", "Policy": "apiServer.auditPolicyFile",
	}[kind]; key != "" {
		advice = "wherry reads it as it is, from a file of its own that " + key + " names"
	}
	return nil, fmt.Errorf("%s:%d: this is a %.64q: %s", s.file, s.line, kind, advice)
}

func (s setting) note(text string) Note {
	return Note{File: s.file, Line: s.line, Setting: fmt.Sprintf("%.200s", s.path), Text: text}
}

func (s setting) child(name string, line int, value *yaml.Node) setting {
	return setting{s.file, strings.TrimPrefix(s.path+"."+name, "."), name, line, cmp.Or(value.Alias, value)}
}

// text is empty for all but a single value.
func (s setting) text() string {
	if s.value == nil || s.value.Kind != yaml.ScalarNode || s.value.Tag == "!!null" {
		return ""
	}
	return s.value.Value
}

// unset is true of what kubeadm prints for a setting that was left out.
func (s setting) unset(further ...string) bool {
	switch {
	case s.value == nil:
		return true
	case s.value.Kind == yaml.ScalarNode:
		return slices.Contains([]string{"", "0", "0s"}, s.text()) || slices.Contains(further, s.text())
	case s.value.Kind == yaml.SequenceNode:
		return len(s.value.Content) == 0
	}
	entries, _ := s.entries()
	return !slices.ContainsFunc(entries, func(entry setting) bool { return !entry.unset(further...) })
}

func (s setting) field(name string) setting {
	entries, _ := s.entries()
	if i := slices.IndexFunc(entries, func(entry setting) bool { return entry.name == name }); i >= 0 {
		return entries[i]
	}
	return setting{}
}

// entries are those of a map, or of kubeadm's list of flags, each with a name and a value.
func (s setting) entries() (entries []setting, isSection bool) {
	switch {
	case s.value == nil:
		return nil, false
	case s.value.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(s.value.Content, 2) {
			if pair[0].Tag != "!!merge" {
				entries = append(entries, s.child(pair[0].Value, pair[0].Line, pair[1]))
				continue
			}
			merged, _ := setting{s.file, s.path, s.name, s.line, cmp.Or(pair[1].Alias, pair[1])}.entries()
			entries = append(entries, merged...)
		}
		return entries, true
	case s.value.Kind == yaml.SequenceNode && strings.HasSuffix(s.name, "xtraArgs"):
		for _, item := range s.items() {
			if value := item.field("value"); value.value != nil {
				entries = append(entries, s.child(item.field("name").text(), item.line, value.value))
			}
		}
		return entries, true
	}
	return nil, false
}

// items are those of a list, or of a flag's value with commas in it.
func (s setting) items() (items []setting) {
	if s.value.Kind == yaml.SequenceNode {
		for _, item := range s.value.Content {
			items = append(items, setting{s.file, s.path, "", item.Line, cmp.Or(item.Alias, item)})
		}
		return items
	}
	for part := range strings.SplitSeq(s.text(), ",") {
		items = append(items, setting{s.file, s.path, "", s.line, text(strings.TrimSpace(part))})
	}
	return items
}

// pairs are the entries of a map, or of a flag such as cpu=1,memory=1Gi.
func (s setting) pairs(separator string) []setting {
	entries, isSection := s.entries()
	if isSection {
		return entries
	}
	for _, item := range s.items() {
		name, value, _ := strings.Cut(item.text(), separator)
		entries = append(entries, s.child(name, s.line, text(value)))
	}
	return entries
}
