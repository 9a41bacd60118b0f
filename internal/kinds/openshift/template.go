package openshift

import (
	"fmt"
	"strings"

	templatev1 "github.com/openshift/api/template/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/wherry-io/wherry/internal/kind"
)

// Template is a list of objects with parameters. What its objects and labels hold is checked once they are filled in.
var Template = kind.Declare(kind.Rules[*templatev1.Template]{
	GroupVersion: templatev1.GroupVersion, Plural: "templates", List: &templatev1.TemplateList{},
	Validate: func(t *templatev1.Template) field.ErrorList {
		errs := ValidateParameters(t.Parameters)
		for key, value := range t.ObjectLabels {
			if !strings.Contains(key+value, "${") {
				errs = append(errs, metavalidation.ValidateLabels(map[string]string{key: value}, field.NewPath("labels"))...)
			}
		}
		return errs
	},
	Columns: []kind.Column[*templatev1.Template]{
		kind.Name[*templatev1.Template](),
		kind.Text("Description", "The start of the template's description.", templateSummary),
		kind.Text("Parameters", "How many parameters there are, and how many of them lack a value.", parameterSummary),
		kind.Number("Objects", "How many objects the template makes.", func(t *templatev1.Template) int64 { return int64(len(t.Objects)) }),
	},
})

// IsParameterRune reports whether r may be part of a parameter's name.
func IsParameterRune(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

func ValidateParameters(parameters []templatev1.Parameter) (errs field.ErrorList) {
	for i, parameter := range parameters {
		at := field.NewPath("parameters").Index(i).Child("name")
		if parameter.Name == "" {
			errs = append(errs, field.Required(at, ""))
		} else if strings.TrimFunc(parameter.Name, IsParameterRune) != "" {
			errs = append(errs, field.Invalid(at, parameter.Name, "must consist of letters, digits and '_'"))
		}
	}
	return errs
}

func templateSummary(t *templatev1.Template) string {
	const width = 80
	line, _, _ := strings.Cut(t.Annotations["description"], "\n")
	if runes := []rune(line); len(runes) > width {
		return string(runes[:width-3]) + "..."
	}
	return line
}

func parameterSummary(t *templatev1.Template) string {
	blank, generated := 0, 0
	for _, parameter := range t.Parameters {
		switch {
		case parameter.Value != "":
		case parameter.Generate != "":
			generated++
		default:
			blank++
		}
	}
	switch total := len(t.Parameters); {
	case blank > 0:
		return fmt.Sprintf("%d (%d blank)", total, blank)
	case generated > 0:
		return fmt.Sprintf("%d (%d generated)", total, generated)
	default:
		return fmt.Sprintf("%d (all set)", total)
	}
}
