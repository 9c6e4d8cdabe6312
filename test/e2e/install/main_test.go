// Package install tests the ways in which the plugin reaches its users. The tests behind the
// build tag "dist" need the release archives, or compile the plugin anew: run `make test-archive`.
package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// user has an empty home outside the checkout, and the real kubectl and a bin folder on PATH.
type user struct {
	t         *testing.T
	home, bin string
	env       []string
}

func newUser(t *testing.T, plane *testplane.Plane) *user {
	t.Helper()
	u := &user{t: t, home: t.TempDir()}
	u.bin = filepath.Join(u.home, "bin")
	harness.Must(t, os.Mkdir(u.bin, 0o700))
	harness.Must(t, os.Symlink(plane.Kubectl(), filepath.Join(u.bin, "kubectl")))
	path := []string{u.bin, filepath.Join(u.home, ".krew", "bin"), "/usr/bin", "/bin"}
	u.env = []string{"HOME=" + u.home, "KUBECONFIG=" + plane.Kubeconfig, "PATH=" + strings.Join(path, ":")}
	return u
}

// run runs a program from the user's PATH, in their home.
func (u *user) run(argv ...string) harness.Result {
	u.t.Helper()
	command := exec.CommandContext(u.t.Context(), "env", argv...)
	command.Dir, command.Env = u.home, u.env
	return harness.Capture(u.t, command)
}

// complete returns what kubectl offers a shell for the last of the words after "kubectl secrets".
func (u *user) complete(words ...string) []string {
	u.t.Helper()
	var offers []string
	for line := range strings.Lines(u.run(append([]string{"kubectl", "__complete", "secrets"},
		words...)...).Exits(0).Stdout) {
		// The last line is a directive to the shell, and a tab starts a description.
		if !strings.HasPrefix(line, ":") {
			offer, _, _ := strings.Cut(strings.TrimSpace(line), "\t")
			offers = append(offers, offer)
		}
	}
	return offers
}
