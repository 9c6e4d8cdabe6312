package config

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

func TestRetireDropsEveryKeyThatSharesAName(t *testing.T) {
	key := func(name string, fill byte) Material {
		return NewMaterial(Key{Provider: AESCBC, Name: name}, slices.Repeat([]byte{fill}, 32))
	}
	c, err := new(
		Config,
	).AddFirstKey([]schema.GroupResource{Secrets}, AESCBC, Mint(func(Provider) (string, string) { return "a", key("a", 0).secret }), false)
	if err == nil {
		c, err = c.Promote(func(_ int, e Entry) (Key, bool) { return e.FirstKey() })
	}
	for _, m := range []Material{key("b", 1), key("a", 2), key("b", 3), key("a", 4)} {
		if err == nil {
			c, err = c.AddReadKey(Secrets, m)
		}
	}
	if err != nil || len(c.Layout[0].OldKeys()) != 4 {
		t.Fatalf("got %v, %v", c, err)
	}
	c, err = c.Retire(false)
	if err != nil || !slices.Equal(c.Materials(), []Material{key("a", 0), {Key: Plaintext}}) {
		t.Errorf("got %v, %v", c, err)
	}
}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

const (
	header    = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"
	oldSecret = "b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2w="
	newSecret = "bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmU="
	newName   = "key-20260102T030405Z-abcd"
)

var expand = strings.NewReplacer("OLD", oldSecret, "NEW", newSecret, "NAME", newName, "HEADER\n", header).Replace

func fixedMint(Provider) (string, string) { return newName, newSecret }

type fataler interface{ Fatal(...any) }

