//go:build system

package recovery

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestAConfigKeptWithSOPS(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	program, err := testplane.Program(t.Context(), "sops", "go-sops=3.13.1")
	c.must(err)
	recipient, identity := c.ageKey()
	vault := c.file("enc.yaml", nil)
	sops := shell.Join("env", "SOPS_AGE_KEY_FILE="+identity, "SOPS_AGE_RECIPIENTS="+recipient, program)
	write := sops + " encrypt --filename-override enc.yaml /dev/stdin >" + shell.Quote(
		vault+".new") + " && " + shell.Join(
		"mv",
		vault+".new",
		vault,
	)
	read := sops + " decrypt " + shell.Quote(vault)

	// SOPS indents the file in its own way, and the server must have those very bytes.
	c.shell("(" + write + ") <" + shell.Quote(c.path) + " && " + read + " >" + shell.Quote(c.path))
	c.must(c.Restart(t.Context()))
	c.rotatesThrough(read, write)
	if stored := c.read(vault); strings.Contains(stored, "key-2") || !strings.Contains(stored, "ENC[") {
		t.Fatalf("the vault is not encrypted:\n%s", stored)
	}
}

func (c *cluster) shell(line string) {
	c.t.Helper()
	harness.Capture(c.t, exec.CommandContext(c.t.Context(), "sh", "-c", line)).Exits(0)
}
