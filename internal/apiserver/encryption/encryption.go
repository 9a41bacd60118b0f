// Package encryption encrypts stored objects as an EncryptionConfiguration asks.
package encryption

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/wherry-io/wherry/internal/config"
)

// Keys says how each resource is stored. With the zero value, none is encrypted.
type Keys struct {
	// Checks ask the KMS plugins, if there are any, how they are.
	Checks []healthz.HealthChecker

	path         string
	transformers encryptionconfig.StaticTransformers
}

// Open reads a file, unless path is empty, and fails if a KMS plugin in it does not work.
// The keys can be used until ctx ends.
func Open(ctx context.Context, path string) (*Keys, error) {
	if path == "" {
		return &Keys{}, nil
	}
	loaded, err := load(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("apiServer.encryptionFile %s: %w", path, err)
	}
	for _, check := range loaded.HealthChecks {
		if err := check.Check(new(http.Request).WithContext(ctx)); err != nil {
			return nil, fmt.Errorf("a KMS plugin of %s does not work, and must be running before wherry starts: %w", path, err)
		}
	}
	return &Keys{Checks: loaded.HealthChecks, path: path, transformers: loaded.Transformers}, nil
}

// Check reads a file, unless path is empty, and asks no KMS plugin.
func Check(path string) error {
	if path == "" {
		return nil
	}
	document, err := config.ReadDocument(path)
	if err == nil {
		_, err = validate(document)
	}
	if err != nil {
		return fmt.Errorf("apiServer.encryptionFile %s: %w", path, err)
	}
	return nil
}

// For returns nil if no file was given.
func (k *Keys) For(resource schema.GroupResource) value.Transformer {
	if k.path == "" {
		return nil
	}
	return k.transformers.TransformerForResource(resource)
}
