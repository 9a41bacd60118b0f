package pki

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"

	"github.com/wherry-io/wherry/internal/atomicfile"
)

// Export returns the certificate and the key, as they are in the authority's file.
func (a *Authority) Export() ([]byte, error) {
	key, err := encodeKey(a.key)
	return append(a.PEM(), key...), err
}

// Save writes the file that ReadAuthority reads.
func (a *Authority) Save(file string) error {
	data, err := a.Export()
	if err != nil {
		return err
	}
	return atomicfile.Write(file, data, 0o600)
}

// ParseAuthority reads what Export returned.
func ParseAuthority(data []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("it is not an ECDSA certificate authority")
	}
	return &Authority{Certificate: pair.Leaf, key: key}, nil
}

// Fingerprint tells one cluster from another. It is that of the public key, and so outlasts an extension.
func (a *Authority) Fingerprint() string {
	sum := sha256.Sum256(a.Certificate.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}
