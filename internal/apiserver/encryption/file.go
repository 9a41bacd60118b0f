package encryption

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"

	"github.com/wherry-io/wherry/internal/config"
	"github.com/wherry-io/wherry/internal/kinds"
	"github.com/wherry-io/wherry/internal/view"
)

// load reads an EncryptionConfiguration. Its connections to plugins last until ctx ends.
func load(ctx context.Context, path string) (*encryptionconfig.EncryptionConfiguration, error) {
	document, err := config.ReadDocument(path)
	if err != nil {
		return nil, err
	}
	if _, err := validate(document); err != nil {
		return nil, err
	}
	// The library reads only from a path. A pipe hands it the clean text and leaves no keys on a disk.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // which also ends a write that nobody read
	go func() {
		_, _ = writer.Write(document) // the library reports what it could not read
		_ = writer.Close()
	}()
	return encryptionconfig.LoadEncryptionConfig(ctx, fmt.Sprintf("/dev/fd/%d", reader.Fd()), false, "")
}

// validate comes before the library's own checks, whose messages may quote the keys.
func validate(document []byte) (*apiserver.EncryptionConfiguration, error) {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	decoded, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(document, nil, nil)
	parsed, isConfiguration := decoded.(*apiserver.EncryptionConfiguration)
	switch {
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !isConfiguration:
		return nil, fmt.Errorf(`it must say "apiVersion: %s" and "kind: EncryptionConfiguration"`, apiserverv1.SchemeGroupVersion)
	case err != nil:
		// With no space after its colon, a key becomes part of a field's name.
		return nil, errors.New(regexp.MustCompile(`[A-Za-z0-9+/]{22,}=+|[A-Za-z0-9+/]{32,}`).ReplaceAllString(err.Error(), "..."))
	}
	var faults []string
	for _, fault := range validation.ValidateEncryptionConfiguration(parsed, false) {
		faults = append(faults, fault.Field+": "+fault.Detail)
	}
	for i, rule := range parsed.Resources {
		for _, name := range rule.Resources {
			if misspelt(schema.ParseGroupResource(name)) {
				faults = append(faults, fmt.Sprintf(`resources[%d].resources: there is no resource %q: write the plural, with its group if it has one, as in "secrets" or "deployments.apps"`, i, name))
			}
		}
		for j, provider := range rule.Providers {
			if provider.KMS != nil && provider.KMS.APIVersion != "v2" {
				faults = append(faults, fmt.Sprintf(`resources[%d].providers[%d].kms: it must say "apiVersion: v2"; KMS v1 is not supported`, i, j))
			}
		}
	}
	if len(faults) > 0 {
		return nil, errors.New(strings.Join(faults, "; "))
	}
	return parsed, nil
}

// misspelt catches a rule that would encrypt nothing. A name with a group may be a custom resource's.
func misspelt(resource schema.GroupResource) bool {
	return resource.Group == "" && resource.Resource != "*" &&
		!slices.ContainsFunc(kinds.Resources(), func(served view.Resource) bool { return served.GroupResource() == resource })
}
