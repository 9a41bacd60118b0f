package files

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/view"
	"github.com/wherry-io/wherry/internal/why/world"
)

type file struct {
	name string
	// inFolder is set for a file that was not named, and so need not be a manifest.
	inFolder bool
}

type source struct {
	file      string
	line      int
	outline   func() outline
	digest    [sha256.Size]byte
	unapplied bool
	written   []byte
}

// set gathers the objects of all files.
type set struct {
	namespace string
	objects   view.Memory
	sources   map[view.Key]source
	flaws     []world.Flaw
	newest    time.Time
	converter converter
	// schemas are those of the definitions, and custom the manifests that they may apply to.
	schemas map[schema.GroupVersionKind]*apiextensionsv1.JSONSchemaProps
	custom  []customManifest
	// documents numbers the values that name an apiVersion and a kind, with gaps in a long file.
	documents int
	// texts are the files that diffs can be made of.
	texts map[string][]byte
	// onDocument, if set, is shown each of those.
	onDocument func(file string, node *yaml.Node, data []byte, apiVersion, kind string)
}

func newSet(namespace string) *set {
	return &set{namespace: namespace, sources: map[view.Key]source{}, schemas: map[schema.GroupVersionKind]*apiextensionsv1.JSONSchemaProps{}}
}

func (s *set) world() *world.World {
	s.objects.SetResources(kinds.Resources(), false)
	// Files that hold one node are taken to hold them all.
	nodes, _ := core.Node.List(&s.objects, "")
	s.objects.SetComplete(core.Node.Resource().Kind, len(nodes) > 0)
	s.checkCustom()
	undeclared := map[string]int{}
	for key := range s.sources {
		if _, declared := kinds.Named(key.Kind); !declared && key.Kind != apiextensions.Definition.Resource().Kind && key.Kind != openshift.Constraints.Resource().Kind {
			undeclared[key.Kind.Kind]++
		}
	}
	return &world.World{Objects: &s.objects, Now: s.newest, Files: s, Flaws: s.flaws, Undeclared: undeclared}
}

func (s *set) Locate(key view.Key, path world.Path) world.Position {
	from, found := s.sources[key]
	if !found {
		return world.Position{}
	}
	return world.Position{File: from.file, Line: from.outline().lineOf(path)}
}

func (s *set) Unapplied(key view.Key) bool { return s.sources[key].unapplied }

func (s *set) report(kind world.FlawKind, file string, p problem) {
	s.flaws = append(s.flaws, world.Flaw{Kind: kind, At: world.Position{File: file, Line: p.line}, Problem: p.text})
}

func (s *set) addFile(f file, data []byte) {
	data = normalize(data)
	s.converter.aliased = 0
	flawsBefore, documentsBefore := len(s.flaws), s.documents
	var batch []item
	for _, whole := range split(data) {
		chunks, apiVersion, kind := whole.splitList()
		if chunks == nil {
			chunks = []chunk{whole}
		}
		for _, c := range chunks {
			if batch = append(batch, item{chunk: c, apiVersion: apiVersion, kind: kind}); len(batch) == batchSize {
				s.addItems(f.name, batch)
				batch = batch[:0]
			}
		}
	}
	s.addItems(f.name, batch)
	malformed := func(flaw world.Flaw) bool { return flaw.Kind == world.Malformed }
	if !f.inFolder || !slices.ContainsFunc(s.flaws[flawsBefore:], malformed) {
		return
	}
	switch {
	case isTemplate(data):
		s.flaws = s.flaws[:flawsBefore]
		s.report(world.Skipped, f.name, problem{1, "a template"})
	case s.documents == documentsBefore && (!bytes.Contains(data, []byte("apiVersion")) || !bytes.Contains(data, []byte("metadata"))):
		s.flaws = s.flaws[:flawsBefore]
		s.report(world.Skipped, f.name, problem{1, "not a manifest"})
	}
}

