//go:build system

package rotation

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func (c *cluster) serverFlags() []string {
	var flags []string
	for _, s := range c.Servers {
		flags = append(flags, "--apiserver", s.Config.Host)
	}
	return flags
}

func (c *cluster) loadOn(s *testplane.Server, config []byte) {
	c.t.Helper()
	c.must(os.WriteFile(s.EncryptionConfigPath, config, 0o600))
	c.must(s.Restart(c.t.Context()))
}

func TestAServerComesBackWithTheOldFileDuringTheRewrite(t *testing.T) {
	t.Parallel()
	previous, current := testplane.EncryptionConfig("old", "new"), testplane.EncryptionConfig("new", "old")
	c := rotatedWith(t, testplane.Options{Servers: 2}, 60)
	cp2 := c.Servers[1]
	args := append(words("reencrypt --qps=10 --wait=false --wait-timeout=10m"), c.serverFlags()...)
	wait := harness.Background(t, harness.Command(t, c.kubeconfig, c.args(args...)...))
	harness.Eventually(t, func() error {
		if c.storedKeys("secrets")["new"] == 0 {
			return errors.New("the rewrite has not begun")
		}
		return nil
	})
	c.loadOn(cp2, previous)
	namespace, name := testplane.SecretName(0)
	_, err := cp2.Client.CoreV1().
		Secrets(namespace).
		Patch(t.Context(), name, "application/merge-patch+json", []byte("{}"), metav1.PatchOptions{})
	c.must(err)
	c.loadOn(cp2, current)
	wait().Exits(0, "Rewriting again", "Retired old")
	c.finishedWith("new")
	c.readsBackAfterRestart()

	// After an hour the cluster forgets a server that is down. The user has not.
	cp2.Kill()
	c.kubectl("", "delete", "lease", "-n", "kube-system", "-l", "kubernetes.io/hostname=cp2")
	c.refused(append(words("prepare"), c.serverFlags()...), "API server "+cp2.Config.Host+" is unreachable",
		"named with --apiserver")
}

func TestFilesAndTimesBefore134(t *testing.T) {
	t.Parallel()
	withConfigMapKeys := func(names ...string) []byte {
		entry := strings.SplitN(string(testplane.EncryptionConfig(names...)), "resources:\n", 2)[1]
		return append(testplane.EncryptionConfig("old"), strings.Replace(entry, "- secrets", "- configmaps", 1)...)
	}
	c := newCluster(t,
		testplane.Options{Version: "1.31.4", Servers: 2, EncryptionConfig: withConfigMapKeys("cm1", "cm2")}, 5)
	with := func(args ...string) []string { return append(args, c.serverFlags()...) }
	both := c.locations

	// The next config is moved into place with its old time, and no server loads it.
	c.write(withConfigMapKeys("cm2", "cm1"))
	for _, path := range both {
		c.must(os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	}
	c.refused(with("reencrypt", "--wait=false"), "has not started or reloaded since the config was written")
	c.refused(with("reencrypt", "--wait=false", "--assume-loaded"), "configmaps under cm1", "no key was retired")
	c.write(withConfigMapKeys("cm1", "cm2"))

	// One copy is left off, and the reload command restarts both servers.
	c.locations = both[:1]
	c.run(with("prepare", "--assume-loaded", "--wait=false")...).Exits(0)
	everyServer := c.reloadFlagFor(func(string, string) error { return c.Restart(t.Context()) })
	c.run(with("prepare", everyServer)...).
		Exits(0, "not proven that every API server has loaded", "1 copies for 2 servers").
		Lacks("Every API server has loaded it")

	// A rolling handout: copy, restart, next node.
	prepared := []byte(c.config())
	c.locations = both
	for _, s := range c.Servers {
		c.loadOn(s, prepared)
	}
	c.run(with("rotate", "--dry-run")...).Exits(0, "Would change the config: write with key-")
}
