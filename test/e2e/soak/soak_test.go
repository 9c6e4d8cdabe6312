//go:build soak && linux

// Package soak rotates the key of two real API servers again and again, under random
// faults, and judges each rotation from etcd.
package soak

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var (
	rotations = flag.Int("soak.rotations", 100, "how many rotations to make")
	seed      = flag.Uint64("soak.seed", 1, "chooses the faults; their timing is the machine's")
)

const secrets = 60

func TestMain(m *testing.M) { harness.Main(m) }

type soak struct {
	*testplane.Plane
	t      *testing.T
	random *rand.Rand
	flags  []string
	values map[string]string
	// old is the key that the present rotation replaces.
	old string
}

func TestRotationsUnderFaults(t *testing.T) {
	s := &soak{t: t, random: rand.New(rand.NewPCG(*seed, 0)), old: "first"}
	s.Plane = harness.Plane(t, testplane.Options{Servers: 2, EncryptionConfig: testplane.EncryptionConfig(s.old)})
	s.must(s.SeedSecrets(t.Context(), 0, secrets))
	s.values = s.readAll()
	reload, err := s.ReloadCommand(t.Context(), func(_, path string) error {
		return s.Servers[slices.IndexFunc(s.Servers, func(server *testplane.Server) bool { return server.EncryptionConfigPath == path })].Restart(t.Context())
	})
	s.must(err)
	s.flags = []string{"--reload-command", reload, "--qps=40", "--wait-timeout=2m", "-o", "json"}
	for _, server := range s.Servers {
		s.flags = append(s.flags, "--encryption-config", server.EncryptionConfigPath, "--apiserver", server.Config.Host)
	}
	struck := map[string]int{}
	for n := range *rotations {
		name := slices.Sorted(maps.Keys(faults))[s.random.IntN(len(faults))]
		happened, runs := s.rotate(faults[name])
		if !happened {
			name = "too late for " + name
		}
		struck[name]++
		t.Logf("rotation %d: %s; %d runs; all %d Secrets are under %s", n+1, name, runs, secrets, s.old)
	}
	t.Logf("%d rotations, no Secret lost, no wrong verdict: %v", *rotations, struck)
}

func (s *soak) must(err error) {
	s.t.Helper()
	harness.Must(s.t, err)
}

// start begins a new rotation only while the old key still writes.
func (s *soak) start() (*exec.Cmd, func() harness.Result) {
	age := "--min-key-age=0"
	if !strings.Contains(s.file(0), "name: "+s.old) {
		age = "--min-key-age=1h"
	}
	command := harness.Command(s.t, s.Kubeconfig, append([]string{"rotate-keys", age}, s.flags...)...)
	return command, harness.Background(s.t, command)
}

// rotate strikes once, and then repeats the command until it succeeds.
func (s *soak) rotate(strike fault) (happened bool, runs int) {
	command, wait := s.start()
	ended := make(chan harness.Result, 1)
	go func() { ended <- wait() }()
	// Most faults aim at the rewrite and the read-back, which are a small part of the time.
	for aimed := s.random.IntN(4) > 0; aimed && len(ended) == 0 && s.stored()[s.old] == secrets; {
		time.Sleep(50 * time.Millisecond)
	}
	happened = len(ended) == 0 && strike(s, command.Process)
	for result := <-ended; ; result = func() harness.Result { _, wait := s.start(); return wait() }() {
		runs++
		if s.judge(result) {
			return happened, runs
		}
		if runs == 6 {
			s.t.Fatalf("the command does not finish: %s", result)
		}
	}
}

// judge fails the test on a loss or a wrong verdict, and reports whether the rotation is done.
func (s *soak) judge(result harness.Result) bool {
	stored := s.stored()
	for key := range stored {
		if !strings.Contains(s.file(0), "name: "+key) || !strings.Contains(s.file(1), "name: "+key) {
			s.t.Fatalf("etcd holds %v, and a copy lacks %s: %s", stored, key, result)
		}
	}
	if result.Code != 0 {
		return false
	}
	report := harness.JSON[struct {
		ActiveKey   string
		RetiredKeys []string
	}](result)
	active := report.ActiveKey
	// A copy that is reverted before the first edit reopens the previous rotation, which the run then finishes.
	reopened := active == s.old && len(report.RetiredKeys) > 0
	if stored[active] != secrets || active == s.old && !reopened || s.file(0) != s.file(1) || strings.Count(s.file(0), "name: ") != 1 {
		s.t.Fatalf("exit 0, but etcd holds %v: %s", stored, result)
	}
	if !maps.Equal(s.readAll(), s.values) {
		s.t.Fatalf("the Secrets are not as they were: %s", result)
	}
	s.old = active
	return !reopened
}

func (s *soak) stored() map[string]int {
	counts, err := s.StoredKeys(s.t.Context(), "/registry/secrets/")
	s.must(err)
	return counts
}

func (s *soak) file(server int) string {
	data, err := os.ReadFile(s.Servers[server].EncryptionConfigPath)
	s.must(err)
	return string(data)
}

// readAll gets each Secret by name, which reads etcd and not the cache.
func (s *soak) readAll() map[string]string {
	values := map[string]string{}
	for i := range secrets {
		namespace, name := testplane.SecretName(i)
		secret, err := s.Servers[i%2].Client.CoreV1().Secrets(namespace).Get(s.t.Context(), name, metav1.GetOptions{})
		s.must(err)
		values[name] = string(secret.Data["value"])
	}
	return values
}
