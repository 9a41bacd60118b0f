package encryption

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/klog/v2"

	"github.com/wherry-io/wherry/internal/store"
)

// An encrypted value begins "k8s:enc:PROVIDER:VERSION:NAME:", and a plain one is protobuf or JSON.
const encryptedMark, protobufMark = "k8s:enc:", "k8s\x00"

// Stored is the objects of a store.
type Stored interface {
	Values() iter.Seq[store.Value]
	// Rewrite stores new bytes, by key, for objects whose content stays the same.
	Rewrite(forms map[string][]byte) error
}

// Convert brings every stored object under the first key of its resource, and has the store's file
// written anew, so that nothing stays in it in plain text or under an earlier key. If any object
// cannot be read, it changes nothing. Nobody else may write to an embedded store meanwhile.
func (k *Keys) Convert(ctx context.Context, db Stored, resourceAt func(prefix string) schema.GroupResource) error {
	converted, err := k.convert(ctx, db.Values(), resourceAt)
	if err != nil || k.path == "" {
		return err
	}
	return rewrite(db, converted)
}

// Check fails if Convert would.
func (k *Keys) Check(ctx context.Context, objects iter.Seq[store.Value], resourceAt func(prefix string) schema.GroupResource) error {
	_, err := k.convert(ctx, objects, resourceAt)
	return err
}

// convert returns, by key, the new form of each object that needs one.
func (k *Keys) convert(ctx context.Context, objects iter.Seq[store.Value], resourceAt func(prefix string) schema.GroupResource) (map[string][]byte, error) {
	converted := map[string][]byte{}
	unreadable := map[need]*failure{}
	for stored := range objects {
		if k.path == "" && !bytes.HasPrefix(stored.Data, []byte(encryptedMark)) {
			continue
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		resource := resourceAt(stored.Prefix)
		needed := need{resource, keyOf(stored.Data)}
		// After one failure the others are only counted: a plugin may take seconds over each.
		if unreadable[needed] != nil {
			unreadable[needed].untried++
			continue
		}
		transformer := k.For(resource)
		plain, stale, err := decrypt(ctx, transformer, stored)
		if err != nil {
			unreadable[needed] = &failure{object: strings.TrimPrefix(stored.Key, stored.Prefix), cause: err}
		} else if stale {
			if converted[stored.Key], err = transformer.TransformToStorage(ctx, plain, value.DefaultContext(stored.Key)); err != nil {
				return nil, fmt.Errorf("cannot encrypt stored %s, and nothing was changed: %w", resource, err)
			}
		}
	}
	if len(unreadable) > 0 {
		return nil, k.refusal(unreadable)
	}
	return converted, nil
}

func rewrite(db Stored, converted map[string][]byte) error {
	// Even with nothing converted, the file's free pages may hold objects that were deleted or replaced.
	switch err := db.Rewrite(converted); {
	case err != nil && len(converted) > 0:
		return fmt.Errorf("changing the keys of %d stored objects: %w", len(converted), err)
	case err != nil:
		klog.Background().Error(err, "Earlier versions of objects stay in the store's file until the next start")
	case len(converted) > 0:
		klog.Background().Info("Stored objects were converted to the first provider of their resource", "count", len(converted))
	}
	return nil
}

var (
	errNoKey    = errors.New("the key is not configured")
	errWrongKey = errors.New("the result is no object")
)

// decrypt takes plain text even where no identity provider is listed, so that one start encrypts a store.
func decrypt(ctx context.Context, transformer value.Transformer, stored store.Value) (plain []byte, stale bool, err error) {
	if transformer == nil {
		return nil, false, errNoKey
	}
	plain, stale, err = transformer.TransformFromStorage(ctx, stored.Data, value.DefaultContext(stored.Key))
	switch {
	case !bytes.HasPrefix(stored.Data, []byte(encryptedMark)):
		return stored.Data, stale || err != nil, nil
	case err != nil && (strings.Contains(err.Error(), "no matching") || strings.Contains(err.Error(), "identity transformer")):
		return nil, false, errNoKey // the library has no types for these
	case err == nil && !bytes.HasPrefix(plain, []byte(protobufMark)) && !json.Valid(plain):
		return nil, false, errWrongKey // aescbc cannot always tell, and to convert its noise would lose the object
	}
	return plain, stale, err
}

// need is a key that stored objects of a resource were encrypted with.
type need struct {
	resource schema.GroupResource
	key      string
}

type failure struct {
	object  string
	cause   error
	untried int
}

func keyOf(stored []byte) string {
	const provider, name, parts = 2, 4, 6
	header := bytes.SplitN(stored, []byte(":"), parts)
	switch {
	case !bytes.HasPrefix(stored, []byte(encryptedMark)) || len(header) < parts:
		return "no known key"
	case string(header[provider]) == "kms":
		return fmt.Sprintf("the KMS plugin %q", header[name])
	}
	return fmt.Sprintf("the %s key %q", header[provider], header[name])
}

func (k *Keys) refusal(unreadable map[need]*failure) error {
	const most = 5
	var lines []string
	for needed, failed := range unreadable {
		objects := failed.object
		if failed.untried > 0 {
			objects += fmt.Sprintf(" and %d more", failed.untried)
		}
		problem := fmt.Sprintf("which does not decrypt them (%v)", failed.cause)
		if errors.Is(failed.cause, errNoKey) {
			problem = "which is not configured for them"
		}
		lines = append(lines, fmt.Sprintf("\n  %s (%s) need %s, %s", needed.resource, objects, needed.key, problem))
	}
	slices.Sort(lines)
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("\n  and %d more", len(lines)-most))
	}
	remedy := "Start with --config, and apiServer.encryptionFile naming the file that has the keys"
	if k.path != "" {
		remedy = "Put the keys back in " + k.path + " as they were, after any new one; once wherry has started with both, the old ones can go"
	}
	return fmt.Errorf("the store holds encrypted objects that cannot be read, and nothing was changed:%s\n%s", strings.Join(lines, ""), remedy)
}
