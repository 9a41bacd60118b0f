package kind

import (
	"reflect"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/view"
)

// Kind is a declaration as it is used by code that handles every kind alike.
// Its methods take objects of the kind's own Go type.
type Kind interface {
	Resource() view.Resource
	Traits() Traits
	New() view.Object
	NewList() runtime.Object

	Default(obj view.Object)
	PrepareCreate(obj view.Object)
	// Stamp follows PrepareCreate, with a nil old, and each Updater's Prepare.
	Stamp(obj, old view.Object, now time.Time)
	ValidateCreate(obj view.Object) field.ErrorList
	// Updater returns the rules for updates through a subresource, or to the object itself for "".
	Updater(subresource string) (Updater, bool)
	// Subresources lists those that have an Updater.
	Subresources() []string
	Warnings(obj view.Object) []string

	// GracePeriod is the seconds that a deletion waits; graceful is false if the kind has no such thing.
	GracePeriod(obj view.Object, requested *int64) (seconds int64, graceful bool)
	Held(obj view.Object) bool
	PrepareDelete(obj view.Object)

	// Scale and SetReplicas are for kinds with Traits.Scalable.
	Scale(obj view.Object) *autoscalingv1.Scale
	SetReplicas(obj view.Object, replicas int32)

	Columns() []metav1.TableColumnDefinition
	Cells(obj view.Object, now time.Time) []Cell
	// Fields returns every selectable field with its value.
	Fields(obj view.Object) fields.Set
	References(obj view.Object) []Reference
	// Template returns nil for a kind that makes no pods.
	Template(obj view.Object) (*corev1.PodTemplateSpec, *field.Path)
}

// Traits are the plain facts of a declaration; Rules describes each.
type Traits struct {
	ShortNames, Categories                        []string
	CreateOnUpdate, RequireVersion, ReturnDeleted bool
	Scalable, CanBeHeld, OrphanByDefault          bool
	TTL                                           time.Duration
}

// Updater is one way to update an object. Prepare comes first.
type Updater struct {
	Prepare    func(obj, old view.Object)
	Validate   func(obj, old view.Object) field.ErrorList
	UpdateOnly bool
	// Ignores names the top-level fields that this way of updating leaves alone.
	Ignores []string
}

// Of is a declared kind whose objects are of type T.
type Of[T view.Object] struct {
	rules    Rules[T]
	resource view.Resource
	goType   reflect.Type
}

// Declare makes a kind, named as its Go type is.
func Declare[T view.Object](rules Rules[T]) *Of[T] {
	goType := reflect.TypeFor[T]().Elem()
	if rules.ValidName == nil {
		rules.ValidName = apivalidation.NameIsDNSSubdomain
	}
	if len(rules.Columns) == 0 {
		rules.Columns = []Column[T]{Name[T](), Age[T]()}
	}
	return &Of[T]{rules: rules, goType: goType, resource: view.Resource{
		Kind:       schema.GroupKind{Group: rules.GroupVersion.Group, Kind: goType.Name()},
		Version:    rules.GroupVersion.Version,
		Plural:     rules.Plural,
		Namespaced: !rules.ClusterWide,
	}}
}

// SpecChanged is the usual Rules.Changed.
func SpecChanged[T view.Object](obj, old T) bool {
	return !equality.Semantic.DeepEqual(part(obj, "Spec").Addr().Interface(), part(old, "Spec").Addr().Interface())
}

func part(obj runtime.Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}

// restore gives obj its own copy of a top-level field of old.
func restore(obj, old view.Object, name string) {
	if from := part(old, name); from.IsValid() {
		part(obj, name).Set(from.Addr().MethodByName("DeepCopy").Call(nil)[0].Elem())
	}
}

func (k *Of[T]) Resource() view.Resource { return k.resource }

func (k *Of[T]) Traits() Traits {
	r := &k.rules
	return Traits{
		ShortNames: r.ShortNames, Categories: r.Categories, CreateOnUpdate: r.CreateOnUpdate,
		RequireVersion: r.RequireVersion, ReturnDeleted: r.ReturnDeleted, Scalable: r.Scale != nil, TTL: r.TTL,
		CanBeHeld: r.Held != nil, OrphanByDefault: r.OrphanByDefault,
	}
}

func (k *Of[T]) New() view.Object { return reflect.New(k.goType).Interface().(T) }

func (k *Of[T]) NewList() runtime.Object { return k.rules.List.DeepCopyObject() }

func (k *Of[T]) Default(obj view.Object) {
	if k.rules.Default != nil {
		k.rules.Default(obj.(T))
	}
}

func (k *Of[T]) PrepareCreate(obj view.Object) {
	if status := k.rules.Status; status != nil && !status.KeepOnCreate {
		part(obj, "Status").SetZero()
	}
	if k.rules.Changed != nil {
		obj.SetGeneration(1)
	}
	if k.rules.PrepareCreate != nil {
		k.rules.PrepareCreate(obj.(T))
	}
}

func (k *Of[T]) Stamp(obj, old view.Object, now time.Time) {
	if k.rules.Stamp != nil {
		stored, _ := old.(T)
		k.rules.Stamp(obj.(T), stored, now.Truncate(time.Second))
	}
}

