package kops

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/finding"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/keycheck"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/manifest"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/bootstrap/internal/pick"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/certs/internal/material"
)

type keypair struct {
	id string
	// number is nil if the id is not one. Ids are far longer than 64 bits.
	number     *big.Int
	cert, key  *keycheck.Item
	distrusted bool
	// certificate is set by check, if it can be read.
	certificate *x509.Certificate
}

type keyset struct {
	store     *store
	name      string
	place     finding.Place
	primaryID string
	pairs     []*keypair
	primary   *keypair
	// unreadable is set if the file is not YAML, and damage if kOps's decoder refuses it all the same.
	unreadable error
	damage     string
}

// trusted returns the pairs whose certificates make the trust bundle.
func (k *keyset) trusted() []*keypair {
	return pick.Where(k.pairs, func(p *keypair) bool { return !p.distrusted && p.cert != nil })
}

func (k *keyset) check(checker keycheck.Checker, name string) {
	switch {
	case k.unreadable != nil:
		checker.Unreadable(k.place.File, k.unreadable).Fixf(fixRestore)
		return
	case k.damage != "":
		checker.Errorf(finding.KopsKeyset, k.place, "kOps cannot load it: %s", k.damage).
			Fixf("correct that, or " + fixRestore)
		return
	case k.primary == nil:
		checker.Errorf(finding.KopsKeyset, k.place,
			"it has no trusted key with a numeric id, so kOps has no primary to use").
			Fixf(fixRestore + ", or trust a key again").Run(k.command("trust", "ID"))
		return
	case k.primary.key == nil || k.primary.cert == nil:
		checker.Errorf(finding.KopsKeyset, k.place,
			"its primary, %s, lacks its certificate or its private key", k.primary.id).
			Fixf(fixRestore + ", or promote a whole pair").Run(k.command("promote", "ID"))
	case k.primaryID != "" && k.primaryID != k.primary.id:
		checker.Warnf(finding.KopsKeyset, k.place,
			"primaryId %s is absent or distrusted, so kOps uses %s without a word", k.primaryID, k.primary.id).
			Run(k.command("promote", k.primary.id))
	}
	for _, p := range k.pairs {
		switch {
		case p != k.primary && !p.loads(checker), p.distrusted:
		case p != k.primary && p.cert == nil:
			checker.Warnf(finding.KopsKeyset, k.place,
				"key %s has no certificate, so nothing that it signed is trusted", p.id).
				Fixf("unless it is still needed").Run(k.command("distrust", p.id))
		case name == serviceAccount:
			// Only the key matters, so the certificate may be out of date.
			checker.Pair(p.cert, p.key, keycheck.Kops)
		case !isCA(name):
			checker.Leaf(p.cert, checker.Pair(p.cert, p.key, keycheck.Kops), keycheck.Issuer{})
		case p == k.primary:
			p.certificate = pick.First(checker.CA(p.cert, p.key, keycheck.Kops))
			checkUsages(checker, p.cert, p.certificate)
		default:
			p.certificate = pick.First(checker.Lenient().CA(p.cert, p.key, keycheck.Kops))
		}
	}
	k.reportRotation(checker)
}

// loads reports whether a pair parses. kOps parses every one, in use or not, and gives up on the keyset at the first
// that does not.
func (p *keypair) loads(checker keycheck.Checker) bool {
	parses := func(item *keycheck.Item, err error) bool {
		if err != nil {
			checker.Faultf(finding.KopsKeyset, item, "%v, so kOps cannot load any key of this keyset", err).
				Fixf(fixRestore)
		}
		return err == nil
	}
	if p.cert != nil {
		certificates, err := material.ParseCertificates(p.cert.Data)
		p.certificate = pick.First(certificates)
		if !parses(p.cert, err) {
			return false
		}
	}
	if p.key == nil {
		return true
	}
	_, err := material.ParsePrivateKey(p.key.Data)
	return parses(p.key, err)
}

func checkUsages(checker keycheck.Checker, item *keycheck.Item, ca *x509.Certificate) {
	if ca != nil && (ca.KeyUsage != x509.KeyUsageCertSign|x509.KeyUsageCRLSign || len(ca.ExtKeyUsage) > 0) {
		checker.Warnf(finding.KopsUsages, item.Place,
			"%s does not have exactly the usages keyCertSign and cRLSign, so kops update will replace it by a "+
				"self-signed certificate with the same key", item.Name).
			Fixf("issue the CA certificate with those two usages and no extended one")
	}
}

func (k *keyset) reportRotation(checker keycheck.Checker) {
	roll := k.store.rollOut()
	for _, p := range k.trusted() {
		switch {
		case p == k.primary || p.number == nil:
		case p.number.Cmp(k.primary.number) > 0:
			checker.Infof(finding.KopsRotating, k.place,
				"a rotation is under way: key %s is staged, and %s is still the primary", p.id, k.primary.id).
				Fixf("once all nodes and clients trust it").Run(k.command("promote", p.id).And(roll))
		default:
			checker.Infof(finding.KopsRotating, k.place,
				"a rotation is under way: key %s is the primary, and the older %s is still trusted",
				k.primary.id, p.id).
				Fixf("once all nodes and clients have new credentials").Run(k.command("distrust", p.id).And(roll))
		}
	}
}

// readKeyset returns nil for a folder without keyset.yaml, the only file that kOps reads.
func (s *store) readKeyset(name string) (*keyset, error) {
	file, err := s.read("pki", "private", name, "keyset.yaml")
	if file == nil || err != nil {
		return nil, err
	}
	k := &keyset{store: s, name: name, place: finding.Place{Object: "Keyset " + name, File: file.Name}}
	documents, err := manifest.Documents(*file)
	k.unreadable = err
	document := pick.First(documents)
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
		return &keycheck.Item{Place: finding.Place{Object: k.place.Object, File: k.place.File, Line: value.Line()},
			Name: name, Data: data}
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
