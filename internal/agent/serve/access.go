package serve

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

// apiServerUser is the name in the certificate with which an API server calls on nodes.
const apiServerUser = "kube-apiserver-kubelet-client"

// guarded lets in those whom the API server knows, and allows this part of the node.
func (s Server) guarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.authenticate(r)
		if err == nil {
			err = s.authorize(r, caller)
		}
		if err != nil {
			answerWith(w, err)
			return
		}
		// The request may be passed on to the runtime.
		r.Header.Del("Authorization")
		next.ServeHTTP(w, r)
	})
}

func (s Server) authenticate(r *http.Request) (caller authenticationv1.UserInfo, err error) {
	if len(r.TLS.VerifiedChains) > 0 {
		if subject := r.TLS.PeerCertificates[0].Subject; subject.CommonName != "" {
			return authenticationv1.UserInfo{Username: subject.CommonName, Groups: append(slices.Clone(subject.Organization), user.AllAuthenticated)}, nil
		}
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && token != "" {
		if status, err := s.API.ReviewToken(r.Context(), authenticationv1.TokenReviewSpec{Token: token}); err != nil || status.Authenticated {
			return status.User, unasked(err)
		}
	}
	return caller, refuse(http.StatusUnauthorized, "Unauthorized")
}

func (s Server) authorize(r *http.Request, caller authenticationv1.UserInfo) error {
	// The API server has authorized its own caller.
	if len(r.TLS.VerifiedChains) > 0 && (caller.Username == apiServerUser || slices.Contains(caller.Groups, user.SystemPrivilegedGroup)) {
		return nil
	}
	// A stream takes "create" also when it is opened with GET, as a WebSocket is.
	asked := authorizationv1.ResourceAttributes{Verb: "create", Version: "v1", Resource: "nodes", Subresource: "proxy", Name: s.Node}
	switch part, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); part {
	case "metrics":
		asked.Verb, asked.Subresource = "get", "metrics"
	case "containerLogs":
		asked.Verb = "get"
	}
	if allowed, err := s.API.ReviewAccess(r.Context(), caller, &asked); err != nil || allowed {
		return unasked(err)
	}
	return refuse(http.StatusForbidden, "Forbidden (user=%s, verb=%s, resource=nodes, subresource=%s)", caller.Username, asked.Verb, asked.Subresource)
}

func unasked(err error) error {
	if err != nil {
		return fmt.Errorf("ask the API server about the caller: %w", err)
	}
	return nil
}
