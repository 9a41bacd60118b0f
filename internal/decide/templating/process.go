// Package templating fills in the parameters of OpenShift's templates.
package templating

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	templatev1 "github.com/openshift/api/template/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/kinds/openshift"
)

// mostInserted bounds the bytes that parameters add, since a small template can name a large value many times.
const mostInserted = 32 << 20

// Made is one of a processed template's objects.
type Made struct {
	Kind schema.GroupVersionKind
	Name string
}

// Process generates the values that are missing, and puts all values into the template's objects and message.
// Its errors quote no value.
func Process(t *templatev1.Template, random func(below int) int) (made []Made, errs field.ErrorList) {
	if errs = append(openshift.ValidateParameters(t.Parameters), complete(t.Parameters, random)...); len(errs) > 0 {
		return nil, errs
	}
	f := &filler{values: map[string]string{}}
	for _, parameter := range t.Parameters {
		f.values[parameter.Name] = parameter.Value
	}
	t.Message = f.text(t.Message)
	labels := map[string]string{}
	for key, value := range t.ObjectLabels {
		labels[f.text(key)] = f.text(value)
	}
	for i := range t.Objects {
		at := field.NewPath("objects").Index(i)
		obj, err := f.object(t.Objects[i].Raw, labels)
		if f.inserted > mostInserted {
			return nil, field.ErrorList{tooMuch(at)}
		}
		var filled []byte
		if err == nil {
			filled, err = json.Marshal(obj.Object)
		}
		if err != nil {
			errs = append(errs, field.Invalid(at, field.OmitValueType{}, err.Error()))
			continue
		}
		t.Objects[i], made = runtime.RawExtension{Raw: filled}, append(made, Made{obj.GroupVersionKind(), obj.GetName()})
	}
	return made, errs
}

func tooMuch(at *field.Path) *field.Error {
	return field.Forbidden(at, fmt.Sprintf("parameters and labels may add at most %d MiB to a template", mostInserted>>20))
}

func complete(parameters []templatev1.Parameter, random func(int) int) (errs field.ErrorList) {
	generated := 0
	for i := range parameters {
		p, at := &parameters[i], field.NewPath("template", "parameters").Index(i)
		switch {
		case p.Value != "":
		case p.Generate == "expression":
			var err error
			if p.Value, err = Generate(p.From, random); err != nil {
				errs = append(errs, field.Invalid(at.Child("from"), p.From, fmt.Sprintf("parameter %s cannot be generated: %v", p.Name, err)))
			}
			if generated += len(p.Value); generated > mostInserted {
				return append(errs, tooMuch(at))
			}
		case p.Generate != "":
			errs = append(errs, field.NotSupported(at.Child("generate"), p.Generate, []string{"expression"}))
		case p.Required:
			errs = append(errs, field.Required(at, fmt.Sprintf("%s: parameter %s is required and must be specified", at, p.Name)))
		}
	}
	return errs
}

type filler struct {
	values   map[string]string
	inserted int
}

func (f *filler) object(raw []byte, labels map[string]string) (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	if json.Unmarshal(raw, &obj.Object) != nil || obj.GetKind() == "" {
		return nil, errors.New("it must be an object with a kind")
	}
	// A template is for any project, unless a parameter says which.
	if !strings.Contains(obj.GetNamespace(), "${") {
		unstructured.RemoveNestedField(obj.Object, "metadata", "namespace")
	}
	obj.Object = f.fields(obj.Object)
	if len(labels) == 0 {
		return obj, nil
	}
	own, _, err := unstructured.NestedNullCoercingStringMap(obj.Object, "metadata", "labels")
	if err != nil {
		return nil, fmt.Errorf("the labels of %s %s must be text: quote them", obj.GetKind(), obj.GetName())
	}
	for key, value := range labels {
		f.inserted += len(key) + len(value) + len(`"":"",`)
	}
	all := map[string]string{}
	maps.Copy(all, own)
	maps.Copy(all, labels)
	obj.SetLabels(all)
	return obj, nil
}

func (f *filler) fields(given map[string]any) map[string]any {
	filled := make(map[string]any, len(given))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		filled[f.text(key)] = f.value(given[key])
	}
	return filled
}

func (f *filler) value(given any) any {
	switch given := given.(type) {
	case map[string]any:
		return f.fields(given)
	case []any:
		for i := range given {
			given[i] = f.value(given[i])
		}
	case string:
		// ${{NAME}}, when it stands alone, is the value as JSON.
		name, opened := strings.CutPrefix(given, "${{")
		name, closed := strings.CutSuffix(name, "}}")
		if _, known := f.values[name]; !opened || !closed || !known {
			return f.text(given)
		}
		var parsed any
		if text, _ := f.lookUp(name); json.Unmarshal([]byte(text), &parsed) != nil {
			return text
		}
		return parsed
	}
	return given
}

func (f *filler) lookUp(name string) (string, bool) {
	value, known := f.values[name]
	if f.inserted += len(value); f.inserted > mostInserted {
		return "", false
	}
	return value, known
}

// text leaves alone a ${NAME} that is no parameter, such as a shell's. A value is never searched in its turn.
func (f *filler) text(given string) string {
	var filled strings.Builder
	for {
		before, rest, found := strings.Cut(given, "${")
		if filled.WriteString(before); !found {
			return filled.String()
		}
		after := strings.TrimLeftFunc(rest, openshift.IsParameterRune)
		if value, known := f.lookUp(rest[:len(rest)-len(after)]); known && strings.HasPrefix(after, "}") {
			filled.WriteString(value)
			given = after[1:]
		} else {
			filled.WriteString("${")
			given = rest
		}
	}
}