func must(t fataler) func(*Config, error) *Config {
	return func(c *Config, err error) *Config {
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
}

func promotePrepared(_ int, entry Entry) (Key, bool) { return entry.Prepared() }

// rotation returns the config after each of the three steps.
func rotation(t fataler, data []byte, provider Provider) [3]*Config {
	prepared := must(t)(must(t)(Parse(data)).AddKey(provider, fixedMint))
	rotated := must(t)(prepared.Promote(promotePrepared))
	return [3]*Config{prepared, rotated, must(t)(rotated.Retire(false))}
}

func TestEditsKeepTheText(t *testing.T) {
	for name, c := range map[string]struct {
		provider                    Provider
		original, rotated, finished string
	}{
		"block, with comments": {
			original: `# top
HEADER
resources:
  - resources: [secrets]   # why

    providers:
      - aescbc:
          keys:
            # from 2024
            - secret: "OLD"
              name: 'old'
      # for what is not yet encrypted
      - identity: {}
...
`,
			rotated: `# top
HEADER
resources:
  - resources: [secrets]   # why

    providers:
      - aescbc:
          keys:
            - name: NAME
              secret: NEW
            # from 2024
            - secret: "OLD"
              name: 'old'
      # for what is not yet encrypted
      - identity: {}
...
`,
			finished: `# top
HEADER
resources:
  - resources: [secrets]   # why

    providers:
      - aescbc:
          keys:
            - name: NAME
              secret: NEW
            # from 2024
      # for what is not yet encrypted
      - identity: {}
...
`},
		"another provider, lists not indented, no final newline": {
			provider: Secretbox,
			original: "HEADER\nresources:\n- resources:\n  - secrets\n  providers:\n  - aescbc:\n      keys:\n      - name: old\n        secret: OLD",
			rotated: "HEADER\nresources:\n- resources:\n  - secrets\n  providers:\n  - secretbox:\n      keys:\n      - name: NAME\n        secret: NEW\n" +
				"  - aescbc:\n      keys:\n      - name: old\n        secret: OLD",
			finished: "HEADER\nresources:\n- resources:\n  - secrets\n  providers:\n  - secretbox:\n      keys:\n      - name: NAME\n        secret: NEW",
		},
		"flow, with braces in a name": {
			original: "HEADER\nresources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: 'é}', secret: OLD}]}}]}]\n",
			rotated:  "HEADER\n" + `resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{"name":"NAME","secret":"NEW"},{name: 'é}', secret: OLD}]}}]}]` + "\n",
			finished: "HEADER\n" + `resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{"name":"NAME","secret":"NEW"}]}}]}]` + "\n",
		},
		"an anchor, an exemption and KMS": {
			original: "HEADER\nresources:\n- {resources: [events], providers: [{identity: {}}]}\n- resources: [pods]\n  providers:\n  - kms: {apiVersion: v2, name: k, endpoint: 'unix:///k'}\n" +
				"- resources: [secrets]\n  providers: &shared\n  - aescbc:\n      keys:\n      - {name: old, secret: OLD}\n- resources: [configmaps]\n  providers: *shared\n",
			rotated: "HEADER\nresources:\n- {resources: [events], providers: [{identity: {}}]}\n- resources: [pods]\n  providers:\n  - kms: {apiVersion: v2, name: k, endpoint: 'unix:///k'}\n" +
				"- resources: [secrets]\n  providers: &shared\n  - aescbc:\n      keys:\n      - name: NAME\n        secret: NEW\n      - {name: old, secret: OLD}\n- resources: [configmaps]\n  providers: *shared\n",
			finished: "HEADER\nresources:\n- {resources: [events], providers: [{identity: {}}]}\n- resources: [pods]\n  providers:\n  - kms: {apiVersion: v2, name: k, endpoint: 'unix:///k'}\n" +
				"- resources: [secrets]\n  providers: &shared\n  - aescbc:\n      keys:\n      - name: NAME\n        secret: NEW\n- resources: [configmaps]\n  providers: *shared\n",
		},
	} {
		for form, save := range savedForms {
			t.Run(name+", "+form, func(t *testing.T) {
				steps := rotation(t, save(expand(c.original)), c.provider)
				for i, want := range []string{c.rotated, c.finished} {
					if got := steps[i+1].Bytes(); string(got) != string(save(expand(want))) {
						t.Errorf("got\n%s\nwant\n%s", got, expand(want))
					}
				}
			})
		}
	}
}

var savedForms = map[string]func(string) []byte{
	"plain": func(text string) []byte { return []byte(text) },
	"CRLF and a byte-order mark": func(text string) []byte {
		return []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
	},
	"UTF-16": func(text string) []byte {
		data, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
		return data
	},
}

func TestJSONEscapesSurviveAnEdit(t *testing.T) {
	const start, key, end = `{"apiVersion":"apiserver.config.k8s.io\/v1","kind":"EncryptionConfiguration","resources":[{"resources":["secrets"],"providers":[{"aescbc":{"keys":[`,
		`{"name":"\ud83d\udd11\\","secret":"OLD"}`, `]}}]}]}`
	rotated := rotation(t, []byte(expand(start+key+end)), "")[1]
	if want := expand(start + `{"name":"NAME","secret":"NEW"},` + key + end); string(rotated.Bytes()) != want {
		t.Errorf("got %s", rotated.Bytes())
	}
}

func TestAnEditThatWouldSpillOverIsRefused(t *testing.T) {
	// Retiring the key for Secrets would also take it from ConfigMaps, which only read with it.
	c := must(t)(Parse([]byte(expand(`HEADER
resources:
- resources: [secrets]
  providers:
  - aescbc:
      keys: &keys
      - {name: new, secret: NEW}
      - {name: old, secret: OLD}
- resources: [configmaps]
  providers:
  - identity: {}
  - aescbc: {keys: *keys}
`))))
	if _, err := c.Retire(false); err == nil || !strings.Contains(err.Error(), "more than it should") {
		t.Errorf("got %v", err)
	}
}

func drawConfig(t *rapid.T) string {
	text := header + "resources:\n"
	for i := range rapid.IntRange(1, 3).Draw(t, "entries") {
		text += fmt.Sprintf("- resources: [r%d]\n  providers:\n", i)
		providers := rapid.Permutation([]Provider{AESCBC, AESGCM, Secretbox, Identity, KMSv2}).Draw(t, "order")
		for _, provider := range providers[:rapid.IntRange(1, 5).Draw(t, "providers")] {
			switch provider {
			case Identity:
				text += "  - identity: {}\n"
			case KMSv2:
				text += fmt.Sprintf("  - kms: {apiVersion: v2, name: k%d, endpoint: 'unix:///k'}\n", i)
			default:
				text += fmt.Sprintf("  - %s:\n      keys:\n", provider)
				for k := range rapid.IntRange(1, 3).Draw(t, "keys") {
					text += fmt.Sprintf("      # note\n      - name: key%d\n        secret: %s\n", k, oldSecret)
				}
			}
		}
	}
	return text
}

func TestNoStepLosesAReaderEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := []byte(drawConfig(t))
		indent, asJSON := rapid.SampledFrom([]string{"", "  ", "\t"}).Draw(t, "indent"), rapid.Bool().Draw(t, "json")
		if asJSON {
			data, _ = yaml.YAMLToJSON(data)
			if indent != "" {
				data, _ = json.MarshalIndent(json.RawMessage(data), "", indent)
			}
		}
		provider := rapid.SampledFrom([]Provider{"", AESCBC, Secretbox}).Draw(t, "provider")
		original, steps := must(t)(Parse(data)), rotation(t, data, provider)
		for i, before := range original.Layout {
			prepared, rotated, finished := steps[0].Layout[i], steps[1].Layout[i], steps[2].Layout[i]
			rotates := before.Writer().Provider.IsLocal()
			ok := prepared.Writer() == before.Writer() && slices.Contains(prepared.Keys, rotated.Writer()) &&
				(rotated.Writer().Name == newName) == rotates && finished.Writer() == rotated.Writer() &&
				(len(finished.OldKeys()) == 0 || before.Writer() == Plaintext)
			for _, key := range before.Keys {
				ok = ok && slices.Contains(rotated.Keys, key) &&
					(key.Provider.IsLocal() || slices.Contains(finished.Keys, key))
			}
			if !ok {
				t.Fatalf("entry %d went %v, %v, %v, %v", i, before.Keys, prepared.Keys, rotated.Keys, finished.Keys)
			}
		}
		for _, step := range steps {
			if asJSON && indent != "" {
				if tidy, _ := json.MarshalIndent(json.RawMessage(step.Bytes()), "", indent); string(
					tidy,
				) != string(step.Bytes()) {
					t.Fatalf("the JSON lost its layout:\n%s", step.Bytes())
				}
			} else if asJSON && !json.Valid(step.Bytes()) {
				t.Fatalf("no longer JSON:\n%s", step.Bytes())
			}
		}
		random := must(t)(original.AddKey(provider, NewMint(time.Now(), original.Layout)))
		if again := must(t)(original.AddKey(provider, random.Replay(original, ""))); again.Hash() != random.Hash() {
			t.Fatal("an interrupted prepare cannot be made again")
		}
	})
}

func TestAddFirstKey(t *testing.T) {
	core := schema.GroupResource{Resource: "*"}
	exempting := must(t)(Parse([]byte(header + "resources:\n- {resources: [events], providers: [{identity: {}}]}\n")))
	for _, from := range []*Config{{}, exempting} {
		for _, asJSON := range []bool{false, true} {
			layout := must(t)(from.AddFirstKey([]schema.GroupResource{core}, AESCBC, fixedMint, asJSON)).Layout
			if want := []Key{
				Plaintext,
				{Provider: AESCBC, Name: newName},
			}; !slices.Equal(layout.KeysOf(Secrets), want) {
				t.Errorf("Secrets have %v, want %v", layout.KeysOf(Secrets), want)
			}
			if events := layout.Covers(schema.GroupResource{Resource: "events"}); events == (from == exempting) {
				t.Errorf("Events are covered: %v", events)
			}
		}
	}
}
