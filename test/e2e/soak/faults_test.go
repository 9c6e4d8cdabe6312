//go:build soak && linux

package soak

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// fault reports whether it struck. It holds back once the old key is gone, when a restore
// or an old file would lose data by itself.
type fault func(s *soak, plugin *os.Process) bool

var faults = map[string]fault{
	"a kill": func(s *soak, plugin *os.Process) bool {
		return s.frozen(plugin, func() { _ = plugin.Kill() })
	},
	"a restart": func(s *soak, plugin *os.Process) bool {
		return s.frozen(plugin, func() { s.must(s.Servers[s.random.IntN(2)].Restart(s.t.Context())) })
	},
	"a server with the previous file": func(s *soak, plugin *os.Process) bool {
		return s.frozen(plugin, func() {
			server, present := s.Servers[1], s.file(1)
			s.revert()
			s.must(server.Restart(s.t.Context()))
			for i := 0; i < secrets; i += 7 {
				namespace, name := testplane.SecretName(i)
				_, err := server.Client.CoreV1().Secrets(namespace).Patch(s.t.Context(), name, "application/merge-patch+json", []byte("{}"), metav1.PatchOptions{})
				s.must(err)
			}
			s.must(os.WriteFile(server.EncryptionConfigPath, []byte(present), 0o600))
		})
	},
	"a reverted copy": func(s *soak, plugin *os.Process) bool {
		return s.frozen(plugin, s.revert)
	},
	"a restore of etcd": func(s *soak, plugin *os.Process) bool {
		snapshot, err := s.Snapshot(s.t.Context())
		s.must(err)
		return s.frozen(plugin, func() {
			for _, server := range s.Servers {
				server.Kill()
			}
			s.must(errors.Join(s.Restore(s.t.Context(), snapshot), s.Restart(s.t.Context())))
		})
	},
	"a second operator": func(s *soak, plugin *os.Process) bool {
		return s.frozen(plugin, func() {
			_, wait := s.start()
			wait()
		})
	},
}

// frozen stops the plugin at a random moment, does the damage, and lets it go on.
func (s *soak) frozen(plugin *os.Process, damage func()) bool {
	time.Sleep(time.Duration(s.random.Int64N(int64(3 * time.Second))))
	if plugin.Signal(syscall.SIGSTOP) != nil {
		return false
	}
	defer func() { _ = plugin.Signal(syscall.SIGCONT) }()
	time.Sleep(100 * time.Millisecond) // For a write that is under way.
	if s.file(0) != s.file(1) || !strings.Contains(s.file(0), "name: "+s.old) {
		return false
	}
	damage()
	return true
}

// revert puts the second server's latest backup in place of its copy.
func (s *soak) revert() {
	own := s.Servers[1].EncryptionConfigPath
	backups, err := filepath.Glob(own + ".backup-*")
	s.must(err)
	if len(backups) > 0 {
		previous, err := os.ReadFile(slices.Max(backups))
		s.must(errors.Join(err, os.WriteFile(own, previous, 0o600)))
	}
}
