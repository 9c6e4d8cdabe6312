package harness

import (
	"os"
	"testing"

	"filippo.io/age"
)

// AgeKey writes a new age identity to a file, and returns its recipient.
func AgeKey(t testing.TB, path string) string {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	Must(t, err)
	Must(t, os.WriteFile(path, []byte(identity.String()+"\n"), 0o600))
	return identity.Recipient().String()
}
