package testplane

import (
	"cmp"
	"context"
	"crypto/aes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
	"k8s.io/client-go/kubernetes/scheme"
)

// This file reads and writes etcd with kube-apiserver's libraries, and with none of the product's code.

const secretsPath = "/registry/secrets/"

var storageCodec = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

// StoreSecret puts a Secret into etcd as a server would that writes with the key, or with Plaintext.
func (p *Plane) StoreSecret(ctx context.Context, key string, secret *corev1.Secret) error {
	secret = secret.DeepCopy()
	secret.APIVersion, secret.Kind, secret.Type = "v1", "Secret", cmp.Or(secret.Type, corev1.SecretTypeOpaque)
	secret.UID, secret.CreationTimestamp = types.UID(rand.String(36)), cmp.Or(secret.CreationTimestamp, metav1.Now())
	data, err := runtime.Encode(storageCodec, secret)
	if err != nil {
		return err
	}
	return p.Store(ctx, key, secretsPath+secret.Namespace+"/"+secret.Name, data)
}

// Store is StoreSecret for an encoded object of any resource.
func (p *Plane) Store(ctx context.Context, key, path string, data []byte) error {
	if key != Plaintext {
		transformer, err := secretsTransformer(EncryptionConfig(key))
		if err != nil {
			return err
		}
		if data, err = transformer.TransformToStorage(ctx, data, value.DefaultContext(path)); err != nil {
			return err
		}
	}
	_, err := p.Etcd.Put(ctx, path, string(data))
	return err
}

// Secrets are keyed by NAMESPACE/NAME. They lack their resourceVersion, which a rewrite changes.
type Secrets map[string]corev1.Secret

func (s Secrets) add(secret corev1.Secret) {
	secret.TypeMeta, secret.ResourceVersion = metav1.TypeMeta{}, ""
	s[secret.Namespace+"/"+secret.Name] = secret
}

// ListSecrets returns what the first server lists, perhaps from its cache.
func (p *Plane) ListSecrets(ctx context.Context) (Secrets, error) {
	list, err := p.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	secrets := Secrets{}
	for _, secret := range list.Items {
		secrets.add(secret)
	}
	return secrets, nil
}

// OpenSecrets returns what a server would read from etcd if it started with this config, without
// the cost of that start. It fails for a config that a server rejects, and for one with KMS.
func (p *Plane) OpenSecrets(ctx context.Context, config []byte) (Secrets, error) {
	transformer, err := secretsTransformer(config)
	if err != nil {
		return nil, err
	}
	stored, err := p.Etcd.Get(ctx, secretsPath, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	secrets := Secrets{}
	for _, kv := range stored.Kvs {
		var secret corev1.Secret
		data, _, err := transformer.TransformFromStorage(ctx, kv.Value, value.DefaultContext(kv.Key))
		if err == nil {
			err = runtime.DecodeInto(storageCodec, data, &secret)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", kv.Key, err)
		}
		secrets.add(secret)
	}
	return secrets, nil
}

func secretsTransformer(config []byte) (value.Transformer, error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(apiserver.AddToScheme(kinds), apiserverv1.AddToScheme(kinds)); err != nil {
		return nil, err
	}
	var decoded apiserver.EncryptionConfiguration
	decoder := serializer.NewCodecFactory(kinds, serializer.EnableStrict).UniversalDecoder()
	if err := runtime.DecodeInto(decoder, config, &decoded); err != nil {
		return nil, err
	}
	if problems := validation.ValidateEncryptionConfiguration(&decoded, false); len(problems) > 0 {
		return nil, problems.ToAggregate()
	}
	// Entries that name Secrets add up, and a wildcard counts only without them.
	for _, resource := range []string{"secrets", "*.", "*.*"} {
		var providers []apiserver.ProviderConfiguration
		for _, entry := range decoded.Resources {
			if slices.Contains(entry.Resources, resource) {
				providers = append(providers, entry.Providers...)
			}
		}
		if len(providers) > 0 {
			return providersTransformer(providers)
		}
	}
	return identity.NewEncryptCheckTransformer(), nil
}

func providersTransformer(providers []apiserver.ProviderConfiguration) (value.Transformer, error) {
	var all []value.PrefixTransformer
	for _, provider := range providers {
		var kind string
		var keys []apiserver.Key
		switch {
		case provider.AESCBC != nil:
			kind, keys = "aescbc", provider.AESCBC.Keys
		case provider.AESGCM != nil:
			kind, keys = "aesgcm", provider.AESGCM.Keys
		case provider.Secretbox != nil:
			kind, keys = "secretbox", provider.Secretbox.Keys
		case provider.Identity != nil:
			all = append(all, value.PrefixTransformer{Transformer: identity.NewEncryptCheckTransformer()})
		default:
			return nil, errors.New("only a real server reads through KMS")
		}
		for _, key := range keys {
			transformer, err := keyTransformer(kind, key.Secret)
			if err != nil {
				return nil, err
			}
			prefix := fmt.Appendf(nil, "k8s:enc:%s:v1:%s:", kind, key.Name)
			all = append(all, value.PrefixTransformer{Prefix: prefix, Transformer: transformer})
		}
	}
	return value.NewPrefixTransformers(nil, all...), nil
}

func keyTransformer(kind, encoded string) (value.Transformer, error) {
	key, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	if kind == "secretbox" {
		return secretbox.NewSecretboxTransformer([32]byte(key)), nil
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	if kind == "aesgcm" {
		return aestransformer.NewGCMTransformer(block)
	}
	return aestransformer.NewCBCTransformer(block), nil
}
