package bundle

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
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
	// UnknownRoot lets a chain pass that ends at a root we do not have, unless something
	// shows that an intermediate is missing. It is for what is, or was, in service.
	UnknownRoot bool
	// Elsewhere are intermediates that other Secrets hold, which can show just that.
	Elsewhere []*x509.Certificate
}

// Path is a client's way from a leaf to a root.
type Path struct {
	// Needed are the leaf and the intermediates on it.
	Needed []*x509.Certificate
	// Root is nil if it is not known.
	Root *x509.Certificate
}

// Review judges a stored chain, whose leaf comes first, as Assemble judges input.
func (t Trust) Review(stored []*x509.Certificate, now time.Time) (Path, error) {
	if len(stored) > maxCertificates {
		return Path{}, fmt.Errorf("the chain is longer than the limit of %d certificates", maxCertificates)
	}
	if err := CheckValidity(stored[0], now); err != nil {
		return Path{}, err
	}
	_, path, err := t.complete((&Contents{Certificates: stored}).order(stored[0], now), stored, now)
	return path, err
}

// complete returns the chain without the expired tail that clients do not need, such as
// an old cross-signature.
func (t Trust) complete(chain, input []*x509.Certificate, now time.Time) ([]*x509.Certificate, Path, error) {
	if IsSelfSigned(chain[0]) && len(t.Only) == 0 {
		return chain[:1], Path{Needed: chain[:1], Root: chain[0]}, nil
	}
	var lapsed error
	for i, link := range chain {
		if err := CheckValidity(link, now); err != nil {
			chain, lapsed = chain[:i], err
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
	paths = slices.DeleteFunc(paths,
		func(path []*x509.Certificate) bool { return !Includes(chain, path[:len(path)-1]) })
	if len(paths) > 0 {
		path := slices.MinFunc(paths, func(a, b []*x509.Certificate) int { return len(a) - len(b) })
		return chain, Path{Needed: path[:max(1, len(path)-1)], Root: path[len(path)-1]}, nil
	}
	if lapsed != nil {
		return nil, Path{}, problem.Refusef("in the chain, %w", lapsed)
	}
	if err := rejection(chain, err); err != nil {
		return nil, Path{}, err
	}
	if t.UnknownRoot && len(t.Only) == 0 && !t.showsGap(chain, input) {
		return chain, Path{Needed: chain}, nil
	}
	return nil, Path{}, t.explainGap(chain)
}

// Only certificates of public CAs are logged, and those CAs never sign a leaf with a root.
var transparencyLog = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 4, 2}

// showsGap reports whether a chain that reaches no known root lacks an intermediate.
func (t Trust) showsGap(chain, input []*x509.Certificate) bool {
	top, bare := chain[len(chain)-1], len(chain) == 1
	isIntermediate := func(ca *x509.Certificate) bool { return signed(ca, top) && !IsSelfSigned(ca) }
	// A CA that was stored with the chain, but is not on it, is the wrong one or lies past a gap.
	isStranded := func(ca *x509.Certificate) bool { return ca.IsCA && !slices.ContainsFunc(chain, ca.Equal) }
	isLogged := func(extension pkix.Extension) bool { return extension.Id.Equal(transparencyLog) }
	return slices.ContainsFunc(input, isStranded) || slices.ContainsFunc(t.Also, isIntermediate) ||
		bare && (slices.ContainsFunc(t.Also, isStranded) || slices.ContainsFunc(t.Elsewhere, isIntermediate) ||
			slices.ContainsFunc(top.Extensions, isLogged))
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

// rejection returns what is wrong with a chain, other than where it ends.
func rejection(chain []*x509.Certificate, cause error) error {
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
	return nil
}

func (t Trust) explainGap(chain []*x509.Certificate) error {
	top := chain[len(chain)-1]
	if slices.ContainsFunc(t.Only, func(ca *x509.Certificate) bool { return signed(ca, top) && !IsSelfSigned(ca) }) {
		return problem.Refusef("the intermediate %q is missing from the chain: it is in --ca-file, which is not stored",
			Name(top.Issuer)).
			Hintf("pass that file as a further --cert too")
	}
	refusal := problem.Refusef("an intermediate is missing, or the root is unknown: the chain ends at %s, issued by %q",
		Label(top), Name(top.Issuer)).
		Hintf("pass the full chain (fullchain.pem), or add the CA's bundle as a further --cert")
	if len(t.Only) > 0 {
		return refusal.Hintf("if %q is a root, it is not among those that you named", Name(top.Issuer))
	}
	return refusal.Hintf("if %q is a private root, name its file with --ca-file", Name(top.Issuer))
}

// Includes reports whether every one of the links is in chain.
func Includes(chain, links []*x509.Certificate) bool {
	return !slices.ContainsFunc(links,
		func(link *x509.Certificate) bool { return !slices.ContainsFunc(chain, link.Equal) })
}

// CheckValidity refuses a certificate that is expired or not yet valid.
func CheckValidity(certificate *x509.Certificate, now time.Time) error {
	switch material.ValidityAt(certificate, now, 0) {
	case material.Expired:
		return problem.Refusef("the certificate %s expired at %s", Label(certificate),
			certificate.NotAfter.Format(time.RFC3339))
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
