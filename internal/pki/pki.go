// Package pki is the cluster's certificate authority. Every key is ECDSA P-256, which costs
// microseconds to make where RSA costs a visible part of a second.
package pki

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"net"
	"os"
	"slices"
	"time"
)

const (
	year          = 365 * 24 * time.Hour
	authorityLife = 20 * year
	// extendWithin is how near its end an authority is extended: long enough for copies of it to be replaced.
	extendWithin = 5 * year
	// skew lets a machine whose clock is behind accept a new certificate.
	skew = 24 * time.Hour
)

// Pair is a certificate and its key, as PEM.
type Pair struct {
	Cert, Key []byte
}

func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// Authority signs certificates.
type Authority struct {
	Certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	lifetime    time.Duration
}

// The dates of an authority do not trust the clock, which may be wrong at a first start.
var (
	earliest = time.Unix(0, 0)
	written  = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// WithLifetime returns the same authority, issuing certificates that last this long. Zero is a year.
func (a *Authority) WithLifetime(lifetime time.Duration) *Authority {
	return &Authority{Certificate: a.Certificate, key: a.key, lifetime: lifetime}
}

// Lifetime is how long the certificates of Client and Server last.
func (a *Authority) Lifetime() time.Duration { return cmp.Or(a.lifetime, year) }

// NewAuthority makes an authority that exists only in memory.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "wherry-ca"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: earliest, NotAfter: slices.MaxFunc([]time.Time{time.Now(), written}, time.Time.Compare).Add(authorityLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Authority{Certificate: certificate, key: key}, err
}

// OpenAuthority reads the authority in file, and makes it first if there is no such file. One that is
// near its end, or not valid by this clock, is extended.
// Certificate and key share the file, so that a crash cannot leave one without the other.
func OpenAuthority(file string) (*Authority, error) {
	stored, err := ReadAuthority(file)
	var authority *Authority
	if errors.Is(err, fs.ErrNotExist) {
		authority, err = NewAuthority()
	} else if err == nil {
		authority, err = stored.extended(time.Now())
	}
	if err != nil || authority == stored {
		return authority, err
	}
	return authority, authority.Save(file)
}

// NearsEnd reports whether the next OpenAuthority will extend the authority.
func (a *Authority) NearsEnd(now time.Time) bool {
	return now.Add(extendWithin).After(a.Certificate.NotAfter)
}

// extended signs the same name and key for a longer time, so the old certificate and the new vouch for
// the same leaves. Servers that share an authority get the same bytes.
func (a *Authority) extended(now time.Time) (*Authority, error) {
	if !a.NearsEnd(now) && !now.Before(a.Certificate.NotBefore) {
		return a, nil
	}
	template := *a.Certificate
	template.NotBefore = earliest
	for now.Add(extendWithin).After(template.NotAfter) {
		template.NotAfter = template.NotAfter.Add(authorityLife)
	}
	// Some clients refuse two certificates with one issuer and serial number.
	template.SerialNumber = big.NewInt(template.NotAfter.Unix())
	// With no source of randomness, the signature is that of RFC 6979.
	der, err := x509.CreateCertificate(nil, &template, &template, a.key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Authority{Certificate: certificate, key: a.key}, err
}

func ReadAuthority(file string) (*Authority, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	authority, err := ParseAuthority(data)
	if err != nil {
		return nil, fmt.Errorf("the certificate authority in %s is damaged: %w", file, err)
	}
	return authority, nil
}

// PEM is the authority's certificate, for those who must trust it.
func (a *Authority) PEM() []byte { return encodeCertificate(a.Certificate.Raw) }

func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.Certificate)
	return pool
}

// Client issues a certificate that proves its holder to be user, in groups.
func (a *Authority) Client(user string, groups ...string) (Pair, error) {
	return withNewKey(func(key *ecdsa.PrivateKey) ([]byte, error) { return a.ClientFor(&key.PublicKey, user, groups...) })
}

// Server issues a certificate for hosts, each a DNS name or an address.
func (a *Authority) Server(name string, hosts ...string) (Pair, error) {
	return withNewKey(func(key *ecdsa.PrivateKey) ([]byte, error) { return a.ServerFor(&key.PublicKey, name, hosts...) })
}

// ClientFor is Client for a key that stays with its owner.
func (a *Authority) ClientFor(key *ecdsa.PublicKey, user string, groups ...string) ([]byte, error) {
	return a.issue(&x509.Certificate{
		PublicKey: key, Subject: pkix.Name{CommonName: user, Organization: groups}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// ServerFor is Server for a key that stays with its owner.
func (a *Authority) ServerFor(key *ecdsa.PublicKey, name string, hosts ...string) ([]byte, error) {
	template := &x509.Certificate{PublicKey: key, Subject: pkix.Name{CommonName: name}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.issue(template)
}

func (a *Authority) issue(template *x509.Certificate) ([]byte, error) {
	now := time.Now()
	template.NotBefore, template.NotAfter = now.Add(-min(skew, a.Lifetime()/10)), now.Add(a.Lifetime())
	template.KeyUsage, template.BasicConstraintsValid = x509.KeyUsageDigitalSignature, true
	return a.Sign(template)
}

// SelfSigned makes a key, and a certificate that only lets a handshake prove who has it.
func SelfSigned(name string) (Pair, error) {
	return withNewKey(func(key *ecdsa.PrivateKey) ([]byte, error) {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: earliest, NotAfter: earliest}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		return encodeCertificate(der), err
	})
}

func withNewKey(certify func(*ecdsa.PrivateKey) ([]byte, error)) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	certificate, err := certify(key)
	if err != nil {
		return Pair{}, err
	}
	keyPEM, err := encodeKey(key)
	return Pair{Cert: certificate, Key: keyPEM}, err
}

// Sign certifies the public key in a template, and returns the certificate as PEM.
func (a *Authority) Sign(template *x509.Certificate) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, template.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	return encodeCertificate(der), nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func encodeKey(key *ecdsa.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalECPrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}