func (k *Of[T]) ValidateCreate(obj view.Object) field.ErrorList {
	errs := apivalidation.ValidateObjectMetaAccessor(obj, k.resource.Namespaced, k.rules.ValidName, field.NewPath("metadata"))
	if k.rules.Validate != nil {
		errs = append(errs, k.rules.Validate(obj.(T))...)
	}
	if k.rules.ValidateCreate != nil {
		errs = append(errs, k.rules.ValidateCreate(obj.(T))...)
	}
	return errs
}

func (k *Of[T]) Subresources() []string {
	var names []string
	if k.rules.Status != nil {
		names = append(names, "status")
	}
	for _, sub := range k.rules.Subresources {
		names = append(names, sub.Name)
	}
	return names
}

func (k *Of[T]) Updater(subresource string) (Updater, bool) {
	switch status := k.rules.Status; {
	case subresource == "":
		whole := Subresource[T]{Prepare: k.prepareUpdate, Validate: k.validateUpdate}
		if status != nil {
			whole.Ignores = []string{"status"}
		}
		return k.updater(whole), true
	case subresource == "status" && status != nil:
		return k.updater(Subresource[T]{Name: "status", Prepare: k.prepareStatus, Validate: status.Validate, Ignores: []string{"spec"}}), true
	}
	for _, sub := range k.rules.Subresources {
		if sub.Name == subresource {
			return k.updater(sub), true
		}
	}
	return Updater{}, false
}

func (k *Of[T]) updater(sub Subresource[T]) Updater {
	return Updater{
		UpdateOnly: sub.UpdateOnly,
		Ignores:    sub.Ignores,
		Prepare: func(obj, old view.Object) {
			if sub.Prepare != nil {
				sub.Prepare(obj.(T), old.(T))
			}
			obj.SetGeneration(old.GetGeneration())
			if k.rules.Changed != nil && sub.Name != "status" && k.rules.Changed(obj.(T), old.(T)) {
				obj.SetGeneration(old.GetGeneration() + 1)
			}
		},
		Validate: func(obj, old view.Object) field.ErrorList {
			if sub.Validate == nil {
				return nil
			}
			return sub.Validate(obj.(T), old.(T))
		},
	}
}

func (k *Of[T]) prepareUpdate(obj, old T) {
	if status := k.rules.Status; status != nil && status.Restore != nil {
		status.Restore(obj, old)
	} else if status != nil {
		restore(obj, old, "Status")
	}
	if k.rules.PrepareUpdate != nil {
		k.rules.PrepareUpdate(obj, old)
	}
}

func (k *Of[T]) validateUpdate(obj, old T) field.ErrorList {
	var errs field.ErrorList
	if k.rules.Validate != nil {
		errs = k.rules.Validate(obj)
	}
	if k.rules.ValidateUpdate != nil {
		errs = append(errs, k.rules.ValidateUpdate(obj, old)...)
	}
	return errs
}

func (k *Of[T]) prepareStatus(obj, old T) {
	restore(obj, old, "Spec")
	if k.rules.Status.Prepare != nil {
		k.rules.Status.Prepare(obj, old)
	}
}

func (k *Of[T]) Warnings(obj view.Object) []string {
	if k.rules.Warn == nil {
		return nil
	}
	return k.rules.Warn(obj.(T))
}

func (k *Of[T]) GracePeriod(obj view.Object, requested *int64) (seconds int64, graceful bool) {
	if k.rules.GracePeriod == nil {
		return 0, false
	}
	return k.rules.GracePeriod(obj.(T), requested), true
}

func (k *Of[T]) Held(obj view.Object) bool { return k.rules.Held != nil && k.rules.Held(obj.(T)) }

func (k *Of[T]) PrepareDelete(obj view.Object) {
	if k.rules.PrepareDelete != nil {
		k.rules.PrepareDelete(obj.(T))
	}
}

func (k *Of[T]) Scale(obj view.Object) *autoscalingv1.Scale {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{
		Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp(),
	}}
	scale.Spec, scale.Status = k.rules.Scale.Get(obj.(T))
	return scale
}

func (k *Of[T]) SetReplicas(obj view.Object, replicas int32) { k.rules.Scale.Set(obj.(T), replicas) }

func (k *Of[T]) Fields(obj view.Object) fields.Set {
	set := make(fields.Set, 2+len(k.rules.Fields))
	set["metadata.name"] = obj.GetName()
	if k.resource.Namespaced {
		set["metadata.namespace"] = obj.GetNamespace()
	}
	for name, value := range k.rules.Fields {
		set[name] = value(obj.(T))
	}
	return set
}

func (k *Of[T]) References(obj view.Object) []Reference {
	if k.rules.References == nil {
		return nil
	}
	return k.rules.References(obj.(T))
}

func (k *Of[T]) Template(obj view.Object) (*corev1.PodTemplateSpec, *field.Path) {
	if k.rules.Template == nil {
		return nil, nil
	}
	return k.rules.Template(obj.(T))
}
