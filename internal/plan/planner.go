package plan

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/wherry-io/wherry/internal/view"
)

// Planner is one controller, less the I/O. Its watches and permissions follow from what it declares.
type Planner struct {
	// Name is the source of its events and names its account, as in "deployment-controller".
	Name string
	// OnDemand puts off its role and its loop until a change first wakes it. It is for what most clusters never use.
	OnDemand bool
	// Reads lists every kind that Plan looks at, and which keys a change to one may affect.
	Reads []Read
	// Asks lists what Plan gets with view.Ask, since it cannot be watched.
	Asks []Ask
	// Writes lists all that its plans may do, but for events.
	Writes []Permit
	// Plan decides the next step for key. It does no I/O, and gives equal plans for equal input.
	// It is also called for an object that no longer exists.
	Plan func(v view.View, key view.Key, now time.Time) Plan
}

// AnyResource stands for every kind, custom ones too, in a Read or a Permit. Unless another Read
// names a kind, only the metadata of its objects is in the view.
var AnyResource = view.Resource{Kind: schema.GroupKind{Group: "*", Kind: "*"}, Plural: "*"}

// Read is a kind that a planner looks at.
type Read struct {
	Resource view.Resource
	// MetadataOnly spares the view the bodies of a kind that is large. They come with Plan.Confirm.
	MetadataOnly bool
	// Wakes returns the keys to plan after a change; nil wakes none. It runs for every change,
	// on the view after it, so it must be quick.
	Wakes func(v view.View, change Change) []view.Key
}

// Ask is a resource that a planner reads by request, named as in an RBAC rule.
type Ask struct{ Group, Resource string }

// Permit is one thing a planner may do.
type Permit struct {
	Resource    view.Resource
	Subresource string
	Verbs       []Verb
	// Names, if set, are the only objects that it may be done to.
	Names []string
}

// Change is the creation (no Old), update or deletion (no New) of an object.
type Change struct {
	Resource view.Resource
	Old, New view.Object
}

// Latest is the object after the change, or as it last was.
func (c Change) Latest() view.Object {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Versions returns whichever of Old and New exist.
func (c Change) Versions() []view.Object {
	if c.Old != nil && c.New != nil {
		return []view.Object{c.Old, c.New}
	}
	return []view.Object{c.Latest()}
}

func (c Change) Key() view.Key { return c.Resource.KeyOf(c.Latest()) }

// Itself wakes the object that changed.
func Itself(_ view.View, change Change) []view.Key { return []view.Key{change.Key()} }

// ItsController wakes the controller of the object that changed, before and after, if it is of the owner's kind.
func ItsController(owner view.Resource) func(view.View, Change) []view.Key {
	return func(_ view.View, change Change) []view.Key {
		var keys []view.Key
		for _, obj := range change.Versions() {
			ref := metav1.GetControllerOfNoCopy(obj)
			if ref != nil && schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == owner.Kind {
				keys = append(keys, owner.Key(obj.GetNamespace(), ref.Name))
			}
		}
		return keys
	}
}
