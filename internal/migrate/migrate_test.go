package migrate_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/kinds/openshift"
	"github.com/wherry-io/wherry/internal/migrate"
	"github.com/wherry-io/wherry/internal/migrate/manifest"
)

var update = flag.Bool("update", false, "rewrite the output in testdata")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func section(archive *txtar.Archive, name string) []byte {
	if i := slices.IndexFunc(archive.Files, func(file txtar.File) bool { return file.Name == name }); i >= 0 {
		return archive.Files[i].Data
	}
	return nil
}

func objectsIn(t testing.TB, text []byte) (objects []*unstructured.Unstructured) {
	for document := range must(manifest.Open(text)).Documents() {
		if document.Problem != nil {
			t.Fatal(document.Problem)
		}
		decoded := must(runtime.Decode(unstructured.UnstructuredJSONScheme, must(json.Marshal(document.Value()))))
		if list, ok := decoded.(*unstructured.UnstructuredList); ok {
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		} else {
			objects = append(objects, decoded.(*unstructured.Unstructured))
		}
	}
	return objects
}

// validate holds an object to the rules of wherry's server, or to its Go type alone if it is of no stored kind.
func validate(t *testing.T, u *unstructured.Unstructured) {
	t.Helper()
	gvk, data := u.GroupVersionKind(), must(json.Marshal(u))
	if gvk.Kind == "CustomResourceDefinition" {
		validateDefinition(t, data)
		return
	}
	declared, found := kinds.Named(gvk.GroupKind())
	alias, aliased := kinds.AliasNamed(gvk)
	if !found && openshift.IsGroup(gvk.Group) {
		return
	}
	if !found && !aliased {
		if err := yaml.UnmarshalStrict(data, must(scheme.Scheme.New(gvk))); err != nil {
			t.Errorf("%s: %v", gvk, err)
		}
		return
	}
	if aliased {
		declared = alias.Rules()
	} else if served := declared.Resource().GroupVersionKind(); served != gvk {
		t.Errorf("%s is served as %s", gvk, served)
	}
	obj := declared.New()
	if aliased {
		obj = alias.New()
	}
	if err := yaml.UnmarshalStrict(data, obj); err != nil {
		t.Errorf("%s %s: %v", gvk.Kind, u.GetName(), err)
	}
	if aliased {
		obj = alias.ToStored(obj)
	}
	if declared.Resource().Namespaced && obj.GetNamespace() == "" {
		obj.SetNamespace("default")
	}
	obj.SetUID("uid")
	declared.Default(obj)
	declared.PrepareCreate(obj)
	if errs := declared.ValidateCreate(obj); len(errs) > 0 {
		t.Errorf("%s %s: %v", gvk.Kind, u.GetName(), errs)
	}
}

func validateDefinition(t *testing.T, data []byte) {
	t.Helper()
	var external apiextensionsv1.CustomResourceDefinition
	var internal apiextensions.CustomResourceDefinition
	err := yaml.UnmarshalStrict(data, &external)
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(&external)
	err = errors.Join(err, apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&external, &internal, nil))
	if err = errors.Join(err, validation.ValidateCustomResourceDefinition(t.Context(), &internal).ToAggregate()); err != nil {
		t.Errorf("%s: %v", external.Name, err)
	}
}

