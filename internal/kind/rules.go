// Package kind is the shape in which an API kind is declared, once, for the server, the file
// loader, the planners and `why`.
package kind

import (
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/view"
)

// Rules is all there is to say about a kind whose objects are of type T. Every function is pure
// and may be left out. Metadata is validated, and a status kept apart, without being asked for.
type Rules[T view.Object] struct {
	GroupVersion schema.GroupVersion
	Plural       string
	ShortNames   []string
	Categories   []string
	ClusterWide  bool
	// List is an empty list of the kind.
	List runtime.Object

	// ValidName checks metadata.name; a DNS subdomain if nil.
	ValidName apivalidation.ValidateNameFunc
	// Default fills in what was left out. It runs on every object that is decoded, so running it twice changes nothing.
	Default func(obj T)
	// PrepareCreate sets what the server decides, after the status has been cleared.
	PrepareCreate func(obj T)
	// PrepareUpdate carries over what an update may not drop, after the status has been restored.
	PrepareUpdate func(obj, old T)
	// Stamp writes the times that the server keeps, after any Prepare. old is nil on create.
	Stamp func(obj, old T, now time.Time)
	// Validate runs on create and on update.
	Validate func(obj T) field.ErrorList
	// ValidateCreate and ValidateUpdate add to Validate.
	ValidateCreate func(obj T) field.ErrorList
	ValidateUpdate func(obj, old T) field.ErrorList
	// Warn names what is accepted but deprecated, or not honoured.
	Warn func(obj T) []string

	// Changed reports whether an update makes a new generation; see SpecChanged. If nil, there are no generations.
	Changed func(obj, old T) bool
	// CreateOnUpdate lets a PUT create the object.
	CreateOnUpdate bool
	// RequireVersion refuses an update that carries no resourceVersion.
	RequireVersion bool
	// GracePeriod makes deletion graceful. It returns the seconds to wait, given those asked for, if any.
	GracePeriod func(obj T, requested *int64) int64
	// Held reports whether something other than metadata.finalizers keeps a deleted object in place.
	Held func(obj T) bool
	// PrepareDelete changes an object as it is first marked for deletion.
	PrepareDelete func(obj T)
	// OrphanByDefault leaves an object's dependents in place when a delete names no propagation policy.
	OrphanByDefault bool
	// ReturnDeleted answers a delete with the object, not with a Status.
	ReturnDeleted bool
	// TTL is how long an object lives after its last write; for ever if zero.
	TTL time.Duration

	Status       *Status[T]
	Scale        *Scale[T]
	Subresources []Subresource[T]

	// Columns are the whole table, name and age included; just those two if empty.
	Columns []Column[T]
	// Fields can be used in field selectors, beside metadata.name and metadata.namespace.
	Fields map[string]func(obj T) string
	// References lists the other objects that obj names.
	References func(obj T) []Reference
	// Template returns the pod template of a workload, and where it lies.
	Template func(obj T) (*corev1.PodTemplateSpec, *field.Path)
}

// Status gives a kind the status subresource: the field Status is written through it and nowhere else.
type Status[T view.Object] struct {
	// KeepOnCreate accepts the status that a new object comes with.
	KeepOnCreate bool
	// Restore takes the place of undoing every change to the status that an update of the object itself makes.
	Restore func(obj, old T)
	// Prepare runs after the spec has been restored.
	Prepare  func(obj, old T)
	Validate func(obj, old T) field.ErrorList
}

// Scale gives a kind the scale subresource.
type Scale[T view.Object] struct {
	Get func(obj T) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus)
	Set func(obj T, replicas int32)
}

// Subresource is another way to update an object, with rules of its own.
type Subresource[T view.Object] struct {
	Name string
	// UpdateOnly leaves out get and patch.
	UpdateOnly bool
	// Prepare undoes each change that may not be made this way.
	Prepare  func(obj, old T)
	Validate func(obj, old T) field.ErrorList
	// Ignores names the top-level fields that Prepare restores whole, which no field manager then owns.
	Ignores []string
}

// Reference is one object naming another.
type Reference struct {
	// Field is the field that holds the name.
	Field *field.Path
	To    view.Key
	// Entry is the key that is read from the target's data, if only one is, and EntryField the field that holds it.
	Entry      string
	EntryField *field.Path
	// Optional means that all works without the target.
	Optional bool
}
