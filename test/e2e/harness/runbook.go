package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// Runbook returns the first shell block of a page in docs/ that has the text.
func Runbook(t testing.TB, page, text string) string {
	t.Helper()
	markdown, err := os.ReadFile(filepath.Join(Root, "docs", page+".md"))
	Must(t, err)
	for _, block := range shellBlock.FindAllStringSubmatch(string(markdown), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("docs/%s.md has no shell block with %q", page, text)
	return ""
}

// Paste runs a script in dir, with the real kubectl and the plugin on PATH. It stops at the first failure.
func Paste(t testing.TB, plane *testplane.Plane, dir, script string) Result {
	t.Helper()
	command := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	path := strings.Join([]string{filepath.Dir(Binary), filepath.Dir(plane.Kubectl()), os.Getenv("PATH")},
		string(os.PathListSeparator))
	command.Dir, command.Env = dir, []string{"PATH=" + path, "HOME=" + dir, "KUBECONFIG=" + plane.Kubeconfig}
	return Capture(t, command)
}
