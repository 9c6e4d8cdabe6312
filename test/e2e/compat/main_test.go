// Package compat holds the plugin to its last release, which it builds from the git history:
// what that exported and printed remains, what it stored is read, and its roles are enough.
// The flags are compared in pkg/cmd.
package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const releasedCommit = "faffc7b787d68129b8e2c871687c12cd6b8c8696"

func TestMain(m *testing.M) { harness.Main(m) }

// releasedSource returns a checkout of the release, with its binary at the top.
func releasedSource(t *testing.T) string {
	t.Helper()
	dir, err := testplane.Cached("released-"+releasedCommit[:12], func(dir string) error {
		archive := filepath.Join(t.TempDir(), "source.tar")
		if result := harness.Capture(t, exec.CommandContext(t.Context(), "git", "-C", harness.Root, "archive", "-o", archive, releasedCommit)); result.Code != 0 {
			t.Fatalf("these tests need the full git history (git fetch --unshallow): %s", result)
		}
		harness.Must(t, os.Mkdir(dir, 0o750))
		harness.Capture(t, exec.CommandContext(t.Context(), "tar", "-xf", archive, "-C", dir)).Exits(0)
		return harness.Build(t.Context(), dir, filepath.Join(dir, "kubectl-secrets"))
	})
	harness.Must(t, err)
	return dir
}

func releasedCommand(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	command := harness.Command(t, kubeconfig, args...)
	command.Path = filepath.Join(releasedSource(t), "kubectl-secrets")
	command.Args[0] = "released"
	return command
}

func runReleased(t *testing.T, kubeconfig string, args ...string) harness.Result {
	t.Helper()
	return harness.Capture(t, releasedCommand(t, kubeconfig, args...))
}

// asReleased returns the kubeconfig of an account that has only these roles, as they were released.
func asReleased(t *testing.T, plane *testplane.Plane, roles ...string) string {
	t.Helper()
	for i := range roles {
		roles[i] = "kubectl-secrets-" + roles[i]
	}
	return harness.As(t, plane, roles...)
}

func planeWithReleasedRoles(t *testing.T, options testplane.Options) *testplane.Plane {
	t.Helper()
	roles := filepath.Join(releasedSource(t), "deploy/rbac")
	plane := harness.Plane(t, options)
	harness.Kubectl(t, plane, "", "create", "-f", roles)
	return plane
}

// runBoth runs a command that changes nothing with both binaries, and demands of each the exit
// code, and of ours every JSON field that the release prints.
func runBoth(t *testing.T, kubeconfig string, code int, args ...string) harness.Result {
	t.Helper()
	args = append(args, "-o=json")
	released, current := runReleased(t, kubeconfig, args...).Exits(code), harness.Run(t, kubeconfig, args...).Exits(code)
	wantFieldsOf(t, released, current)
	return current
}

func wantFieldsOf(t *testing.T, released, current harness.Result) {
	t.Helper()
	if lost := missing(printedFields("", harness.JSON[any](released)), printedFields("", harness.JSON[any](current))); len(lost) > 0 {
		t.Errorf("JSON fields are gone or changed: %s\nreleased: %s\ncurrent: %s", strings.Join(lost, ", "), released, current)
	}
}
