package kops

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
)

// readKeyset returns nil for a folder without keyset.yaml, the only file that kOps reads.
func (s *store) readKeyset(name string) (*keyset, error) {
	file, err := s.read("pki", "private", name, "keyset.yaml")
	if file == nil || err != nil {
		return nil, err
	}
	k := &keyset{store: s, name: name, place: finding.Place{Object: "Keyset " + name, File: file.Name}}
	documents, err := manifest.Documents(*file)
	k.unreadable = err
	document := cmp.Or(documents...)
	if kind := document.Text("kind"); kind != "" && kind != "Keyset" {
		k.damage = "its kind is not Keyset"
	}
	k.primaryID = k.readID(cmp.Or(document.Get("spec", "primaryId"), document.Get("spec", "primaryID")))
	// kOps writes these two after the keys, so a file that ends between two keys would pass for a whole one.
	if document.Get("spec", "keys").Exists() && k.primaryID == "" && document.Text("spec", "type") == "" {
		k.unreadable = problem.Failf("it ends before spec.primaryId and spec.type, so it is cut short")
	}
	for _, entry := range document.Items("spec", "keys") {
		k.readPair(entry)
	}
	// kOps falls back on the highest id when primaryId names no trusted pair.
	for _, p := range k.pairs {
		switch {
		case p.distrusted || p.number == nil:
		case p.id == k.primaryID:
			k.primary = p
			return k, nil
		case k.primary == nil || p.number.Cmp(k.primary.number) > 0:
			k.primary = p
		}
	}
	return k, nil
}

func (k *keyset) readID(id manifest.Value) string {
	if id.Exists() && !id.IsString() {
		k.damage = fmt.Sprintf("the id at line %d is not in quotes", id.Line())
	}
	return id.Text()
}

func (k *keyset) readPair(entry manifest.Value) {
	p := &keypair{id: k.readID(entry.Get("id"))}
	p.number, _ = new(big.Int).SetString(p.id, 10)
	item := func(field string) *keycheck.Item {
		value := entry.Get(field)
		if value.IsEmpty() {
			return nil
		}
		name := field + " of key " + p.id
		data, err := base64.StdEncoding.DecodeString(value.Text())
		if err != nil {
			k.damage = name + " is not base64"
		}
		return &keycheck.Item{Place: finding.Place{Object: k.place.Object, File: k.place.File, Line: value.Line()}, Name: name, Data: data}
	}
	p.cert, p.key = item("publicMaterial"), item("privateMaterial")
	if since := entry.Text("distrustTimestamp"); since != "" {
		if _, err := time.Parse(time.RFC3339, since); err != nil {
			k.damage = "distrustTimestamp of key " + p.id + " is not an RFC 3339 time"
		}
		p.distrusted = true
	}
	// Of two items with one id, kOps keeps the last.
	k.pairs = append(slices.DeleteFunc(k.pairs, func(other *keypair) bool { return other.id == p.id }), p)
}
