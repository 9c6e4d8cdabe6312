package bundle

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

const smallestRSA = 2048

// Unusable returns why clients would reject a server with this leaf, whoever signed it.
func Unusable(leaf *x509.Certificate) []string {
	var faults []string
	if len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 {
		faults = append(faults, "it has no DNS name or IP address as a subject alternative name (SAN)")
	}
	if !slices.Contains(Usages(leaf), "serverAuth") {
		faults = append(faults, "its extended key usage lacks serverAuth")
	}
	if key, ok := leaf.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < smallestRSA {
		faults = append(faults, fmt.Sprintf("its RSA key has %d bits, fewer than %d", key.N.BitLen(), smallestRSA))
	}
	return faults
}

// Usages returns the sides of a TLS connection that the leaf may take.
func Usages(leaf *x509.Certificate) []string {
	unlimited := len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	usages := []string{}
	if unlimited || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		usages = append(usages, "serverAuth")
	}
	if unlimited || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		usages = append(usages, "clientAuth")
	}
	return usages
}

// IssuedBy reports whether one of the authorities signed the certificate.
func IssuedBy(authorities []*x509.Certificate, certificate *x509.Certificate) bool {
	return slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return signed(ca, certificate) })
}

// Bearing cuts a long list of authorities down to what Review needs for chain: those named
// as its issuers, and a few to show that there are others.
func Bearing(authorities, chain []*x509.Certificate) []*x509.Certificate {
	const few = 4
	var kept []*x509.Certificate
	for i, ca := range authorities {
		isIssuer := slices.ContainsFunc(chain,
			func(link *x509.Certificate) bool { return bytes.Equal(link.RawIssuer, ca.RawSubject) })
		if (i < few || isIssuer) && !slices.ContainsFunc(kept, ca.Equal) {
			kept = append(kept, ca)
		}
	}
	return kept
}

// AppendPEM returns a copy of a PEM bundle with the certificate at its end.
func AppendPEM(data []byte, certificate *x509.Certificate) []byte {
	data = slices.Clone(data)
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	return append(data, material.EncodeCertificates(certificate)...)
}
