package synccert

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// serveRSAOnly serves what the Secret "web" holds at that moment, with no suite for any other key.
func (s site) serveRSAOnly() *net.TCPAddr {
	load := func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Get(hello.Context(), "web", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
		return &certificate, err
	}
	suites := []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	return s.serveTLS(&tls.Config{GetCertificate: load, MaxVersion: tls.VersionTLS12, CipherSuites: suites})
}

func TestARenewalThatBreaksAServerIsTakenBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing, withRSAKey(t)), issue(s.host("www"))
	before, address := s.store("web", old, with("tls.crt", []byte("as it was\n"), old.chainPEM())), s.serveRSAOnly()
	s.store("copy", old)
	s.expose("shop", "web", s.host("www"), address)

	s.run(s.renew(renewed, "--dry-run")...).Exits(0, "Warning: the type of key changes from RSA 2048 to ECDSA P-256")
	s.run(s.renew(renewed, "--update-copies", "--wait-timeout=2s")...).
		Exits(1, "Rolled back", "current      "+s.host("www"),
			"completed handshakes before the write", "the likely cause is that the type of key changed").
		Lacks("--address")
	if !maps.EqualFunc(s.secret("web").Data, before.Data, bytes.Equal) {
		t.Error("the Secret does not hold the bytes that it held")
	}
	s.wantStored("copy", old)
	harness.Must(t, serves(t.Context(), address.String(), s.host("www"), old))

	s.run(s.renew(renewed, "--rollback=false", "--wait-timeout=2s")...).
		Exits(1, "refused the handshake", "type of key changed")
	s.wantStored("web", renewed)
	// What did not work before the write is no reason to take it back.
	next := issue(s.host("www"))
	s.run(s.renew(next, "--wait-timeout=2s", "-o", "json")...).Exits(1, `"fault": "refused"`).Lacks("rolledBack")
	s.wantStored("web", next)
}

// follow starts the plugin. await returns once that has printed the text.
func (s site) follow(t *testing.T, args ...string) (command *exec.Cmd, await func(text string)) {
	command = harness.Command(t, s.plane.Kubeconfig, s.args(args...)...)
	output := s.file()
	file, err := os.OpenFile(output, os.O_WRONLY|os.O_APPEND, 0)
	harness.Must(t, err)
	defer file.Close()
	command.Stdout, command.Stderr = file, file
	harness.Must(t, command.Start())
	return command, func(text string) {
		t.Helper()
		harness.Eventually(t, func() error {
			if printed, _ := os.ReadFile(output); !bytes.Contains(printed, []byte(text)) {
				return fmt.Errorf("no %q in:\n%s", text, printed)
			}
			return nil
		})
	}
}

func TestAnInterruptDoesNotLeaveAServerBroken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing, withRSAKey(t)), issue(s.host("www"))
	s.store("web", old)
	address := s.serveRSAOnly()
	s.expose("shop", "web", s.host("www"), address)

	command, await := s.follow(t, s.renew(renewed)...)
	await("refused handshakes to stop")
	interrupt(t, command)
	await("the likely cause is that the type of key changed")
	await("to see what is served now: kubectl secrets sync-cert web")
	s.wantStored("web", old)
	harness.Must(t, serves(t.Context(), address.String(), s.host("www"), old))
}

// Ctrl-C also ends the tee that keeps a log, and a lost login takes the terminal away.
func TestARollbackOutlastsItsReader(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGHUP} {
		s := newSite(t)
		old := issue(s.host("www"), ageing, withRSAKey(t))
		s.store("web", old)
		s.expose("shop", "web", s.host("www"), s.serveRSAOnly())

		command := harness.Command(t, s.plane.Kubeconfig, s.args(s.renew(issue(s.host("www")))...)...)
		log, err := command.StderrPipe()
		harness.Must(t, err)
		harness.Must(t, command.Start())
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if strings.Contains(lines.Text(), "refused handshakes to stop") {
				break
			}
		}
		harness.Must(t, errors.Join(command.Process.Signal(signal), log.Close()))
		if err := command.Wait(); command.ProcessState.ExitCode() != 130 {
			t.Errorf("%s: got %v, want exit 130", signal, err)
		}
		s.wantStored("web", old)
	}
}

func TestACopyIsTakenBackWhenTheNextWriteFails(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old := issue(s.host("www"), ageing)
	s.store("web", old)
	s.store("copy", old)
	// Someone edits the named Secret while the plugin looks at what works.
	edit := sync.OnceFunc(func() { s.kubectl("annotate", "secret", "web", "edited=yes") })
	s.expose("shop", "copy", s.host("www"), s.serveTLS(&tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if edit(); !s.holds(hello, "copy", old) {
				return nil, errors.New("cannot load the key")
			}
			return new(old.TLS(intermediate)), nil
		},
	}))

	t.Log(s.run(s.renew(issue(s.host("www")), "--update-copies")...).
		Exits(1, "changed by someone else", "the previous certificate was put back"))
	s.wantStored("web", old)
	s.wantStored("copy", old)
}

// exposeUntilRenewed stores a certificate in the Secret "web" and serves it until that changes. Each
// handshake after that gets what then returns.
func (s site) exposeUntilRenewed(old leaf, then func() (*tls.Certificate, error)) {
	s.store("web", old)
	s.expose("shop", "web", s.host("www"), s.serveTLS(&tls.Config{
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if s.holds(hello, "web", old) {
				return new(old.TLS(intermediate)), nil
			}
			return then()
		},
	}))
}

