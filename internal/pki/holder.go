package pki

import (
	"crypto/tls"
	"crypto/x509"
	"sync"
	"time"
)

// RenewalTime is when two thirds of a certificate's life have passed.
func RenewalTime(leaf *x509.Certificate) time.Time {
	return leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 3)
}

// Due reports whether a certificate should be replaced. One that is not valid yet was issued by a clock that was wrong.
func Due(leaf *x509.Certificate, now time.Time) bool {
	return now.Before(leaf.NotBefore) || !now.Before(RenewalTime(leaf))
}

// Holder is a certificate that is replaced while it is in use. New handshakes get the latest, and
// connections that are open stay so.
type Holder struct {
	// issue is nil in a holder that only Set changes.
	issue func() (Pair, error)

	mu   sync.Mutex
	held *tls.Certificate
}

// NewHolder holds a certificate until Set gives it another.
func NewHolder(pair Pair) (*Holder, error) {
	holder := &Holder{}
	return holder, holder.Set(pair)
}

// Renewing calls issue on first use, and on any use after that when the certificate is due. It needs no
// timer, and so is right also after the machine has slept or its clock has jumped. issue must be quick.
func Renewing(issue func() (Pair, error)) *Holder { return &Holder{issue: issue} }

// Set replaces the certificate.
func (h *Holder) Set(pair Pair) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set(pair)
}

func (h *Holder) set(pair Pair) error {
	certificate, err := pair.TLS()
	if err == nil {
		h.held = &certificate
	}
	return err
}

// Outdate has a Renewing holder issue again at its next use.
func (h *Holder) Outdate() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.issue != nil {
		h.held = nil
	}
}

// Certificate returns the one to use now.
func (h *Holder) Certificate() (*tls.Certificate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.issue == nil || h.held != nil && !Due(h.held.Leaf, time.Now()) {
		return h.held, nil
	}
	pair, err := h.issue()
	if err == nil {
		err = h.set(pair)
	}
	return h.held, err
}

// Leaf is nil if there is no certificate to be had.
func (h *Holder) Leaf() *x509.Certificate {
	if certificate, _ := h.Certificate(); certificate != nil {
		return certificate.Leaf
	}
	return nil
}

// GetCertificate is for a server's tls.Config.
func (h *Holder) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return h.Certificate()
}

// GetClientCertificate is for a client's tls.Config.
func (h *Holder) GetClientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return h.Certificate()
}
