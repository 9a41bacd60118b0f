package live

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/client"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/apiextensions"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/view"
)

// FollowEverything watches the metadata of every kind that is not followed yet, and of custom
// kinds as they come and go. Kinds that expire, such as events, are many and own nothing: they stay unknown.
func (s *Source) FollowEverything() {
	for _, declared := range kinds.All {
		if declared.Traits().TTL == 0 {
			s.follow(&feed{resource: declared.Resource(), query: client.Query{MetadataOnly: true}})
		}
	}
	s.followDefinitions()
}

func (s *Source) followDefinitions() {
	s.follow(&feed{
		resource: client.Definitions, example: apiextensions.Definition.New(),
		reduce: withoutSchemas, after: s.followExtensions,
	})
}

// FollowAggregated names the kinds that other servers store and can be asked about at the moment, each
// in its preferred version first. Until complete, there may be more. A kind that is left out later
// is unknown from then on, and is not among the view's resources, so nothing waits for it.
func (s *Source) FollowAggregated(resources []view.Resource, complete bool) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	if e := &s.extensions; !slices.Equal(e.aggregated, resources) || e.pending == complete {
		e.aggregated, e.pending = resources, !complete
		s.followExtensions()
	}
}

// extensions is what the source knows of the kinds that are not declared. Source.delivery guards it.
type extensions struct {
	aggregated []view.Resource
	pending    bool
	followed   map[schema.GroupKind]extension
	// unlistable holds the aggregated kinds whose last list failed.
	unlistable map[schema.GroupKind]bool
}

type extension struct {
	resource view.Resource
	// definition is empty for an aggregated kind.
	definition string
}

// withoutSchemas drops what is large: the schemas, and the annotation in which kubectl repeats them.
func withoutSchemas(obj view.Object) view.Object {
	definition := obj.(*apiextensionsv1.CustomResourceDefinition)
	definition.Annotations = nil
	for i := range definition.Spec.Versions {
		definition.Spec.Versions[i].Schema = nil
	}
	return definition
}

// ServedBy returns where a definition's objects are served, by choice in the version they are stored in.
func ServedBy(definition *apiextensionsv1.CustomResourceDefinition) (resource view.Resource, served bool) {
	versions := apiextensions.ServedVersions(definition)
	resource = view.Resource{
		Kind:       schema.GroupKind{Group: definition.Spec.Group, Kind: definition.Status.AcceptedNames.Kind},
		Plural:     definition.Status.AcceptedNames.Plural,
		Namespaced: definition.Spec.Scope == apiextensionsv1.NamespaceScoped,
	}
	for _, version := range definition.Spec.Versions {
		if slices.Contains(versions, version.Name) && (version.Storage || resource.Version == "") {
			resource.Version = version.Name
		}
	}
	return resource, resource.Version != ""
}

// followExtensions keeps a feed for each custom and aggregated kind. The caller holds s.delivery.
func (s *Source) followExtensions() {
	definitions, listed := apiextensions.Definition.List(s, "")
	if !listed {
		return
	}
	e, wanted := &s.extensions, map[schema.GroupKind]extension{}
	resources := append(kinds.Resources(), client.Definitions)
	want := func(resource view.Resource, definition string) {
		// What repeats a built-in kind serves nothing.
		_, declared := kinds.Named(resource.Kind)
		if _, taken := wanted[resource.Kind]; !taken && !declared && resource.Kind != client.Definitions.Kind {
			wanted[resource.Kind], resources = extension{resource, definition}, append(resources, resource)
		}
	}
	for _, definition := range definitions {
		if resource, served := ServedBy(definition); served {
			want(resource, definition.Name)
		}
	}
	for _, resource := range e.aggregated {
		want(resource, "")
	}

	for kind, old := range e.followed {
		if wanted[kind] != old {
			s.unfollow(old.resource)
			delete(e.unlistable, kind)
			// A definition that was deleted took its objects with it, and what they owned is garbage.
			_, presence := s.Get(client.Definitions.Key("", old.definition))
			s.memory.SetComplete(kind, old.definition != "" && presence == view.Absent)
		}
	}
	for _, next := range wanted {
		f := &feed{resource: next.resource, query: client.Query{MetadataOnly: true}}
		if next.definition == "" {
			f.listed = func(err error) { s.noteList(f, err) }
		}
		s.follow(f)
	}
	e.followed = wanted
	s.memory.SetResources(slices.DeleteFunc(resources, func(r view.Resource) bool { return e.unlistable[r.Kind] }), !e.pending)
}

// noteList treats an aggregated kind that cannot be listed as if its server were down.
func (s *Source) noteList(f *feed, err error) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	kind, failed := f.resource.Kind, err != nil
	if f.isStopped() || s.extensions.unlistable[kind] == failed {
		return
	}
	s.extensions.unlistable[kind] = failed
	s.memory.SetComplete(kind, false)
	s.followExtensions()
}

// Unfollow makes a kind unknown again, to all who share the source.
func (s *Source) Unfollow(resource view.Resource) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	s.unfollow(resource)
}

// unfollow needs s.delivery to be held.
func (s *Source) unfollow(resource view.Resource) {
	s.mu.Lock()
	f := s.feeds[resource.Kind]
	delete(s.feeds, resource.Kind)
	s.announce()
	s.mu.Unlock()
	if f == nil {
		return
	}
	f.stop()
	s.memory.SetComplete(resource.Kind, false)
	// The watch may have ended before it told of the last deletions, and owners must hear of those.
	for _, old := range f.held() {
		s.memory.Remove(resource.KeyOf(old))
		s.deliver(plan.Change{Resource: resource, Old: old})
	}
}
