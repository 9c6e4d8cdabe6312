//go:build soak && linux

package soak

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// moment is a part of a rotation. A fault strikes at a random time within spread of its start.
type moment struct {
	name    string
	spread  time.Duration
	reached func(*soak) bool
}

func copiesDifferWith(keys func(*soak) bool) func(*soak) bool {
	return func(s *soak) bool { return s.file(0) != s.file(1) && keys(s) }
}

var moments = []moment{
	{"early on", 5 * time.Second, func(*soak) bool { return true }},
	{"during the rewrite or the read-back", 3 * time.Second, func(s *soak) bool { return s.stored()[s.old] < secrets }},
	{"while one copy lacks the new key", 0, copiesDifferWith(func(*soak) bool { return true })},
	{"while one copy writes with the new key", 0,
		copiesDifferWith(func(s *soak) bool { return s.keys(0)[0] != s.old })},
	{"while one copy lacks the old key", 0, copiesDifferWith(func(s *soak) bool { return !s.has(0, s.old) })},
	{"after the old key has gone", 2 * time.Second, func(s *soak) bool { return !s.has(0, s.old) && !s.has(1, s.old) }},
}

// fault does its damage while the plugin is stopped.
type fault struct {
	name   string
	damage func(s *soak, plugin *os.Process)
}

var faults = []fault{
	{"a kill", func(_ *soak, plugin *os.Process) { _ = plugin.Kill() }},
	{"a restart", func(s *soak, _ *os.Process) { s.must(s.Servers[s.random.IntN(2)].Restart(s.t.Context())) }},
	{"a reverted copy", func(s *soak, _ *os.Process) { s.revert() }},
	{"a server with the previous file", (*soak).runPreviousFile},
	{"a restore of etcd", (*soak).restore},
	{"a second operator", func(s *soak, _ *os.Process) {
		_, wait := s.start()
		wait()
	}},
}

type strike struct {
	fault  fault
	moment moment
}

func (k strike) String() string { return k.fault.name + " " + k.moment.name }

// strikes returns each fault at each moment whose name matches, in a random order.
func strikes(random *rand.Rand, only *regexp.Regexp) (all []strike) {
	for _, f := range faults {
		for _, m := range moments {
			if k := (strike{f, m}); only.MatchString(k.String()) {
				all = append(all, k)
			}
		}
	}
	random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// strike stops the plugin at the moment, does the damage, and lets it go on. It can miss a short moment.
func (s *soak) strike(k strike, plugin *os.Process, ended func() bool) (struck bool) {
	for !k.moment.reached(s) {
		if ended() {
			return false
		}
		time.Sleep(time.Millisecond + k.moment.spread/100)
	}
	time.Sleep(time.Duration(s.random.Int64N(int64(k.moment.spread) + 1)))
	if plugin.Signal(syscall.SIGSTOP) != nil {
		return false
	}
	defer func() { _ = plugin.Signal(syscall.SIGCONT) }()
	time.Sleep(100 * time.Millisecond) // For a write that is under way.
	if !k.moment.reached(s) {
		return false
	}
	k.fault.damage(s, plugin)
	return true
}

// revert puts the second server's latest backup in place of its copy.
func (s *soak) revert() {
	backups, err := filepath.Glob(s.Servers[1].EncryptionConfigPath + ".backup-*")
	s.must(err)
	if len(backups) > 0 {
		previous, err := os.ReadFile(slices.Max(backups))
		s.must(err)
		s.write(1, string(previous))
	}
}

// runPreviousFile leaves the second server running with its previous config, and the present one on its disk.
func (s *soak) runPreviousFile(*os.Process) {
	server, present := s.Servers[1], s.file(1)
	s.revert()
	s.must(server.Restart(s.t.Context()))
	// A write with a key that the other server lacks would be the fault's own loss, and not the plugin's.
	for i := 0; i < secrets && s.has(0, s.keys(1)[0]); i += 7 {
		namespace, name := testplane.SecretName(i)
		_, err := server.Client.CoreV1().Secrets(namespace).
			Patch(s.t.Context(), name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		s.must(err)
	}
	s.write(1, present)
}

// restore takes etcd back to before the rotation. If the old key has gone by then, no server can
// start, and the operator ends the run and follows the runbook for a lost key.
func (s *soak) restore(plugin *os.Process) {
	for _, server := range s.Servers {
		server.Kill()
	}
	s.must(s.Restore(s.t.Context(), s.snapshot))
	if !s.has(0, s.old) || !s.has(1, s.old) {
		s.must(plugin.Kill())
		result := s.recoverKeys(s.WithEtcd())
		if result.Code != 0 && s.file(0) != s.file(1) {
			s.mendCopies(result)
			result = s.recoverKeys(s.WithEtcd())
		}
		s.wantNoLoss(result.Exits(0))
	}
	s.must(s.Restart(s.t.Context()))
}
