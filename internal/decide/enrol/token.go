package enrol

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/wherry-io/wherry/internal/decide/marks"
	"github.com/wherry-io/wherry/internal/reason"
)

// A token is stored as Kubernetes stores a bootstrap token, with one key of our own.
const (
	IDLength, SecretLength = 6, 16

	secretPrefix   = "bootstrap-token-"
	idKey          = "token-id"
	secretKey      = "token-secret"
	expirationKey  = "expiration"
	descriptionKey = "description"
	usageKey       = "usage-bootstrap-authentication"
	marksKey       = "wherry-node-marks"
)

// Pin is the SHA-256 of a certificate's public key, in hex. It outlasts a renewal.
func Pin(certificate *x509.Certificate) string {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// Bearer is the part of a token that a server is shown.
type Bearer struct{ ID, Secret string }

// Token lets a machine join the one cluster whose authority has the pin.
type Token struct {
	Bearer
	Pin string
}

// Text is not String, so that no format prints a secret by accident.
func (b Bearer) Text() string { return b.ID + "." + b.Secret }
func (t Token) Text() string  { return t.Bearer.Text() + "." + t.Pin }

func isWord(text string, length int) bool {
	return len(text) == length && strings.Trim(text, "0123456789abcdefghijklmnopqrstuvwxyz") == ""
}

// IsID reports whether text could name a token.
func IsID(text string) bool { return isWord(text, IDLength) }

// ParseBearer reads ID.SECRET.
func ParseBearer(text string) (b Bearer, ok bool) {
	b.ID, b.Secret, _ = strings.Cut(text, ".")
	return b, IsID(b.ID) && isWord(b.Secret, SecretLength)
}

// ParseToken reads ID.SECRET.PIN. Its error quotes nothing of the text.
func ParseToken(text string) (Token, error) {
	if _, bare := ParseBearer(text); bare {
		return Token{}, errors.New("the token lacks its last part, the hash of the cluster's certificate authority: copy all of what `wherry token create` printed")
	}
	last := strings.LastIndexByte(text, '.')
	bearer, ok := ParseBearer(text[:max(last, 0)])
	pin := text[last+1:]
	if !ok || len(pin) != 2*sha256.Size || strings.Trim(pin, "0123456789abcdef") != "" {
		return Token{}, errors.New("the token is not of the form ID.SECRET.HASH, of 6, 16 and 64 characters: copy all of what `wherry token create` printed")
	}
	return Token{bearer, pin}, nil
}

// TokenIn reads a file that holds a token, alone or in its join line, among blank lines and comments.
func TokenIn(text string) (Token, error) {
	var words []string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(line)...)
	}
	if at := slices.Index(words, "--token"); at >= 0 && at+1 < len(words) {
		words = words[at+1 : at+2]
	}
	if len(words) != 1 {
		return Token{}, errors.New("it must hold one token, or the line that `wherry token create` printed")
	}
	return ParseToken(words[0])
}

// Grant is what a token stands for.
type Grant struct {
	ID, Description string
	// Expires is zero only for a token that was written by hand.
	Expires time.Time
	// Marks go on each node that joins, whatever it asks for.
	Marks marks.Marks
}

func (g Grant) Expired(now time.Time) bool { return !g.Expires.IsZero() && !now.Before(g.Expires) }

// SecretName names the Secret in kube-system that holds a token.
func SecretName(id string) string { return secretPrefix + id }

// Secret stores a grant.
func (g Grant) Secret(secret string) (*corev1.Secret, error) {
	encoded, err := json.Marshal(g.Marks)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: SecretName(g.ID)},
		Type:       corev1.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			idKey: []byte(g.ID), secretKey: []byte(secret), usageKey: []byte("true"), marksKey: encoded,
			descriptionKey: []byte(g.Description), expirationKey: []byte(g.Expires.UTC().Format(time.RFC3339)),
		},
	}, err
}

// GrantIn reads a Secret, which may be nil. One that is damaged, or on its way out, grants nothing.
func GrantIn(stored *corev1.Secret) (g Grant, ok bool) {
	if stored == nil || stored.Type != corev1.SecretTypeBootstrapToken || stored.DeletionTimestamp != nil {
		return g, false
	}
	g.ID, g.Description = string(stored.Data[idKey]), string(stored.Data[descriptionKey])
	var badTime, badMarks error
	if text, set := stored.Data[expirationKey]; set {
		g.Expires, badTime = time.Parse(time.RFC3339, string(text))
	}
	if text, set := stored.Data[marksKey]; set {
		badMarks = json.Unmarshal(text, &g.Marks)
	}
	return g, badTime == nil && badMarks == nil && IsID(g.ID) && stored.Name == SecretName(g.ID) && string(stored.Data[usageKey]) == "true"
}

// Check returns what a token grants, or why nothing. stored is the Secret for its ID, and nil if there is none.
func Check(shown Bearer, stored *corev1.Secret, now time.Time) (Grant, reason.Reason) {
	grant, ok := GrantIn(stored)
	switch {
	case !ok || grant.ID != shown.ID:
		return Grant{}, TokenUnknown{shown.ID}
	case subtle.ConstantTimeCompare(stored.Data[secretKey], []byte(shown.Secret)) != 1:
		return Grant{}, TokenWrong{shown.ID}
	case grant.Expired(now):
		return Grant{}, TokenExpired{shown.ID, grant.Expires}
	}
	return grant, nil
}
