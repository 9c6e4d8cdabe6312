package keycheck

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Certificates is a file's certificates in order, or nil if they could not be read.
type Certificates []*x509.Certificate

// Describe names a certificate. Generated CAs share their subject and serial, so it
// takes the fingerprint to tell them apart.
func Describe(certificate *x509.Certificate) string {
	return fmt.Sprintf("%s, SHA-256 %.12s", certificate.Subject, material.Fingerprint(certificate))
}

// HasKeyOf reports whether one of the certificates has the same key as other.
func (c Certificates) HasKeyOf(other *x509.Certificate) bool {
	return slices.ContainsFunc(c, func(own *x509.Certificate) bool {
		return material.SameKey(own.PublicKey, other.PublicKey)
	})
}

// Certificates checks only that the item parses.
func (c Checker) Certificates(item *Item) Certificates {
	certificates := read(c, item, material.ParseCertificates)
	if certificates != nil {
		c.tidy(item)
	}
	for _, certificate := range certificates {
		c.AddCertificate(finding.Certificate{
			Place:     item.Place,
			Name:      item.Name,
			Subject:   certificate.Subject.String(),
			Issuer:    certificate.Issuer.String(),
			IsCA:      certificate.IsCA,
			NotBefore: certificate.NotBefore,
			NotAfter:  certificate.NotAfter,
			SHA256:    material.Fingerprint(certificate),
		})
	}
	return certificates
}

// CA checks a CA that signs with its first certificate. key may be nil.
func (c Checker) CA(item, key *Item, consumers ...Consumer) Certificates {
	certificates := c.Pair(item, key, consumers...)
	if certificates == nil {
		return nil
	}
	c.dates(item, certificates, certificates[0])
	if !certificates[0].IsCA || !maySign(certificates[0]) {
		c.notCA(item, certificates[0])
		return nil
	}
	return certificates
}

// Trust checks a bundle that is only verified against, where one sound CA is enough.
func (c Checker) Trust(item *Item) Certificates {
	certificates := c.Certificates(item)
	if certificates == nil {
		return nil
	}
	signers := pick.Where(certificates, maySign)
	if len(signers) == 0 {
		c.notCA(item, certificates[0])
		return nil
	}
	current := slices.IndexFunc(signers, func(ca *x509.Certificate) bool {
		return material.ValidityAt(ca, c.Now, 0) == material.Valid
	})
	c.dates(item, signers, signers[max(current, 0)])
	return certificates
}

// maySign follows crypto/x509, which lets a version 1 certificate, without extensions, be a root.
func maySign(c *x509.Certificate) bool {
	return (c.IsCA || c.Version < 3) && (c.KeyUsage == 0 || c.KeyUsage&x509.KeyUsageCertSign != 0)
}

func (c Checker) notCA(item *Item, certificate *x509.Certificate) {
	c.Faultf(finding.NotCA, item, "(%s) is not a CA that may sign certificates", Describe(certificate)).
		Fixf("use the CA's own certificate, first in the file: it has basicConstraints CA:TRUE and the keyCertSign " +
			"usage")
}

// SingleCA warns of a cluster CA file that kube-controller-manager cannot sign with.
func (c Checker) SingleCA(item *Item, certificates Certificates) {
	if len(certificates) > 1 {
		c.Warnf(finding.CABundle, item.Place,
			"%s holds %d certificates; kube-controller-manager's signer takes exactly one, so kubelets would get no "+
				"certificates", item.Name, len(certificates)).
			Fixf("keep only the signing CA, or point --cluster-signing-cert-file at a file that has only that")
	}
}

// Distinct warns of a CA that is also the cluster's, which signs for every kubelet and user.
func (c Checker) Distinct(place finding.Place, ca, clusterCA Issuer) {
	if ca.Certificates != nil && clusterCA.Certificates.HasKeyOf(ca.Certificates[0]) {
		c.Warnf(finding.CAShared, place,
			"%s is the same CA as %s, so certificates issued to nodes and users are trusted in its place too",
			ca.Name, clusterCA.Name).
			Fixf("give it a CA of its own; on a running cluster, trust both while you issue its certificates again")
	}
}

// Issuer is the CA that a leaf must chain to. Without Certificates, that is not checked.
type Issuer struct {
	Name         string
	Certificates Certificates
}

