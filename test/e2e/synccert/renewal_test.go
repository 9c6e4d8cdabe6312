package synccert

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func (s site) renewWeb(l leaf) {
	s.Helper()
	secret := s.secret("web")
	secret.Data = map[string][]byte{"tls.crt": l.chainPEM(), "tls.key": l.KeyPEM()}
	_, err := s.plane.Client.CoreV1().Secrets(s.namespace).Update(s.Context(), secret, metav1.UpdateOptions{})
	harness.Must(s, err)
}

// runUntil starts the command, and returns once it has printed the text. The function waits
// for its end, after a signal if one is given, and returns all that it printed.
func (s site) runUntil(text string, args ...string) func(os.Signal) (int, string) {
	s.Helper()
	command := harness.Command(s, s.plane.Kubeconfig, s.args(args...)...)
	pipe, err := command.StdoutPipe()
	harness.Must(s, err)
	command.Stderr = command.Stdout
	harness.Must(s, command.Start())
	output, printed := bufio.NewReader(pipe), ""
	for !strings.Contains(printed, text) {
		line, err := output.ReadString('\n')
		printed += line
		if err != nil {
			s.Fatalf("it ended without %q:\n%s", text, printed)
		}
	}
	return func(signal os.Signal) (int, string) {
		if signal != nil {
			harness.Must(s, command.Process.Signal(signal))
		}
		rest, _ := io.ReadAll(output)
		_ = command.Wait() // The exit code says it all.
		return command.ProcessState.ExitCode(), printed + string(rest)
	}
}

func TestWaitsWhileCertManagerIsIssuing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old)
	var serving atomic.Pointer[leaf]
	serving.Store(&old)
	s.expose(
		"shop",
		"web",
		s.host("www"),
		s.serveEach(func() tls.Certificate { return serving.Load().TLS(intermediate) }),
	)
	s.create(`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: web}}`)
	s.setStatus(
		"certificate/shop",
		`{conditions: [{type: Issuing, status: "False", reason: Failed, message: rate limited}]}`,
	)
	s.run("web").Exits(1, "cert-manager could not renew it (Failed: rate limited)")
	s.setStatus("certificate/shop", `{conditions: [{type: Issuing, status: "True"}]}`)
	s.run("web", "--wait-timeout=1s").Exits(1, "cert-manager is still issuing")
	s.run("web", "--check").Exits(0, "Not verified: cert-manager is issuing")

	finish := s.runUntil("cert-manager to issue", "web")
	s.renewWeb(renewed)
	s.setStatus("certificate/shop", `{conditions: []}`)
	serving.Store(&renewed)
	if code, output := finish(
		nil,
	); code != 0 || !strings.Contains(output, "+ serial    "+renewed.serial()) ||
		!strings.Contains(output, "Verified.") {
		t.Errorf("exit %d:\n%s", code, output)
	}
}

func TestWaitsForADeletedSecretAndForTheSourceOfACopy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed, next := issue(s.host("www"), ageing), issue(s.host("www")), issue(s.host("www"))
	s.store("copy", old)
	s.create(`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: web}}`)
	s.setStatus("certificate/shop", `{conditions: [{type: Issuing, status: "True"}]}`)
	finish := s.runUntil("cert-manager to issue", "web")
	s.store("web", renewed)
	if code, output := finish(nil); code != 0 || !strings.Contains(output, renewed.serial()) {
		t.Errorf("exit %d:\n%s", code, output)
	}

	finish = s.runUntil("cert-manager to issue", "copy", "--from", s.namespace+"/web")
	s.renewWeb(next)
	if code, output := finish(nil); code != 0 {
		t.Errorf("exit %d:\n%s", code, output)
	}
	s.wantStored("copy", next)
}

func TestFollowsASecretThatChangesDuringTheWait(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old)
	s.expose("shop", "web", s.host("www"), s.serve(renewed.TLS(intermediate)))
	finish := s.runUntil("Programmed", "web")
	s.renewWeb(renewed)
	if code, output := finish(nil); code != 0 || !strings.Contains(output, "got another certificate during the wait") {
		t.Errorf("exit %d:\n%s", code, output)
	}

	// What we stored ourselves must stay.
	finish = s.runUntil("Programmed", s.renew(issue(s.host("www")))...)
	s.renewWeb(renewed)
	if code, output := finish(nil); code != 1 || !strings.Contains(output, "someone else changed its certificate") {
		t.Errorf("exit %d:\n%s", code, output)
	}
}

func TestAnInterruptEndsAReadAndAWait(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.store("web", issue(s.host("www")))
	s.expose("shop", "web", s.host("www"))
	if code, output := s.runUntil(
		"still waiting",
		"web",
	)(
		os.Interrupt,
	); code != 130 ||
		!strings.Contains(output, "unreachable  "+s.host("www")) {
		t.Errorf("exit %d:\n%s", code, output)
	}

	command := harness.Command(t, s.plane.Kubeconfig, s.args("web", "--cert", "-")...)
	stdin, err := command.StdinPipe()
	harness.Must(t, err)
	wait := harness.Background(t, command)
	// This is more than a pipe holds, so the command is reading when it returns.
	_, err = stdin.Write(make([]byte, 2<<20))
	harness.Must(t, err)
	harness.Must(t, command.Process.Signal(os.Interrupt))
	wait().Exits(130)
}

