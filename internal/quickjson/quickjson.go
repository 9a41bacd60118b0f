// Package quickjson writes the API's objects as encoding/json does, byte for byte, in a fraction of the time. It knows
// the few types that make that slow, and hands encoding/json whatever it does not know.
package quickjson

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// output keeps the first error, so that no encoder need pass one on.
type output struct {
	bytes []byte
	err   error
}

type encoder func(*output, reflect.Value)

var (
	outputs = sync.Pool{New: func() any { return &output{} }}
	// encoders is by reflect.Type.
	encoders sync.Map
)

// Marshal is json.Marshal, for a value with no cycle.
func Marshal(value any) (encoded []byte, err error) {
	err = With(value, func(borrowed []byte) error {
		encoded = bytes.Clone(borrowed)
		return nil
	})
	return encoded, err
}

// With lends use the encoding, with room for a line's end.
func With(value any, use func([]byte) error) error {
	out := outputs.Get().(*output)
	defer outputs.Put(out)
	out.bytes, out.err = out.bytes[:0], nil
	v := reflect.ValueOf(value)
	if encoderFor(v.Type())(out, v); out.err != nil {
		return out.err
	}
	return use(out.bytes)
}

func encoderFor(t reflect.Type) encoder {
	if known, found := encoders.Load(t); found {
		return known.(encoder)
	}
	made := newEncoder(t)
	encoders.Store(t, made)
	return made
}

// lazily lets a type hold itself, and spares the work for the many that no object uses.
func lazily(t reflect.Type) func() encoder {
	return sync.OnceValue(func() encoder { return encoderFor(t) })
}

func (o *output) add(text string) { o.bytes = append(o.bytes, text...) }

func encodeSlowly(o *output, v reflect.Value) {
	if v.CanAddr() {
		v = v.Addr()
	}
	encoded, err := json.Marshal(v.Interface())
	if o.bytes = append(o.bytes, encoded...); o.err == nil {
		o.err = err
	}
}

func hasOwnForm(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func newEncoder(t reflect.Type) encoder {
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return encodeTime
	case t == reflect.TypeFor[metav1.FieldsV1]():
		return encodeFields
	case hasOwnForm(t):
		return encodeSlowly
	}
	switch t.Kind() {
	case reflect.String:
		return func(o *output, v reflect.Value) { o.quote(v.String()) }
	case reflect.Bool:
		return func(o *output, v reflect.Value) { o.bytes = strconv.AppendBool(o.bytes, v.Bool()) }
	case reflect.Int, reflect.Int32, reflect.Int64:
		return func(o *output, v reflect.Value) { o.bytes = strconv.AppendInt(o.bytes, v.Int(), 10) }
	case reflect.Pointer:
		inner := lazily(t.Elem())
		return orNull(func(o *output, v reflect.Value) { inner()(o, v.Elem()) })
	case reflect.Slice:
		return orNull(sliceEncoder(t))
	case reflect.Map:
		if t.Key().Kind() == reflect.String {
			return orNull(mapEncoder(t))
		}
	case reflect.Struct:
		if fields, plain := fieldsOf(t, nil); plain {
			return structEncoder(fields)
		}
	}
	return encodeSlowly
}

func orNull(encode encoder) encoder {
	return func(o *output, v reflect.Value) {
		if v.IsNil() {
			o.add("null")
		} else {
			encode(o, v)
		}
	}
}

// shut ends a list of entries that each have a comma behind them.
func (o *output) shut(with byte) {
	o.bytes = append(bytes.TrimSuffix(o.bytes, []byte{','}), with)
}

func sliceEncoder(t reflect.Type) encoder {
	if t.Elem() == reflect.TypeFor[byte]() {
		return func(o *output, v reflect.Value) {
			o.bytes = append(base64.StdEncoding.AppendEncode(append(o.bytes, '"'), v.Bytes()), '"')
		}
	}
	inner := lazily(t.Elem())
	return func(o *output, v reflect.Value) {
		o.add("[")
		for i := range v.Len() {
			inner()(o, v.Index(i))
			o.add(",")
		}
		o.shut(']')
	}
}

func mapEncoder(t reflect.Type) encoder {
	if t == reflect.TypeFor[map[string]string]() {
		return encodeTexts
	}
	inner := lazily(t.Elem())
	return func(o *output, v reflect.Value) {
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		o.add("{")
		for _, key := range keys {
			o.quote(key.String())
			o.add(":")
			inner()(o, v.MapIndex(key))
			o.add(",")
		}
		o.shut('}')
	}
}

func encodeTexts(o *output, v reflect.Value) {
	texts, keys := v.Interface().(map[string]string), make([]string, 0, 16)
	for key := range texts {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	o.add("{")
	for _, key := range keys {
		o.quote(key)
		o.add(":")
		o.quote(texts[key])
		o.add(",")
	}
	o.shut('}')
}

func encodeTime(o *output, v reflect.Value) {
	at, _ := reflect.TypeAssert[metav1.Time](v)
	if at.IsZero() {
		o.add("null")
		return
	}
	o.bytes = append(at.UTC().AppendFormat(append(o.bytes, '"'), time.RFC3339), '"')
}

// encodeFields copies managed fields that are as the server writes them. Any others are checked, and made compact.
func encodeFields(o *output, v reflect.Value) {
	fields, _ := reflect.TypeAssert[metav1.FieldsV1](v)
	if raw := fields.GetRawBytes(); isFieldSet(raw) {
		o.bytes = append(o.bytes, raw...)
	} else {
		encodeSlowly(o, v)
	}
}
