package external

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	apiserverconfig "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/wherry-io/wherry/internal/config"
)

type bundle string

func (b bundle) CurrentCABundleContent() []byte { return []byte(b) }

func loadIssuers(ctx context.Context, file, own string) (issuers []authenticator.Token, _ *apiserverconfig.AnonymousAuthConfig, _ error) {
	compiler := cel.NewDefaultCompiler()
	settings, err := validAuthentication(file, own, compiler)
	if err != nil {
		return nil, nil, err
	}
	for i, jwt := range settings.JWT {
		options := oidc.Options{JWTAuthenticator: jwt, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms()}
		if jwt.Issuer.CertificateAuthority != "" {
			options.CAContentProvider = bundle(jwt.Issuer.CertificateAuthority)
		}
		issuer, err := oidc.New(ctx, options)
		if err != nil {
			return nil, nil, fmt.Errorf("jwt[%d]: %w", i, err)
		}
		issuers = append(issuers, authenticator.WrapAudienceAgnosticToken(authenticator.Audiences{own}, issuer))
	}
	return issuers, settings.Anonymous, nil
}

func validAuthentication(file, own string, compiler cel.Compiler) (*apiserverconfig.AuthenticationConfiguration, error) {
	settings, err := readAuthentication(file)
	if err != nil {
		return nil, err
	}
	if faults := validation.ValidateAuthenticationConfiguration(compiler, settings, []string{own}); len(faults) > 0 {
		return nil, faults.ToAggregate()
	}
	for i, jwt := range settings.JWT {
		if jwt.Issuer.EgressSelectorType != "" {
			return nil, fmt.Errorf("jwt[%d].issuer.egressSelectorType: issuers are reached directly, so leave it out", i)
		}
	}
	return settings, nil
}

func readAuthentication(file string) (*apiserverconfig.AuthenticationConfiguration, error) {
	document, err := config.ReadDocument(file)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	install.Install(scheme)
	decoded, err := runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), document)
	settings, isRight := decoded.(*apiserverconfig.AuthenticationConfiguration)
	switch {
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !isRight:
		return nil, errors.New(`it must say "apiVersion: apiserver.config.k8s.io/v1" and "kind: AuthenticationConfiguration"`)
	case err != nil:
		return nil, err
	}
	return settings, nil
}
