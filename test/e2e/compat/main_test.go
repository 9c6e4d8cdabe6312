// Package compat holds the plugin to its releases, which it builds from the git history. What a
// release's manual shows keeps working, and what a release stored still opens.
package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// release is a released commit.
type release string

const (
	first  release = "faffc7b787d68129b8e2c871687c12cd6b8c8696"
	second release = "e216595a9b736edddcb331e6fe8a9b2183d89552"
)

var releases = []release{first, second}

func TestMain(m *testing.M) { harness.Main(m) }

// eachRelease runs test in parallel for a release and every later one.
func eachRelease(t *testing.T, since release, test func(*testing.T, release)) {
	t.Parallel()
	for _, r := range releases[slices.Index(releases, since):] {
		t.Run(r.name(), func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}

func (r release) name() string { return string(r[:12]) }

// path returns the path of a file in a checkout of the release, which has its binary at the top.
func (r release) path(t *testing.T, file string) string {
	t.Helper()
	dir, err := testplane.Cached("released-"+r.name(), func(dir string) error {
		archive := filepath.Join(t.TempDir(), "source.tar")
		export := exec.CommandContext(t.Context(), "git", "-C", harness.Root, "archive", "-o", archive, string(r))
		if result := harness.Capture(t, export); result.Code != 0 {
			t.Fatalf("these tests need the full git history (git fetch --unshallow): %s", result)
		}
		harness.Must(t, os.Mkdir(dir, 0o750))
		harness.Capture(t, exec.CommandContext(t.Context(), "tar", "-xf", archive, "-C", dir)).Exits(0)
		return harness.Build(t.Context(), dir, filepath.Join(dir, "kubectl-secrets"))
	})
	harness.Must(t, err)
	return filepath.Join(dir, file)
}

func (r release) command(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	command := harness.Command(t, kubeconfig, args...)
	command.Path = r.path(t, "kubectl-secrets")
	return command
}

func (r release) run(t *testing.T, kubeconfig string, args ...string) harness.Result {
	t.Helper()
	return harness.Capture(t, r.command(t, kubeconfig, args...))
}

// installRoles applies the release's roles under names of their own, so that releases can share a plane.
func (r release) installRoles(t *testing.T, plane *testplane.Plane) {
	t.Helper()
	roles := strings.Join(readAll(t, r.path(t, "deploy/rbac"), "*.yaml"), "\n---\n")
	harness.Kubectl(t, plane, strings.ReplaceAll(roles, "name: kubectl-secrets-", "name: "+r.role("")),
		"apply", "--server-side", "--validate=false", "-f", "-")
}

func (r release) role(name string) string { return r.name() + "-" + name }

// as returns the kubeconfig of an account that has only this role, as it was released.
func (r release) as(t *testing.T, plane *testplane.Plane, role string) string {
	t.Helper()
	return harness.As(t, plane, r.role(role))
}

// runBoth runs a command that changes nothing with the release and with today's binary. Both must
// exit with the code, and today's must print every JSON field that the release prints.
func (r release) runBoth(t *testing.T, kubeconfig string, code int, args ...string) harness.Result {
	t.Helper()
	args = append(args, "-o=json")
	released, current := r.run(t, kubeconfig, args...).Exits(code), harness.Run(t, kubeconfig, args...).Exits(code)
	wantFieldsOf(t, released, current)
	return current
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(data)
}

// readAll returns the text of each file below dir whose name fits the pattern. There must be one.
func readAll(t *testing.T, dir, pattern string) (texts []string) {
	t.Helper()
	harness.Must(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if fits, _ := filepath.Match(pattern, filepath.Base(path)); fits {
			texts = append(texts, read(t, path))
		}
		return err
	}))
	if len(texts) == 0 {
		t.Fatalf("%s has no %s", dir, pattern)
	}
	return texts
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
