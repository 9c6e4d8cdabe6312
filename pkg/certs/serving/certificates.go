package serving

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/consumer"
)

// chain is any list of certificates. One that is presented starts with its leaf.
type chain = []*x509.Certificate

func leafOf(c chain) *x509.Certificate {
	if len(c) == 0 {
		return nil
	}
	return c[0]
}

func allNames(leaf *x509.Certificate) []string {
	if leaf == nil {
		return nil
	}
	return append(dnsNames(leaf), texts(leaf.IPAddresses)...)
}

// dnsNames falls back on a common name that looks like a host, as load balancers do.
func dnsNames(leaf *x509.Certificate) []string {
	if leaf == nil {
		return nil
	}
	names, common := leaf.DNSNames, leaf.Subject.CommonName
	if len(names) == 0 && strings.Contains(common, ".") && !strings.Contains(common, " ") {
		names = []string{common}
	}
	return collect(names, strings.ToLower)
}

// precedes guesses that b is a renewal of a, for a run that did not see the Secret change.
// An RSA certificate and its ECDSA twin are served side by side: neither renews the other.
func precedes(a, b *x509.Certificate) bool {
	return !a.Equal(b) && sharesHost(a, b) && a.PublicKeyAlgorithm == b.PublicKeyAlgorithm &&
		cmp.Or(a.NotBefore.Compare(b.NotBefore), a.NotAfter.Compare(b.NotAfter)) <= 0
}

func sharesName(a, b *x509.Certificate) bool { return sets.New(allNames(a)...).HasAny(allNames(b)...) }

// sharesHost is sharesName as a client sees it, where a wildcard stands for a name.
func sharesHost(a, b *x509.Certificate) bool {
	coversOneOf := func(a, b *x509.Certificate) bool {
		return slices.ContainsFunc(allNames(b), func(name string) bool { return consumer.Covers(allNames(a), name) })
	}
	return coversOneOf(a, b) || coversOneOf(b, a)
}

// renews reports whether it is safe to advise writing one certificate over another: it was
// not issued earlier, has the same type of key, and lacks no name.
func renews(renewed, old *x509.Certificate) bool {
	return renewed != nil && old != nil && precedes(old, renewed) && len(without(allNames(old), allNames(renewed))) == 0
}

// lastValid returns the time at which to ask who signed a certificate that may have expired.
func lastValid(certificate *x509.Certificate, now time.Time) time.Time {
	if certificate.NotAfter.Before(now) {
		return certificate.NotAfter
	}
	return now
}

// hasSameIssuer goes by signatures wherever the issuer's certificate is at hand, since
// anyone can write an issuer's name into a certificate.
func hasSameIssuer(other chain, leaf *x509.Certificate, trust bundle.Trust, now time.Time) bool {
	old, organization := other[0], leaf.Issuer.Organization
	isIssuer := func(ca *x509.Certificate) bool { return !ca.Equal(leaf) && bundle.IssuedBy(chain{ca}, leaf) }
	issuers := filter(trust.Also, isIssuer)
	if bundle.IssuedBy(issuers, old) || len(issuers) == 0 && bytes.Equal(old.RawIssuer, leaf.RawIssuer) {
		return true
	}
	// A public CA takes turns among its intermediates. The copy's own roots prove nothing.
	if len(organization) == 0 || !slices.Equal(old.Issuer.Organization, organization) || bundle.IsSelfSigned(old) {
		return false
	}
	_, err := trust.Review(bundle.WithoutRoots(other), lastValid(old, now))
	return err == nil
}
