//go:build system

package recovery

import (
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Before 1.31 a list goes to etcd and fails, although the cache still has every Secret.
func TestACacheThatIsTheLastPlaintextIsSaved(t *testing.T) {
	t.Parallel()
	c := newCluster(
		t,
		testplane.Options{
			Version:          "1.29.4",
			AutomaticReload:  true,
			EncryptionConfig: testplane.EncryptionConfig("old"),
		},
	)
	c.write(c.path, testplane.EncryptionConfig("new"))
	harness.Eventually(t, func() error {
		_, err := c.Client.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
		if err == nil {
			return errStillReadable
		}
		return nil
	})
	// A vault's file has no time, so the server seems to be behind it.
	restart, err := c.ReloadCommand(t.Context(),
		func(string, string) error { t.Error("the server was restarted"); return nil })
	c.must(err)
	harness.Run(t, c.Kubeconfig, "recover", "--encryption-config", "command://vault", "--read-command", "cat '"+c.path+"'", "--write-command", "false",
		"--backup-dir", t.TempDir(), "--reload-command", restart, "--wait-timeout=1s", "--yes").
		Exits(1, "DO NOT RESTART", "(umask 077")

	refusal, dir := c.changesNothing("recover", "--yes").Exits(1, "DO NOT RESTART"), t.TempDir()
	harness.Paste(t, c.Plane, dir, regexp.MustCompile(`\(umask .*\)`).FindString(refusal.Stderr)).Exits(0)
	equal(t, "the number of Secrets saved", strings.Count(c.read(dir+"/saved-secrets.yaml"), `"value":`), seeded)
}
