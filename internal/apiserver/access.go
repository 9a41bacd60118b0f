package apiserver

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiserverconfig "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	genericserver "k8s.io/apiserver/pkg/server"

	"github.com/wherry-io/wherry/internal/apiserver/inprocess"
	"github.com/wherry-io/wherry/internal/apiserver/reviews"
	"github.com/wherry-io/wherry/internal/apiserver/tokens"
	"github.com/wherry-io/wherry/internal/decide/authz"
	"github.com/wherry-io/wherry/internal/kind"
	"github.com/wherry-io/wherry/internal/kinds/certificates"
	"github.com/wherry-io/wherry/internal/view"
)

// Guests are the users of a test harness that makes credentials of its own.
type Guests struct {
	Authorities []*x509.Certificate
	Tokens      []authenticator.Token
	// Authorizer, if set, decides what RBAC does not allow.
	Authorizer authorizer.Authorizer
}

func (s *Server) clientCAs() *x509.CertPool {
	pool := s.config.Authority.Pool()
	for _, authority := range s.config.Guests.Authorities {
		pool.AddCert(authority)
	}
	return pool
}

// guard has the server ask of each request whose it is, and whether they may.
func (s *Server) guard(config *genericserver.Config) error {
	if s.config.Guests.Authorizer != nil {
		s.outside.Authorizer = s.config.Guests.Authorizer
	}
	key, err := s.config.Authority.TokenKey()
	if err != nil {
		return err
	}
	s.Tokens, err = tokens.New(key, func(ctx context.Context, k kind.Kind, namespace, name string) (view.Object, error) {
		return s.resources[k].Read(ctx, namespace, name)
	})
	if err != nil {
		return err
	}
	s.reviewer = &reviews.Reviewer{
		Tokens: tokenunion.New(slices.Concat([]authenticator.Token{s.Tokens}, s.outside.Tokens, s.config.Guests.Tokens)...), Audiences: authenticator.Audiences{tokens.Issuer},
		Authorizer: authorizer.AuthorizerFunc(s.authorize), Roles: s.Source, Delegated: s.outside.Authorizer != nil,
	}
	config.Authentication.APIAudiences = s.reviewer.Audiences
	config.Authentication.Authenticator = newAuthenticator(s.clientCAs(), s.reviewer.Tokens, s.outside.Anonymous)
	config.Authorization.Authorizer = s.reviewer.Authorizer
	return nil
}

func (s *Server) serveIdentity(served *routes) {
	s.resources[certificates.CertificateSigningRequest].BeginCreate = noteRequester
	served.add(corev1.SchemeGroupVersion, s.Tokens.Routes())
	served.add(authenticationv1.SchemeGroupVersion, s.reviewer.Authentication())
	served.add(authorizationv1.SchemeGroupVersion, s.reviewer.Authorization())
}

// noteRequester writes who asks into a certificate request, over whatever they claim. Approvers rely on it.
func noteRequester(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (registry.FinishFunc, error) {
	who, known := request.UserFrom(ctx)
	if !known {
		return nil, errors.New("the request has no user")
	}
	spec := &obj.(*certificatesv1.CertificateSigningRequest).Spec
	spec.Username, spec.UID, spec.Groups = who.GetName(), who.GetUID(), slices.Clone(who.GetGroups())
	spec.Extra = authz.Extra[certificatesv1.ExtraValue](who.GetExtra())
	return func(context.Context, bool) {}, nil
}

// newAuthenticator accepts certificates from clientCAs, and tokens. Without either, a request gets in
// only where strangers allows it: by default, to a health check.
func newAuthenticator(clientCAs *x509.CertPool, tokens authenticator.Token, strangers *apiserverconfig.AnonymousAuthConfig) authenticator.Request {
	options := x509request.DefaultVerifyOptions()
	options.Roots = clientCAs
	certificates := oncePerConnection(x509request.New(options, x509request.CommonNameUserConversion))
	credentials := union.New(certificates, bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens))
	chain := []authenticator.Request{inprocess.Authenticator, group.NewAuthenticatedGroupAdder(credentials)}
	if strangers == nil {
		health := []apiserverconfig.AnonymousAuthCondition{{Path: "/livez"}, {Path: "/readyz"}, {Path: "/healthz"}}
		strangers = &apiserverconfig.AnonymousAuthConfig{Enabled: true, Conditions: health}
	}
	if strangers.Enabled {
		chain = append(chain, anonymous.NewAuthenticator(strangers.Conditions))
	}
	return union.NewFailOnError(chain...)
}

type connectionKey struct{}

type verified struct {
	user  user.Info
	until time.Time
}

// withConnection gives a connection a place to remember who is on the other end.
func withConnection(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, &atomic.Pointer[verified]{})
}

// oncePerConnection spares each request the check of a signature, which costs more than serving most.
func oncePerConnection(certificates authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(request *http.Request) (*authenticator.Response, bool, error) {
		known, found := request.Context().Value(connectionKey{}).(*atomic.Pointer[verified])
		if !found {
			return certificates.AuthenticateRequest(request)
		}
		if peer := known.Load(); peer != nil && time.Now().Before(peer.until) {
			return &authenticator.Response{User: peer.user}, true, nil
		}
		response, ok, err := certificates.AuthenticateRequest(request)
		if ok {
			first := slices.MinFunc(request.TLS.PeerCertificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
			known.Store(&verified{response.User, first.NotAfter})
		}
		return response, ok, err
	})
}
