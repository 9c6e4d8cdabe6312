//go:build system

package rotation

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestWaitsForARealReloadAndDiagnosesARejectedFile(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{AutomaticReload: true}, 5)
	r := c.report(0, "prepare")
	equal(t, "the server's hash", r.Servers[0].ConfigHash, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.config()))))

	// The user's own distribution of the file damages it on the way.
	mine := filepath.Join(t.TempDir(), "mine.yaml")
	c.must(os.WriteFile(mine, []byte(c.config()), 0o600))
	c.locations = []string{mine}
	c.write([]byte("resources: ["))
	harness.Eventually(t, func() error {
		if result := c.run("rotate", "--wait-timeout=5s").
			Exits(1, "waited 5s"); !strings.Contains(result.Stderr, "rejects the file") {
			return fmt.Errorf("no diagnosis: %s", result)
		}
		return nil
	})
	c.write([]byte(readFile(t, mine)))
	c.readsBack()
}
