// Package store reads and writes the certificate in a Secret, and knows who else writes it.
package store

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/kubectl-secrets/kubectl-secrets/internal/kube"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/bundle"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/serving/internal/objects"
)

// Resource names Secrets in a permission.
var Resource = corev1.Resource("secrets")

// Secret is a Secret with its tls.crt parsed.
type Secret struct {
	*corev1.Secret
	// Chain is tls.crt in its stored order, or nil if that cannot be read.
	Chain      []*x509.Certificate
	unreadable error
}

// Parse never fails: Flaw tells what is wrong.
func Parse(secret *corev1.Secret) Secret {
	chain, err := material.ParseCertificates(secret.Data[corev1.TLSCertKey])
	return Secret{Secret: secret, Chain: chain, unreadable: err}
}

// New returns a TLS Secret that Write will create.
func New(name types.NamespacedName) Secret {
	return Parse(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Type: corev1.SecretTypeTLS})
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

// Key parses tls.key.
func (s Secret) Key() (crypto.Signer, error) {
	return material.ParsePrivateKey(s.Data[corev1.TLSPrivateKeyKey])
}

// Flaw returns what would keep a server from loading the Secret.
func (s Secret) Flaw() error {
	if s.unreadable != nil {
		return fmt.Errorf("tls.crt %w", s.unreadable)
	}
	key, err := s.Key()
	if err != nil {
		return fmt.Errorf("tls.key %w", err)
	}
	switch slices.IndexFunc(s.Chain, func(c *x509.Certificate) bool { return material.Matches(key, c) }) {
	case 0:
		return nil
	case -1:
		return errors.New("tls.key does not match the certificate")
	}
	return errors.New("tls.crt does not start with the certificate that tls.key belongs to")
}

// LeaksKey reports whether tls.crt, which tools treat as public, holds a private key.
func (s Secret) LeaksKey() bool {
	blocks, _ := material.Blocks(s.Data[corev1.TLSCertKey])
	return slices.ContainsFunc(blocks, material.IsPrivateKey)
}

// Holds reports whether the Secret has this chain and its key, however they are encoded.
// Other bytes for the same certificates would make load balancers swap them for nothing.
func (s Secret) Holds(chain []*x509.Certificate) bool {
	return s.Leaf() != nil && slices.EqualFunc(bundle.WithoutRoots(s.Chain), chain, (*x509.Certificate).Equal) && s.Flaw() == nil && !s.LeaksKey()
}

// With returns a copy that holds the bundle, and is otherwise the same.
func (s Secret) With(b bundle.Bundle) (Secret, error) {
	key, err := material.EncodePrivateKey(b.Key)
	secret := s.DeepCopy()
	secret.Data = map[string][]byte{}
	maps.Copy(secret.Data, s.Data)
	secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = material.EncodeCertificates(b.Chain...), key
	return Parse(secret), err
}

// WritePermission returns what Write needs.
func (s Secret) WritePermission() kube.Permission {
	if !s.Exists() {
		return kube.Permission{Verb: "create", Resource: Resource, Namespace: s.Namespace}
	}
	return kube.Permission{Verb: "update", Resource: Resource, Namespace: s.Namespace, Name: s.Name}
}

// Write stores the Secret, unless it has changed since it was read.
func (s Secret) Write(ctx context.Context, clients *kube.Clients) (err error) {
	if s.Exists() {
		_, err = clients.Core.Secrets(s.Namespace).Update(ctx, s.Secret, metav1.UpdateOptions{FieldManager: objects.FieldManager})
	} else {
		_, err = clients.Core.Secrets(s.Namespace).Create(ctx, s.Secret, metav1.CreateOptions{FieldManager: objects.FieldManager})
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return problem.Refusef("Secret %s was changed by someone else meanwhile, and was left as it is", s.Ref()).
			Hintf("run the same command again")
	case err != nil:
		return fmt.Errorf("writing Secret %s: %w", s.Ref(), err)
	}
	return nil
}

// Get reads one Secret.
func Get(ctx context.Context, clients *kube.Clients, name types.NamespacedName) (Secret, error) {
	secret, err := clients.Core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return Secret{}, fmt.Errorf("reading Secret %s: %w", name, err)
	}
	return Parse(secret), nil
}

// List returns the TLS Secrets, and the Opaque ones with a tls.crt, in order of name.
// An empty namespace means all.
func List(ctx context.Context, clients *kube.Clients, namespace string) ([]Secret, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return clients.Core.Secrets(namespace).List(ctx, options)
	})
	pages.PageBufferSize = 1
	var secrets []Secret
	for _, kind := range []corev1.SecretType{corev1.SecretTypeTLS, corev1.SecretTypeOpaque} {
		err := pages.EachListItemWithAlloc(ctx, metav1.ListOptions{FieldSelector: "type=" + string(kind)}, func(object runtime.Object) error {
			secret := object.(*corev1.Secret)
			if _, ok := secret.Data[corev1.TLSCertKey]; ok {
				secrets = append(secrets, Parse(secret))
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("listing Secrets: %w", err)
		}
	}
	slices.SortFunc(secrets, Compare)
	return secrets, nil
}

// Compare orders by namespace and name.
func Compare(a, b Secret) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
