package synccert

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

type ports = map[int]*net.TCPAddr

func (s site) servePlain() *net.TCPAddr {
	return s.listen(func(connection net.Conn) {
		_, _ = io.WriteString(connection, "HTTP/1.1 400 Bad Request\r\n\r\n") // The client is the judge.
		_, _ = io.Copy(io.Discard, connection)
	})
}

func TestEveryReplicaIsProbed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", renewed)
	s.service(
		`{name: a, port: 443, targetPort: https}, {name: b, port: 80}, {name: c, port: 9000}, {name: d, port: 53, protocol: UDP}`,
	)
	plain, unrelated := s.servePlain(), s.serve(testcert.SelfSigned("metrics", testcert.Hosts("metrics.test")).TLS())
	n.runPod("app", "app-1", ports{8443: s.serve(renewed.TLS(intermediate)), 80: plain, 9000: unrelated})
	n.runPod("client", "client-1", ports{8443: plain, 80: plain, 9000: plain})

	result := harness.Run(
		t,
		harness.As(t, s.plane, "kubectl-secrets-sync-cert-check"),
		s.args("--check", "--strict", "-o", "json")...)
	s.wantStates(result.Exits(0, `"verified": true`, "pod/app-1:8443"), "Pod app-1 www current")
	harness.Run(t, harness.As(t, s.plane, "first-release-sync-cert"), s.args("web")...).
		Exits(0, "Not verified", "permission to create pods/portforward")

	n.runPod("other", "other-1", ports{8443: plain, 80: plain})
	s.run("web", "--check", "--strict").
		Exits(1, "Not verified: port 9000 of Deployment "+s.namespace+"/other could not be probed", "nothing listens")

	n.runPod("app", "app-2", ports{8443: s.serve(old.TLS(intermediate)), 80: plain, 9000: unrelated})
	n.runPod("app", "app-3", ports{80: plain, 9000: unrelated})
	s.wantStates(s.run("web", "--wait-timeout=1s", "-o", "json").Exits(1, "--restart-stale"),
		"Pod app-1 www current", "Pod app-2 www stale", "Pod app-3 www unreachable", "Pod other-1 www unchecked")
}

func TestRestartStaleRollsOnlyWhatDoesNotReload(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old)
	s.service(`{port: 443, targetPort: 8443}`)
	for _, name := range []string{"reloads", "keeps"} {
		s.workload("Deployment", "name: "+name, "", mountsWeb, volumeWeb)
	}
	var handshakes atomic.Int64
	n.runPod("reloads", "reloads-1", ports{8443: s.serveEach(func() tls.Certificate {
		if handshakes.Add(1) <= 2 {
			return old.TLS(intermediate)
		}
		return renewed.TLS(intermediate)
	})})
	n.runPod("keeps", "keeps-1", ports{8443: s.serve(old.TLS(intermediate))})
	s.kubectl(
		"patch",
		"deployment",
		"keeps",
		"--type=json",
		"-p",
		`[{"op":"add","path":"/spec/template/spec/containers/0/volumeMounts/0/subPath","value":"tls.crt"}]`,
	)

	wait := harness.Background(
		t,
		harness.Command(t, s.plane.Kubeconfig, s.args(s.renew(renewed, "--restart-stale", "-o", "json")...)...),
	)
	s.finishRollout("keeps", 3, func() {
		n.runPod("keeps", "keeps-2", ports{8443: s.serve(renewed.TLS(intermediate))})
		s.kubectl("delete", "pod", "keeps-1", "--wait=false")
	})
	s.wantStates(
		wait().Exits(0, `"verified": true`, `"rolledOut": true`),
		"Pod keeps-2 www current",
		"Pod reloads-1 www current",
	)
	if got := s.kubectl("get", "deployment", "reloads", "-o", "jsonpath={.metadata.generation}"); got != "1" {
		t.Error("a workload that reloads was rolled")
	}
}

func TestAPodThatFallsBackAfterTheRenewalFails(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	old, renewed, fallback := issue(s.host("www"), ageing), issue(s.host("www")), testcert.SelfSigned("localhost")
	s.store("web", old)
	s.service(`{port: 443, targetPort: 8443}`)
	n.runPod("app", "app-1", ports{8443: s.serve(renewed.TLS(intermediate))})
	n.runPod("app", "app-2", ports{8443: s.serve(fallback.TLS())})
	s.wantStates(
		s.run(s.renew(renewed, "--wait-timeout=1s", "-o", "json")...).Exits(1),
		"Pod app-1 www current",
		"Pod app-2 www other",
	)
}

