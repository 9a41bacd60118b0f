package apiserver

import (
	"errors"

	"github.com/wherry-io/wherry/internal/apiserver/audit"
	"github.com/wherry-io/wherry/internal/apiserver/encryption"
	"github.com/wherry-io/wherry/internal/apiserver/external"
	"github.com/wherry-io/wherry/internal/apiserver/tokens"
	"github.com/wherry-io/wherry/internal/config"
)

// CheckSettings reads the files that the settings name. It writes nothing, and asks no issuer, webhook or KMS plugin.
func CheckSettings(settings config.APIServer) error {
	return errors.Join(external.Check(settings, tokens.Issuer), encryption.Check(settings.EncryptionFile), audit.Check(settings.AuditPolicyFile))
}
