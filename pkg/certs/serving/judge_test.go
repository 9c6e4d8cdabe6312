package serving

import (
	"crypto/ed25519"
	"crypto/x509"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestJudgeChain(t *testing.T) {
	root := testcert.NewCA("root")
	issuer := root.Issue("issuer", testcert.AsCA)
	issue := func(host string, age time.Duration) *x509.Certificate {
		return issuer.Issue(host, testcert.Hosts(host), testcert.Valid(-age, 90*day-age)).Cert
	}
	ca, cross := issuer.Cert, testcert.NewCA("old root").Issue("root", testcert.AsCA, testcert.WithKey(root.Key)).Cert
	leaf, older, newer, foreign := issue(
		"a.test",
		10*day,
	), issue(
		"A.test",
		70*day,
	), issue(
		"a.test",
		day,
	), issue(
		"b.test",
		70*day,
	)
	for _, c := range []struct {
		name                     string
		served, stored, previous chain
		want                     State
	}{
		{"the same", chain{leaf, ca}, chain{leaf, ca}, nil, Current},
		{"without the stored root", chain{leaf, ca}, chain{leaf, ca, root.Cert}, nil, Current},
		{"with more than is stored", chain{leaf, ca, cross}, chain{leaf, ca}, nil, Current},
		{"only the encoding was replaced", chain{leaf, ca, root.Cert}, chain{leaf, ca}, chain{leaf, ca, root.Cert}, Current},
		{"with a link that was just removed", chain{leaf, ca, cross}, chain{leaf, ca}, chain{leaf, ca, cross}, Stale},
		{"with an expired link that an earlier run removed", chain{leaf, ca, root.Issue("brief", testcert.AsCA, testcert.Valid(-9*day, -day)).Cert}, chain{leaf, ca}, nil, Stale},
		{"without the intermediate", chain{leaf}, chain{leaf, ca}, nil, Stale},
		{"the one just replaced", chain{foreign, ca}, chain{leaf, ca}, chain{foreign, ca}, Stale},
		{"an older one for the name", chain{older, ca}, chain{leaf, ca}, nil, Stale},
		{"an older wildcard", chain{issue("*.test", 70*day), ca}, chain{leaf, ca}, nil, Stale},
		{"an older one that a wildcard replaced", chain{older, ca}, chain{issue("*.test", day), ca}, nil, Stale},
		{"a newer one for the name", chain{newer, ca}, chain{leaf, ca}, nil, Other},
		{"a newer one that ends sooner", chain{issuer.Issue("a", testcert.Hosts("a.test"), testcert.Valid(-day, day)).Cert, ca}, chain{leaf, ca}, nil, Other},
		{"an older twin", chain{issuer.Issue("a", testcert.Hosts("a.test"), testcert.Valid(-70*day, day), testcert.WithKey(ed25519.NewKeyFromSeed(make([]byte, 32)))).Cert, ca}, chain{leaf, ca}, nil, Other},
		{"another name", chain{foreign, ca}, chain{leaf, ca}, nil, Other},
		{"nothing stored", chain{leaf, ca}, nil, nil, Other},
		{"a fallback", chain{testcert.SelfSigned("TRAEFIK DEFAULT CERT").Cert}, chain{leaf, ca}, nil, Default},
	} {
		if got, _ := judgeChain(c.served, c.stored, c.previous, time.Now()); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
