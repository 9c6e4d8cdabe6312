package synccert

import (
	"bufio"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var errNotYet = errors.New("it has not happened")

func TestAuditTellsEveryState(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("www")
	stored, foreign := issue(host), issue(s.host("blog"))
	before := s.store("web", stored)
	s.store("blog", foreign)
	s.store("expired", issue(host, testcert.Valid(-2*day, -day)))
	s.store("expiring", issue(host, testcert.Valid(-80*day, 10*day)))
	s.store("mismatched", stored, func(secret *corev1.Secret) { secret.Data["tls.key"] = foreign.KeyPEM() })
	s.store(
		"not-tls",
		issue(host),
		func(secret *corev1.Secret) { secret.Type, secret.Data = corev1.SecretTypeOpaque, nil },
	)
	good := s.serve(stored.TLS(intermediate))
	s.expose("a-good", "web", host, good)
	s.expose("b-old", "web", host, s.serve(issue(host, ageing).TLS(intermediate)))
	s.expose("c-no-chain", "web", host, s.serve(stored.TLS()))
	s.expose(
		"d-fallback",
		"web",
		host,
		s.serve(testcert.SelfSigned("Kubernetes Ingress Controller Fake Certificate").TLS()),
	)
	s.expose("e-foreign", "web", host, s.serve(foreign.TLS(intermediate)))
	s.expose("f-half-dead", "web", host, good, s.listen(func(net.Conn) {}))
	s.expose("g-no-address", "web", host)
	s.expose("h-dangling", "zz-missing", host, good)

	result := s.run("--check", "-o", "json").Exits(1).Lacks("not-tls", "null")
	s.wantStates(
		result,
		"Ingress a-good www current",
		"Ingress b-old www stale",
		"Ingress c-no-chain www stale",
		"Ingress d-fallback www default",
		"Ingress e-foreign www other",
		"Ingress f-half-dead www unreachable",
		"Ingress g-no-address www unreachable",
		"Ingress h-dangling www other",
	)
	for _, secret := range harness.JSON[report](result).Secrets {
		if want := secret.Name == "expired" || secret.Name == "mismatched" ||
			secret.Name == "zz-missing"; want != (len(secret.Problems) == 1) {
			t.Errorf("%s has the problems %q", secret.Name, secret.Problems)
		}
	}
	s.run("--check").
		Exits(1, "1 current, 2 stale, 1 default, 1 other, 2 unreachable", "the served certificate is in Secret "+s.namespace+"/blog",
			"expired at", "tls.key does not match", "does not exist", "Warning: in Secret "+s.namespace+"/expiring", "--address")
	s.wantUntouched(before)

	s.run("expiring", "--check").Exits(0)
	s.run("expiring", "--check", "--min-validity=336h").Exits(1, "within --min-validity")
	s.run("expired").Exits(1, "not fit to be served")
	newSite(t).run("--check").Exits(0, "No TLS Secrets")
}

// It has a control plane of its own, as the shared one keeps the addresses of tests that have ended.
func TestAClusterWithoutCustomResources(t *testing.T) {
	t.Parallel()
	plane := harness.Plane(t, testplane.Options{})
	a, b := site{t, plane, harness.Namespace(t, plane)}, site{t, plane, harness.Namespace(t, plane)}
	l := issue(a.host("www"))
	a.store("web", l)
	a.expose("shop", "web", a.host("www"), a.serve(l.TLS(intermediate)))
	b.store("expired", issue(b.host("www"), testcert.Valid(-2*day, -day)))
	a.run("--check").Exits(0, "1 current").Lacks("NAMESPACE", "expired")
	a.run("--check", "-A").Exits(1, "NAMESPACE", "1 current", "Secret "+b.namespace+"/expired")

	// Without cert-manager, its annotation is only a leftover.
	b.store("web", l, annotated("cert-manager.io/certificate-name", "shop"))
	b.run(b.renew(issue(a.host("www")))...).Exits(0, "updated")
}

func TestOneStaleServerAmongSeveralIsNotProven(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", renewed)
	var connections atomic.Int64
	// After the first relapse, it gives streaks that would have passed.
	s.expose("shop", "web", s.host("www"), s.serveEach(func() tls.Certificate {
		if connections.Add(1)%30 == 3 {
			return old.TLS(intermediate)
		}
		return renewed.TLS(intermediate)
	}))
	s.run("web", "--wait-timeout=2s").Exits(1, "stale", "only some connections")
}

func TestWaitsForAnAddressAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	l := issue("*." + s.namespace + ".test")
	s.store("web", l)
	s.ingress(metav1.ObjectMeta{Name: "shop"}, "web", "*."+s.namespace+".test")
	start := func() *exec.Cmd {
		command := harness.Command(t, s.plane.Kubeconfig, s.args("web")...)
		stderr, err := command.StderrPipe()
		harness.Must(t, err)
		harness.Must(t, command.Start())
		if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, "has published no address") {
			t.Fatalf("it does not say what it waits for: %q", line)
		}
		return command
	}
	interrupted, patient := start(), start()
	interrupt(t, interrupted)
	s.publish(
		"shop",
		s.serveTLS(&tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if strings.Contains(hello.ServerName, "*") {
				return nil, errors.New("not a host")
			}
			return new(l.TLS(intermediate)), l.Cert.VerifyHostname(hello.ServerName)
		}}),
	)
	harness.Must(t, patient.Wait())
}

func withRSAKey(t *testing.T) testcert.Option {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	harness.Must(t, err)
	return testcert.WithKey(key)
}

func TestAHostWithAnRSAAndAnECDSACertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	modern, legacy := issue(s.host("www")), issue(s.host("www"), withRSAKey(t))
	s.store("ecdsa", modern)
	s.store("rsa", legacy)
	address := s.serve(modern.TLS(intermediate), legacy.TLS(intermediate))
	s.expose("shop", "rsa", s.host("www"), address)
	// While the Ingress names only the RSA one, the other is in its way.
	s.run("rsa", "--check").Exits(1, "in Secret "+s.namespace+"/ecdsa")
	s.kubectl(
		"patch",
		"ingress/shop",
		"--type=json",
		"-p",
		`[{"op":"add","path":"/spec/tls/-","value":{"secretName":"ecdsa"}}]`,
	)
	s.wantStates(s.run("--check", "-o", "json").Exits(0), "Ingress shop www current", "Ingress shop www current")
}

func TestTextFromAServerCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.store("web", issue(s.host("www")))
	s.expose("shop", "web", s.host("www"), s.serve(testcert.SelfSigned("a\x1b[2J\nb").TLS()))
	s.run("web", "--check").Exits(1, `a\x1b[2J\nb`).Lacks("\x1b")
}

func TestAStaleServerWithAnotherTypeOfKeyIsNoTwin(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing, withRSAKey(t)), issue(s.host("www"))
	s.store("web", renewed)
	for _, servers := range []int64{2, 4} {
		var connections atomic.Int64
		balancer := s.serveEach(func() tls.Certificate {
			if connections.Add(1)%servers == 1 {
				return old.TLS(intermediate)
			}
			return renewed.TLS(intermediate)
		})
		s.run("web", "--check", "--address", balancer.String()).Exits(1, "another type of key")
	}
}
