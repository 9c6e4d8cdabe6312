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
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var (
	rotations = flag.Int("soak.rotations", 100, "how many rotations to make")
	seed      = flag.Uint64("soak.seed", 1, "chooses the faults; their timing is the machine's")
	only      = flag.String("soak.only", "", "a regular expression for the faults and moments, as they are logged")
)

const secrets = 60

func TestMain(m *testing.M) { harness.Main(m) }

type soak struct {
	*testplane.Plane
	t      *testing.T
	random *rand.Rand
	// locations name the copies of the config, and flags are the others of a rotation.
	locations, flags []string
	values           map[string]string
	// old is the key that the present rotation replaces.
	old string
	// snapshot is from before the present rotation.
	snapshot string
}

func TestRotationsUnderFaults(t *testing.T) {
	s := &soak{t: t, random: rand.New(rand.NewPCG(*seed, 0)), old: "first"}
	s.Plane = harness.Plane(t, testplane.Options{Servers: 2, EncryptionConfig: testplane.EncryptionConfig(s.old)})
	s.must(s.SeedSecrets(t.Context(), 0, secrets))
	s.values = s.readAll()
	reload, err := s.ReloadCommand(t.Context(), func(_, path string) error {
		reads := func(server *testplane.Server) bool { return server.EncryptionConfigPath == path }
		return s.Servers[slices.IndexFunc(s.Servers, reads)].Restart(t.Context())
	})
	s.must(err)
	s.flags = []string{"--reload-command", reload, "--wait-timeout=2m", "-o", "json"}
	for _, server := range s.Servers {
		s.locations = append(s.locations, "--encryption-config", server.EncryptionConfigPath)
		s.flags = append(s.flags, "--apiserver", server.Config.Host)
	}
	all := strikes(s.random, regexp.MustCompile(*only))
	if len(all) == 0 {
		t.Fatal("-soak.only matches nothing")
	}
	struck := map[string]int{}
	for n := range *rotations {
		k := all[n%len(all)]
		happened, runs := s.rotate(k)
		name := k.String()
		if happened {
			struck[k.moment.name]++
		} else {
			name = "too late for " + name
		}
		t.Logf("rotation %d: %s; %d runs; all %d Secrets are under %s", n+1, name, runs, secrets, s.old)
	}
	t.Logf("%d rotations, no Secret lost, no wrong verdict; faults by moment: %v", *rotations, struck)
	if *only == "" && *rotations >= len(all) && len(struck) < len(moments) {
		t.Error("no fault struck at one of the moments")
	}
}

func (s *soak) must(err error) {
	s.t.Helper()
	harness.Must(s.t, err)
}

// start begins a new rotation only while the old key still writes.
func (s *soak) start() (*exec.Cmd, func() harness.Result) {
	age := "--min-key-age=0"
	if !s.has(0, s.old) {
		age = "--min-key-age=1h"
	}
	args := slices.Concat([]string{"rotate-keys", "--qps=40", age}, s.locations, s.flags)
	command := harness.Command(s.t, s.Kubeconfig, args...)
	return command, harness.Background(s.t, command)
}

// rotate strikes once, and then repeats the command until it succeeds.
func (s *soak) rotate(k strike) (happened bool, runs int) {
	var err error
	s.snapshot, err = s.Snapshot(s.t.Context())
	s.must(err)
	defer os.Remove(s.snapshot)
	s.t.Log("next:", k)

	command, wait := s.start()
	ended := make(chan harness.Result, 1)
	go func() { ended <- wait() }()
	happened = s.strike(k, command.Process, func() bool { return len(ended) > 0 })
	result := <-ended
	for runs = 1; !s.judge(result); runs++ {
		if runs == 6 {
			s.t.Fatalf("the command does not finish: %s", result)
		}
		if runs > 1 && s.file(0) != s.file(1) {
			s.mendCopies(result)
		} else if strings.Contains(result.Stderr, "kubectl secrets recover") {
			s.recoverAsAdvised()
		}
		_, wait = s.start()
		result = wait()
	}
	return happened, runs
}

// mendCopies is the operator's answer to a refusal of copies that are more than one edit apart.
func (s *soak) mendCopies(refusal harness.Result) {
	refusal.Exits(1, "differ")
	s.t.Log("the copies were mended by hand")
	s.write(1, s.file(0))
}

// recoverAsAdvised passes etcd's address only if recover asks for it.
func (s *soak) recoverAsAdvised() {
	result := s.recoverKeys(s.flags)
	if result.Code != 0 {
		s.wantNoLoss(result.Exits(1, "--etcd-endpoints"))
		result = s.recoverKeys(s.flags, s.WithEtcd())
	}
	s.t.Log("recover was run, as advised")
	s.wantNoLoss(result.Exits(0))
}

func (s *soak) recoverKeys(flags ...[]string) harness.Result {
	return harness.Run(s.t, s.Kubeconfig,
		slices.Concat([]string{"recover", "--yes"}, s.locations, slices.Concat(flags...))...)
}

// wantNoLoss demands that each copy opens every Secret in etcd, and that each is as it was.
func (s *soak) wantNoLoss(after harness.Result) {
	for server := range s.Servers {
		opened, err := s.OpenSecrets(s.t.Context(), []byte(s.file(server)))
		values := map[string]string{}
		for _, secret := range opened {
			values[secret.Name] = string(secret.Data["value"])
		}
		if !maps.Equal(values, s.values) {
			s.t.Fatalf("etcd holds %v, and a copy with %v does not open it (%v): %s", s.stored(), s.keys(server), err,
				after)
		}
	}
}

// judge fails the test on a loss or a wrong verdict, and reports whether the rotation is done.
func (s *soak) judge(result harness.Result) bool {
	s.wantNoLoss(result)
	stored := s.stored()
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
	oneKeyLeft := s.file(0) == s.file(1) && len(s.keys(0)) == 1
	if stored[active] != secrets || active == s.old && !reopened || !oneKeyLeft {
		s.t.Fatalf("exit 0, but etcd holds %v, and the copies %v and %v: %s", stored, s.keys(0), s.keys(1), result)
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

func (s *soak) write(server int, config string) {
	s.must(os.WriteFile(s.Servers[server].EncryptionConfigPath, []byte(config), 0o600))
}

var keyName = regexp.MustCompile(`name: (\S+)`)

// keys returns the names in a server's copy. The first one writes.
func (s *soak) keys(server int) (names []string) {
	for _, match := range keyName.FindAllStringSubmatch(s.file(server), -1) {
		names = append(names, match[1])
	}
	return names
}

func (s *soak) has(server int, key string) bool { return slices.Contains(s.keys(server), key) }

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