func TestAPodThatCannotBeRolledGetsOtherAdvice(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	s.store("web", issue(s.host("www")))
	s.service(`{port: 443, targetPort: 8443}`)
	n.runPod("app", "app-1", ports{8443: s.serve(issue(s.host("www"), ageing).TLS(intermediate))})
	s.kubectl(
		"patch",
		"pod",
		"app-1",
		"--type=json",
		"-p",
		`[{"op":"replace","path":"/metadata/ownerReferences/0/kind","value":"Cluster"}]`,
	)
	s.run("--check").Exits(1, "cannot restart its Cluster: delete the Pod").Lacks("--restart-stale")

	// Off a terminal, the wait names it.
	if code, output := s.runUntil(
		"Waiting for Pod "+s.namespace+"/app-1, which is stale",
		"web",
	)(
		os.Interrupt,
	); code != 130 ||
		!strings.Contains(output, "stale        "+s.host("www")) {
		t.Errorf("exit %d:\n%s", code, output)
	}
}

func TestAddressIsProbedWithoutAConsumer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("db"), ageing), issue(s.host("db"))
	s.store("web", old)
	s.workload("Deployment", "name: db", "", mountsWeb, volumeWeb)
	s.service(`{port: 443}`)
	stale := s.serve(old.TLS(intermediate)).String()

	s.run(s.renew(renewed, "--address", stale, "--wait-timeout=1s")...).
		Exits(1, "stale        "+s.host("db")+" at "+stale, "--restart-stale")
	s.run("--check", "--address", stale).Exits(1, "1 stale")
	// Another Secret's consumer does not use up the address, and a Secret that it does not serve is not held to it.
	blog := issue(s.host("blog"))
	s.store("blog", blog)
	s.store("client", issue(s.host("client")))
	s.expose("blog", "blog", s.host("blog"))
	s.wantStates(
		s.run("--check", "-o", "json", "--address", s.serve(blog.TLS(intermediate), renewed.TLS(intermediate)).String()).
			Exits(0),
		"Ingress blog blog current",
		"Address * db current",
	)
	s.run("--check", "--address", s.serve(blog.TLS(intermediate), old.TLS(intermediate)).String()).Exits(1, "1 stale")
	s.run("web", "--address", s.serve(renewed.TLS(intermediate)).String(), "--strict").Exits(0, "Verified.")
	s.run("web").Exits(0, "Not verified: no handshake")
	s.run("web", "--strict", "-o", "json").Exits(1, `"verified": false`)
}

func TestOnlyAServedCertificateMustBeUsable(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	old := issue(s.host("www"), ageing)
	client := issue(
		s.host("www"),
		func(p *testcert.Pair) { p.Cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} },
	)
	s.store("web", old)
	s.service(`{port: 443, targetPort: 8443}`)
	n.runPod("client", "client-1", ports{8443: s.servePlain()})
	s.run(s.renew(client, "--dry-run")...).Exits(0, "Warning: most clients reject")
	n.runPod("server", "server-1", ports{8443: s.serve(old.TLS(intermediate))})
	s.run(s.renew(client, "--dry-run")...).Exits(1, "lacks serverAuth")
}

func TestAnotherKeyWithTheOldCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old, func(secret *corev1.Secret) {
		secret.Data["tls.pem"], secret.Data["keystore.jks"] = slices.Concat(
			old.KeyPEM(),
			old.chainPEM(),
		), slices.Concat(
			[]byte{0xfe, 0xed},
			old.Cert.Raw,
		)
	})
	s.expose("shop", "web", s.host("www"), s.serve(renewed.TLS(intermediate)))
	s.run(s.renew(renewed)...).Exits(0, "Not verified: keystore.jks in Secret", "tls.pem in Secret").Lacks("Verified")
	s.run("--check", "--strict").
		Exits(1, "Not verified: keystore.jks in Secret", "tls.pem in Secret "+s.namespace+"/web holds an old certificate")
}

func TestAPodKeepsTheNamesThatItsClientsNeed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	service := "app." + s.namespace + ".svc"
	old := issue(s.host("api"), ageing, testcert.Hosts(service, s.host("spare")))
	secret := s.store("web", old)
	s.service(`{port: 443, targetPort: 8443}`)
	s.startNode().runPod("app", "app-1", ports{8443: s.serve(old.TLS(intermediate))})

	s.run(s.renew(issue(s.host("shop")))...).Exits(1, "does not cover", s.host("api"), "--allow-host-loss")
	s.run(s.renew(issue(s.host("api")))...).Exits(1, "does not cover "+service+", which")
	s.wantUntouched(secret)
	s.run(s.renew(issue(s.host("api"), testcert.Hosts(service)), "--dry-run")...).Exits(0, "lacks "+s.host("spare"))
}

func TestALaterRunTellsAnOlderPodFromANewer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	s.store("web", issue(s.host("www"), testcert.Valid(-day, 60*day)))
	s.service(`{port: 443, targetPort: 8443}`)
	n.runPod("app", "app-1", ports{8443: s.serve(issue(s.host("www"), ageing, withRSAKey(t)).TLS(intermediate))})
	n.runPod("app", "app-2", ports{8443: s.serve(issue(s.host("www")).TLS(intermediate))})
	s.wantStates(
		s.run("web", "--check", "-o", "json").Exits(1, "--restart-stale", "app-2 serves a newer certificate"),
		"Pod app-1 www stale",
		"Pod app-2 www other",
	)
}
