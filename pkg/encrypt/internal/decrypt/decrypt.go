// Package decrypt opens stored values with kube-apiserver's own code, and finds the keys that they need.
package decrypt

import (
	"bytes"
	"context"
	"crypto/aes"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// transformers are kube-apiserver's own, made once for each key. That of a key whose size does
// not suit its provider is nil.
type transformers map[config.Material]value.Transformer

func (t transformers) of(m config.Material) value.Transformer {
	transformer, made := t[m]
	if !made {
		transformer = newTransformer(m)
		t[m] = transformer
	}
	return transformer
}

func newTransformer(m config.Material) value.Transformer {
	secret := m.Bytes()
	block, err := aes.NewCipher(secret)
	switch {
	case err != nil:
	case m.Key.Provider == config.AESCBC:
		return aestransformer.NewCBCTransformer(block)
	case m.Key.Provider == config.AESGCM:
		if gcm, err := aestransformer.NewGCMTransformer(block); err == nil {
			return gcm
		}
	case m.Key.Provider == config.Secretbox && len(secret) == 32:
		return secretbox.NewSecretboxTransformer([32]byte(secret))
	}
	return nil
}

// decrypt reports whether a server would accept the key for the value. With aescbc, which has
// no checksum, it accepts a wrong key of the right name about once in 256 values.
func (t transformers) decrypt(m config.Material, path string, stored []byte) (plain []byte, accepted bool) {
	sealed, named := bytes.CutPrefix(stored, []byte(m.Key.StoredPrefix()))
	// The aescbc transformer panics on a value that has a vector and nothing more.
	if !named || len(sealed) <= aes.BlockSize || t.of(m) == nil {
		return nil, false
	}
	plain, _, err := t.of(m).TransformFromStorage(context.Background(), sealed, value.DefaultContext(path))
	return plain, err == nil
}

// Keyring opens values with whichever of its keys fits. Names count for nothing.
type Keyring struct {
	transformers
	candidates []Candidate
	known      []config.Key
	// recent has the last candidate that opened a value of each name, and is tried first.
	recent map[config.Key]Candidate
}

// NewKeyring tries the candidates in this order.
func NewKeyring(candidates []Candidate) Keyring {
	k := Keyring{transformers: transformers{}, candidates: candidates, recent: map[config.Key]Candidate{}}
	for _, candidate := range candidates {
		k.known = append(k.known, candidate.Key)
	}
	return k
}

// KeyOf returns the key that a value names.
func (k Keyring) KeyOf(stored []byte) config.Key { return config.KeyOfValue(stored, k.known) }

// Open is the proof of a key: the value decrypts, and to a Kubernetes object. The opener has
// the name that the value needs. Plaintext opens with no key.
func (k Keyring) Open(path string, stored []byte) (plain []byte, opener Candidate, ok bool) {
	key := k.KeyOf(stored)
	if key == config.Plaintext {
		return stored, Candidate{Material: config.Material{Key: key}}, true
	}
	if recent, known := k.recent[key]; known {
		if plain, accepted := k.decrypt(recent.Material, path, stored); accepted && decodes(plain) {
			return plain, recent, true
		}
	}
	for _, candidate := range k.candidates {
		candidate.Material = config.NewMaterial(key, candidate.Bytes())
		if plain, accepted := k.decrypt(candidate.Material, path, stored); accepted && decodes(plain) {
			k.recent[key] = candidate
			return plain, candidate, true
		}
	}
	return nil, Candidate{}, false
}

// Encrypt returns the value that a server would store for an object, with a local key.
func Encrypt(ctx context.Context, m config.Material, path string, plain []byte) ([]byte, error) {
	transformer := newTransformer(m)
	if transformer == nil {
		return nil, fmt.Errorf("%s cannot encrypt", m)
	}
	sealed, err := transformer.TransformToStorage(ctx, plain, value.DefaultContext(path))
	return append([]byte(m.Key.StoredPrefix()), sealed...), err
}

var protobufMagic, cborMagic = []byte("k8s\x00"), []byte("\xd9\xd9\xf7")

func decodes(plain []byte) bool {
	if envelope, isProtobuf := bytes.CutPrefix(plain, protobufMagic); isProtobuf {
		var object runtime.Unknown
		return object.Unmarshal(envelope) == nil && object.Kind != ""
	}
	if bytes.HasPrefix(plain, cborMagic) {
		return bytes.Contains(plain, []byte("apiVersion"))
	}
	return bytes.HasPrefix(plain, []byte("{")) && json.Valid(plain)
}

// Decode reads a built-in object from a plaintext value, which older servers stored as JSON.
func Decode(plain []byte, into interface{ Unmarshal(protobuf []byte) error }) error {
	body, isProtobuf := bytes.CutPrefix(plain, protobufMagic)
	if !isProtobuf {
		return json.Unmarshal(plain, into)
	}
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(body); err != nil {
		return err
	}
	return into.Unmarshal(envelope.Raw)
}

// Unshadow encrypts a Shadowed value again, with the same key and a new random vector, so
// that none of the other keys is accepted for it.
func Unshadow(ctx context.Context, keys []config.Material, path string, stored []byte) ([]byte, error) {
	t := transformers{}
	for _, own := range keys {
		plain, accepted := t.decrypt(own, path, stored)
		for accepted && decodes(plain) {
			sealed, err := Encrypt(ctx, own, path, plain)
			if err != nil {
				return nil, err
			}
			if outcome, _ := t.read(keys, path, sealed); outcome == Opens {
				return sealed, nil
			}
		}
	}
	return nil, errors.New("no key of the config opens it")
}

// read tries a resource's keys as a server does: in order, until one is accepted.
func (t transformers) read(keys []config.Material, path string, stored []byte) (Outcome, config.Material) {
	outcome := Opens
	for _, m := range keys {
		switch plain, accepted := t.decrypt(m, path, stored); {
		case m.Key == config.Plaintext && !bytes.HasPrefix(stored, []byte("k8s:enc:")):
			return Opens, m
		case m.Key.Provider.IsKMS() && bytes.HasPrefix(stored, []byte(m.Key.StoredPrefix())):
			return Named, m
		case accepted && decodes(plain):
			return outcome, m
		case accepted:
			outcome = Shadowed
		}
	}
	return Lost, config.Material{}
}
