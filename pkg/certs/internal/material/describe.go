package material

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"time"
)

// SameKey reports whether two public keys are equal.
func SameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

// Matches reports whether key is the certificate's private key.
func Matches(key crypto.Signer, certificate *x509.Certificate) bool {
	return SameKey(key.Public(), certificate.PublicKey)
}

// Fingerprint returns the SHA-256 of the certificate, in lower-case hex.
func Fingerprint(certificate *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(certificate.Raw))
}

// SPKIHash returns the hash of the certificate's public key as kubeadm pins it:
// "sha256:" and hex. It survives a reissue with the same key.
func SPKIHash(certificate *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certificate.RawSubjectPublicKeyInfo))
}

// DescribeKey returns a key's type and size, such as "RSA 2048" or "ECDSA P-256".
func DescribeKey(key crypto.PublicKey) string {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return fmt.Sprintf("RSA %d", key.N.BitLen())
	case *ecdsa.PublicKey:
		return "ECDSA " + key.Params().Name
	case ed25519.PublicKey:
		return "Ed25519"
	}
	return "unknown"
}

// Validity is where a moment falls in a certificate's life.
type Validity int

const (
	Valid Validity = iota
	NotYetValid
	// Expiring is still valid, but not for the whole of the margin.
	Expiring
	Expired
)

// ValidityAt judges the certificate at now. With no margin, none is Expiring.
func ValidityAt(certificate *x509.Certificate, now time.Time, margin time.Duration) Validity {
	switch {
	case now.After(certificate.NotAfter):
		return Expired
	case now.Before(certificate.NotBefore):
		return NotYetValid
	case now.Add(margin).After(certificate.NotAfter):
		return Expiring
	}
	return Valid
}
