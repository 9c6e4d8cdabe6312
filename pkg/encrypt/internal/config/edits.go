package config

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/encryptionconfig"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/yamledit"
)

// Each edit returns the same bytes when there is nothing to change.

// AddKey gives every entry that writes with a local key a new one that only reads,
// for the given provider or else the entry's own.
func (c *Config) AddKey(provider Provider, mint Mint) (*Config, error) {
	e := c.edit()
	for i, entry := range c.Layout {
		if entry.Writer().Provider.IsLocal() {
			key, secret := mint.key(cmp.Or(provider, entry.Writer().Provider))
			e.addKey(i, key, secret)
		}
	}
	return e.finish()
}

// Promote makes the key that choose picks for an entry, if any, that entry's write key.
func (c *Config) Promote(choose func(index int, entry Entry) (Key, bool)) (*Config, error) {
	e := c.edit()
	for i, entry := range c.Layout {
		if key, ok := choose(i, entry); ok {
			e.promote(i, key)
		}
	}
	return e.finish()
}

// Retire removes the local keys that only read from the entries that encrypt or, for
// turning encryption off, from those that write plaintext. KMS providers and identity stay.
func (c *Config) Retire(fromPlaintext bool) (*Config, error) {
	e := c.edit()
	for i, entry := range c.Layout {
		if (entry.Writer() == Plaintext) == fromPlaintext {
			// From the last, since removing a key would renumber its twins.
			for _, key := range slices.Backward(entry.OldKeys()) {
				e.removeKey(i, key)
			}
		}
	}
	return e.finish()
}

// AddIdentity lets every entry read plaintext.
func (c *Config) AddIdentity() (*Config, error) {
	e := c.edit()
	for i := range c.Layout {
		e.addKey(i, Plaintext, "")
	}
	return e.finish()
}

// AddFirstKey gives each of the resources that has no key one that only reads. Where
// there is no config it makes one.
func (c *Config) AddFirstKey(
	resources []schema.GroupResource, provider Provider, mint Mint, asJSON bool,
) (*Config, error) {
	key, secret := mint.key(provider)
	if c.data == nil {
		document := yamledit.Object{
			{Name: "apiVersion", Value: yamledit.String(apiserverv1.SchemeGroupVersion.String())},
			{Name: "kind", Value: yamledit.String(encryptionconfig.Kind)},
			{Name: "resources", Value: yamledit.List{entryValue(resources, key, secret)}},
		}
		if asJSON {
			return Parse([]byte(yamledit.JSON(document, "", "  ") + "\n"))
		}
		return Parse([]byte(yamledit.YAML(document, true)))
	}
	e := c.edit()
	var unnamed []schema.GroupResource
	for _, resource := range resources {
		if governing := c.Layout.Governing(resource); governing == nil {
			unnamed = append(unnamed, resource)
		} else if !c.Layout[governing[0]].hasKeys() {
			e.addKey(governing[0], key, secret)
		}
	}
	if unnamed != nil {
		e.addEntry(unnamed, key, secret)
	}
	return e.finish()
}

// FirstKey is the key that turning encryption on promotes: the newest, or the first.
func (e Entry) FirstKey() (Key, bool) {
	if e.Writer() != Plaintext || !e.hasKeys() {
		return Key{}, false
	}
	if key, ok := newest(e.Keys); ok {
		return key, true
	}
	return e.Keys[slices.IndexFunc(e.Keys, func(k Key) bool { return k != Plaintext })], true
}

// Replay returns a Mint that hands out the named key of c, or else the newest that it has
// beyond those of earlier, so that an interrupted edit can be made again with the same bytes.
func (c *Config) Replay(earlier *Config, name string) Mint {
	added, _ := newest(c.Layout.Lacking(earlier.Layout))
	added.Name = cmp.Or(name, added.Name)
	fresh := NewMint(time.Time{}, nil)
	return func(provider Provider) (string, string) {
		for i := range c.Layout {
			if at, ok := c.slot(i, Key{Provider: provider, Name: added.Name}); ok {
				return added.Name, at.secret
			}
		}
		return fresh(provider)
	}
}

func (m Mint) key(provider Provider) (Key, string) {
	name, secret := m(provider)
	return Key{Provider: provider, Name: name}, secret
}
