package backups

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// material reads NAME=SEED. The seed is the name unless it is given.
func material(spec string) config.Material {
	name, seed, found := strings.Cut(spec, "=")
	if !found {
		seed = name
	}
	secret := sha256.Sum256([]byte(seed))
	return config.NewMaterial(config.Key{Provider: config.AESCBC, Name: name}, secret[:])
}

func materials(specs string) (all []config.Material) {
	for spec := range strings.FieldsSeq(specs) {
		all = append(all, material(spec))
	}
	return all
}

func configOf(specs string) string {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [secrets]\n  providers:\n"
	for _, m := range materials(specs) {
		text += fmt.Sprintf("  - aescbc: {keys: [{name: %s, secret: %s}]}\n", m.Key.Name,
			base64.StdEncoding.EncodeToString(m.Bytes()))
	}
	return text + "  - identity: {}\n"
}

func TestExpire(t *testing.T) {
	const chain = "a, b a, c b, d c"
	for name, c := range map[string]struct {
		backups          string
		old              int64
		shared           bool
		needed, recorded string
		want             string
	}{
		"nothing needed":               {backups: chain, old: 3, want: "delete delete-a delete-b keep"},
		"the newest copy stays":        {backups: chain, old: 3, needed: "a", want: "delete keep delete keep"},
		"a young backup has it":        {backups: chain, old: 2, needed: "b", want: "delete delete-a keep keep"},
		"the config has it":            {backups: chain, old: 4, needed: "d", want: "delete delete-a delete-b delete-c"},
		"needed under another name":    {backups: chain, old: 4, needed: "renamed=b", want: "delete delete-a keep delete"},
		"the config has only its name": {backups: "d=earlier, d", old: 2, needed: "d=earlier", want: "keep delete"},
		"its keys are unknown":         {backups: "locked, d c", old: 2, want: "keep delete-c"},
		"another cluster's":            {backups: "a, x, b a, y x, d b", old: 5, shared: true, want: "delete keep delete-a keep delete-b"},
		"from before encryption":       {backups: " , d", old: 2, shared: true, want: "delete delete"},
		"linked only by the history":   {backups: "b a, d", old: 2, shared: true, recorded: "b", want: "delete-b-a delete"},
	} {
		var sources []Source
		for specs := range strings.SplitSeq(c.backups, ",") {
			text := configOf(specs)
			if specs == "locked" {
				text = "age-encryption.org/v1\n"
			}
			s := OpenSource(specs, []byte(text), nil)
			s.Taken = time.Unix(int64(len(sources)), 0)
			sources = append(sources, s)
		}
		var got []string
		for _, v := range Expire(sources, Policy{
			Before: time.Unix(c.old, 0), InConfig: materials("d"), Needed: materials(c.needed), SharedFolder: c.shared, Recorded: fingerprints(materials(c.recorded)),
		}) {
			word := map[bool]string{true: "delete", false: "keep"}[v.Delete]
			for _, key := range v.LastCopyOf {
				word += "-" + key.Name
			}
			got = append(got, word)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestAKeyIsFoundHoweverItWasSaved(t *testing.T) {
	key := material("a")
	encoded := base64.StdEncoding.EncodeToString(key.Bytes())
	for name, text := range map[string]string{
		"raw":              string(key.Bytes()),
		"base64":           "\ufeff" + encoded + "\r\n",
		"a variables file": "# keys\nencryption_key: \"" + encoded + "\"\n",
		"a config":         strings.ReplaceAll(configOf("b a"), "\n", "\r\n"),
		"a broken config":  configOf("a") + "\t<<<<<<< HEAD\n",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{dir, filepath.Join(dir, "file")} {
			if sources, err := ReadSources([]string{path}, nil); err != nil || !holds(sources[0].Keys, key) {
				t.Errorf("%s: got %v, %v", name, sources, err)
			}
		}
	}
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		if _, err := ReadSources([]string{path}, nil); err == nil {
			t.Errorf("%s was accepted", path)
		}
	}
}
