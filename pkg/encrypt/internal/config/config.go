// Package config reads and edits an EncryptionConfiguration. Its errors never quote a key.
package config

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
)

const kind = "EncryptionConfiguration"

// Hash is the digest of a config's bytes, spelt as API servers report it.
type Hash string

// HashOf returns the hash of data.
func HashOf(data []byte) Hash { return Hash(fmt.Sprintf("sha256:%x", sha256.Sum256(data))) }

// Hex is the digest without the name of its algorithm.
func (h Hash) Hex() string { return strings.TrimPrefix(string(h), "sha256:") }

// Short is enough of the digest for a person to compare.
func (h Hash) Short() string { return h.Hex()[:min(12, len(h.Hex()))] }

// Config is a valid config. The zero value is the absence of one.
type Config struct {
	Layout Layout

	data []byte
	// slots has, for each entry, the place and the bytes of each of its Keys.
	slots [][]slot
}

type slot struct {
	provider, key int
	// secret is a local key's bytes, or a KMS provider's endpoint.
	secret string
}

// Bytes returns the file's contents, which hold the keys.
func (c *Config) Bytes() []byte { return c.data }

// Hash is empty for the absence of a config.
func (c *Config) Hash() Hash {
	if c.data == nil {
		return ""
	}
	return HashOf(c.data)
}

// Parse decodes and validates data with kube-apiserver's own code.
func Parse(data []byte) (*Config, error) {
	decoded, err := decode(data)
	if err != nil {
		return nil, err
	}
	if problems := validation.ValidateEncryptionConfiguration(decoded, false); len(problems) > 0 {
		details := make([]string, len(problems))
		for i, p := range problems {
			// The error's own text would print the bad value, which can be a whole provider.
			details[i] = p.Field + ": " + p.Detail
		}
		return nil, fmt.Errorf("kube-apiserver would reject it: %s", strings.Join(details, "; "))
	}
	c := &Config{data: data}
	for _, entry := range decoded.Resources {
		c.addEntry(entry)
	}
	return c, errors.Join(c.checkMasking(), c.checkNames())
}

// keyLike matches base64 as long as the shortest key.
var keyLike = regexp.MustCompile(`[\w+/-]{20,}=*`)

func decode(data []byte) (*apiserver.EncryptionConfiguration, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("it is empty")
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(apiserver.AddToScheme(scheme), apiserverv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(data, nil, nil)
	decoded, ok := object.(*apiserver.EncryptionConfiguration)
	switch {
	case err == nil && ok:
		return decoded, nil
	case err == nil, runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err):
		// These errors quote the whole file.
		return nil, fmt.Errorf("its first document, the only one that kube-apiserver reads, is not an %s of %s", kind, apiserverv1.SchemeGroupVersion)
	}
	message := keyLike.ReplaceAllStringFunc(strings.Join(strings.Fields(err.Error()), " "), func(word string) string {
		if word == kind || word == "ResourceConfiguration" || word == "ProviderConfiguration" {
			return word
		}
		return "[redacted]"
	})
	return nil, fmt.Errorf("it is malformed: %s", message)
}

func (c *Config) addEntry(decoded apiserver.ResourceConfiguration) {
	var entry Entry
	var slots []slot
	for _, resource := range decoded.Resources {
		entry.Resources = append(entry.Resources, schema.ParseGroupResource(resource))
	}
	for i, p := range decoded.Providers {
		provider, keys := Identity, []apiserver.Key{{Name: Plaintext.Name}}
		switch {
		case p.AESCBC != nil:
			provider, keys = AESCBC, p.AESCBC.Keys
		case p.AESGCM != nil:
			provider, keys = AESGCM, p.AESGCM.Keys
		case p.Secretbox != nil:
			provider, keys = Secretbox, p.Secretbox.Keys
		case p.KMS != nil:
			provider, keys = Provider("kms-"+p.KMS.APIVersion), []apiserver.Key{{Name: p.KMS.Name, Secret: p.KMS.Endpoint}}
		}
		for j, key := range keys {
			entry.Keys = append(entry.Keys, Key{Provider: provider, Name: key.Name})
			slots = append(slots, slot{provider: i, key: j, secret: key.Secret})
		}
	}
	c.Layout, c.slots = append(c.Layout, entry), append(c.slots, slots)
}

// checkMasking repeats the one check that the server makes after validation, as it loads.
func (c *Config) checkMasking() error {
	var earlier []schema.GroupResource
	for _, entry := range c.Layout {
		for _, resource := range entry.Resources {
			for _, wildcard := range []schema.GroupResource{{Group: resource.Group, Resource: "*"}, {Group: "*", Resource: "*"}} {
				if slices.Contains(earlier, wildcard) {
					return fmt.Errorf("kube-apiserver would reject it: %q is masked by the earlier %q", resource, wildcard)
				}
			}
			earlier = append(earlier, resource)
		}
	}
	return nil
}

// checkNames is stricter than the server: stored values and metrics know a key only by
// its name, so nothing can be proven about two that share one.
func (c *Config) checkNames() error {
	for i, entry := range c.Layout {
		for j, key := range entry.Keys {
			duplicate := slices.Index(entry.Keys, key) != j
			for other := range i {
				shared := slices.ContainsFunc(entry.Resources, func(r schema.GroupResource) bool {
					return slices.Contains(c.Layout[other].Resources, r)
				})
				twin, found := c.slot(other, key)
				duplicate = duplicate || shared && found && twin.secret != c.slots[i][j].secret
			}
			if duplicate && key.Provider.IsLocal() {
				return fmt.Errorf("resources[%d] has a duplicate key name, %s: stored objects do not say which of the two they need", i, key)
			}
		}
	}
	return nil
}

func (c *Config) slot(entry int, key Key) (slot, bool) {
	i := slices.Index(c.Layout[entry].Keys, key)
	if i < 0 {
		return slot{}, false
	}
	return c.slots[entry][i], true
}
