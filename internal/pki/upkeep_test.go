package pki

import (
	"bytes"
	"crypto/x509"
	"testing"
	"time"
)

func TestAnAuthorityOutlivesAnyTimeOff(t *testing.T) {
	first, err := NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	for _, years := range []time.Duration{2, 16, 21, 70} {
		then := time.Now().Add(years * year)
		later, err := first.extended(then)
		if err != nil {
			t.Fatal(err)
		}
		if again, _ := first.extended(then); !bytes.Equal(again.PEM(), later.PEM()) {
			t.Errorf("after %d years, two servers would differ", years)
		}
		// What the first certificate vouched for must still count.
		pair, _ := first.WithLifetime((years+1)*year).Server("api", "localhost")
		leaf, _ := pair.TLS()
		if _, err := leaf.Leaf.Verify(x509.VerifyOptions{Roots: later.Pool(), CurrentTime: then}); err != nil {
			t.Errorf("after %d years: %v", years, err)
		}
	}
}

func TestACertificateIsDueAfterTwoThirdsOrBeforeItsStart(t *testing.T) {
	start := time.Now()
	leaf := &x509.Certificate{NotBefore: start, NotAfter: start.Add(90 * time.Hour)}
	for hours, want := range map[time.Duration]bool{-1: true, 0: false, 59: false, 60: true, 9000: true} {
		if got := Due(leaf, start.Add(hours*time.Hour)); got != want {
			t.Errorf("after %d hours: due is %t", hours, got)
		}
	}
}
