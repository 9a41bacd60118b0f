package config

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestEveryKeyIsDescribed(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range Keys() {
		if key.Doc == "" {
			t.Errorf("%s has no doc tag", key.Name)
		}
		if key.Section {
			continue
		}
		if shown := key.Default + key.Example; shown == "" {
			t.Errorf("%s has neither a default nor an example", key.Name)
		} else if err := yaml.Unmarshal([]byte(shown), key.in(&File{}).Addr().Interface()); err != nil {
			t.Errorf("%s: %v", key.Name, err)
		}
		if !strings.Contains(string(manual), "`"+key.Name+"`") {
			t.Errorf("%s is not in docs/configuration.md", key.Name)
		}
	}
}

func TestTheFileOfDefaultsChangesNothing(t *testing.T) {
	printed, err := Parse("defaults", []byte(Defaults()))
	printed.origin = origin{}
	if want := (&File{}).WithDefaults(); err != nil || !reflect.DeepEqual(printed, want) {
		t.Errorf("got %+v, %v; want %+v", printed, err, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(Defaults()))
	f.Add([]byte("version: 1\nnode: &a {<<: {maxPods: -1}, labels: {'': ''}}\nnetwork: *a"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := Parse("in.yaml", text); err != nil && !strings.HasPrefix(err.Error(), "in.yaml:") {
			t.Errorf("the error has no place: %v", err)
		}
	})
}
