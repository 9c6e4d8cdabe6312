//go:build dist

package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

const module = "github.com/kubectl-secrets/kubectl-secrets"

func TestMakeInstall(t *testing.T) {
	u := newUser(t, harness.SharedPlane(t))
	for _, version := range []string{"v1.0.0", "v1.0.1"} {
		harness.Capture(t, exec.CommandContext(t.Context(), "make", "-C", harness.Root, "install", "BINDIR="+u.bin,
			"VERSION="+version)).Exits(0)
		u.wantsVersion(version)
		u.wantsCompletion()
	}
}

// This installs what is committed, not the working tree.
func TestGoInstallFromGit(t *testing.T) {
	u := newUser(t, harness.SharedPlane(t))
	git := func(args ...string) string {
		return strings.TrimSpace(harness.Capture(t, exec.CommandContext(t.Context(), "git", args...)).Exits(0).Stdout)
	}
	repository := filepath.Join(t.TempDir(), "repository.git")
	git("init", "--bare", "--initial-branch=main", repository)
	git("-C", repository, "fetch", "--no-tags", "--update-shallow", harness.Root, "HEAD:main")
	commit := git("-C", repository, "rev-parse", "main")

	install := exec.CommandContext(t.Context(), "go", "install", "-tags=grpcnotrace",
		module+"/cmd/kubectl-secrets@"+commit)
	install.Dir = u.home
	install.Env = append(os.Environ(), "GOBIN="+u.bin, "GOPRIVATE=github.com/kubectl-secrets",
		"GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf",
		"GIT_CONFIG_VALUE_0=https://"+module)
	harness.Capture(t, install).Exits(0)

	// Nothing is stamped in, so it reports the module's version.
	u.run("kubectl", "secrets", "version").Exits(0, "kubectl secrets v", commit[:12])
}

func (u *user) wantsVersion(want string) {
	u.t.Helper()
	result := u.run("kubectl", "secrets", "version", "-o", "json").Exits(0)
	if harness.JSON[struct{ Version string }](result).Version != want {
		u.t.Errorf("want the version %s: %s", want, result)
	}
}

func (u *user) wantsCompletion() {
	u.t.Helper()
	if got := u.complete("reencrypt", "-n", "kube-s"); !slices.Equal(got, []string{"kube-system"}) {
		u.t.Errorf("kube-s completes to %q", got)
	}
}
