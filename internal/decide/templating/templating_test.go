package templating_test

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	templatev1 "github.com/openshift/api/template/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/wherry-io/wherry/internal/decide/templating"
)

func TestGenerate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)).IntN
	for expression, want := range map[string]string{
		"user[A-Z0-9]{3}": `^user[A-Z0-9]{3}$`, `[\w]{50}`: `^\w{50}$`, `[\d]{2}-[x]{2}!`: `^\d\d-xx!$`, `[\A]{99}`: `^[^a-zA-Z0-9]{99}$`, "[0-z]{255}": `^[a-zA-Z0-9]{255}$`,
		"[z-a]{8}": "backwards", "[a-z]{0}": "from 1 to 255", "[a-z]{256}": "from 1 to 255", "[a-z]{4,8}": "one number", "[a-z{8}": "their count",
		"[a-z]": "their count", "[]{3}": "no character", "[a-z_]{8}": "only letters", "secret": "nothing to generate",
	} {
		got, err := templating.Generate(expression, random)
		if err != nil {
			got = err.Error()
		}
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s gives %q, want %s", expression, got, want)
		}
	}
}

func process(object string, parameters ...templatev1.Parameter) string {
	template := &templatev1.Template{Objects: []runtime.RawExtension{{Raw: []byte(object)}}, Parameters: parameters}
	if _, errs := templating.Process(template, func(int) int { return 0 }); len(errs) > 0 {
		return errs.ToAggregate().Error()
	}
	return string(template.Objects[0].Raw)
}

func TestProcess(t *testing.T) {
	given := []templatev1.Parameter{{Name: "N", Value: "9007199254740993"}, {Name: "Q", Value: `"${N}`}, {Name: "EMPTY"}, {Name: "MADE", Generate: "expression", From: "[a-z]{2}"}}
	for fields, want := range map[string]string{
		`"a":"${{N}}","b":"${N}","c":"x${{N}}"`:      `"a":9007199254740993,"b":"9007199254740993","c":"x${{N}}"`,
		`"a":"${Q}","b":"${{Q}}"`:                    `"a":"\"${N}","b":"\"${N}"`,
		`"a${MADE}":["${HOME}${EMPTY}${${MADE}}"]`:   `"aaa":["${HOME}${aa}"]`,
		`"metadata":{"namespace":"fixed"}`:           `"metadata":{}`,
		`"metadata":{"namespace":"${MADE}-staging"}`: `"metadata":{"namespace":"aa-staging"}`,
	} {
		if got := process(`{"kind":"K",`+fields+`}`, given...); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", fields, got, want)
		}
	}
	for want, got := range map[string]string{
		"parameter A is required":         process(`{"kind":"K"}`, templatev1.Parameter{Name: "A", Required: true}),
		"parameter A cannot be generated": process(`{"kind":"K"}`, templatev1.Parameter{Name: "A", Generate: "expression", From: "[a"}),
		`Unsupported value: "uuid"`:       process(`{"kind":"K"}`, templatev1.Parameter{Name: "A", Generate: "uuid"}),
		"objects[0]: Invalid value":       process(`[]`),
		"at most 32 MiB":                  process(`{"kind":"`+strings.Repeat("${A}", 100_000)+`"}`, templatev1.Parameter{Name: "A", Value: strings.Repeat("x", 1<<20)}),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %.200s, want %s", got, want)
		}
	}
}

func FuzzProcess(f *testing.F) {
	f.Add("${A} ${{A}} ${B}", `"}, {"`, `x[a-z\d]{3}`)
	f.Add("${{A}}", `{"a": [1]}`, "[")
	f.Fuzz(func(t *testing.T, text, value, expression string) {
		quoted, _ := json.Marshal(text)
		got := process(`{"kind":"K","text":`+string(quoted)+`}`, templatev1.Parameter{Name: "A", Value: value}, templatev1.Parameter{Name: "B", Generate: "expression", From: expression})
		var fields map[string]json.RawMessage
		if strings.HasPrefix(got, "{") && (json.Unmarshal([]byte(got), &fields) != nil || len(fields) != 2) {
			t.Errorf("a value got out of its field: %s", got)
		}
	})
}

func TestLabelsCountTowardsTheLimit(t *testing.T) {
	template := &templatev1.Template{
		ObjectLabels: map[string]string{"large": strings.Repeat("x", 1<<20)},
		Objects:      slices.Repeat([]runtime.RawExtension{{Raw: []byte(`{"kind":"K"}`)}}, 100),
	}
	if _, errs := templating.Process(template, nil); len(errs) != 1 || !strings.Contains(errs[0].Error(), "at most 32 MiB") {
		t.Errorf("got %.200v", errs)
	}
}
