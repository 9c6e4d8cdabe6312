package decrypt

import (
	"bytes"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

const path = "/registry/secrets/ns/name"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func key(provider config.Provider, name string, filler byte) config.Material {
	return config.NewMaterial(config.Key{Provider: provider, Name: name}, bytes.Repeat([]byte{filler}, 32))
}

var object = slices.Concat(
	protobufMagic,
	must(
		(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Raw: []byte("data")}).Marshal(),
	),
)

func TestAKeyringGoesByBytesAndNotByNames(t *testing.T) {
	for _, provider := range []config.Provider{config.AESCBC, config.AESGCM, config.Secretbox} {
		stored := must(Encrypt(t.Context(), key(provider, "a", 1), path, object))
		namesake, renamed := Candidate{
			key(provider, "a", 2),
			"namesake",
		}, Candidate{
			key(config.AESCBC, "b", 1),
			"renamed",
		}
		if _, _, ok := NewKeyring([]Candidate{namesake}).Open(path, stored); ok {
			t.Errorf("%s: a key of the same name opened it", provider)
		}
		plain, opener, _ := NewKeyring([]Candidate{namesake, renamed}).Open(path, stored)
		if !bytes.Equal(plain, object) || opener != (Candidate{key(provider, "a", 1), "renamed"}) {
			t.Errorf("%s: got %q with %v", provider, plain, opener)
		}
	}
}

func TestAValueThatAWrongKeyWouldBeAcceptedForIsEncryptedAgain(t *testing.T) {
	keys, server := []config.Material{key(config.AESCBC, "key", 1), key(config.AESCBC, "key", 2)}, transformers{}
	var stored []byte
	for accepted := false; !accepted; _, accepted = server.decrypt(keys[0], path, stored) {
		stored = must(Encrypt(t.Context(), keys[1], path, object))
	}
	if outcome, _ := server.read(keys, path, stored); outcome != Shadowed {
		t.Fatalf("got %s", outcome)
	}
	stored = must(Unshadow(t.Context(), keys, path, stored))
	plain, _ := server.decrypt(keys[1], path, stored)
	if outcome, _ := server.read(keys, path, stored); outcome != Opens || !bytes.Equal(plain, object) {
		t.Errorf("got %s, and the value is %q", outcome, plain)
	}
}