// TestConversions converts the section "in" of each archive, and compares the diff and the notes.
func TestConversions(t *testing.T) {
	for _, name := range must(filepath.Glob("testdata/*.txtar")) {
		t.Run(filepath.Base(name), func(t *testing.T) {
			archive, to := must(txtar.ParseFile(name)), migrate.Latest
			if given := section(archive, "to"); given != nil {
				to = must(migrate.ParseVersion(string(given)))
			}
			var options []migrate.Option
			if section(archive, "to-deployments") != nil {
				options = append(options, migrate.ToDeployments)
			}
			file := must(manifest.Open(section(archive, "in")))
			_, notes := migrate.Rewrite(file, to, options...)
			var told []byte
			for _, note := range notes {
				told = fmt.Appendf(told, "%d %s %s %s: %s\n", note.Line, note.Effect, note.Since, note.Object, note.Text)
			}
			archive.Files = slices.DeleteFunc(archive.Files, func(file txtar.File) bool { return file.Name == "diff" || file.Name == "notes" })
			archive.Files = append(archive.Files, txtar.File{Name: "diff", Data: []byte(must(file.Hunks()))}, txtar.File{Name: "notes", Data: told})
			if *update {
				if err := os.WriteFile(name, txtar.Format(archive), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(string(must(os.ReadFile(name))), string(txtar.Format(archive))); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}

			again := must(manifest.Open(file.Bytes()))
			if migrate.Rewrite(again, to, options...); again.Changed() {
				t.Errorf("a second run changes:\n%s", must(again.Hunks()))
			}
			if file.Changed() && to == migrate.Latest {
				for _, converted := range objectsIn(t, file.Bytes()) {
					validate(t, converted)
				}
			}
		})
	}
}

// TestEveryRemovalLeadsToAValidObject gives each old version an object in its successor's shape, which must come through.
func TestEveryRemovalLeadsToAValidObject(t *testing.T) {
	var examples []*unstructured.Unstructured
	for _, name := range must(filepath.Glob("../kinds/testdata/examples/*.yaml")) {
		examples = append(examples, objectsIn(t, must(os.ReadFile(name)))...)
	}
	for _, removal := range migrate.Removals {
		if removal.Successor.Empty() {
			if removal.Instead == "" {
				t.Errorf("%s has neither a successor nor advice", removal.Kind)
			}
			continue
		}
		for to := max(removal.In, migrate.Oldest); to <= migrate.Latest; to++ {
			if _, found := removal.SuccessorIn(to); !found {
				t.Errorf("%s has no successor in %s", removal.Kind, to)
			}
		}
		old := &unstructured.Unstructured{}
		i := slices.IndexFunc(examples, func(u *unstructured.Unstructured) bool { return u.GroupVersionKind() == removal.Successor })
		if i >= 0 {
			old = examples[i].DeepCopy()
		}
		old.SetGroupVersionKind(removal.Kind)
		if i < 0 {
			if !scheme.Scheme.Recognizes(removal.Successor) && removal.Kind.Kind != "CustomResourceDefinition" {
				t.Errorf("%s does not exist", removal.Successor)
			}
			continue
		}
		given := old.DeepCopy()
		result := migrate.Convert(old.Object, migrate.Latest)
		if converted := (&unstructured.Unstructured{Object: result.Object}); converted.GroupVersionKind() != removal.Successor {
			t.Errorf("%s is not converted: %v", removal.Kind, result.Changes)
		} else {
			validate(t, converted)
		}
		if !reflect.DeepEqual(old, given) {
			t.Errorf("converting %s changed what was given", removal.Kind)
		}
	}
}

func TestRemovalsAgreeWithTheAPITypes(t *testing.T) {
	// These are not objects that a manifest holds.
	transient := []string{"Scale", "DeploymentRollback"}
	for gvk := range scheme.Scheme.AllKnownTypes() {
		dated, ok := must(scheme.Scheme.New(gvk)).(interface{ APILifecycleRemoved() (int, int) })
		if !ok || strings.HasSuffix(gvk.Kind, "List") || slices.Contains(transient, gvk.Kind) {
			continue
		}
		_, minor := dated.APILifecycleRemoved()
		if removal, _ := migrate.Removed(gvk); migrate.Version(minor) <= migrate.Latest && int(removal.In) != minor {
			t.Errorf("%s is removed in 1.%d, and the table has %s", gvk, minor, removal.In)
		}
	}
}

func TestChangesNameTheFieldAsItWasGiven(t *testing.T) {
	old := objectsIn(t, []byte("{apiVersion: extensions/v1beta1, kind: Ingress, metadata: {annotations: {kubernetes.io/ingress.class: a}}, spec: {backend: {serviceName: a}}}"))[0]
	var got []string
	for _, change := range migrate.Convert(old.Object, 22).Changes {
		got = append(got, fmt.Sprint(change.Field, " ", change.Since, " ", change.Breaks))
	}
	want := []string{"apiVersion 1.22 true", "spec.backend 1.22 true", "spec.backend.serviceName 1.22 true", "metadata.annotations[kubernetes.io/ingress.class] 1.18 false"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestParseVersion(t *testing.T) {
	for text, want := range map[string]migrate.Version{"1.16": 16, "v1.29.3": 29, "v1.30.2-eks-1": 30, "1.37.x": 37, "1.15": 0, "1.38": 0, "1.3": 0, "2.20": 0, "29": 0, "": 0} {
		if got, err := migrate.ParseVersion(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

// FuzzRewrite holds, for any text, that a second run changes nothing.
func FuzzRewrite(f *testing.F) {
	for _, name := range must(filepath.Glob("testdata/*.txtar")) {
		for document := range strings.SplitSeq(string(section(must(txtar.ParseFile(name)), "in")), "---\n") {
			f.Add([]byte(document))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := manifest.Open(text)
		if err != nil {
			return
		}
		migrate.Rewrite(file, migrate.Latest, migrate.ToDeployments)
		again := must(manifest.Open(file.Bytes()))
		if migrate.Rewrite(again, migrate.Latest, migrate.ToDeployments); again.Changed() {
			t.Errorf("a second run changes\n%s\nto\n%s", file.Bytes(), again.Bytes())
		}
	})
}
