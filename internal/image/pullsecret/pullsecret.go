// Package pullsecret finds the credentials for an image in Secrets of Docker's two formats.
package pullsecret

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
)

type entry struct {
	Username      string `json:"username"`
	Password      string `json:"password"`
	Auth          string `json:"auth"`
	IdentityToken string `json:"identitytoken"`
	RegistryToken string `json:"registrytoken"`
}

// For returns the credentials in a Secret that apply to an image, the most specific first.
// Its errors never quote the Secret's data.
func For(image reference.Named, secret *corev1.Secret) ([]authn.AuthConfig, error) {
	var file struct {
		Auths map[string]entry `json:"auths"`
	}
	text := func(key string) []byte { return bytes.TrimPrefix(secret.Data[key], []byte("\ufeff")) }
	var err error
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(text(corev1.DockerConfigJsonKey), &file)
	case corev1.SecretTypeDockercfg:
		err = json.Unmarshal(text(corev1.DockerConfigKey), &file.Auths)
	default:
		return nil, fmt.Errorf("secret %q is of type %s, not %s", secret.Name, secret.Type, corev1.SecretTypeDockerConfigJson)
	}
	if err != nil {
		return nil, fmt.Errorf("secret %q does not hold a Docker configuration in JSON", secret.Name)
	}
	scopes := slices.SortedFunc(maps.Keys(file.Auths), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(normal(b)), len(normal(a))), cmp.Compare(b, a))
	})
	var found []authn.AuthConfig
	for _, scope := range scopes {
		if !covers(normal(scope), image) {
			continue
		}
		e := file.Auths[scope]
		if e.Auth != "" {
			pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(e.Auth), "="))
			var both bool
			if e.Username, e.Password, both = strings.Cut(string(pair), ":"); err != nil || !both {
				return nil, fmt.Errorf("in secret %q, an auth field is not the base64 of user:password", secret.Name)
			}
		}
		found = append(found, authn.AuthConfig{Username: e.Username, Password: e.Password, IdentityToken: e.IdentityToken, RegistryToken: e.RegistryToken})
	}
	return found, nil
}

// normal turns any way of writing a registry, such as https://index.docker.io/v1/, into host/path.
func normal(scope string) string {
	scope = strings.TrimPrefix(strings.TrimPrefix(scope, "https://"), "http://")
	host, rest, _ := strings.Cut(scope, "/")
	if first, after, _ := strings.Cut(rest, "/"); first == "v1" || first == "v2" {
		rest = after
	}
	if host = strings.ToLower(host); host == "index.docker.io" || host == "registry-1.docker.io" {
		host = "docker.io"
	}
	return host + "/" + strings.Trim(rest, "/")
}

// covers matches the host label by label, where * stands for one, and the path by whole parts.
func covers(scope string, image reference.Named) bool {
	host, prefix, _ := strings.Cut(scope, "/")
	domain := strings.ToLower(reference.Domain(image))
	asPath := strings.NewReplacer(".", "/", ":", "/:", "[", "", "]", "").Replace
	matches, err := path.Match(asPath(host), asPath(domain))
	return err == nil && matches && (prefix == "" || strings.HasPrefix(reference.Path(image)+"/", prefix+"/"))
}

// Among returns the credentials for an image in all of a namespace's Secrets. One that is of no use is passed over.
func Among(image reference.Named, secrets []corev1.Secret) (all []authn.Authenticator) {
	for i := range secrets {
		found, _ := For(image, &secrets[i])
		for _, config := range found {
			all = append(all, authn.FromConfig(config))
		}
	}
	return all
}
