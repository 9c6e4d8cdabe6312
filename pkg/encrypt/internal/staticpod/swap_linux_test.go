package staticpod

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A script named curl stands for the API server. The system tests have a real one.
func TestANodeRestoresItsManifestOnlyWhileThatIsSafe(t *testing.T) {
	const oldServerOnly = `[ "$(cat manifest)" = old ] && exit; `
	for name, c := range map[string]struct {
		curl, manifest string
		exitCode       int
	}{
		"the server returns":           {oldServerOnly + "echo " + ReloadFlag, "new", 0},
		"it does not":                  {oldServerOnly + "exit 7", "old", exitRestored},
		"the old one still answers":    {"echo ok", "old", exitRestored},
		"the key has become the first": {oldServerOnly + "echo encrypting >config; exit 7", "new", exitNotRestored},
		"somebody mends the manifest":  {oldServerOnly + "echo theirs >manifest; exit 7", "theirs", exitNotRestored},
		"the check cannot pass":        {"exit 22", "old", exitNotEdited},
		"an edit comes first":          {"echo theirs >manifest", "theirs", exitNotEdited},
	} {
		dir := t.TempDir()
		write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700) }
		if err := errors.Join(write("manifest", "old"), write("staged", "new"), write("config", "plaintext"),
			write("curl", "#!/bin/sh\n"+c.curl)); err != nil {
			t.Fatal(err)
		}
		swap := exec.CommandContext(t.Context(), "sh", "-c", swapScript, "sh", "./manifest", hexHash([]byte("old")),
			"staged", hexHash([]byte("new")), "kept", "url", "0", "config", hexHash([]byte("plaintext")), dir, "url")
		swap.Dir, swap.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
		out, _ := swap.CombinedOutput()
		got, err := os.ReadFile(filepath.Join(dir, "manifest"))
		if code := swap.ProcessState.ExitCode(); err != nil || code != c.exitCode ||
			strings.TrimSpace(string(got)) != c.manifest {
			t.Errorf("%s: exit code %d and the manifest %q: %v\n%s", name, code, got, err, out)
		}
	}
}
