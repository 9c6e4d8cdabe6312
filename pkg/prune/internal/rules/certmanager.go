package rules

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/inventory"
)

const certificateNameKey = "cert-manager.io/certificate-name"

func judgeCertManager(s *inventory.Secret, f *Facts) Finding {
	name := s.Annotations[certificateNameKey]
	if name == "" {
		if s.Labels[managedByKey] == "cert-manager" && f.Listed[certificates] {
			return Unproven.because("cert-manager keeps it for an issuer, but none names it")
		}
		return Finding{}
	}
	certificate := inventory.Object{Kind: "Certificate", Namespace: s.Namespace, Name: name}
	if _, exists := f.find(certificates, s.Namespace, name); exists {
		return Unproven.because("%s now writes to another Secret", certificate)
	}
	finding := f.deleteIfGone(certificates, certificate)
	if finding.Conclusion != Delete {
		return finding
	}
	if namespace := originOfCopy(s, name, f); namespace != "" {
		return Needed.because("may be a copy of Certificate %s/%s, which is still renewed", namespace, name)
	}
	values, read := f.Values[s]
	if !read {
		return Finding{NeedsValues, finding.Reason}
	}
	// A leaf can be issued again. A CA's key cannot, and what it signed may be anywhere.
	if !isLeaf(values[corev1.TLSCertKey]) {
		return Unproven.because("%s, but tls.crt is not a leaf certificate, and may still be trusted", finding.Reason)
	}
	return finding
}

func isLeaf(chain []byte) bool {
	block, _ := pem.Decode(chain)
	if block == nil {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && !certificate.IsCA
}

// originOfCopy doubts the annotation, which travels with the Secret when a tool copies it.
func originOfCopy(s *inventory.Secret, certificate string, f *Facts) (namespace string) {
	issuedHere := slices.ContainsFunc(s.Writes, func(w inventory.Write) bool {
		return strings.HasPrefix(w.Manager, "cert-manager")
	})
	for _, namespace := range f.namespacesWith[objectName{certificates, certificate}] {
		// Two namespaces may each have had a Certificate of this name, but hardly for the same hosts.
		sameSubject := slices.ContainsFunc(f.Secrets.WithPrefix(namespace, ""), func(other *inventory.Secret) bool {
			return subject(other) == subject(s)
		})
		if !issuedHere || sameSubject {
			return namespace
		}
	}
	return ""
}

func subject(s *inventory.Secret) [3]string {
	a := s.Annotations
	return [3]string{a[certificateNameKey], a["cert-manager.io/common-name"], a["cert-manager.io/alt-names"]}
}
