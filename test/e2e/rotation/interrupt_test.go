//go:build system && unix

package rotation

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// signalled runs a command, and signals it at the first request for which when holds.
// That request never reaches the server.
func (c *cluster) signalled(
	p *proxy, signal syscall.Signal, when func(*http.Request) bool, args ...string,
) (*exec.Cmd, func() harness.Result, <-chan struct{}) {
	command := harness.Command(c.t, c.kubeconfig, c.args(args...)...)
	started, sent := make(chan struct{}), make(chan struct{})
	var once sync.Once
	p.set(func(w http.ResponseWriter, r *http.Request) (held bool) {
		<-started
		if when(r) {
			once.Do(func() {
				_ = command.Process.Signal(signal)
				p.clear()
				// Or a retry could get ahead of the handler for the signal.
				if signal == syscall.SIGINT {
					select {
					case <-r.Context().Done():
					case <-time.After(time.Second):
					}
				}
				w.WriteHeader(http.StatusServiceUnavailable)
				held = true
				close(sent)
			})
		}
		return held
	})
	wait := harness.Background(c.t, command)
	close(started)
	return command, wait, sent
}

func TestKilledAtEveryTurn(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			killAtEveryTurn(t, signal)
		})
	}
}

func killAtEveryTurn(t *testing.T, signal syscall.Signal) {
	c := underOldKey(t, testplane.Options{}, 100)
	spare := filepath.Join(t.TempDir(), "spare.yaml")
	c.must(os.WriteFile(spare, []byte(c.config()), 0o600))
	c.locations = append(c.locations, spare)
	p, reload := c.throughProxy(), c.reloadFlag()

	var settled string
	copiesDiffer := func(*http.Request) bool { return c.config() != readFile(t, spare) }
	bothWritten := func(r *http.Request) bool { return c.config() != settled && !copiesDiffer(r) }
	nextStepBegun := func(r *http.Request) bool { return copiesDiffer(r) && readFile(t, spare) == settled }
	var patches atomic.Int64
	for _, turn := range []struct {
		name string
		when func(*http.Request) bool
	}{
		{"holding the Lease, before any write", func(r *http.Request) bool { return r.URL.Path == "/metrics" }},
		{"between the copies of prepare", nextStepBegun},
		{"before the reload of prepare", bothWritten},
		{"between the copies of rotate", nextStepBegun},
		{"before the reload of rotate", bothWritten},
		{"during the pass", func(r *http.Request) bool { return isSecretPatch(r) && patches.Add(1) >= 50 }},
		{"between the copies of reencrypt", nextStepBegun},
		{"before the last reload", bothWritten},
	} {
		settled = readFile(t, spare)
		_, wait, _ := c.signalled(p, signal, turn.when, "rotate-keys", "--concurrency=2", reload)
		if result := wait(); result.Code != map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGINT: 130}[signal] {
			t.Fatalf("%s: %s", turn.name, result)
		}
		for key := range c.storedKeys("secrets") {
			if !strings.Contains(c.config(), "name: "+key) || !strings.Contains(readFile(t, spare), "name: "+key) {
				t.Fatalf("%s: etcd needs the key %s, which a copy lacks", turn.name, key)
			}
		}
	}
	r := c.report(0, "rotate-keys", reload)
	equal(t, "the second copy", readFile(t, spare), c.config())
	equal(t, "keys ever made", strings.Count(c.config(), "name: "), 1)
	c.finishedWith(r.ActiveKey)
}

func TestASuspendedRunWritesNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	c := rotated(t, 50)
	p := c.throughProxy()
	var patches atomic.Int64
	first, wait, stopped := c.signalled(p, syscall.SIGSTOP,
		func(r *http.Request) bool { return isSecretPatch(r) && patches.Add(1) == 50 }, "reencrypt", "--wait=false")
	<-stopped

	reload := c.reloadFlag()
	c.run("reencrypt", "--keep-old-keys").Exits(0)
	// The config has the very bytes that the first run planned from, so only the Lease can stop it.
	before := c.config()
	c.must(first.Process.Signal(syscall.SIGCONT))
	wait().Exits(1, "another run took over")
	equal(t, "the config", c.config(), before)

	first, wait, stopped = c.signalled(p, syscall.SIGSTOP, isSecretPatch, "reencrypt", "--wait=false")
	<-stopped
	newKey := c.report(0, "rotate-keys", reload).NewKey
	before = c.config()
	c.must(first.Process.Signal(syscall.SIGCONT))
	wait().Exits(1, "another run took over")
	equal(t, "the config", c.config(), before)
	c.finishedWith(newKey)
}

func TestOneRunAtATimeAndStatusShowsIt(t *testing.T) {
	t.Parallel()
	c := rotated(t, 50)
	release := make(chan struct{})
	c.throughProxy().set(atPatch(21, func() { <-release }))
	wait := harness.Background(t,
		harness.Command(t, c.kubeconfig, c.args("reencrypt", "--concurrency=1", "--wait=false")...))
	defer sync.OnceFunc(func() { close(release) })()

	watch := harness.Command(t, c.Kubeconfig, "status", "--watch")
	output, err := watch.StdoutPipe()
	c.must(err)
	c.must(watch.Start())
	defer time.AfterFunc(5*time.Minute, func() { _ = watch.Process.Kill() }).Stop()
	lines := bufio.NewScanner(output)
	watchFor := func(text string) {
		for !strings.Contains(lines.Text(), text) {
			if !lines.Scan() {
				t.Fatalf("status --watch ended without showing %q", text)
			}
		}
	}
	watchFor("Rewriting 20/50")
	var s status
	harness.Eventually(t, func() error {
		s = c.status()
		if s.Run == nil {
			return errors.New("no run is shown")
		}
		return nil
	})
	equal(t, "the run", fmt.Sprint(s.Stage, *s.Run), "reencrypt_active{reencrypt 20 50}")
	c.refused(words("prepare"), "another run is in progress: reencrypt")
	c.runWithoutConfig("reencrypt").Exits(1, "another run is in progress")

	release <- struct{}{}
	wait().Exits(0, "Retired old")
	watchFor("Next: the config cannot be found from here")
	c.must(watch.Process.Signal(syscall.SIGINT))
	_ = watch.Wait()
	equal(t, "the exit code of an interrupted watch", watch.ProcessState.ExitCode(), 130)
	c.finishedWith("new")
}