// The interrupt comes while the first handshake after the write hangs, so that no round has ended.
func TestAnInterruptBeforeTheFirstRoundStillLooks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	var asked atomic.Bool
	s.exposeUntilRenewed(old, func() (*tls.Certificate, error) {
		if !asked.Swap(true) {
			<-t.Context().Done()
		}
		return nil, errors.New("cannot load the key")
	})

	command, _ := s.follow(t, s.renew(renewed)...)
	awaitTrue(t, &asked)
	interrupt(t, command)
	s.wantStored("web", old)
}

func TestAnInterruptAfterAPassingRefusalKeepsTheRenewal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing), issue(s.host("www"))
	var refused, askedAgain atomic.Bool
	s.exposeUntilRenewed(old, func() (*tls.Certificate, error) {
		if !refused.Swap(true) {
			return nil, errors.New("still loading the key")
		}
		if !askedAgain.Swap(true) {
			<-t.Context().Done()
		}
		return new(renewed.TLS(intermediate)), nil
	})

	command, _ := s.follow(t, s.renew(renewed)...)
	awaitTrue(t, &askedAgain)
	interrupt(t, command)
	s.wantStored("web", renewed)
}

func awaitTrue(t *testing.T, flag *atomic.Bool) {
	t.Helper()
	harness.Eventually(t, func() error {
		if !flag.Load() {
			return errors.New("the handshake has not come")
		}
		return nil
	})
}

func interrupt(t *testing.T, command *exec.Cmd) {
	t.Helper()
	harness.Must(t, command.Process.Signal(os.Interrupt))
	if err := command.Wait(); command.ProcessState.ExitCode() != 130 {
		t.Errorf("got %v, want exit 130", err)
	}
}

// holds reports whether a Secret has this certificate now.
func (s site) holds(hello *tls.ClientHelloInfo, name string, l leaf) bool {
	secret, err := s.plane.Client.CoreV1().Secrets(s.namespace).Get(hello.Context(), name, metav1.GetOptions{})
	return err == nil && bytes.Equal(secret.Data["tls.crt"], l.chainPEM())
}

func TestARollbackOutlastsAFailedWrite(t *testing.T) {
	t.Parallel()
	t.Run("left alone", func(t *testing.T) { testAFailedRollbackWrite(t, false, 1) })
	t.Run("interrupted", func(t *testing.T) { testAFailedRollbackWrite(t, true, 130) })
}

func testAFailedRollbackWrite(t *testing.T, interrupted bool, exitCode int) {
	t.Parallel()
	s := newSite(t)
	old, renewed := issue(s.host("www"), ageing, withRSAKey(t)), issue(s.host("www"))
	s.store("web", old)
	var isBroken atomic.Bool
	s.expose("shop", "web", s.host("www"), s.serveTLS(&tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if isBroken.Load() {
				return nil, errors.New("cannot load the key")
			}
			return new(old.TLS(intermediate)), nil
		},
	}))
	user := "--as=" + s.namespace
	s.kubectl(
		"create",
		"clusterrolebinding",
		s.namespace,
		"--clusterrole=kubectl-secrets-sync-cert-check",
		"--user="+s.namespace,
	)
	s.kubectl("create", "role", "write", "--verb=update", "--resource=secrets")
	allow := func() { s.kubectl("create", "rolebinding", "write", "--role=write", "--user="+s.namespace) }
	allow()

	command, await := s.follow(t, s.renew(renewed, user)...)
	await("Programmed")
	s.kubectl("delete", "rolebinding", "write")
	isBroken.Store(true)
	await("refused handshakes to stop")
	if interrupted {
		harness.Must(t, command.Process.Signal(os.Interrupt))
	}
	await("to be stored again")
	s.wantStored("web", renewed)
	isBroken.Store(false)
	allow()
	await("Rolled back")
	if err := command.Wait(); command.ProcessState.ExitCode() != exitCode {
		t.Errorf("got %v, want exit %d", err, exitCode)
	}
	s.wantStored("web", old)
}

func TestAWorkloadThatBreaksOnItsRestartIsRestartedAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n := s.startNode()
	old := issue(s.host("www"), ageing, withRSAKey(t))
	s.store("web", old)
	s.service(`{port: 443, targetPort: 8443}`)
	s.workload("Deployment", "name: app", "", envFromWeb, "")
	n.runPod("app", "app-1", ports{8443: s.serve(old.TLS(intermediate))})
	replace := func(gone, name string) func() {
		return func() {
			n.runPod("app", name, ports{8443: s.serveRSAOnly()})
			s.kubectl("delete", "pod", gone, "--wait=false")
		}
	}

	args := s.args(s.renew(issue(s.host("www")), "--restart", "-o", "json")...)
	wait := harness.Background(t, harness.Command(t, s.plane.Kubeconfig, args...))
	s.finishRollout("app", 2, replace("app-1", "app-2"))
	s.finishRollout("app", 3, replace("app-2", "app-3"))
	s.wantStates(wait().Exits(1, `"rolledBack": true`, `"cause": "broke-endpoint"`), "Pod app-3 www current")
	s.wantStored("web", old)
}