func TestOlderCopiesGetTheKeyOnlyWithConsent(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	host := s.host("www")
	renewed, lookalike := issue(host), testcert.NewCA(intermediate.Cert.Subject.CommonName)
	s.store("web", renewed)
	twin := other.store("twin", issue(host, ageing, withRSAKey(t)))
	s.run("web", "--update-copies").Exits(0, "Not verified", "/twin may be a copy")
	older := s.store("older", issue(host, ageing))
	alone := []*corev1.Secret{
		other.store("newer", issue(host, testcert.Valid(-day/48, day))),
		other.store("frozen", issue(host, ageing), immutable),
		twin,
		other.store("more-names", issue(host, ageing, testcert.Hosts(s.host("api")))),
		other.store("other-issuer", leaf{lookalike.Issue(host, testcert.Hosts(host), ageing)}),
	}
	s.run("web", "--update-copies").Exits(2, s.namespace+"/older (serial", "pass --yes")
	s.run("web", "--update-copies", "--dry-run").Exits(0, "a real run asks")
	s.wantUntouched(older)
	s.run("web", "--update-copies", "--yes").
		Exits(0, "more-names, ", "/twin has an older certificate", "frozen is immutable")
	s.wantStored("older", renewed)
	for _, secret := range alone {
		other.wantUntouched(secret)
	}
}

func TestAdviceIsSafeAndWorksAsPasted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host := s.host("www")
	old, renewed := issue(host, testcert.Valid(-60*day, 900*day)), issue(host)
	s.store("old", old)
	s.store("new", renewed)
	s.expose("a", "old", host, s.serve(renewed.TLS(intermediate)))
	s.expose("b", "new", host, s.serve(old.TLS(intermediate)))
	ca, want := s.file(root.CertPEM()), "kubectl secrets sync-cert old -n "+s.namespace+" --from "+s.namespace+"/new"
	s.run("old", "--check", "--context=test", "--ca-file", ca).
		Exits(1, want+" --context test --ca-file "+ca).
		Lacks("--from " + s.namespace + "/old")
	s.run("new", "--check").Exits(1, want+"\n")
	harness.Run(t, s.plane.Kubeconfig, strings.Fields(want)[2:]...).Exits(0, "Verified.")
}

func TestARollbackIsOneCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	s.store("web", old)
	s.store("copy", old)
	saved := s.kubectl("get", "secret", "web", "-o", "yaml")
	savedList := s.kubectl("get", "secrets", "-o", "json")
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	backup := filepath.Join(t.TempDir(), "old.age")
	renew := s.renew(
		renewed,
		"--update-copies",
		"--backup",
		backup,
		"--backup-recipient",
		identity.Recipient().String(),
	)
	s.run(renew...).Exits(0, "--cert "+backup+" --identity KEYFILE --update-copies")
	s.run(renew...).Exits(0, "nothing is replaced")
	s.wantStored("copy", renewed)
	if sealed, err := os.ReadFile(backup); err != nil || bytes.Contains(sealed, []byte("tls.key")) {
		t.Fatalf("the backup is not encrypted: %v", err)
	}

	s.run("web", "--cert", backup).Exits(2, "--identity")
	bystander := s.store("bystander", issue(s.host("www")))
	s.run("bystander", "--cert", backup, "--identity", s.file([]byte(identity.String()))).
		Exits(1, "the backup does not hold")
	s.wantUntouched(bystander)
	s.run("web", "--cert", backup, "--identity", s.file([]byte(identity.String())), "--update-copies").Exits(0)
	s.wantStored("web", old)
	s.wantStored("copy", old)
	s.run(renew...).Exits(2, "never overwritten")

	for _, text := range []string{saved, savedList, "\ufeff---\r\n# saved\r\n---\r\n" + strings.ReplaceAll(saved, "\n", "\r\n")} {
		s.renewWeb(renewed)
		s.run("web", "--cert", s.file([]byte(text))).Exits(0, "updated")
		s.wantStored("web", old)
	}
}

func TestThePrintedRollbackWorksAndChangesOnlyWhatWasReplaced(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// The renewal comes from another Secret, is under another root, and adds a host.
	old, renewed := testcert.NewCA("Old Root").
		Issue("old", testcert.Hosts(s.host("www")), ageing),
		issue(
			s.host("www"),
			testcert.Hosts(s.host("api")),
		)
	source := s.store("source", renewed)
	for _, name := range []string{"web", "copy"} {
		s.store(name, leaf{old}, with("tls.crt", old.CertPEM()))
	}
	var serving atomic.Pointer[tls.Certificate]
	serving.Store(new(renewed.TLS(intermediate)))
	s.ingress(metav1.ObjectMeta{Name: "shop"}, "web", s.host("www"), s.host("api"))
	s.publish("shop", s.serveEach(func() tls.Certificate { return *serving.Load() }))
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	printed := s.run(
		"web",
		"--from",
		s.namespace+"/source",
		"--ca-file",
		s.file(root.CertPEM()),
		"--update-copies",
		"--backup",
		filepath.Join(t.TempDir(), "old.age"),
		"--backup-recipient",
		identity.Recipient().String(),
	).Exits(0, "Verified.").Stdout

	_, rollback, _ := strings.Cut(printed, "KEYFILE: kubectl secrets ")
	rollback, _, _ = strings.Cut(rollback, "\n")
	serving.Store(new(old.TLS()))
	harness.Run(t, s.plane.Kubeconfig, strings.Fields(strings.Replace(rollback, "KEYFILE", s.file([]byte(identity.String())), 1))...).
		Exits(0, "source is not in the backup")
	s.wantUntouched(source)
	for _, name := range []string{"web", "copy"} {
		if !bytes.Equal(s.secret(name).Data["tls.crt"], old.CertPEM()) {
			t.Errorf("%s was not rolled back", name)
		}
	}
}
