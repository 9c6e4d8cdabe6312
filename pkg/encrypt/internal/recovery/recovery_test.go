package recovery

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// material reads PROVIDER/NAME=SEED. The provider is aescbc and the seed is the name unless given.
func material(spec string) config.Material {
	if spec == "identity" {
		return config.Material{Key: config.Plaintext}
	}
	provider, rest, found := strings.Cut(spec, "/")
	if !found {
		provider, rest = "aescbc", spec
	}
	name, seed, found := strings.Cut(rest, "=")
	if !found {
		seed = name
	}
	secret := sha256.Sum256([]byte(seed))
	return config.NewMaterial(config.Key{Provider: config.Provider(provider), Name: name}, secret[:])
}

func configOf(specs string) *config.Config {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n"
	for spec := range strings.FieldsSeq(specs) {
		switch m := material(spec); {
		case m.Key == config.Plaintext:
			text += "  - identity: {}\n"
		case m.Key.Provider.IsKMS():
			text += "  - kms: {apiVersion: v2, name: " + m.Key.Name + ", endpoint: 'unix:///kms.sock'}\n"
		default:
			text += fmt.Sprintf("  - %s:\n      keys:\n      - name: %q # kept\n        secret: %s\n", m.Key.Provider,
				m.Key.Name, base64.StdEncoding.EncodeToString(m.Bytes()))
		}
	}
	return must(config.Parse([]byte(text)))
}

func sourcesOf(configs ...string) []backups.Source {
	var sources []backups.Source
	for i, specs := range configs {
		s := backups.OpenSource(fmt.Sprint("backup", i), configOf(specs).Bytes(), nil)
		s.Taken = time.Unix(int64(i), 0)
		sources = append(sources, s)
	}
	return sources
}

func runs(specs string) *backups.Source { return &sourcesOf(specs)[0] }

type store map[string][]byte

func (s store) Prefix() string { return "/registry/" }

func (s store) Scan(_ context.Context, visit func(string, []byte)) error {
	for _, path := range slices.Sorted(maps.Keys(s)) {
		visit(path, s[path])
	}
	return nil
}

