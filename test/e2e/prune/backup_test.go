package prune

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"filippo.io/age"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func ageKey(w world) (keyFile, recipient string) {
	w.Helper()
	identity, err := age.GenerateX25519Identity()
	harness.Must(w, err)
	keyFile = filepath.Join(w.TempDir(), "key.txt")
	harness.Must(w, os.WriteFile(keyFile, []byte(identity.String()+"\n"), 0o600))
	return keyFile, identity.Recipient().String()
}

func TestWithoutItsBackupNothingIsDeleted(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle")
	keyFile, recipient := ageKey(w)
	key, err := os.ReadFile(keyFile)
	harness.Must(t, err)
	private := regexp.MustCompile(`AGE-SECRET-KEY-\w+`).FindString(string(key))
	dir := t.TempDir()
	file := filepath.Join(dir, "pruned.age")
	run := func(w world, args ...string) harness.Result {
		return w.run(append(args, "--include-unreferenced", "--yes")...)
	}
	w.expect(nil, func() {
		run(w, "--backup", file).Exits(2, "go together")
		run(w, "--backup-recipient", recipient).Exits(2, "go together")
		run(w, "--backup", file, "--backup-recipient", private).Exits(2, "looks like a key itself").Lacks(private)
		run(w, "--backup", file, "--backup-recipient", "age1typo").Exits(2, "not an age public key")
		run(w, "--backup", keyFile, "--backup-recipient", recipient).Exits(2, "never overwritten")
		run(w, "--backup", file+"/below", "--backup-recipient", recipient).Exits(2, "no such file")
		run(w.before(1, listsWidgets, func() { harness.Must(t, os.Remove(dir)) }), "--backup", file,
			"--backup-recipient", recipient).
			Exits(2, "nothing was changed, as the backup failed")
	})
}