// isTemplate looks for a line or a value that starts with {{. Within text, as in an alerting rule, it is no sign of one.
func isTemplate(data []byte) bool {
	for line := range bytes.Lines(data) {
		before, _, found := bytes.Cut(line, []byte("{{"))
		if before = bytes.TrimSpace(before); found && (len(before) == 0 || bytes.HasSuffix(before, []byte(":")) || string(before) == "-") {
			return true
		}
	}
	return false
}

// addValue adds an object or a list of them. The items of a typed list may leave out their apiVersion and kind.
func (s *set) addValue(file string, node *yaml.Node, apiVersion, kind string, depth int) {
	const deepestList = 8
	if node.ShortTag() == "!!null" {
		return
	}
	apiVersion, kind = cmp.Or(textAt(node, "apiVersion"), apiVersion), cmp.Or(textAt(node, "kind"), kind)
	items := node
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList && node.Kind == yaml.MappingNode {
		if listed := child(node, "items"); listed != nil && listed.Kind != yaml.AliasNode {
			items, kind = listed, itemKind
		}
	}
	switch {
	case items.ShortTag() == "!!null":
	case items.Kind == yaml.SequenceNode && depth < deepestList:
		for _, item := range items.Content {
			s.addValue(file, item, apiVersion, kind, depth+1)
		}
	default:
		p := s.prepare(&s.converter, file, node, apiVersion, kind, s.documents+1)
		if p.bad == nil {
			lines := outlineOf(node)
			s.documents, p.source.outline = s.documents+1, func() outline { return lines }
		}
		s.add(&p)
	}
}

func (s *set) add(p *prepared) {
	if p.bad != nil {
		s.report(world.Malformed, p.file, *p.bad)
		return
	}
	for _, flaw := range []*world.Flaw{p.removed, p.flaw} {
		if flaw != nil {
			flaw.Object = p.key
			s.flaws = append(s.flaws, *flaw)
		}
	}
	overridden := func(found problem) {
		found.text = p.key.Kind.Kind + " " + p.key.Name + " " + found.text
		s.report(world.Overridden, p.file, found)
		s.flaws[len(s.flaws)-1].Object = p.key
	}
	if len(p.repeated) > 0 {
		overridden(p.repeated[len(p.repeated)-1])
	}
	if p.object == nil {
		return
	}
	if first, twice := s.sources[p.key]; twice && first.unapplied && p.unapplied && first.digest != p.source.digest {
		overridden(problem{p.source.line, fmt.Sprintf("replaces a different one of that name at %s:%d", first.file, first.line)})
	}
	s.sources[p.key] = p.source
	s.noteCustom(&p.document, p.object)
	s.objects.Put(p.key.Kind, p.object)
	s.notice(p.object)
}

// notice moves the world's clock up to an object's newest timestamp. That of a deletion is left out: it lies ahead.
func (s *set) notice(obj view.Object) {
	saw := func(t time.Time) {
		if t.After(s.newest) {
			s.newest = t
		}
	}
	saw(obj.GetCreationTimestamp().Time)
	switch obj := obj.(type) {
	case *corev1.Event:
		saw(obj.LastTimestamp.Time)
		saw(obj.EventTime.Time)
		if obj.Series != nil {
			saw(obj.Series.LastObservedTime.Time)
		}
	case *corev1.Namespace:
		for _, condition := range obj.Status.Conditions {
			saw(condition.LastTransitionTime.Time)
		}
	case *corev1.Node:
		for _, condition := range obj.Status.Conditions {
			saw(condition.LastHeartbeatTime.Time)
			saw(condition.LastTransitionTime.Time)
		}
	case *corev1.Pod:
		for _, condition := range obj.Status.Conditions {
			saw(condition.LastTransitionTime.Time)
		}
		for _, status := range obj.Status.ContainerStatuses {
			if ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); ended != nil {
				saw(ended.FinishedAt.Time)
			}
		}
	}
}
