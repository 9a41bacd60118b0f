package openshift

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	routev1 "github.com/openshift/api/route/v1"

	"github.com/wherry-io/wherry/internal/kinds/check"
)

// RouteTermination is empty for a Route of plain HTTP.
func RouteTermination(route *routev1.Route) routev1.TLSTerminationType {
	if route.Spec.TLS == nil {
		return ""
	}
	return route.Spec.TLS.Termination
}

// RouteSecret names the Secret that holds a Route's certificate, if one does.
func RouteSecret(route *routev1.Route) string {
	if route.Spec.TLS == nil || route.Spec.TLS.ExternalCertificate == nil {
		return ""
	}
	return route.Spec.TLS.ExternalCertificate.Name
}

// RouteKeyPair reads the certificate that is written in a Route. Its error quotes nothing of the content.
func RouteKeyPair(given *routev1.TLSConfig) (*tls.Certificate, error) {
	// People put certificate and key in one field, as HAProxy's files have them.
	pair, err := tls.X509KeyPair([]byte(given.Certificate+"\n"+given.CACertificate), []byte(given.Key+"\n"+given.Certificate))
	switch {
	case err == nil:
		return &pair, nil
	case strings.Contains(err.Error(), "does not match"):
		return nil, errors.New("private key does not match public key: the key belongs to another certificate, or the chain does not begin with the host's own")
	case !holdsCertificate(given.Certificate):
		return nil, errors.New("spec.tls.certificate holds no certificate in PEM, which is written as it is and not in base64")
	}
	return nil, errors.New("there is no private key in PEM without a passphrase")
}

func holdsCertificate(text string) bool { return x509.NewCertPool().AppendCertsFromPEM([]byte(text)) }

// validateRouteTLS refuses what OpenShift leaves to its router, so that a bad edit cannot take a working Route down.
func validateRouteTLS(at check.At, given *routev1.TLSConfig) {
	const redacted = "redacted"
	check.OneOf(at.Child("termination"), given.Termination, routev1.TLSTerminationEdge, routev1.TLSTerminationPassthrough, routev1.TLSTerminationReencrypt)
	policies := []routev1.InsecureEdgeTerminationPolicyType{routev1.InsecureEdgeTerminationPolicyNone, routev1.InsecureEdgeTerminationPolicyRedirect}
	written := given.Certificate+given.Key != ""
	external := given.ExternalCertificate != nil && given.ExternalCertificate.Name != ""
	switch {
	case given.Termination == routev1.TLSTerminationPassthrough:
		if written || external || given.CACertificate != "" {
			at.Child("certificate").Invalid(redacted, "passthrough termination does not support certificates")
		}
	case written && external:
		at.Child("externalCertificate").Invalid(given.ExternalCertificate.Name, "cannot specify both tls.certificate and tls.externalCertificate")
	case written:
		if _, err := RouteKeyPair(given); err != nil {
			at.Child("key").Invalid(redacted, err.Error())
		}
	}
	if given.Termination != routev1.TLSTerminationPassthrough {
		policies = append(policies, routev1.InsecureEdgeTerminationPolicyAllow)
	}
	if given.InsecureEdgeTerminationPolicy != "" {
		check.OneOf(at.Child("insecureEdgeTerminationPolicy"), given.InsecureEdgeTerminationPolicy, policies...)
	}
	switch at := at.Child("destinationCACertificate"); {
	case given.DestinationCACertificate == "":
	case given.Termination != routev1.TLSTerminationReencrypt:
		at.Invalid(redacted, string(given.Termination)+" termination does not support destination certificates")
	case !holdsCertificate(given.DestinationCACertificate):
		at.Invalid(redacted, "it holds no certificate in PEM")
	}
}
