package testplane

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each calls do for 0 to count-1, many at a time, and returns the first error.
func Each(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(64)
	for i := 0; i < count && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// CreateNamespaces creates those of the namespaces that do not exist.
func (p *Plane) CreateNamespaces(ctx context.Context, names ...string) error {
	return Each(ctx, len(names), func(ctx context.Context, i int) error {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names[i]}}
		_, err := p.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// SecretName returns the namespace and name of the ith Secret that SeedSecrets makes.
func SecretName(i int) (namespace, name string) {
	return fmt.Sprintf("team-%d", i%seedNamespaces), fmt.Sprintf("secret-%06d", i)
}

const seedNamespaces = 10

// SeedSecrets creates the Secrets numbered from first up to end, each with 1 KiB of random data.
func (p *Plane) SeedSecrets(ctx context.Context, first, end int) error {
	return p.seed(ctx, first, end, func(ctx context.Context, secret *corev1.Secret) error {
		_, err := p.Client.CoreV1().Secrets(secret.Namespace).Create(ctx, secret, metav1.CreateOptions{})
		return err
	})
}

// StoreSecrets is SeedSecrets straight into etcd, under any aescbc key of EncryptionConfig or as
// Plaintext. It saves starting a server with one config, only to restart it with the next.
func (p *Plane) StoreSecrets(ctx context.Context, key string, first, end int) error {
	return p.seed(ctx, first, end, func(ctx context.Context, secret *corev1.Secret) error {
		return p.StoreSecret(ctx, key, secret)
	})
}

func (p *Plane) seed(ctx context.Context, first, end int, create func(context.Context, *corev1.Secret) error) error {
	namespaces := make([]string, seedNamespaces)
	for i := range namespaces {
		namespaces[i], _ = SecretName(i)
	}
	if err := p.CreateNamespaces(ctx, namespaces...); err != nil {
		return err
	}
	return Each(ctx, end-first, func(ctx context.Context, i int) error {
		secret := &corev1.Secret{Data: map[string][]byte{"value": make([]byte, 1024)}}
		secret.Namespace, secret.Name = SecretName(first + i)
		rand.Read(secret.Data["value"])
		return create(ctx, secret)
	})
}

// EncryptionConfig returns a config for Secrets with aescbc keys of these names, the first
// of which writes.
func EncryptionConfig(names ...string) []byte {
	config := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n" +
		"  - resources:\n      - secrets\n    providers:\n      - aescbc:\n          keys:\n"
	for _, name := range names {
		config += fmt.Sprintf("            - name: %s\n              secret: %s\n", name, KeyBytes(name))
	}
	return []byte(config + "      - identity: {}\n")
}

// KeyBytes returns a key for tests, in base64: always the same for one name.
func KeyBytes(name string) string {
	key := sha256.Sum256([]byte(name))
	return base64.StdEncoding.EncodeToString(key[:])
}
