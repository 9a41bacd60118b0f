package store

import (
	"context"
	"encoding/binary"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// attributes are a record's labels and selectable fields, kept so that a selector need not decode it.
type attributes struct {
	resource       uint64 // whose view this is: fields differ between versions
	labels, fields pairs
}

// pairs is a map packed into one string, each key and value after its length. For the few entries
// of an object it takes a fraction of a Go map's memory.
type pairs string

func pack(set map[string]string) pairs {
	packed := make([]byte, 0, 512)
	for key, value := range set {
		packed = append(binary.AppendUvarint(packed, uint64(len(key))), key...)
		packed = append(binary.AppendUvarint(packed, uint64(len(value))), value...)
	}
	return pairs(packed)
}

func (p pairs) cut() (first string, rest pairs) {
	length, start := binary.Uvarint([]byte(p[:min(len(p), binary.MaxVarintLen32)]))
	end := start + int(length)
	return string(p[start:end]), p[end:]
}

func (p pairs) Lookup(wanted string) (string, bool) {
	for p != "" {
		var key, value string
		key, p = p.cut()
		value, p = p.cut()
		if key == wanted {
			return value, true
		}
	}
	return "", false
}

func (p pairs) Has(key string) bool {
	_, found := p.Lookup(key)
	return found
}

func (p pairs) Get(key string) string {
	value, _ := p.Lookup(key)
	return value
}

// selector applies a request's predicate to records.
type selector struct {
	resource   *resource
	predicate  storage.SelectionPredicate
	fields     fields.Requirements
	everything bool
}

func (s *resource) selector(predicate storage.SelectionPredicate) *selector {
	sel := &selector{resource: s, predicate: predicate, everything: predicate.Empty()}
	if predicate.Field != nil {
		sel.fields = predicate.Field.Requirements()
	}
	return sel
}

// matches calls decode only if the record's attributes are unknown or cannot answer.
func (sel *selector) matches(r *record, decode func() (runtime.Object, error)) (bool, error) {
	if sel.everything {
		return true, nil
	}
	known, err := sel.attributes(r, decode)
	if err != nil {
		return false, err
	}
	if p := &sel.predicate; sel.answeredBy(known) {
		return (p.Label == nil || p.Label.Matches(&known.labels)) && (p.Field == nil || p.Field.Matches(&known.fields)), nil
	}
	obj, err := decode()
	if err != nil {
		return false, err
	}
	return sel.predicate.Matches(obj)
}

func (sel *selector) attributes(r *record, decode func() (runtime.Object, error)) (*attributes, error) {
	if known := r.attributes.Load(); known != nil && known.resource == sel.resource.id {
		return known, nil
	}
	obj, err := decode()
	if err != nil {
		return nil, err
	}
	labelSet, fieldSet, err := sel.resource.getAttrs(obj)
	if err != nil {
		return nil, err
	}
	known := &attributes{resource: sel.resource.id, labels: pack(labelSet), fields: pack(fieldSet)}
	r.attributes.Store(known)
	return known, nil
}

// answeredBy is false for a predicate that looks at more than the resource has declared.
func (sel *selector) answeredBy(known *attributes) bool {
	for _, requirement := range sel.fields {
		if !known.fields.Has(requirement.Field) {
			return false
		}
	}
	return sel.predicate.ShardSelector == nil
}

// decoder decodes a record once, if at all.
func (sel *selector) decoder(ctx context.Context, r *record) func() (runtime.Object, error) {
	var obj runtime.Object
	return func() (_ runtime.Object, err error) {
		if obj == nil {
			obj, err = sel.resource.object(ctx, r, r.revision)
		}
		return obj, err
	}
}

// pick returns the record as an object that the caller owns, or nil if it does not match.
func (sel *selector) pick(ctx context.Context, r *record) (runtime.Object, error) {
	decode := sel.decoder(ctx, r)
	if matched, err := sel.matches(r, decode); !matched || err != nil {
		return nil, err
	}
	return decode()
}
