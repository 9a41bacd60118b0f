package encryption

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/store"
)

// sealedKey is what the authority's encrypted form is bound to. No object has it.
const sealedKey = "authority"

// Seal gives the cluster's authority the form in which other servers find it. It is encrypted as Secrets are.
func (k *Keys) Seal(ctx context.Context, authority []byte) ([]byte, error) {
	plain, _ := json.Marshal(string(authority)) // a string cannot fail
	if transformer := k.For(corev1.Resource("secrets")); transformer != nil {
		return transformer.TransformToStorage(ctx, plain, value.DefaultContext(sealedKey))
	}
	return plain, nil
}

// Unseal undoes Seal. A stale form wants sealing again.
func (k *Keys) Unseal(ctx context.Context, sealed []byte) (authority []byte, stale bool, err error) {
	plain := sealed
	if k.path != "" || Encrypted(sealed) {
		plain, stale, err = decrypt(ctx, k.For(corev1.Resource("secrets")), store.Value{Key: sealedKey, Data: sealed})
	}
	switch {
	case errors.Is(err, errNoKey):
		return nil, false, fmt.Errorf("the cluster's Secrets and its authority need %s, which is not configured: start with --config, and the apiServer.encryptionFile that the other servers have", keyOf(sealed))
	case err != nil:
		return nil, false, fmt.Errorf("the cluster's authority needs %s, which does not decrypt it (%w): use the apiServer.encryptionFile that the other servers have", keyOf(sealed), err)
	}
	var text string
	if json.Unmarshal(plain, &text) != nil {
		return nil, false, errors.New("the cluster's authority in etcd is damaged")
	}
	return []byte(text), stale, nil
}

// Encrypted reports whether a stored value is.
func Encrypted(stored []byte) bool {
	return bytes.HasPrefix(stored, []byte(encryptedMark))
}

// Needed names the keys that the encrypted ones among some objects need.
func Needed(objects []store.Value) []string {
	needed := map[string]bool{}
	for _, object := range objects {
		if Encrypted(object.Data) {
			needed[keyOf(object.Data)] = true
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

const unencrypted = "no encryption (identity)"

// KeyNames lists the keys that a file writes objects with, and all that it can read them with. The path may be empty.
func KeyNames(path string) (encrypts, decrypts []string, err error) {
	if path == "" {
		return []string{unencrypted}, []string{unencrypted}, nil
	}
	var parsed *apiserver.EncryptionConfiguration
	document, err := config.ReadDocument(path)
	if err == nil {
		parsed, err = validate(document)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("apiServer.encryptionFile %s: %w", path, err)
	}
	for _, rule := range parsed.Resources {
		var names []string
		for _, provider := range rule.Providers {
			names = append(names, namesOf(provider)...)
		}
		encrypts, decrypts = append(encrypts, names[0]), append(decrypts, names...)
	}
	slices.Sort(encrypts)
	slices.Sort(decrypts)
	return slices.Compact(encrypts), slices.Compact(decrypts), nil
}

func namesOf(provider apiserver.ProviderConfiguration) (names []string) {
	var kind string
	var keys []apiserver.Key
	switch {
	case provider.KMS != nil:
		return []string{fmt.Sprintf("the KMS plugin %q", provider.KMS.Name)}
	case provider.Secretbox != nil:
		kind, keys = "secretbox", provider.Secretbox.Keys
	case provider.AESGCM != nil:
		kind, keys = "aesgcm", provider.AESGCM.Keys
	case provider.AESCBC != nil:
		kind, keys = "aescbc", provider.AESCBC.Keys
	default:
		return []string{unencrypted}
	}
	for _, key := range keys {
		names = append(names, fmt.Sprintf("the %s key %q", kind, key.Name))
	}
	return names
}
