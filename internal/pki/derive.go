package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
)

// TokenKey is the key that signs the tokens of service accounts. It follows from the authority's
// own key, so it needs no file, and servers that share the authority accept each other's tokens.
func (a *Authority) TokenKey() (*ecdsa.PrivateKey, error) {
	return a.deriveKey("wherry service account tokens 1")
}

// Derive returns a separate authority: neither accepts the other's certificates. The same name always
// gives the same authority, byte for byte, so it needs no file of its own.
func (a *Authority) Derive(name string) (*Authority, error) {
	key, err := a.deriveKey("wherry authority " + name)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, SerialNumber: big.NewInt(1), IsCA: true, BasicConstraintsValid: true,
		NotBefore: a.Certificate.NotBefore, NotAfter: a.Certificate.NotAfter,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	// With no source of randomness, the signature is that of RFC 6979.
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Authority{Certificate: certificate, key: key, lifetime: a.lifetime}, err
}

func (a *Authority) deriveKey(purpose string) (*ecdsa.PrivateKey, error) {
	secret, err := a.key.Bytes()
	if err != nil {
		return nil, err
	}
	scalar, err := hkdf.Key(sha256.New, secret, nil, purpose, sha256.Size)
	if err != nil {
		return nil, err
	}
	// A scalar must be below the curve's order. Giving up one bit makes sure of it.
	scalar[0] &= 0x7f
	return ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
}