var usageNames = map[x509.ExtKeyUsage]string{x509.ExtKeyUsageServerAuth: "serverAuth",
	x509.ExtKeyUsageClientAuth: "clientAuth"}

// Leaf checks a server's or client's certificates, as Pair returned them.
func (c Checker) Leaf(item *Item, chain Certificates, issuer Issuer, usages ...x509.ExtKeyUsage) {
	if chain == nil {
		return
	}
	leaf := chain[0]
	c.dates(item, chain, leaf)
	for _, usage := range usages {
		if !Allows(leaf, usage) {
			c.Faultf(finding.WrongUsage, item, "(%s) lacks the %s usage", Describe(leaf),
				usageNames[usage]).
				Fixf("issue it again with extendedKeyUsage %s", usageNames[usage])
		}
	}
	if issuer.Certificates == nil {
		return
	}
	switch err := chain.Verify(issuer.Certificates); {
	case err == nil:
	case isSignedWithSHA1(leaf, slices.Concat(chain[1:], issuer.Certificates)):
		c.Faultf(finding.KeyWeak, item, "(%s) is signed with SHA-1, which Kubernetes refuses", Describe(leaf)).
			Fixf("issue it again from the same CA, with SHA-256")
	default:
		c.Faultf(finding.WrongIssuer, item, "(issuer %s) does not chain to %s (%s): %s",
			leaf.Issuer, issuer.Name, Describe(issuer.Certificates[0]), whyNoChain(err)).
			Fixf("issue it from that CA, or supply the CA that did; any intermediates go after the leaf")
	}
}

// isSignedWithSHA1 is true only if one of the CAs did sign it, which clears that CA of being the wrong one.
func isSignedWithSHA1(leaf *x509.Certificate, authorities Certificates) bool {
	return (leaf.SignatureAlgorithm == x509.SHA1WithRSA || leaf.SignatureAlgorithm == x509.ECDSAWithSHA1) &&
		slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool {
			return ca.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil
		})
}

func whyNoChain(err error) string {
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return "that CA did not sign it"
	}
	return err.Error()
}

// Allows reports whether a certificate may serve a usage. One that names none may serve all.
func Allows(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny) || slices.Contains(leaf.ExtKeyUsage, usage)
}

// Verify checks that the first certificate chains through the rest to one of roots.
// Dates and usages are left out: they have findings of their own.
func (c Certificates) Verify(roots Certificates) error {
	_, err := timeless(c[0]).Verify(x509.VerifyOptions{
		Roots: timelessPool(
			roots,
		),
		Intermediates: timelessPool(c[1:]),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err
}

func timeless(certificate *x509.Certificate) *x509.Certificate {
	widened := *certificate
	widened.NotBefore, widened.NotAfter = time.Time{}, time.Now().Add(time.Hour)
	return &widened
}

func timelessPool(certificates Certificates) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(timeless(certificate))
	}
	return pool
}

// dates is lenient with all but the essential certificate: bundles carry leftovers.
func (c Checker) dates(item *Item, certificates Certificates, essential *x509.Certificate) {
	for _, certificate := range certificates {
		if certificate == essential {
			c.Dates(item, certificate)
		} else {
			c.Lenient().Dates(item, certificate)
		}
	}
}

// Dates checks that a certificate is valid now and for the margin.
func (c Checker) Dates(item *Item, certificate *x509.Certificate) {
	from, until := certificate.NotBefore.UTC().Format(time.RFC3339), certificate.NotAfter.UTC().Format(time.RFC3339)
	switch material.ValidityAt(certificate, c.Now, c.Margin) {
	case material.Expired:
		c.Faultf(finding.Expired, item, "(%s) expired at %s", Describe(certificate), until).
			Fixf("renew it, and put the new certificate there")
	case material.NotYetValid:
		c.Faultf(finding.NotYetValid, item, "(%s) is not valid until %s", Describe(certificate),
			from).
			Fixf("correct the clock of the machine that issued it, and issue it again; or wait")
	case material.Expiring:
		c.Warnf(finding.ExpiresSoon, item.Place, "%s (%s) expires at %s", item.Name, Describe(certificate), until).
			Fixf("renew it before then")
	}
}
