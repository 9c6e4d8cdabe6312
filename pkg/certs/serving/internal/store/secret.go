// Package store reads and writes the certificate in a Secret, and knows who else writes it.
package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

// Resource names Secrets in a permission.
var Resource = corev1.Resource("secrets")

// Istio also takes a certificate and its key under these names.
const istioCertKey, istioKeyKey = "cert", "key"

// Secret is a Secret with its certificates parsed. One from List has no Data.
type Secret struct {
	*corev1.Secret
	// CertKey and KeyKey are the keys of Data that hold the certificate and its key.
	CertKey, KeyKey string
	// Chain is in its stored order, or nil if it cannot be read even with indulgence.
	Chain []*x509.Certificate
	// Digest is the SHA-256 of the chain's raw bytes.
	Digest [sha256.Size]byte
	// Authorities are the certificates in ca.crt.
	Authorities []*x509.Certificate
	// Others are the leaves in the remaining keys of Data. An encrypted keystore is there with none.
	Others map[string][]*x509.Certificate
	// Flaw is what would keep a server from loading the Secret.
	Flaw error
	// HasKey is set if it holds the leaf's private key, and PublicOnly if it is not meant to.
	HasKey, PublicOnly bool
	// LeaksKey is set if the certificate, which tools treat as public, comes with a private key.
	LeaksKey bool
	// HasIstioKeys is set if it has cert and key beside tls.crt, which Istio then ignores.
	HasIstioKeys bool
	// WrittenAt is the latest time at which the certificate can have been written, by the API
	// server's clock. It is zero if the Secret does not tell.
	WrittenAt time.Time
}

// New returns a TLS Secret that Write will create.
func New(name types.NamespacedName) Secret {
	named := metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}
	return Parse(&corev1.Secret{ObjectMeta: named, Type: corev1.SecretTypeTLS})
}

// Ref returns the namespace and the name.
func (s Secret) Ref() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// Exists is false for what New returned.
func (s Secret) Exists() bool { return s.ResourceVersion != "" }

// Leaf returns the first certificate, or nil.
func (s Secret) Leaf() *x509.Certificate {
	if len(s.Chain) == 0 {
		return nil
	}
	return s.Chain[0]
}

// Key parses the private key.
func (s Secret) Key() (crypto.Signer, error) { return material.ParsePrivateKey(s.Data[s.KeyKey]) }

// writtenAt goes by the managers of the key. Each one's time is that of its last change to any
// field, so another manager's, as for a label, says nothing of the certificate.
func writtenAt(managers []metav1.ManagedFieldsEntry, key string) (at time.Time) {
	for _, m := range managers {
		owns := m.Time != nil && m.FieldsV1 != nil && strings.Contains(m.FieldsV1.GetRawString(), `"f:`+key+`"`)
		if owns && (at.IsZero() || m.Time.Time.Before(at)) {
			at = m.Time.UTC()
		}
	}
	return at
}

// Holds reports whether the Secret has this chain and its key, however they are encoded.
// Other bytes for the same certificates would make load balancers swap them for nothing.
func (s Secret) Holds(chain []*x509.Certificate) bool {
	return s.Leaf() != nil && SameChain(bundle.WithoutRoots(s.Chain), chain) && s.Flaw == nil && !s.LeaksKey
}

// SameChain reports whether both have the same certificates in the same order.
func SameChain(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
}

// With returns a copy that holds the bundle, without the marks that say cert-manager issued it.
func (s Secret) With(b bundle.Bundle) (Secret, error) {
	key, err := material.EncodePrivateKey(b.Key)
	secret := s.DeepCopy()
	secret.Data = map[string][]byte{}
	maps.Copy(secret.Data, s.Data)
	secret.Data[s.CertKey], secret.Data[s.KeyKey] = material.EncodeCertificates(b.Chain...), key
	maps.DeleteFunc(secret.Labels, isIssuersMark)
	maps.DeleteFunc(secret.Annotations, isIssuersMark)
	return Parse(secret), err
}

// Restoring returns a copy that holds the very bytes of old's certificate and key, and its marks.
func (s Secret) Restoring(old Secret) Secret {
	secret := s.DeepCopy()
	secret.Data[s.CertKey], secret.Data[s.KeyKey] = old.Data[s.CertKey], old.Data[s.KeyKey]
	secret.Labels = labels.Merge(old.Labels, s.Labels)
	secret.Annotations = labels.Merge(old.Annotations, s.Annotations)
	return Parse(secret)
}

