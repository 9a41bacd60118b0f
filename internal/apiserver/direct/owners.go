package direct

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/utils/lru"

	"github.com/wherry-io/wherry/internal/view"
)

const (
	keptShapes = 256
	// largestKept is in bytes of managed fields.
	largestKept = 16 << 10
)

// owners remembers what the field manager made of each shape of new object. The pods of a ReplicaSet have one, and so do most events.
type owners struct {
	once    sync.Once
	byShape *lru.Cache
}

// note sets the managed fields of a new object.
func (o *owners) note(scope *handlers.RequestScope, obj view.Object, manager string) {
	o.once.Do(func() { o.byShape = lru.New(keptShapes) })
	var s shape
	s.text(manager)
	s.text(scope.Kind.Group)
	s.text(scope.Kind.Kind)
	s.add(reflect.ValueOf(obj), false)
	key := sha256.Sum256(s)
	if known, found := o.byShape.Get(key); found {
		entry := known.(*metav1.ManagedFieldsEntry).DeepCopy()
		entry.Time = &metav1.Time{Time: time.Now().UTC()}
		obj.SetManagedFields([]metav1.ManagedFieldsEntry{*entry})
		return
	}
	scope.FieldManager.UpdateNoErrors(reflect.New(reflect.TypeOf(obj).Elem()).Interface().(view.Object), obj, manager)
	if entries := obj.GetManagedFields(); len(entries) == 1 && entries[0].Size() <= largestKept {
		o.byShape.Add(key, entries[0].DeepCopy())
	}
}

// shape is all of an object that can bear on which fields it has. That is which fields are set and the keys of its
// maps, and whatever is in a list, where a value may be the name of its entry.
type shape []byte

func (s *shape) number(n uint64) { *s = binary.AppendUvarint(*s, n) }

func (s *shape) text(text string) {
	s.number(uint64(len(text)))
	*s = append(*s, text...)
}

func (s *shape) flag(set bool) bool {
	if *s = append(*s, 0); set {
		(*s)[len(*s)-1] = 1
	}
	return set
}

var (
	timeType      = reflect.TypeFor[time.Time]()
	marshalerType = reflect.TypeFor[json.Marshaler]()
	// opaque holds, for each struct type, whether it has a form of its own in JSON.
	opaque sync.Map
)

func isOpaque(t reflect.Type) bool {
	known, found := opaque.Load(t)
	if !found {
		// The API's times only wrap the standard one.
		known = t.Implements(marshalerType) && (t.NumField() != 1 || t.Field(0).Type != timeType)
		opaque.Store(t, known)
	}
	return known.(bool)
}

func (s *shape) add(v reflect.Value, inList bool) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if s.flag(!v.IsNil()) {
			s.add(v.Elem(), inList)
		}
	case reflect.Struct:
		s.addStruct(v, inList)
	case reflect.Map:
		if !s.flag(!v.IsNil()) {
			return
		}
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		s.number(uint64(len(keys)))
		for _, key := range keys {
			s.text(key.String())
			s.add(v.MapIndex(key), inList)
		}
	case reflect.Slice:
		s.flag(v.IsNil())
		if v.Type().Elem().Kind() == reflect.Uint8 {
			if s.flag(v.Len() > 0) && inList {
				s.text(string(v.Bytes()))
			}
			return
		}
		s.number(uint64(v.Len()))
		for i := range v.Len() {
			s.add(v.Index(i), true)
		}
	default:
		if !s.flag(!v.IsZero()) || !inList {
			return
		}
		if v.Kind() == reflect.String {
			s.text(v.String())
		} else {
			s.text(fmt.Sprint(v))
		}
	}
}

func (s *shape) addStruct(v reflect.Value, inList bool) {
	switch t := v.Type(); {
	case t == timeType:
		if at := v.Interface().(time.Time); s.flag(!at.IsZero()) && inList {
			s.number(uint64(at.UnixNano()))
		}
	case isOpaque(t):
		encoded, _ := v.Interface().(json.Marshaler).MarshalJSON() // it has just been decoded
		s.text(string(encoded))
	default:
		for i := range v.NumField() {
			s.add(v.Field(i), inList)
		}
	}
}
