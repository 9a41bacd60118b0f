package quickjson

import (
	"reflect"
	"slices"
	"strings"
)

type field struct {
	// key is quoted, and has its colon.
	key     string
	index   []int
	encode  func() encoder
	omitted func(reflect.Value) bool
}

// fieldsOf is not plain for a struct that needs the finer rules of encoding/json.
func fieldsOf(t reflect.Type, within []int) (fields []field, plain bool) {
	for declared := range t.Fields() {
		index := slices.Concat(within, declared.Index)
		name, options, _ := strings.Cut(declared.Tag.Get("json"), ",")
		switch {
		case name == "-" && options == "":
		case !declared.IsExported():
			return nil, false
		case name == "" && declared.Anonymous && declared.Type.Kind() == reflect.Struct:
			inner, plain := fieldsOf(declared.Type, index)
			if !plain {
				return nil, false
			}
			fields = append(fields, inner...)
		default:
			omitted, known := omission(declared.Type, options)
			if !known || name == "" || strings.ContainsFunc(name, func(r rune) bool { return r > 'z' || needsCare[r] }) {
				return nil, false
			}
			fields = append(fields, field{`"` + name + `":`, index, lazily(declared.Type), omitted})
		}
	}
	keys := map[string]bool{}
	for _, f := range fields {
		keys[f.key] = true
	}
	return fields, len(keys) == len(fields)
}

func omission(t reflect.Type, options string) (omitted func(reflect.Value) bool, known bool) {
	omitted = func(reflect.Value) bool { return false }
	for option := range strings.SplitSeq(options, ",") {
		switch kind := t.Kind(); {
		case option == "string", option == "omitzero" && kind != reflect.Struct:
			return nil, false
		case option == "omitzero":
			return zeroTest(t), true
		case option != "omitempty" || kind == reflect.Struct:
		case kind == reflect.Map || kind == reflect.Slice || kind == reflect.Array:
			omitted = func(v reflect.Value) bool { return v.Len() == 0 }
		default:
			omitted = reflect.Value.IsZero
		}
	}
	return omitted, true
}

func zeroTest(t reflect.Type) func(reflect.Value) bool {
	type zeroer interface{ IsZero() bool }
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[zeroer]()) {
		return reflect.Value.IsZero
	}
	return func(v reflect.Value) bool {
		if !v.CanAddr() {
			addressable := reflect.New(t).Elem()
			addressable.Set(v)
			v = addressable
		}
		return v.Addr().Interface().(zeroer).IsZero()
	}
}

func structEncoder(fields []field) encoder {
	return func(o *output, v reflect.Value) {
		o.add("{")
		for i := range fields {
			f := &fields[i]
			if value := v.FieldByIndex(f.index); !f.omitted(value) {
				o.add(f.key)
				f.encode()(o, value)
				o.add(",")
			}
		}
		o.shut('}')
	}
}
