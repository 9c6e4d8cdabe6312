package bundle

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Trust says where a chain may end. It shows that no intermediate is missing, not that
// anybody should trust the certificate.
type Trust struct {
	// Only, if set, are the CAs that the user named. Otherwise any root will do that is
	// the system's, in the input or in Also.
	Only []*x509.Certificate
	Also []*x509.Certificate
}

// complete returns the chain without the expired tail that clients do not need, such as
// an old cross-signature.
func (t Trust) complete(chain, input []*x509.Certificate, now time.Time) ([]*x509.Certificate, error) {
	if IsSelfSigned(chain[0]) && len(t.Only) == 0 {
		return chain[:1], nil
	}
	var lapsed error
	for i, link := range chain {
		if lapsed = CheckValidity(link, now); lapsed != nil {
			chain = chain[:i]
			break
		}
	}
	options := x509.VerifyOptions{
		Roots: t.roots(chain, input), Intermediates: x509.NewCertPool(),
		CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	paths, err := chain[0].Verify(options)
	// macOS and Windows fetch missing intermediates, as most clients do not.
	if slices.ContainsFunc(paths, func(path []*x509.Certificate) bool { return Includes(chain, path[:len(path)-1]) }) {
		return chain, nil
	}
	if lapsed != nil {
		return nil, problem.Refusef("in the chain, %w", lapsed)
	}
	return nil, t.explain(chain, err)
}

func (t Trust) roots(chain, input []*x509.Certificate) *x509.CertPool {
	pool, candidates := x509.NewCertPool(), t.Only
	if len(t.Only) == 0 {
		candidates = slices.Concat(input, t.Also)
		if system, err := x509.SystemCertPool(); err == nil {
			pool = system
		}
	}
	for _, candidate := range candidates {
		// A named intermediate will do, for users who lack the root, if it is served too.
		if IsSelfSigned(candidate) || len(t.Only) > 0 && slices.ContainsFunc(chain[1:], candidate.Equal) {
			pool.AddCert(candidate)
		}
	}
	return pool
}

func (t Trust) explain(chain []*x509.Certificate, cause error) error {
	for i, link := range chain {
		if i > 0 && !link.IsCA {
			return problem.Refusef("clients would reject the chain: %s is not a CA", Label(link))
		}
		if link.SignatureAlgorithm == x509.SHA1WithRSA || link.SignatureAlgorithm == x509.ECDSAWithSHA1 {
			return problem.Refusef("the certificate %s is signed with SHA-1, which clients reject", Label(link))
		}
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](cause); ok {
		return problem.Refusef("clients would reject the chain at %s: %w", Label(invalid.Cert), cause)
	}
	top := chain[len(chain)-1]
	if slices.ContainsFunc(t.Only, func(ca *x509.Certificate) bool { return signed(ca, top) && !IsSelfSigned(ca) }) {
		return problem.Refusef("the intermediate %q is missing from the chain: it is in --ca-file, which is not stored", Name(top.Issuer)).
			Hintf("pass that file as a further --cert too")
	}
	return problem.Refusef("an intermediate is missing, or the root is unknown: the chain ends at %s, issued by %q", Label(top), Name(top.Issuer)).
		Hintf("pass the full chain (fullchain.pem), or add the CA's bundle as a further --cert").
		Hintf("if %q is a private root, name its file with --ca-file", Name(top.Issuer))
}

// Includes reports whether every one of the links is in chain.
func Includes(chain, links []*x509.Certificate) bool {
	return !slices.ContainsFunc(links, func(link *x509.Certificate) bool { return !slices.ContainsFunc(chain, link.Equal) })
}

// CheckValidity refuses a certificate that is expired or not yet valid.
func CheckValidity(certificate *x509.Certificate, now time.Time) error {
	switch material.ValidityAt(certificate, now, 0) {
	case material.Expired:
		return problem.Refusef("the certificate %s expired at %s", Label(certificate), certificate.NotAfter.Format(time.RFC3339))
	case material.NotYetValid:
		return problem.Refusef("the certificate %s is not yet valid: it starts at %s, and the cluster's time is %s",
			Label(certificate), certificate.NotBefore.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return nil
}

// Label names a certificate in a message.
func Label(certificate *x509.Certificate) string {
	name := Name(certificate.Subject)
	if name == "" && len(certificate.DNSNames) > 0 {
		name = certificate.DNSNames[0]
	}
	return fmt.Sprintf("%q (serial %s)", name, Serial(certificate))
}

// Serial returns the serial number in hex, with whole bytes as OpenSSL shows it.
func Serial(certificate *x509.Certificate) string {
	return fmt.Sprintf("%02x", certificate.SerialNumber.Bytes())
}

// Name returns the common name, or else the whole distinguished name.
func Name(name pkix.Name) string {
	if name.CommonName != "" {
		return name.CommonName
	}
	return name.String()
}