var object = append(
	[]byte("k8s\x00"),
	must(
		(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Secret"}, Raw: []byte("data")}).Marshal(),
	)...)

func (s store) put(folder, spec string) {
	path, m := fmt.Sprintf("/registry/%s/ns/o%d", folder, len(s)), material(spec)
	switch {
	case m.Key == config.Plaintext:
		s[path] = object
	case m.Key.Provider.IsKMS():
		s[path] = []byte(m.Key.StoredPrefix() + "sealed")
	default:
		s[path] = must(decrypt.Encrypt(context.Background(), m, path, object))
	}
}

func describe(additions []Addition) string {
	var words []string
	for _, a := range additions {
		words = append(words, fmt.Sprintf("%s<%s:%s", a.Key.Name, a.Source, a.Proof))
	}
	return strings.Join(words, " ")
}

func TestTheStoredBytesDecideWhichKeyIsAdded(t *testing.T) {
	for name, c := range map[string]struct {
		config, folder, stored string
		backups                []string
		want                   string
		lost                   int
	}{
		"nothing missing":         {"b a", "secrets", "a b", []string{"c"}, "", 0},
		"missing":                 {"c", "secrets", "a a c", []string{"b", "a", "b a"}, "a<backup2:decrypted", 0},
		"each provider":           {"c", "secrets", "aesgcm/a secretbox/b", []string{"aesgcm/a secretbox/b"}, "a<backup0:decrypted b<backup0:decrypted", 0},
		"renamed":                 {"key=a", "secrets", "a", nil, "a<the config:decrypted", 0},
		"under another provider":  {"secretbox/a", "secrets", "aesgcm/a", nil, "a<the config:decrypted", 0},
		"a name is not enough":    {"c", "secrets", "aesgcm/a", []string{"aesgcm/a=other"}, "", 1},
		"two under one name":      {"aesgcm/key=new", "secrets", "aesgcm/key=new aesgcm/key=old", []string{"key=wrong", "key=old"}, "key<backup1:decrypted", 0},
		"a name with colons":      {"c", "secrets", "a:b", []string{"a:b"}, "a:b<backup0:decrypted", 0},
		"plaintext":               {"a", "secrets", "a identity", nil, "identity<:decrypted", 0},
		"an entry was dropped":    {"a", "deployments", "a identity", nil, "a<the config:decrypted", 0},
		"a KMS provider":          {"a", "secrets", "kms-v2/vault", []string{"kms-v2/vault"}, "vault<backup0:name", 0},
		"a KMS provider, nowhere": {"a", "secrets", "kms-v2/vault", nil, "", 1},
		"nowhere":                 {"c", "secrets", "a a b", []string{"b"}, "b<backup0:decrypted", 2},
	} {
		t.Run(name, func(t *testing.T) {
			stored, before := store{}, configOf(c.config)
			for spec := range strings.FieldsSeq(c.stored) {
				stored.put(c.folder, spec)
			}
			var candidates []decrypt.Candidate
			for _, source := range slices.Backward(sourcesOf(c.backups...)) {
				candidates = append(candidates, decrypt.CandidatesOf(source.Name, source.Keys)...)
			}
			found := must(decrypt.Examine(t.Context(), stored, before, candidates))
			additions := Diagnose(Facts{Config: before, Stored: &found, Believed: true}).Additions
			if got := describe(additions); got != c.want || found.Count(decrypt.Lost) != c.lost {
				t.Fatalf("got %q and %d lost, want %q and %d", got, found.Count(decrypt.Lost), c.want, c.lost)
			}
			after := must(Extend(before, additions))
			if opened := must(
				decrypt.Examine(t.Context(), stored, after, nil)).Count(decrypt.Opens, decrypt.Named); opened != len(
				stored,
			)-c.lost {
				t.Errorf("%d of %d open with:\n%s", opened, len(stored), after.Bytes())
			}
			if after.Materials()[0] != before.Materials()[0] || !strings.Contains(string(after.Bytes()), "# kept") {
				t.Errorf("the write key or a comment changed:\n%s", after.Bytes())
			}
		})
	}
}

func TestWithoutTheBytesTheServersDiagnose(t *testing.T) {
	const generated = "key-20300102T030405Z-abcd"
	used := func(names ...string) (keys []config.Key) {
		for _, name := range names {
			keys = append(keys, material(name).Key)
		}
		return keys
	}
	failing := []string{"ns/name"}
	for name, c := range map[string]struct {
		config   string
		readings []Reading
		backups  []string
		want     string
		held     int
	}{
		"all is well":                  {"b", []Reading{{Runs: runs("b"), Used: used("b")}}, []string{"a"}, "", 0},
		"the loaded file is backed up": {"b", []Reading{{Runs: runs("b a"), Used: used("a", "b")}}, []string{"a=x", "b a"}, "a<backup0:loaded", 0},
		"a generated name":             {"b", []Reading{{Used: used(generated)}}, []string{generated}, generated + "<backup0:name", 1},
		"a name made by hand":          {"b", []Reading{{Used: used("a")}}, []string{"a"}, "", 1},
		"the same name, other bytes":   {"a=x", []Reading{{Used: used("a")}}, nil, "", 1},
		"no server can read":           {"c", []Reading{{Runs: runs("c"), Unreadable: failing}}, []string{"a kms-v2/gone", "c b a"}, "a<backup0:untried b<backup1:untried identity<:untried", 0},
		"no server and no backup":      {"c", []Reading{{Runs: runs("c"), Unreadable: failing}}, []string{"c"}, "identity<:untried", 0},
		"one server is behind":         {"c", []Reading{{Unreadable: failing}, {Runs: runs("c"), Used: used("c")}}, []string{"a"}, "", 0},
		"a lost flag":                  {"c", []Reading{{Unconfigured: true, Unreadable: failing}}, []string{"a"}, "identity<:untried", 0},
	} {
		for i := range c.readings {
			c.readings[i].Resource = config.Secrets
		}
		plan := Diagnose(Facts{Config: configOf(c.config), Readings: c.readings, Sources: sourcesOf(c.backups...)})
		if got := describe(plan.Additions); got != c.want || len(plan.Held) != c.held {
			t.Errorf("%s: got %q and %v held, want %q and %d", name, got, plan.Held, c.want, c.held)
		}
	}
}

func TestOnlyLiveBytesShowThatAServerHoldsNothingOfItsOwn(t *testing.T) {
	readings := []Reading{{Resource: config.Secrets, Used: []config.Key{material("a").Key}}}
	for _, c := range []struct {
		stored string
		live   bool
		held   int
	}{{"a", true, 0}, {"a", false, 1}, {"aescbc/a=other", true, 1}} {
		stored := store{}
		stored.put("secrets", c.stored)
		found := must(decrypt.Examine(t.Context(), stored, configOf("a"), nil))
		if plan := Diagnose(Facts{Config: configOf("a"), Stored: &found, Believed: c.live, Readings: readings}); len(
			plan.Held,
		) != c.held {
			t.Errorf("%+v: %v are held", c, plan.Held)
		}
	}
}

func TestASecondKeyOfOneNameIsNotAddedBehindAServerThatReadsEverything(t *testing.T) {
	for name, c := range map[string]struct {
		config, running string
		unreadable      []string
		breaks          bool
	}{
		"aescbc":             {"key=new", "key=old", nil, true},
		"aesgcm can tell":    {"aesgcm/key=new", "aesgcm/key=old", nil, false},
		"another name":       {"new", "key=old", nil, false},
		"it is down already": {"key=new", "key=old", []string{"ns/name"}, false},
	} {
		readings := []Reading{
			{
				Resource:   config.Secrets,
				Runs:       runs(c.running),
				Used:       []config.Key{material(c.running).Key},
				Unreadable: c.unreadable,
			},
		}
		plan := Diagnose(Facts{Config: configOf(c.config), Readings: readings, Sources: sourcesOf(c.running)})
		if _, breaks := plan.BreaksReading(configOf(c.config), readings); breaks != c.breaks ||
			plan.Additions[0].Proof != Loaded {
			t.Errorf("%s: got %v for %v", name, breaks, plan.Additions)
		}
	}
}

func TestAResourceThatOnlyTheServersEncryptStaysEncrypted(t *testing.T) {
	configMaps := schema.GroupResource{Resource: "configmaps"}
	text := strings.Replace(string(configOf("a identity").Bytes()), "[secrets]", "[secrets, configmaps]", 1)
	both := new(backups.OpenSource("node", []byte(text), nil))
	for name, test := range map[string]struct {
		other  *backups.Source
		writes string
	}{
		"every server writes with it":   {both, "a"},
		"another could not read that":   {runs("a identity"), "identity"},
		"another's config is not known": {nil, "identity"},
	} {
		own := configOf("a identity")
		plan := Diagnose(Facts{Config: own, Readings: []Reading{
			{Server: "cp1", Resource: configMaps, Runs: both}, {Server: "cp2", Resource: configMaps, Runs: test.other},
		}})
		keys := must(Extend(own, plan.Additions)).MaterialsOf(configMaps)
		if len(keys) != 2 || keys[0] != material(test.writes) {
			t.Errorf("%s: ConfigMaps have the keys %v", name, keys)
		}
	}
}
