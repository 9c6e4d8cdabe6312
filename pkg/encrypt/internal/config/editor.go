package config

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/yamledit"
)

// editor changes a config's text and, separately, notes what each entry should then
// mean. finish compares the two, so an edit that goes astray is never written.
// Each edit skips what is already so, because entries can share a list by an anchor.
type editor struct {
	current *Config
	want    []meaning
	err     error
}

type meaning struct {
	resources []schema.GroupResource
	writer    Key
	secrets   map[Key]string
}

func (c *Config) meanings() []meaning {
	meanings := make([]meaning, len(c.Layout))
	for i, entry := range c.Layout {
		meanings[i] = meaning{resources: entry.Resources, writer: entry.Writer(), secrets: map[Key]string{}}
		for j, key := range entry.Keys {
			meanings[i].secrets[key] = c.slots[i][j].secret
		}
	}
	return meanings
}

func (c *Config) edit() *editor { return &editor{current: c, want: c.meanings()} }

func (e *editor) finish() (*Config, error) {
	if e.err == nil && !slices.EqualFunc(e.current.meanings(), e.want, func(a, b meaning) bool {
		return slices.Equal(a.resources, b.resources) && a.writer == b.writer && maps.Equal(a.secrets, b.secrets)
	}) {
		e.err = errors.New("the edit would change more than it should")
	}
	if e.err != nil {
		return nil, problem.Failf("the config cannot be edited safely: %w", e.err).
			Hintf("write it as plain YAML or JSON, without anchors or merge keys, and let the servers load that first")
	}
	return e.current, nil
}

var entries = yamledit.Path{}.Field("resources")

func providersOf(entry int) yamledit.Path { return entries.Index(entry).Field("providers") }

func keysOf(entry int, provider Provider, at slot) yamledit.Path {
	return providersOf(entry).Index(at.provider).Field(string(provider)).Field("keys")
}

// addKey adds a key, or identity, that only reads.
func (e *editor) addKey(entry int, key Key, secret string) {
	e.want[entry].secrets[key] = secret
	if _, present := e.current.slot(entry, key); present {
		return
	}
	path, item := providersOf(entry), providerValue(key, secret)
	if i := slices.IndexFunc(e.current.Layout[entry].Keys,
		func(k Key) bool { return k.Provider == key.Provider }); i >= 0 {
		path, item = keysOf(entry, key.Provider, e.current.slots[entry][i]), keyValue(key, secret)
	}
	e.apply(func(text string) (string, error) { return yamledit.Append(text, path, item) })
}

// addEntry adds an entry that writes plaintext and can read key.
func (e *editor) addEntry(resources []schema.GroupResource, key Key, secret string) {
	e.want = append(e.want,
		meaning{resources: resources, writer: Plaintext, secrets: map[Key]string{Plaintext: "", key: secret}})
	e.apply(func(text string) (string, error) {
		return yamledit.Append(text, entries, entryValue(resources, key, secret))
	})
}

func (e *editor) promote(entry int, key Key) {
	e.want[entry].writer = key
	at, _ := e.current.slot(entry, key)
	e.apply(func(text string) (string, error) {
		text, err := yamledit.MoveToFront(text, keysOf(entry, key.Provider, at), at.key)
		if err != nil {
			return "", err
		}
		return yamledit.MoveToFront(text, providersOf(entry), at.provider)
	})
}

func (e *editor) removeKey(entry int, key Key) {
	delete(e.want[entry].secrets, key)
	at, present := e.current.slot(entry, key)
	if !present {
		return
	}
	path, index := providersOf(entry), at.provider
	if slices.ContainsFunc(e.current.slots[entry],
		func(s slot) bool { return s.provider == at.provider && s.key != at.key }) {
		path, index = keysOf(entry, key.Provider, at), at.key
	}
	e.apply(func(text string) (string, error) { return yamledit.Remove(text, path, index) })
}

func (e *editor) apply(change func(text string) (string, error)) {
	if e.err != nil {
		return
	}
	if next, err := e.current.withText(change); err != nil {
		e.err = err
	} else {
		e.current = next
	}
}

// byteOrderMarks lets an edit be saved in the encoding that the file came in.
var byteOrderMarks = map[string]encoding.Encoding{
	"\xef\xbb\xbf": unicode.UTF8BOM,
	"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

func (c *Config) withText(change func(string) (string, error)) (*Config, error) {
	charset := encoding.Nop
	for mark, marked := range byteOrderMarks {
		if bytes.HasPrefix(c.data, []byte(mark)) {
			charset = marked
		}
	}
	text, err := charset.NewDecoder().String(string(c.data))
	if err != nil {
		return nil, err
	}
	text, err = change(text)
	if err != nil {
		return nil, err
	}
	text, err = charset.NewEncoder().String(text)
	if err != nil {
		return nil, err
	}
	return Parse([]byte(text))
}

func keyValue(key Key, secret string) yamledit.Value {
	return yamledit.Object{
		{Name: "name", Value: yamledit.String(key.Name)},
		{Name: "secret", Value: yamledit.String(secret)},
	}
}

func providerValue(key Key, secret string) yamledit.Value {
	settings := yamledit.Object{}
	if key != Plaintext {
		settings = yamledit.Object{{Name: "keys", Value: yamledit.List{keyValue(key, secret)}}}
	}
	return yamledit.Object{{Name: string(key.Provider), Value: settings}}
}

func entryValue(resources []schema.GroupResource, key Key, secret string) yamledit.Value {
	var names yamledit.List
	for _, resource := range resources {
		name := resource.String()
		if name == "*" {
			name = "*."
		}
		names = append(names, yamledit.String(name))
	}
	return yamledit.Object{
		{Name: "resources", Value: names},
		{Name: "providers", Value: yamledit.List{providerValue(Plaintext, ""), providerValue(key, secret)}},
	}
}
