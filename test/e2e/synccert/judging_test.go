package synccert

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func with(key string, data ...[]byte) func(*corev1.Secret) {
	return func(secret *corev1.Secret) { secret.Data[key] = slices.Concat(data...) }
}

func TestStoredBytesThatDoNotLoadAreRepaired(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue(s.host("www"))
	for name, c := range map[string]struct {
		text string
		edit func(*corev1.Secret)
	}{
		"bom":      {"tls.crt has a byte-order mark", with("tls.crt", []byte("\ufeff"), l.chainPEM())},
		"key":      {"tls.key has a byte-order mark", with("tls.key", []byte("\ufeff"), l.KeyPEM())},
		"glued":    {"no line break between", with("tls.crt", bytes.TrimSpace(l.CertPEM()), intermediate.CertPEM())},
		"indented": {"indented", with("tls.crt", l.CertPEM(), []byte("  "), intermediate.CertPEM())},
	} {
		s.store(name, l, c.edit)
		s.run(name, "--check").Exits(1, c.text)
		s.run(append(s.renew(l)[1:], name)...).Exits(0, "updated")
		s.wantStored(name, l)
	}
}

func TestACertificateThatClientsRejectIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("www")
	weakKey, err := rsa.GenerateKey(rand.Reader, 1024)
	harness.Must(t, err)
	before, weak := s.store("web", issue(host, ageing)), issue(host, testcert.WithKey(weakKey))
	s.run(s.renew(weak, "--dry-run")...).Exits(0, "Warning: most clients reject")
	s.expose("shop", "web", host, s.serve(weak.TLS(intermediate)))
	for text, l := range map[string]leaf{
		"1024 bits":                weak,
		"subject alternative name": {intermediate.Issue(host)},
		"lacks serverAuth":         issue(host, func(p *testcert.Pair) { p.Cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }),
	} {
		s.run(s.renew(l)...).Exits(1, text, "--allow-unusable")
	}
	s.wantUntouched(before)
	s.run(s.renew(weak, "--allow-unusable")...).Exits(0, "updated")
	s.run("--check").Exits(1, "clients reject the certificate")
}

func TestLossesAreShown(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old := issue(
		s.host("www"),
		ageing,
		testcert.Hosts("127.0.0.1"),
		func(p *testcert.Pair) { p.Cert.URIs = []*url.URL{{Scheme: "spiffe", Host: "a.test"}} },
	)
	s.store("web", old)
	s.run(s.renew(issue(s.host("www"), func(p *testcert.Pair) { p.Cert.ExtKeyUsage = p.Cert.ExtKeyUsage[:1] }), "--dry-run")...).
		Exits(0, "lacks clientAuth, 127.0.0.1, spiffe://a.test", "- usages    serverAuth, clientAuth")

	// With the wrong file, no host is left. The old certificate is still what clients get.
	s.expose("shop", "web", s.host("www"), s.serve(old.TLS(intermediate)))
	s.run(s.renew(issue(s.host("other")), "--allow-host-loss", "--wait-timeout=1s")...).Exits(1, "stale")
}

func TestTheAuditJudgesAsAClient(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("www")
	under := func(life testcert.Option) func(*corev1.Secret) {
		ca := root.Issue("Brief CA", testcert.AsCA, life)
		l := ca.Issue(host, testcert.Hosts(host))
		return func(secret *corev1.Secret) {
			secret.Data = map[string][]byte{"tls.crt": slices.Concat(l.CertPEM(), ca.CertPEM()), "tls.key": l.KeyPEM()}
		}
	}
	l := issue(host)
	for _, c := range []struct {
		name string
		code int
		text string
		edit func(*corev1.Secret)
	}{
		{"unknown-root", 0, "Not verified", func(*corev1.Secret) {}},
		{"public-only", 0, "public-only", func(secret *corev1.Secret) { secret.Type = corev1.SecretTypeOpaque; delete(secret.Data, "tls.key") }},
		{"missing", 1, "an intermediate is missing", func(secret *corev1.Secret) {
			secret.Data["tls.crt"], secret.Data["ca.crt"] = l.CertPEM(), root.CertPEM()
		}},
		{"expired", 1, `"Brief CA"`, under(testcert.Valid(-9*day, -day))},
		{"expiring", 1, "within --min-validity", under(testcert.Valid(-9*day, day))},
		{"opaque", 1, "expired at", func(secret *corev1.Secret) {
			secret.Type, secret.Data["tls.crt"] = corev1.SecretTypeOpaque, issue(host, testcert.WithKey(l.Key), testcert.Valid(-2*day, -day)).chainPEM()
		}},
		{"uncovered", 1, "does not cover its host", func(*corev1.Secret) { s.expose("shop", "uncovered", s.host("api")) }},
	} {
		s.store(c.name, l, c.edit, func(secret *corev1.Secret) { secret.Labels = map[string]string{"case": c.name} })
		s.run("--check", "--probe=false", "--min-validity=14d", "-l", "case="+c.name).
			Exits(c.code, c.text).
			Lacks("unreachable")
	}
	// A single Secret is judged as the audit judges it: here, other Secrets hold the leaf's issuer.
	s.store("bare", l, with("tls.crt", l.CertPEM()))
	s.run("bare", "--check").Exits(1, "an intermediate is missing")
	s.run("bare").Exits(1, "an intermediate is missing")
	s.run("--check", "-n", "no-such-namespace").Exits(1, "does not exist")
}

func TestTheAuditCatchesOneStaleServerInFour(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", renewed)
	var connections atomic.Int64
	// Chance would hardly ever leave it this late.
	s.expose("shop", "web", s.host("www"), s.serveEach(func() tls.Certificate {
		if connections.Add(1) == 30 {
			return old.TLS(intermediate)
		}
		return renewed.TLS(intermediate)
	}))
	s.run("--check").Exits(1, "only some connections")
}
