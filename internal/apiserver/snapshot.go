package apiserver

import (
	"context"
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/backup"
	"github.com/wherry-io/wherry/internal/store"
)

// serveSnapshot goes by the group, and not by RBAC: a role that may get every path, as a monitor's often
// does, must not thereby get every Secret.
func (s *Server) serveSnapshot(w http.ResponseWriter, r *http.Request) {
	who, known := request.UserFrom(r.Context())
	switch {
	case !known || !slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup):
		http.Error(w, "only the group "+user.SystemPrivilegedGroup+" may take a snapshot", http.StatusForbidden)
	case s.config.Store == nil || r.Method != http.MethodGet:
		http.NotFound(w, r)
	default:
		w.Header().Set("Content-Type", "application/jsonl")
		_ = backup.WriteSnapshot(w, s.config.Store.Snapshot()) // the reader sees that it is cut short
	}
}

// CheckKeys fails unless an encryption file decrypts all of some objects.
func CheckKeys(ctx context.Context, objects []store.Value, encryptionFile string) error {
	ctx, closeKeys := context.WithCancel(ctx)
	defer closeKeys()
	keys, err := encryption.Open(ctx, encryptionFile)
	if err != nil {
		return err
	}
	return keys.Check(ctx, slices.Values(objects), storedAt)
}
