// Package external connects the server to those outside the cluster who know its users: OpenID
// Connect issuers, and webhooks that review tokens and access.
package external

import (
	"context"
	"fmt"

	apiserverconfig "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/wherry-io/wherry/internal/config"
)

// Parties are those that the settings name. What is not set is nil.
type Parties struct {
	// Tokens are to be asked in order.
	Tokens     []authenticator.Token
	Anonymous  *apiserverconfig.AnonymousAuthConfig
	Authorizer authorizer.Authorizer
}

// Load reads the files that settings name. It waits for nobody, since an issuer or a webhook may run
// in the cluster itself. own is the issuer of the cluster's tokens, and its audience. The parties
// can be used until ctx ends.
func Load(ctx context.Context, settings config.APIServer, own string) (p Parties, err error) {
	if file := settings.AuthenticationFile; file != "" {
		if p.Tokens, p.Anonymous, err = loadIssuers(ctx, file, own); err != nil {
			return p, fmt.Errorf("apiServer.authenticationFile %s: %w", file, err)
		}
	}
	if file := settings.TokenWebhookFile; file != "" {
		webhook, err := loadTokenWebhook(file, settings.ReviewVersion, own)
		if err != nil {
			return p, fmt.Errorf("apiServer.tokenWebhookFile %s: %w", file, err)
		}
		p.Tokens = append(p.Tokens, webhook)
	}
	if file := settings.AuthorizationWebhookFile; file != "" {
		if p.Authorizer, err = loadAuthorizationWebhook(file, settings.ReviewVersion); err != nil {
			return p, fmt.Errorf("apiServer.authorizationWebhookFile %s: %w", file, err)
		}
	}
	return p, nil
}

// Check is Load that keeps nothing, and asks no issuer for its keys.
func Check(settings config.APIServer, own string) error {
	if file := settings.AuthenticationFile; file != "" {
		if _, err := validAuthentication(file, own, cel.NewDefaultCompiler()); err != nil {
			return fmt.Errorf("apiServer.authenticationFile %s: %w", file, err)
		}
	}
	settings.AuthenticationFile = ""
	_, err := Load(context.Background(), settings, own)
	return err
}
