// Package system keeps the objects that every cluster has: its first namespaces, the default roles and priority classes,
// and the Service through which pods reach the API.
package system

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/wherry-io/wherry/internal/decide/routes"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/core"
	"github.com/wherry-io/wherry/internal/kinds/scheduling"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// Config is what the objects depend on.
type Config struct {
	// Planners each get a role for what they declare.
	Planners    []plan.Planner
	ServiceCIDR netip.Prefix
	// API is where pods reach the server. With no address, the Service has no endpoints.
	API netip.AddrPort
	// Registry is nil for a cluster without one.
	Registry *Registry
	// SeveralServers leaves those endpoints to the planner of Servers.
	SeveralServers bool
	Router         routes.Settings
	// Constraints turns security context constraints on.
	Constraints bool
}

// Objects is the set of objects to keep.
type Objects struct{ byKey map[view.Key]wanted }

// wanted is one object and how it is brought about.
type wanted struct {
	key      view.Key
	resource view.Resource
	// step returns the write that the object needs, if any.
	step func(v view.View, stored view.Object) []plan.Write
	// atStart marks one that is made only when the cluster starts, so that users can put their own in its place.
	atStart bool
	// blocked, if set, reports whether what users have stored keeps the object from being made.
	blocked func(view.View) bool
}

// want asks for obj. repair, if not nil, changes a stored one to have what it must.
func want[T view.Object](k *kind.Of[T], obj T, repair func(stored, wanted T)) wanted {
	return wanted{key: k.KeyOf(obj), resource: k.Resource(), step: func(_ view.View, stored view.Object) []plan.Write {
		if stored == nil {
			return []plan.Write{k.Create(obj)}
		}
		repaired := stored.DeepCopyObject().(T)
		if repair != nil {
			repair(repaired, obj)
		}
		if equality.Semantic.DeepEqual(stored, view.Object(repaired)) {
			return nil
		}
		return []plan.Write{k.Update(repaired)}
	}}
}

// unwanted removes, at the start, an object that another configuration brought. Its labels tell it from a user's.
func unwanted(resource view.Resource, namespace, name string, marks labels.Set) wanted {
	return wanted{
		key: resource.Key(namespace, name), resource: resource, atStart: true, blocked: func(view.View) bool { return true },
		step: func(_ view.View, stored view.Object) []plan.Write {
			if stored == nil || !marks.AsSelector().Matches(labels.Set(stored.GetLabels())) {
				return nil
			}
			return []plan.Write{plan.DeleteOf(resource, stored)}
		},
	}
}

func New(config Config) *Objects {
	all := slices.Concat(accessObjects(config.Planners), apiObjects(config), networkObjects(config), storageObjects(config), withoutRegistry(config), constraintObjects(config))
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		all = append(all, want(core.Namespace, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil))
	}
	for _, class := range scheduling.SystemClasses() {
		all = append(all, want(scheduling.PriorityClass, class, nil))
	}
	return objectsOf(all)
}

func objectsOf(all []wanted) *Objects {
	o := &Objects{byKey: map[view.Key]wanted{}}
	for _, w := range all {
		o.byKey[w.key] = w
	}
	return o
}

// Keys names the objects. They must be woken once, since what was never there brings no change.
func (o *Objects) Keys() []view.Key {
	return slices.SortedFunc(maps.Keys(o.byKey), view.Key.Compare)
}

// Planner makes each object that is missing, and repairs one that lacks something.
func (o *Objects) Planner() plan.Planner {
	planner := plan.Planner{Name: "system-objects", Plan: o.plan}
	seen := map[view.Resource]bool{}
	for _, key := range o.Keys() {
		if resource := o.byKey[key].resource; !seen[resource] {
			seen[resource] = true
			planner.Reads = append(planner.Reads, plan.Read{Resource: resource, Wakes: o.wakes})
			planner.Writes = append(planner.Writes, plan.Permit{Resource: resource, Verbs: []plan.Verb{plan.Create, plan.Update, plan.Delete}})
		}
	}
	return planner
}

func (o *Objects) wakes(_ view.View, change plan.Change) []view.Key {
	changed := change.Key()
	if w, kept := o.byKey[changed]; !kept || w.atStart {
		return nil
	}
	keys := []view.Key{changed}
	if change.Resource == core.Namespace.Resource() {
		for key := range o.byKey {
			if key.Namespace == changed.Name {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func (o *Objects) plan(v view.View, key view.Key, _ time.Time) (p plan.Plan) {
	if key.Namespace != "" {
		if _, presence := core.Namespace.Get(v, "", key.Namespace); presence != view.Found {
			p.Because(reason.Unseen{Key: core.Namespace.Key("", key.Namespace)})
			return p
		}
	}
	stored, presence := v.Get(key)
	if presence == view.Unknown {
		p.Because(reason.Unseen{Key: key})
		return p
	}
	p.Write(o.byKey[key].step(v, stored)...)
	return p
}

// Present reports whether every object exists that can.
func (o *Objects) Present(v view.View) bool {
	for key, w := range o.byKey {
		if _, presence := v.Get(key); presence != view.Found && (w.blocked == nil || !w.blocked(v)) {
			return false
		}
	}
	return true
}
