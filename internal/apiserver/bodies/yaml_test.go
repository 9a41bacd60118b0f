package bodies

import (
	"testing"

	"sigs.k8s.io/yaml"
)

// What the check lets through, the library must be able to write out in about as many bytes.
func FuzzYAMLSize(f *testing.F) {
	f.Add([]byte("a: &a [long, text]\nb: &b [*a, *a, *a]\nc: [*b, *b, *b]\n"))
	f.Add([]byte("a: &a {k: v}\nb: {<<: *a}\n---\nc: &c [*c]"))
	f.Fuzz(func(t *testing.T, body []byte) {
		// A value of one byte may be written as null, or as a number of 21 digits.
		const limit, mostPerByte = 256, 8
		if checkYAML(body, limit) != nil {
			return
		}
		if written, err := yaml.YAMLToJSON(body); err == nil && len(written) > limit*mostPerByte {
			t.Errorf("%q passes, and makes %d bytes", body, len(written))
		}
	})
}