// Trusting returns a copy whose ca.crt also holds root.
func (s Secret) Trusting(root *x509.Certificate) Secret {
	secret := s.DeepCopy()
	secret.Data[CAKey] = bundle.AppendPEM(s.Data[CAKey], root)
	return Parse(secret)
}

// WritePermission returns what Write needs.
func (s Secret) WritePermission() kube.Permission {
	if !s.Exists() {
		return kube.Permission{Verb: "create", Resource: Resource, Namespace: s.Namespace}
	}
	return kube.Permission{Verb: "update", Resource: Resource, Namespace: s.Namespace, Name: s.Name}
}

// Write stores the Secret, unless it has changed since it was read, and returns it as stored.
func (s Secret) Write(ctx context.Context, clients *kube.Clients) (_ Secret, err error) {
	secrets, stored := clients.Core.Secrets(s.Namespace), s.Secret
	if s.Exists() {
		stored, err = secrets.Update(ctx, stored, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	} else {
		stored, err = secrets.Create(ctx, stored, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return s, problem.Refusef("Secret %s was changed by someone else meanwhile, and was left as it is", s.Ref()).
			Hintf("run the same command again")
	case err != nil:
		return s, fmt.Errorf("writing Secret %s: %w", s.Ref(), err)
	}
	return Parse(stored), nil
}

// Get returns a Secret that does not exist, or has a name that none can have, as New has it.
func Get(ctx context.Context, clients *kube.Clients, name types.NamespacedName) (Secret, error) {
	isInvalid := func(name string) bool { return name == "" || len(rest.IsValidPathSegmentName(name)) > 0 }
	secret, err := clients.Core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || isInvalid(name.Namespace) || isInvalid(name.Name) {
		return New(name), nil
	} else if err != nil {
		return Secret{}, fmt.Errorf("reading Secret %s: %w", name, err)
	}
	return Parse(secret), nil
}

// List returns the Secrets that hold a certificate, in order of name, with nothing of their
// data but that. An empty namespace means all.
func List(ctx context.Context, clients *kube.Clients, namespace, selector string) (secrets []Secret, _ error) {
	for _, kind := range []corev1.SecretType{corev1.SecretTypeTLS, corev1.SecretTypeOpaque} {
		ofType := fields.OneTermEqualSelector("type", string(kind))
		scope := kube.Scope{Namespace: namespace, Labels: selector, Fields: ofType}
		err := kube.Each(ctx, clients, Resource.WithVersion("v1"), scope, func(secret *corev1.Secret) error {
			if _, ok := secret.Data[corev1.TLSCertKey]; ok || hasIstioKeys(secret) {
				secrets = append(secrets, Parse(secret).withoutData())
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(secrets, Compare)
	return secrets, nil
}

// withoutData keeps the marks of an Owner. kubectl's annotation has the data once more.
func (s Secret) withoutData() Secret {
	s.Data, s.ManagedFields = nil, nil
	delete(s.Annotations, corev1.LastAppliedConfigAnnotation)
	s.Authorities = bundle.Bearing(s.Authorities, s.Chain)
	return s
}

// Compare orders by namespace and name.
func Compare(a, b Secret) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// CAKey is the key of Data that holds the certificates of authorities.
const CAKey = "ca.crt"

var certificateMarker = []byte("-----BEGIN CERTIFICATE")

// Parse never fails: Flaw tells what is wrong.
func Parse(secret *corev1.Secret) Secret {
	s := Secret{Secret: secret, CertKey: corev1.TLSCertKey, KeyKey: corev1.TLSPrivateKeyKey}
	s.HasIstioKeys = hasIstioKeys(secret)
	if _, standard := secret.Data[corev1.TLSCertKey]; s.HasIstioKeys && !standard {
		s.CertKey, s.KeyKey, s.HasIstioKeys = istioCertKey, istioKeyKey, false
	}
	_, hasKey := s.Data[s.KeyKey]
	s.PublicOnly, s.Digest = !hasKey, sha256.Sum256(s.Data[s.CertKey])
	blocks, _ := material.Blocks(s.Data[s.CertKey])
	s.LeaksKey = slices.ContainsFunc(blocks, material.IsPrivateKey)
	s.Authorities, _ = material.ParseCertificates(s.Data[CAKey]) // Most have none.
	s.Flaw, s.WrittenAt = s.load(), writtenAt(secret.ManagedFields, s.CertKey)
	s.Others = otherLeaves(s.Data, s.CertKey, s.KeyKey, CAKey)
	return s
}

func hasIstioKeys(secret *corev1.Secret) bool {
	return bytes.Contains(secret.Data[istioCertKey], certificateMarker) && len(secret.Data[istioKeyKey]) > 0
}

// load reads the chain and the key with indulgence, to know what they are meant to be, and
// then as a server does.
func (s *Secret) load() (err error) {
	s.Chain, err = material.ParseCertificates(s.Data[s.CertKey])
	if err != nil {
		return fmt.Errorf("%s %w", s.CertKey, err)
	}
	key, err := s.Key()
	if err != nil {
		return fmt.Errorf("%s %w", s.KeyKey, err)
	}
	match := slices.IndexFunc(s.Chain, func(c *x509.Certificate) bool { return material.Matches(key, c) })
	s.HasKey = match == 0
	switch {
	case match < 0:
		return fmt.Errorf("%s does not match the certificate", s.KeyKey)
	case match > 0:
		return fmt.Errorf("%s does not start with the certificate that %s belongs to", s.CertKey, s.KeyKey)
	}
	for _, name := range []string{s.CertKey, s.KeyKey} {
		if fault := encodingFault(s.Data[name]); fault != "" {
			return fmt.Errorf("%s %s, so servers cannot load all of it", name, fault)
		}
	}
	// The library's message can quote the input.
	if _, err := tls.X509KeyPair(s.Data[s.CertKey], s.Data[s.KeyKey]); err != nil {
		return fmt.Errorf("servers cannot load %s and %s as a pair", s.CertKey, s.KeyKey)
	}
	return nil
}

// encodingFault says why a strict reader finds fewer PEM blocks than were meant, if it does.
func encodingFault(data []byte) string {
	meant, _ := material.Blocks(data)
	found := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		found++
	}
	switch {
	case found == len(meant):
		return ""
	case bytes.IndexByte(data, 0) >= 0:
		return "is UTF-16 text"
	case bytes.Contains(data, []byte("\ufeff")):
		return "has a byte-order mark"
	case bytes.Contains(data, []byte("----------BEGIN")):
		return "has PEM blocks with no line break between them"
	}
	return "has PEM lines that are indented or do not start a line"
}

// IsBlank reports whether the certificate's key of Data has no bytes.
func (s Secret) IsBlank() bool { return s.Digest == sha256.Sum256(nil) }

// maxOtherLeaves bounds what an audit keeps of one key of Data.
const maxOtherLeaves = 4

// Keys returns the keys of Data that hold the certificate, its private key, or another leaf.
func (s Secret) Keys() []string {
	return append([]string{s.CertKey, s.KeyKey}, slices.Sorted(maps.Keys(s.Others))...)
}

func otherLeaves(data map[string][]byte, known ...string) map[string][]*x509.Certificate {
	others := map[string][]*x509.Certificate{}
	for key, value := range data {
		if slices.Contains(known, key) {
			continue
		}
		certificates := certificatesIn(value)
		extension := path.Ext(key)
		if len(certificates) == 0 && (extension != ".p12" && extension != ".pfx" || strings.Contains(key, "trust")) {
			continue
		}
		others[key] = nil
		for i, certificate := range certificates {
			// A self-signed leaf often calls itself a CA.
			if (i == 0 || !certificate.IsCA) && len(others[key]) < maxOtherLeaves {
				others[key] = append(others[key], certificate)
			}
		}
	}
	return others
}

// certificatesIn reads PEM, or else looks for DER anywhere, which is how a Java keystore has it.
func certificatesIn(data []byte) (certificates []*x509.Certificate) {
	if bytes.Contains(data, certificateMarker) {
		certificates, _ = material.ParseCertificates(data) // What is damaged is served by nothing.
		return certificates
	}
	// A certificate starts with two SEQUENCEs, and the outer one has a length of two bytes.
	const sequence, header = 0x30, 4
	for {
		i := bytes.Index(data, []byte{sequence, 0x82})
		if i < 0 || len(data) <= i+header {
			return certificates
		}
		data = data[i:]
		size := header + int(binary.BigEndian.Uint16(data[2:]))
		if data[header] == sequence && size <= len(data) {
			// The copy lets go of the rest of the value.
			if certificate, err := x509.ParseCertificate(bytes.Clone(data[:size])); err == nil {
				certificates, data = append(certificates, certificate), data[size:]
				continue
			}
		}
		data = data[2:]
	}
}
