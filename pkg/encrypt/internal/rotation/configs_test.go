package rotation

import (
	"encoding/base64"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// Parsing and editing YAML is slow, so the real editor's results are shared by all runs.
var parsed, edited sync.Map

// configOf gives each entry these keys, of which the first writes. The key old' has the name old, and other bytes.
func configOf(entries [][]schema.GroupResource, keys ...[]config.Key) Version {
	materials := make([][]config.Material, len(keys))
	for i := range keys {
		for _, key := range keys[i] {
			secret, _ := base64.StdEncoding.DecodeString(secretOf(key.Name))
			key.Name = strings.TrimSuffix(key.Name, "'")
			materials[i] = append(materials[i], config.NewMaterial(key, secret))
		}
	}
	return configWith(entries, materials)
}

func configWith(entries [][]schema.GroupResource, keys [][]config.Material) Version {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	for i, resources := range entries {
		text += "- resources: [" + List(resources) + "]\n  providers:\n"
		for j, key := range keys[i] {
			if key.Key == config.Plaintext {
				text += "  - identity: {}\n"
				continue
			}
			if j == 0 || keys[i][j-1].Key == config.Plaintext {
				text += "  - aescbc:\n      keys:\n"
			}
			text += "      - name: " + key.Key.Name + "\n        secret: " + base64.StdEncoding.EncodeToString(
				key.Bytes()) + "\n"
		}
	}
	if v, ok := parsed.Load(text); ok {
		return v.(Version)
	}
	f, err := config.Parse([]byte(text))
	if err != nil {
		panic(err)
	}
	v, _ := parsed.LoadOrStore(text, VersionOf(f))
	return v.(Version)
}

func secretOf(name string) string {
	return base64.StdEncoding.EncodeToString([]byte(config.HashOf([]byte(name)).Hex()[:32]))
}

func handMade(name string) config.Key { return config.Key{Provider: config.AESCBC, Name: name} }

// editorAt stands in for randomness with a number that grows at each new key or mark.
func editorAt(g Goal, generation *int) Editor {
	type request struct {
		from, like config.Hash
		edit       Edit
		generation int
		resources  string
	}
	type result struct {
		to  Version
		err error
	}
	return func(from Version, edit Edit) (Version, error) {
		key := request{from: from.Hash, edit: edit, resources: List(g.Resources)}
		if edit.Like != nil {
			key.like, key.edit.Like = edit.Like.Hash(), nil
		} else if edit.Kind.Stage() == config.StagePrepare || edit.Kind == Mark {
			key.generation = *generation
		}
		r, ok := edited.Load(key)
		if !ok {
			to, err := FileEditor(g, false, func(config.Layout) config.Mint {
				name := "key-" + epoch.Add(time.Duration(*generation)*time.Second).Format("20060102T150405Z") + "-abcd"
				return func(config.Provider) (string, string) { return name, secretOf(name) }
			})(from, edit)
			r, _ = edited.LoadOrStore(key, result{to, err})
		}
		if to := r.(result).to; to.Hash != from.Hash {
			return to, r.(result).err
		}
		return from, r.(result).err
	}
}
