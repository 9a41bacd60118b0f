package quickjson_test

import (
	"bytes"
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"

	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/quickjson"
)

func expectSame(t *testing.T, obj runtime.Object) {
	t.Helper()
	want, wantErr := json.Marshal(obj)
	if got, err := quickjson.Marshal(obj); !bytes.Equal(got, want) || (err == nil) != (wantErr == nil) {
		t.Fatalf("%T:\n got %s, %v\nwant %s, %v", obj, got, err, want, wantErr)
	}
}

func TestEveryKindIsWrittenAsTheStandardLibraryDoes(t *testing.T) {
	for seed := range int64(30) {
		filler := randfill.NewWithSeed(seed).NilChance(float64(seed%4)/4).NumElements(0, 2).MaxDepth(14).Funcs(
			func(raw *runtime.RawExtension, _ randfill.Continue) { raw.Raw = []byte(`{"a": "<"}`) },
			func(fields *metav1.FieldsV1, _ randfill.Continue) {
				fields.SetRawBytes([]byte(`{"f:a":{".":{},"k:{\"b\":1}":{}}}`))
			},
		)
		for _, k := range kinds.All {
			obj := k.New()
			filler.Fill(obj)
			expectSame(t, obj)
			expectSame(t, k.NewList())
		}
	}
}

func FuzzTextAndFields(f *testing.F) {
	for _, seed := range []string{
		"", "a\"\\\n\t<\u2028\xff,", `{}`, `{"a":{},"b":{"c":{}}}`, `{"a":{},}`, `{"a":{}}}`, `{"a\\":{}}`, `{"<":{}}`, `{ }`, `{"a":1}`, `{"a":{}`, `{},"a":{}`, `{"a\":{}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		obj := &corev1.ConfigMap{Data: map[string]string{text: text}, BinaryData: map[string][]byte{text: []byte(text)}}
		expectSame(t, obj)
		obj.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: &metav1.FieldsV1{}}}
		obj.ManagedFields[0].FieldsV1.SetRawBytes([]byte(text))
		expectSame(t, obj)
	})
}
