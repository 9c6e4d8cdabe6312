package keycopy

import (
	"bytes"
	"context"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/backups"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/decrypt"
)

// Source is the Source of a candidate that came from the copy.
const Source = "the encrypted copy in etcd"

// Store is etcd, or a snapshot of it.
type Store interface {
	Prefix() string
	// Versions hands over the values of the paths, each path's newest first.
	Versions(ctx context.Context, paths []string, visit func(value []byte)) error
}

// Found is what the identities make of the copy. None of it is proven.
type Found struct {
	// Configs are those that opened, each once, the newest first.
	Configs []*config.Config
	// Locked is the number of age files that no identity opens.
	Locked int
}

// Exists reports whether there is a copy at all.
func (f Found) Exists() bool { return len(f.Configs) > 0 || f.Locked > 0 }

// Candidates are the local keys. KMS providers are left out, since nothing here can prove one.
func (f Found) Candidates() []decrypt.Candidate {
	var keys []config.Material
	for _, c := range f.Configs {
		for _, m := range c.Materials() {
			if m.Key.Provider.IsLocal() && !slices.Contains(keys, m) {
				keys = append(keys, m)
			}
		}
	}
	return decrypt.CandidatesOf(Source, keys)
}

// Open opens a copy that was read through the API.
func (c Copy) Open(identities agefile.Identities) Found {
	var found Found
	for _, sealed := range c.sealed {
		found.add([]byte(sealed), identities)
	}
	return found
}

// An armored file is the same bytes in protobuf and in CBOR. JSON escapes its line ends.
var armored = regexp.MustCompile(`-----BEGIN AGE ENCRYPTED FILE-----[\w+/=\n\\]+-----END AGE ENCRYPTED FILE-----`)

// Find opens every version of the copy that the store still has, in an object of any kind.
func Find(ctx context.Context, store Store, identities agefile.Identities) (Found, error) {
	var paths []string
	for _, kind := range Kinds {
		paths = append(paths, store.Prefix()+kind.Resource.Resource+"/"+metav1.NamespaceSystem+"/"+Name)
	}
	var found Found
	err := store.Versions(ctx, paths, func(value []byte) {
		for _, sealed := range armored.FindAll(value, -1) {
			found.add(bytes.ReplaceAll(sealed, []byte(`\n`), []byte("\n")), identities)
		}
	})
	return found, err
}

func (f *Found) add(sealed []byte, identities agefile.Identities) {
	text, err := identities.Decrypt(sealed)
	if err != nil {
		f.Locked++
	} else if c, err := config.Parse(text); err == nil {
		f.Configs = distinct(append(f.Configs, c))
	}
}

// Sources has one for each config, and one for each file that stayed closed.
func (f Found) Sources() (sources []backups.Source) {
	for _, c := range f.Configs {
		local := slices.DeleteFunc(c.Materials(), func(m config.Material) bool { return !m.Key.Provider.IsLocal() })
		sources = append(sources,
			backups.Source{Name: Source, Encrypted: true, Forgeable: true, Config: c, Keys: local})
	}
	return append(sources, slices.Repeat([]backups.Source{{Name: Source, Encrypted: true, Locked: true}}, f.Locked)...)
}
