package config

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/yamledit"
)

// Material is a key together with its bytes, or a KMS provider with its endpoint.
// It prints as its Key.
type Material struct {
	Key    Key
	secret string
}

// NewMaterial gives the bytes of a local key a provider and a name.
func NewMaterial(key Key, secret []byte) Material {
	return Material{Key: key, secret: base64.StdEncoding.EncodeToString(secret)}
}

func (m Material) String() string { return m.Key.String() }

// Bytes returns a local key's bytes, and nil for any other.
func (m Material) Bytes() []byte {
	secret, err := base64.StdEncoding.DecodeString(m.secret)
	if err != nil || !m.Key.Provider.IsLocal() {
		return nil
	}
	return secret
}

// SameBytes reports whether two keys are one, whatever their names.
func (m Material) SameBytes(other Material) bool {
	return m == other || m.Key.Provider.IsLocal() && other.Key.Provider.IsLocal() && m.secret == other.secret
}

// Fingerprint identifies a local key's bytes, whatever its name: the first 16 digits of their SHA-256.
func (m Material) Fingerprint() string {
	if m.Bytes() == nil {
		return ""
	}
	digest := sha256.Sum256(m.Bytes())
	return hex.EncodeToString(digest[:8])
}

// Materials returns every key of the config once.
func (c *Config) Materials() []Material {
	var all []Material
	for entry := range c.Layout {
		all = appendNew(all, c.materials[entry]...)
	}
	return all
}

// Material returns one key of the config, or the zero Material.
func (c *Config) Material(key Key) Material {
	for entry := range c.Layout {
		if i := slices.Index(c.Layout[entry].Keys, key); i >= 0 {
			return c.materials[entry][i]
		}
	}
	return Material{}
}

// MaterialsIn returns the keys of the entry at that index of the Layout.
func (c *Config) MaterialsIn(entry int) []Material { return c.materials[entry] }

// MaterialsOf returns the keys of a resource, in the order in which a server tries them.
func (c *Config) MaterialsOf(resource schema.GroupResource) []Material {
	var all []Material
	for _, entry := range c.Layout.Governing(resource) {
		all = append(all, c.materials[entry]...)
	}
	if all == nil {
		return []Material{{Key: Plaintext}}
	}
	return all
}

func materialsOf(entry Entry, slots []slot) []Material {
	var all []Material
	for i, key := range entry.Keys {
		m := Material{Key: Key{Provider: key.Provider, Name: key.Name}, secret: slots[i].secret}
		if secret := m.Bytes(); secret != nil {
			m = NewMaterial(m.Key, secret)
		} else if key == Plaintext {
			m.secret = ""
		}
		all = append(all, m)
	}
	return all
}

// AddReadKey lets a resource be read with one more key, which is tried after any other of
// its name. Every key stays, and so does every write key.
func (c *Config) AddReadKey(resource schema.GroupResource, m Material) (*Config, error) {
	if slices.Contains(c.MaterialsOf(resource), m) {
		return c, nil
	}
	path, item := c.placeFor(resource, m)
	next, err := c.withText(func(text string) (string, error) { return yamledit.Append(text, path, item) })
	if err == nil && (!next.extends(c) || !slices.Contains(next.MaterialsOf(resource), m)) {
		err = errors.New("the edit would change more than it should")
	}
	if err != nil {
		return nil, problem.Failf("%s cannot be added to the config safely: %w", m, err).
			Hintf("write the config as plain YAML or JSON, without anchors or merge keys")
	}
	return next, nil
}

// Only returns the config without the local keys that are not trusted. An entry that loses its write key
// writes with its next key, or else with the config's first trusted one. An entry with a trusted key never
// writes plaintext, as one in a backup from before that key's promotion would.
func (c *Config) Only(trusted func(Material) bool) (*Config, error) {
	first := slices.IndexFunc(c.Materials(), func(m Material) bool { return m.Key.Provider.IsLocal() && trusted(m) })
	if first < 0 {
		return nil, errors.New("none of its keys opens a stored object")
	}
	e := c.edit()
	for i, entry := range c.Layout {
		materials := c.materials[i]
		doubted := func(m Material) bool { return m.Key.Provider.IsLocal() && !trusted(m) }
		own := slices.IndexFunc(materials, func(m Material) bool { return m.Key.Provider.IsLocal() && trusted(m) })
		if doubted(materials[0]) || materials[0].Key == Plaintext && own >= 0 {
			writer := c.Materials()[first]
			if own >= 0 {
				writer = materials[own]
			}
			e.addKey(i, writer.Key, writer.secret)
			e.promote(i, writer.Key)
		}
		for j, m := range slices.Backward(materials) {
			if doubted(m) {
				e.removeKey(i, entry.Keys[j])
			}
		}
	}
	return e.finish()
}

func (c *Config) placeFor(resource schema.GroupResource, m Material) (yamledit.Path, yamledit.Value) {
	provider := providerValue(m.Key, m.secret)
	if m.Key.Provider.IsKMS() {
		provider = yamledit.Object{{Name: "kms", Value: yamledit.Object{
			{Name: "apiVersion", Value: yamledit.String(strings.TrimPrefix(string(m.Key.Provider), "kms-"))},
			{Name: "name", Value: yamledit.String(m.Key.Name)},
			{Name: "endpoint", Value: yamledit.String(m.secret)},
		}}}
	}
	governing := c.Layout.Governing(resource)
	if governing == nil {
		return entries, yamledit.Object{
			{Name: "resources", Value: yamledit.List{yamledit.String(resource.String())}},
			{Name: "providers", Value: yamledit.List{providerValue(Plaintext, ""), provider}},
		}
	}
	entry := governing[len(governing)-1]
	if i := slices.IndexFunc(governing, func(i int) bool { return slices.Contains(c.Layout[i].Keys, m.Key) }); i >= 0 {
		entry = governing[i]
	}
	for i, key := range slices.Backward(c.Layout[entry].Keys) {
		if key.Provider == m.Key.Provider && key.Provider.IsLocal() {
			return keysOf(entry, key.Provider, c.slots[entry][i]), keyValue(m.Key, m.secret)
		}
	}
	return providersOf(entry), provider
}

// extends reports whether c has all the keys of earlier, and writes with the same ones.
func (c *Config) extends(earlier *Config) bool {
	for entry := range earlier.Layout {
		if entry >= len(c.Layout) || !slices.Equal(c.Layout[entry].Resources, earlier.Layout[entry].Resources) {
			return false
		}
		had, has := earlier.materials[entry], c.materials[entry]
		if had[0] != has[0] || slices.ContainsFunc(had, func(m Material) bool { return !slices.Contains(has, m) }) {
			return false
		}
	}
	return true
}

// SameKeysAs reports whether two configs differ at most in their layout on the page.
func (c *Config) SameKeysAs(other *Config) bool {
	for entry := range min(len(c.Layout), len(other.Layout)) {
		if !slices.Equal(c.materials[entry], other.materials[entry]) {
			return false
		}
	}
	return len(c.Layout) == len(other.Layout) && c.extends(other)
}
