package location

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
)

func writeFiles(t *testing.T, contents map[string]string) {
	t.Helper()
	for path, text := range contents {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700),
			os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnArchiveListsAndRemovesOnlyOurBackups(t *testing.T) {
	for name, archiveOf := range map[string]func(path, backupDir string) Archive{
		"on this machine": func(path, backupDir string) Archive { return file{path: path, backupDir: backupDir}.Archive() },
		"by script": func(path, backupDir string) Archive {
			return hostFolder{host: "cp1", path: path, backupDir: backupDir, run: func(ctx context.Context, stdin []byte, script string, args ...string) ([]byte, error) {
				sh := exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
				sh.Stdin = bytes.NewReader(stdin)
				return sh.Output()
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			repo := resolved(filepath.Join(t.TempDir(), "a b*"))
			path := filepath.Join(repo, "enc", "it's.yaml")
			writeFiles(t, map[string]string{
				path: "config", filepath.Join(repo, ".git", "HEAD"): "",
				path + ".backup-20240102-030405-abcde": "old\nend\n", path + ".backup-by-hand": "theirs",
			})
			archive := archiveOf(path, filepath.Join(repo, "new", "folder"))
			if tree, err := archive.WorkTree(t.Context()); tree != repo {
				t.Errorf("the work tree is %q, %v", tree, err)
			}
			saved, err := archive.SaveEncrypted(t.Context(), []byte("\x00sealed"))
			backups, listErr := archive.Backups(t.Context())
			if err := errors.Join(err, listErr); err != nil || len(backups) != 2 {
				t.Fatalf("got %v, %v", backups, err)
			}
			if got := fmt.Sprintf("%s %q %q %d", backups[0].Name, backups[0].Data, backups[1].Data,
				backups[1].Taken.Year()); got != saved+` "\x00sealed" "old\nend\n" 2024` {
				t.Errorf("got %s", got)
			}
			for _, data := range []string{"first", "second"} {
				if twin, err := archive.SaveTwin(t.Context(), backups[1], []byte(data)); string(twin.Data) != "first" {
					t.Errorf("the twin holds %q, %v", twin.Data, err)
				}
			}
			var list RecipientList = localList(path + recipientsExtension)
			if host, remote := archive.(hostFolder); remote {
				list = hostList{host}
			}
			for _, text := range []string{"one\n", "two\n"} {
				before, readErr := list.Read(t.Context())
				err := errors.Join(readErr, list.Write(t.Context(), []byte(text)))
				if after, _ := list.Read(t.Context()); err != nil || string(before) == text || string(after) != text {
					t.Errorf("the list went from %q to %q, %v", before, after, err)
				}
			}
			err = archive.RemoveBackup(t.Context(), backups[1])
			if left, _ := os.ReadDir(filepath.Dir(path)); err != nil || len(left) != 4 {
				t.Errorf("removing gave %v and left %v", err, left)
			}
			if twice, _ := archiveOf(filepath.Join(repo, "new", "folder", "it's.yaml"),
				filepath.Join(repo, "new", "folder")+"/").Backups(t.Context()); len(
				twice,
			) != 1 {
				t.Errorf("a --backup-dir beside the file lists %d backups", len(twice))
			}
		})
	}
}

func TestACommandLocation(t *testing.T) {
	const key = "c2VjcmV0IHNlY3JldCBzZWNyZXQgc2VjcmV0IHNlY3I="
	const read, write = `cat "$KUBECTL_SECRETS_CONFIG"`, `tee "$KUBECTL_SECRETS_CONFIG"`
	for name, c := range map[string]struct {
		commands              Commands
		previous, want, holds string
	}{
		"replaces":                 {Commands{read, write}, "old", "", key},
		"changed meanwhile":        {Commands{read, write}, "older", ErrChanged.Error(), "old"},
		"a pipeline that fails":    {Commands{"false | cat", write}, "old", "printed nothing", "old"},
		"a write that is lost":     {Commands{read, "cat >/dev/null"}, "old", "still prints the old config", "old"},
		"a write that quotes keys": {Commands{read, "cat >&2; exit 3"}, "old", "(exit status 3) [redacted]", "old"},
		"a write that truncates":   {Commands{read, "false >vault"}, "old", "may be damaged", ""},
		"no write command":         {Commands{read, " "}, "old", "needs --write-command", "old"},
		"endless output":           {Commands{shell.Join("cat", "/dev/zero"), write}, "old", "64 MiB", "old"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			writeFiles(t, map[string]string{"vault": "old"})
			l, err := Parse("command://vault", Options{Commands: c.commands, BackupDir: "backups"})
			if err != nil {
				t.Fatal(err)
			}
			backup, err := l.Replace(t.Context(), []byte(c.previous), []byte(key))
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) ||
				strings.Contains(fmt.Sprint(err), key) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			holds, _ := os.ReadFile("vault")
			saved, _ := os.ReadFile(backup)
			if string(holds) != c.holds || !slices.Contains([]string{string(holds), string(saved)}, "old") {
				t.Errorf("the vault holds %q and the backup %q", holds, saved)
			}
		})
	}
}
