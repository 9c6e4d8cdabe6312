package bundle

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Ordering compares every certificate with every other. The limit leaves room for a
// system's whole list of roots.
const maxCertificates = 1000

// Bundle is what a server needs.
type Bundle struct {
	// Chain starts with the leaf, and each is signed by the next. It has no root, which
	// clients must have already.
	Chain []*x509.Certificate
	Key   crypto.Signer
	// Root is where the chain ends, if that is known. A self-signed leaf is its own.
	Root *x509.Certificate
	// Unused are the certificates of the input that are neither in Chain nor roots.
	Unused []*x509.Certificate
}

// Assemble picks the certificate that a key belongs to, and orders its issuers. It
// refuses a chain that clients would reject at the time now.
func (c *Contents) Assemble(trust Trust, now time.Time) (Bundle, error) {
	if len(c.Certificates) > maxCertificates {
		return Bundle{}, problem.Failf("the input holds more than the limit of %d certificates", maxCertificates)
	}
	leaf, key, err := c.leaf()
	if err != nil {
		return Bundle{}, err
	}
	if err := CheckValidity(leaf, now); err != nil {
		return Bundle{}, err
	}
	chain, path, err := trust.complete(c.order(leaf, now), c.Certificates, now)
	if err != nil {
		return Bundle{}, err
	}
	unused := slices.DeleteFunc(slices.Clone(c.Certificates), func(certificate *x509.Certificate) bool {
		return slices.Contains(chain, certificate) || IsSelfSigned(certificate)
	})
	return Bundle{Chain: chain, Key: key, Root: path.Root, Unused: unused}, nil
}

func (c *Contents) order(leaf *x509.Certificate, now time.Time) []*x509.Certificate {
	chain := []*x509.Certificate{leaf}
	for issuer := c.issuer(chain, now); issuer != nil; issuer = c.issuer(chain, now) {
		chain = append(chain, issuer)
	}
	return chain
}

func (c *Contents) leaf() (*x509.Certificate, crypto.Signer, error) {
	if len(c.Certificates) == 0 {
		return nil, nil, problem.Failf("the input holds a key but no certificate")
	}
	var leaves []*x509.Certificate
	var key crypto.Signer
	for _, certificate := range c.Certificates {
		i := slices.IndexFunc(c.Keys, func(key crypto.Signer) bool { return material.Matches(key, certificate) })
		// A CA's key, given by mistake, must not make a leaf of the CA.
		if i >= 0 && !c.issuedAnother(certificate) {
			leaves, key = append(leaves, certificate), c.Keys[i]
		}
	}
	switch len(leaves) {
	case 0:
		likely := c.Certificates[max(0, slices.IndexFunc(c.Certificates, func(c *x509.Certificate) bool { return !c.IsCA }))]
		return nil, nil, problem.Refusef("the key does not match the certificate %s", Label(likely)).
			Hintf("pass the key that the certificate was requested with, as --key")
	case 1:
		return leaves[0], key, nil
	}
	return nil, nil, problem.Refusef("the input holds more than one certificate with its "+
		"key: %s and %s", Label(leaves[0]), Label(leaves[1])).
		Hintf("take out the one that should not be served")
}

func (c *Contents) issuedAnother(certificate *x509.Certificate) bool {
	return slices.ContainsFunc(c.Certificates, func(other *x509.Certificate) bool {
		return !material.SameKey(other.PublicKey, certificate.PublicKey) && signed(certificate, other)
	})
}

// issuer returns the next intermediate. Of several that would do, it takes the same
// whatever their order: a valid one, and then the one that lasts longest.
func (c *Contents) issuer(chain []*x509.Certificate, now time.Time) *x509.Certificate {
	candidates := slices.DeleteFunc(slices.Clone(c.Certificates), func(candidate *x509.Certificate) bool {
		return !signed(candidate, chain[len(chain)-1]) || IsSelfSigned(candidate) || slices.Contains(chain, candidate)
	})
	if len(candidates) == 0 {
		return nil
	}
	return slices.MinFunc(candidates, func(a, b *x509.Certificate) int {
		return cmp.Or(
			cmp.Compare(material.ValidityAt(a, now, 0), material.ValidityAt(b, now, 0)),
			b.NotAfter.Compare(a.NotAfter), bytes.Compare(a.Raw, b.Raw))
	})
}

func signed(issuer, certificate *x509.Certificate) bool {
	return bytes.Equal(issuer.RawSubject, certificate.RawIssuer) &&
		issuer.CheckSignature(certificate.SignatureAlgorithm, certificate.RawTBSCertificate,
			certificate.Signature) == nil
}

// IsSelfSigned reports whether the certificate is a root, or a leaf without a CA.
func IsSelfSigned(certificate *x509.Certificate) bool { return signed(certificate, certificate) }

// WithoutRoots returns a chain as Assemble would have it, but for its order.
func WithoutRoots(chain []*x509.Certificate) []*x509.Certificate {
	return append(chain[:1:1], slices.DeleteFunc(slices.Clone(chain[1:]), IsSelfSigned)...)
}
