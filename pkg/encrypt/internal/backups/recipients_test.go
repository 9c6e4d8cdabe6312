package backups

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"filippo.io/age"

	"github.com/kubectl-secrets/kubectl-secrets/internal/agefile"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/location"
)

func ageKey(t *testing.T) (agefile.Identities, agefile.Recipients) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	return agefile.Identities{identity}, agefile.Recipients{identity.Recipient()}
}

func locate(t *testing.T, address string, options location.Options) location.Location {
	t.Helper()
	l, err := location.Parse(address, options)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestRecipientsAreRememberedAddedToAndReplaced(t *testing.T) {
	_, a := ageKey(t)
	_, b := ageKey(t)
	path := filepath.Join(t.TempDir(), "enc.yaml")
	copies := []location.Location{
		locate(t, path, location.Options{BackupDir: t.TempDir()}),
		locate(t, "command://vault",
			location.Options{BackupDir: t.TempDir(), Commands: location.Commands{Read: "true"}}),
	}
	remember := func(r Recipients, err error) Recipients {
		t.Helper()
		if err != nil || r.Remembered() || r.Remember(t.Context()) != nil {
			t.Fatalf("got %+v, %v", r, err)
		}
		return r
	}
	expect := func(want agefile.Recipients, copies ...location.Location) {
		t.Helper()
		r, err := ReadRecipients(t.Context(), copies, nil)
		if err != nil || !r.Remembered() || !slices.Equal(r.Keys.Strings(), want.Strings()) {
			t.Fatalf("got %+v, %v, want %v", r, err, want)
		}
	}
	expect(nil, copies...)
	remember(ReadRecipients(t.Context(), copies[:1], a))
	expect(a, locate(t, path, location.Options{}))
	remember(ReadRecipients(t.Context(), copies, nil))
	remember(ReadRecipients(t.Context(), copies, b))
	expect(slices.Concat(a, b), copies...)

	if r := remember(ReplaceRecipients(t.Context(), copies[:1], b)); !slices.Equal(r.Dropped, a.Strings()) {
		t.Errorf("dropped %v", r.Dropped)
	}
	if _, err := ReadRecipients(t.Context(), copies, nil); !problem.IsRefusal(err) {
		t.Errorf("lists that differ gave %v", err)
	}
	if err := os.WriteFile(path+".recipients", []byte("damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadRecipients(t.Context(), copies[:1], nil); err == nil {
		t.Error("a damaged list counts as none")
	}
	remember(ReplaceRecipients(t.Context(), copies, b))
	expect(b, copies...)

	if err := os.Chmod(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadRecipients(t.Context(), copies, nil); err == nil && runtime.GOOS != "windows" {
		t.Error("a list that anyone can replace was used")
	}
}

func TestAReplacedRecipientDoesNotComeBack(t *testing.T) {
	_, leaked := ageKey(t)
	_, current := ageKey(t)
	copies := []location.Location{locate(t, filepath.Join(t.TempDir(), "enc.yaml"), location.Options{})}
	r := Recipients{Keys: current}
	r.SetInCluster(true, copies)
	if err := r.Remember(t.Context()); err != nil {
		t.Fatal(err)
	}
	if r, err := ReadRecipients(t.Context(), copies, leaked); !problem.IsRefusal(err) {
		t.Errorf("another recipient gave %v, %v", r.Keys, err)
	}
	if r, err := ReadRecipients(t.Context(), copies, current); err != nil || !r.Remembered() {
		t.Errorf("the remembered recipient gave %v, %v", r.Keys, err)
	}
}

func TestPlaintextGoesOnlyOnceAnIdentityOpensItsTwin(t *testing.T) {
	identities, recipients := ageKey(t)
	strangers, _ := ageKey(t)
	path := filepath.Join(t.TempDir(), "enc.yaml")
	plain := path + ".backup-20240102-030405-abcde"
	for name, text := range map[string]string{plain: "keys", plain + ".age": "damaged"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	stored, _ := List(t.Context(), []location.Location{locate(t, path, location.Options{})}, nil, nil)
	if _, err := stored[0].Encrypt(t.Context(), recipients, identities); !problem.IsRefusal(err) {
		t.Fatalf("beside a damaged twin, got %v", err)
	}
	if err := os.Remove(plain + ".age"); err != nil {
		t.Fatal(err)
	}
	if _, err := stored[0].Encrypt(t.Context(), recipients, strangers); !problem.IsRefusal(err) {
		t.Fatalf("with the wrong identity, got %v", err)
	}
	name, err := stored[0].Encrypt(t.Context(), recipients, identities)
	sealed, _ := os.ReadFile(name)
	text, _ := identities.Decrypt(sealed)
	if left, _ := filepath.Glob(path + "*"); err != nil || string(text) != "keys" || len(left) != 1 {
		t.Errorf("got %q and %v, and %v are left", text, err, left)
	}
}
