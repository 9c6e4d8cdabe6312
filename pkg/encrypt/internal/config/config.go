// Package config reads and edits an EncryptionConfiguration. Its errors never quote a key.
package config

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
)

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
	hash Hash
	// slots has, for each entry, the place and the bytes of each of its Keys.
	slots [][]slot
	// materials has the same keys with their bytes.
	materials [][]Material
}

type slot struct {
	provider, key int
	// secret is a local key's bytes, or a KMS provider's endpoint.
	secret string
}

// Bytes returns the file's contents, which hold the keys.
func (c *Config) Bytes() []byte { return c.data }

// Hash is empty for the absence of a config.
func (c *Config) Hash() Hash { return c.hash }

// Parse decodes and validates data with kube-apiserver's own code.
func Parse(data []byte) (*Config, error) {
	decoded, err := encryptionconfig.Decode(data)
	if err != nil {
		return nil, err
	}
	c := &Config{data: data, hash: HashOf(data)}
	for _, entry := range decoded.Resources {
		c.addEntry(entry)
	}
	return c, c.checkNames()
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
			provider, keys = Provider("kms-"+p.KMS.APIVersion), []apiserver.Key{
				{Name: p.KMS.Name, Secret: p.KMS.Endpoint},
			}
		}
		for j, key := range keys {
			named := Key{Provider: provider, Name: key.Name}
			for provider.IsLocal() && slices.Contains(entry.Keys, named) {
				named.Twin++
			}
			entry.Keys = append(entry.Keys, named)
			slots = append(slots, slot{provider: i, key: j, secret: key.Secret})
		}
	}
	c.Layout, c.slots = append(c.Layout, entry), append(c.slots, slots)
	c.materials = append(c.materials, materialsOf(entry, slots))
}

// checkNames is stricter than the server. One entry may have two keys of one name, as it does
// after a recovery, but not one key twice, and a name means one thing in all entries of a resource.
func (c *Config) checkNames() error {
	for i, entry := range c.Layout {
		for j, key := range entry.Keys {
			materials := c.materials[i]
			duplicate := slices.Index(materials, materials[j]) != j
			for other := range i {
				shared := slices.ContainsFunc(entry.Resources, func(r schema.GroupResource) bool {
					return slices.Contains(c.Layout[other].Resources, r)
				})
				twin, found := c.slot(other, key)
				duplicate = duplicate || shared && found && twin.secret != c.slots[i][j].secret
			}
			if duplicate && key.Provider.IsLocal() {
				return fmt.Errorf(
					"resources[%d] has a duplicate key name, %s: list each key once, "+
						"and two keys of one name in one entry",
					i,
					key.Name,
				)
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

// HasSecret reports whether some entry holds the key with these base64 bytes.
func (c *Config) HasSecret(key Key, secret string) bool {
	for i := range c.Layout {
		if at, found := c.slot(i, key); found && at.secret == secret {
			return true
		}
	}
	return false
}

// RepeatsProvider reports whether an entry lists one kind of provider twice. The server then
// counts a failure for the first whenever the second decrypts.
func (c *Config) RepeatsProvider() bool {
	for i, entry := range c.Layout {
		items := map[Provider]int{}
		for j, key := range entry.Keys {
			if item, seen := items[key.Provider]; seen && item != c.slots[i][j].provider && key.Provider.IsLocal() {
				return true
			}
			items[key.Provider] = c.slots[i][j].provider
		}
	}
	return false
}
