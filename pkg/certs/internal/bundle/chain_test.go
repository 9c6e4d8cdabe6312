package bundle

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

type pairs = []*testcert.Pair

func certificates(of pairs) []*x509.Certificate {
	var all []*x509.Certificate
	for _, pair := range of {
		all = append(all, pair.Cert)
	}
	return all
}

func TestAssembleGivesOneAnswerInAnyOrder(t *testing.T) {
	lapsed := testcert.Valid(-48*time.Hour, -24*time.Hour)
	oldRoot := testcert.NewCA("old root")
	cross := oldRoot.Issue("root", testcert.AsCA, testcert.WithKey(root.Key))
	lapsedCross := oldRoot.Issue("root", testcert.AsCA, testcert.WithKey(root.Key), lapsed)
	lapsedIssuer := upper.Issue("issuer", testcert.AsCA, testcert.WithKey(issuer.Key), lapsed)
	namesake, stranger := upper.Issue("issuer", testcert.AsCA), issuer.Issue("stranger")
	alone, loneCA := testcert.SelfSigned("alone"), testcert.NewCA("made by openssl req")
	underLeaf := stranger.Issue("under a leaf")
	full := pairs{leaf, issuer, upper}

	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		name                     string
		key                      *testcert.Pair
		input, only, also, chain pairs
		unused                   int
		refusal                  string
	}{
		{name: "root in the input", key: leaf, input: pairs{leaf, issuer, upper, root}, chain: full},
		{name: "root named", key: leaf, input: full, only: pairs{root}, chain: full},
		{name: "root in ca.crt", key: leaf, input: full, also: pairs{root}, chain: full},
		{name: "intermediate named and served", key: leaf, input: pairs{leaf, issuer}, only: pairs{issuer}, chain: pairs{leaf, issuer}},
		{name: "strangers", key: leaf, input: pairs{leaf, issuer, upper, root, namesake, stranger, lapsedIssuer}, chain: full, unused: 3},
		{name: "cross-signature", key: leaf, input: pairs{leaf, issuer, upper, root, cross}, chain: pairs{leaf, issuer, upper, cross}},
		{name: "expired cross-signature", key: leaf, input: pairs{leaf, issuer, upper, root, lapsedCross}, chain: full, unused: 1},
		{name: "self-signed", key: alone, input: pairs{alone}, chain: pairs{alone}},
		{name: "self-signed CA", key: loneCA, input: pairs{loneCA}, chain: pairs{loneCA}},

		{name: "gap", key: leaf, input: pairs{leaf, issuer, root}, refusal: `issued by "upper"`},
		{name: "namesake", key: leaf, input: pairs{leaf, namesake, upper, root}, refusal: `issued by "issuer"`},
		{name: "unknown root", key: leaf, input: full, refusal: `issued by "root"`},
		{name: "another root named", key: leaf, input: pairs{leaf, issuer, upper, root}, only: pairs{oldRoot}, refusal: `issued by "root"`},
		{name: "intermediate only named", key: leaf, input: pairs{leaf}, only: pairs{issuer, upper, root}, refusal: "it is in --ca-file"},
		{name: "intermediate only in ca.crt", key: leaf, input: pairs{leaf}, also: pairs{issuer}, refusal: "intermediate is missing"},
		{name: "expired intermediate", key: leaf, input: pairs{leaf, lapsedIssuer, upper, root}, refusal: "expired at"},
		{name: "issuer is no CA", key: underLeaf, input: pairs{underLeaf, stranger, issuer, upper, root}, refusal: "clients would reject"},
		{name: "the CA's key", key: issuer, input: pairs{leaf, issuer, upper, root}, refusal: `does not match the certificate "leaf"`},
		{name: "two for one key", key: leaf, input: pairs{leaf, issuer.Issue("twin", testcert.WithKey(leaf.Key))}, refusal: "more than one"},
		{name: "no certificate", key: leaf, refusal: "no certificate"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for range 10 {
				input := certificates(c.input)
				random.Shuffle(len(input), func(i, j int) { input[i], input[j] = input[j], input[i] })
				contents := Contents{Certificates: input, Keys: []crypto.Signer{c.key.Key}}
				got, err := contents.Assemble(Trust{Only: certificates(c.only), Also: certificates(c.also)}, time.Now())
				if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %v, want %q", err, c.refusal)
				}
				if !slices.Equal(got.Chain, certificates(c.chain)) || len(got.Unused) != c.unused {
					t.Fatalf("got a chain of %d, with %d unused", len(got.Chain), len(got.Unused))
				}
			}
		})
	}
}

func TestReviewTellsAGapFromAnUnknownRoot(t *testing.T) {
	lapsed := testcert.Valid(-48*time.Hour, -24*time.Hour)
	lapsedIssuer := upper.Issue("issuer", testcert.AsCA, testcert.WithKey(issuer.Key), lapsed)
	lapsedCross := testcert.NewCA("old root").Issue("root", testcert.AsCA, testcert.WithKey(root.Key), lapsed)
	logged := issuer.Issue("public", func(p *testcert.Pair) {
		p.Cert.ExtraExtensions = []pkix.Extension{{Id: transparencyLog, Value: []byte{4, 0}}}
	})
	for _, c := range []struct {
		name                    string
		stored, also, elsewhere pairs
		needed                  int
	}{
		{name: "unknown root", stored: pairs{leaf, issuer, upper}, needed: 3},
		{name: "signed by an unknown root", stored: pairs{root.Issue("direct")}, elsewhere: pairs{root, issuer}, needed: 1},
		{name: "ca.crt is for clients", stored: pairs{leaf, issuer, upper}, also: pairs{testcert.NewCA("clients")}, needed: 3},
		{name: "expired cross-signature", stored: pairs{leaf, issuer, upper, lapsedCross}, also: pairs{root}, needed: 3},
		{name: "only the root is in ca.crt", stored: pairs{leaf}, also: pairs{root}},
		{name: "the intermediate is in ca.crt", stored: pairs{leaf, issuer}, also: pairs{upper}},
		{name: "another Secret has the intermediate", stored: pairs{leaf}, elsewhere: pairs{issuer}},
		{name: "a public leaf alone", stored: pairs{logged}},
		{name: "a gap", stored: pairs{leaf, upper}},
		{name: "expired intermediate", stored: pairs{leaf, lapsedIssuer}},
	} {
		path, err := Trust{
			UnknownRoot: true,
			Also:        certificates(c.also),
			Elsewhere:   certificates(c.elsewhere),
		}.Review(certificates(c.stored), time.Now())
		if len(path.Needed) != c.needed || (err == nil) != (c.needed > 0) {
			t.Errorf("%s: %d certificates are needed, %v", c.name, len(path.Needed), err)
		}
	}
}
