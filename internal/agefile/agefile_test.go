package agefile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
)

func keyPair(t *testing.T) (Recipients, Identities) {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "key.txt")
	if err := os.WriteFile(path, []byte("\ufeff# saved on Windows\r\n"+key.String()+" \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	recipients, err := ParseRecipients("--to", []string{" " + key.Recipient().String() + "\r\n"})
	identities, err2 := ReadIdentities("--identity", []string{path})
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	return recipients, identities
}

func TestAFileIsWholeOrAbsent(t *testing.T) {
	recipients, identities := keyPair(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "backup.age")
	create := func(text string, failure error) error {
		return recipients.Create(path, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, failure)
		})
	}
	err := create("half", io.ErrUnexpectedEOF)
	if left, _ := os.ReadDir(dir); !errors.Is(err, io.ErrUnexpectedEOF) || len(left) > 0 {
		t.Fatalf("a failed write gave %v and left %v", err, left)
	}
	if first, second := create("whole", nil), create("other", nil); first != nil || !errors.Is(second, fs.ErrExist) {
		t.Fatalf("got %v, then %v", first, second)
	}
	sealed, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	if plain, err := identities.Decrypt(sealed); string(plain) != "whole" || !IsEncrypted(sealed) ||
		info.Mode() != 0o600 {
		t.Errorf("got %q, %v, mode %v", plain, err, info.Mode())
	}
	_, others := keyPair(t)
	if _, err := others.Decrypt(sealed); err == nil {
		t.Error("another key opened the file")
	}
}

func TestAMisplacedPrivateKeyIsNotQuoted(t *testing.T) {
	key, _ := age.GenerateX25519Identity()
	_, asRecipient := ParseRecipients("--to", []string{key.String()})
	_, asPath := ReadIdentities("--identity", []string{key.String()})
	for _, err := range []error{asRecipient, asPath} {
		if err == nil || strings.Contains(err.Error(), key.String()) {
			t.Errorf("got %v", err)
		}
	}
}
