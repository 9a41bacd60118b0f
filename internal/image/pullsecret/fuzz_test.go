package pullsecret

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

func FuzzFor(f *testing.F) {
	f.Add(`{"auths":{"https://*.example:5000/v2/team/":{"auth":"dXNlcjpzZXNhbWU="}}}`)
	f.Add(`{"auths":{"registry.example:5000":{"password":"sesame","auth":"sesame"}}}`)
	image, err := reference.ParseNormalizedNamed("registry.example:5000/team/app")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, err := For(image, &corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(text)}})
		if err != nil && (len(found) > 0 || strings.Contains(err.Error(), "sesame")) {
			t.Errorf("%q gives %v and the error %v", text, found, err)
		}
	})
}
