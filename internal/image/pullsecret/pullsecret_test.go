package pullsecret

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

func users(t *testing.T, image string, kind corev1.SecretType, text string) (string, error) {
	t.Helper()
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		t.Fatal(err)
	}
	found, err := For(name, &corev1.Secret{Type: kind, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(text), corev1.DockerConfigKey: []byte(text)}})
	var all []string
	for _, auth := range found {
		all = append(all, auth.Username)
	}
	return strings.Join(all, " "), err
}

func TestCredentialsGoOnlyToTheirRegistry(t *testing.T) {
	const auths = `{
		"https://index.docker.io/v1/": {"auth": "aHViOnB3"},
		"reg.test": {"username": "host"}, "reg.test/team": {"username": "team"},
		"reg.test:5000": {"username": "port"}, "*.wild.test": {"username": "wild"}}`
	for image, want := range map[string]string{
		"busybox": "hub", "reg.test/team/app": "team host", "reg.test/teammate/app": "host", "reg.test:5000/app": "port",
		"a.wild.test/app": "wild", "a.b.wild.test/app": "", "wild.test/app": "", "reg.test.example/app": "", "other.test/reg.test": "",
	} {
		for kind, text := range map[corev1.SecretType]string{corev1.SecretTypeDockercfg: auths, corev1.SecretTypeDockerConfigJson: "\ufeff{\"auths\": " + auths + "}"} {
			if got, err := users(t, image, kind, text); got != want || err != nil {
				t.Errorf("%s in a %s: got %q, %v; want %q", image, kind, got, err, want)
			}
		}
	}
}

func TestErrorsDoNotQuoteTheSecret(t *testing.T) {
	for _, text := range []string{`sesame`, `{"auths": "sesame"}`, `{"auths": {"reg.test": {"auth": "sesame"}}}`} {
		if _, err := users(t, "reg.test/app", corev1.SecretTypeDockerConfigJson, text); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s gave the error %v", text, err)
		}
	}
}
