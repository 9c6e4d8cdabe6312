package location

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

func TestParseSSH(t *testing.T) {
	for address, want := range map[string]remote{
		"ssh://cp1/etc/enc.yaml":           {host: "cp1", path: "/etc/enc.yaml", shell: sshShell{host: "cp1"}},
		"ssh://admin@[::1]:2222/a b/%20?#": {host: "::1", path: "/a b/%20?#", shell: sshShell{user: "admin", host: "::1", port: "2222"}},
	} {
		want.address = address
		if got, err := Parse(address, Options{}); err != nil || got != want {
			t.Errorf("Parse(%q) = %+v, %v", address, got, err)
		}
	}
	for _, address := range []string{"ssh://cp1", "ssh://-v/a", "ssh://$(id)/a", "ssh://-l@cp1/a", "ssh://me:hunter2@cp1/a", "ssh://cp1:x/a", "secret://a/b"} {
		if _, err := Parse(address, Options{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%q) = %v", address, err)
		}
	}
}

func TestAFileThatChangedIsLeftAlone(t *testing.T) {
	f := file{path: filepath.Join(t.TempDir(), "config")}
	if _, err := f.Replace(t.Context(), nil, []byte("theirs")); err != nil {
		t.Fatal(err)
	}
	for _, previous := range [][]byte{nil, []byte("planned from")} {
		if _, err := f.Replace(t.Context(), previous, []byte("ours")); !errors.Is(err, ErrChanged) {
			t.Errorf("got %v", err)
		}
	}
	entries, _ := os.ReadDir(filepath.Dir(f.path))
	if data, _ := os.ReadFile(f.path); string(data) != "theirs" || len(entries) != 1 {
		t.Errorf("the file holds %q, among %v", data, entries)
	}
}

func TestASupervisorsFileIsNeverWritten(t *testing.T) {
	const path = "/var/lib/rancher/k3s/server/cred/encryption-config.json"
	if hints := strings.Join(problem.Hints(CheckWritable(file{path: path}, path)), " "); !strings.Contains(
		hints,
		"k3s://",
	) {
		t.Errorf("the hints are %q", hints)
	}
	if err := CheckWritable(file{}, "/etc/kubernetes/enc/enc.yaml"); err != nil {
		t.Errorf("a file of the user's: %v", err)
	}
}

func TestParseNode(t *testing.T) {
	options := Options{NodePods: &nodepod.Pods{}}
	if got, err := Parse("node://cp1.example/etc/a b/enc.yaml", options); err != nil || got.Host() != "cp1.example" ||
		got.Path() != "/etc/a b/enc.yaml" {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, address := range []string{"node://cp1", "node:///etc/a", "node://cp1/enc.yaml", "node://cp1/etc/enc/", "node://cp1/etc/../a/b", "node://me@cp1/etc/a", "node://cp1,a=b/etc/a"} {
		if _, err := Parse(address, options); err == nil {
			t.Errorf("%s was accepted", address)
		}
	}
	options.BackupDir = "backups"
	if _, err := Parse("node://cp1/etc/enc.yaml", options); err == nil {
		t.Error("a relative --backup-dir was accepted")
	}
}

// A broken stream makes the script run again, with the input cut short or after it has finished.
func TestTheReplaceScriptIsSafeToRepeat(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, attempt := range []struct{ stdin, holds string }{{"ne", "old"}, {"new", "new"}, {"new", "new"}} {
		command := exec.CommandContext(
			t.Context(),
			"sh",
			"-c",
			replaceScript,
			"sh",
			path,
			fmt.Sprintf("%x", sha256.Sum256([]byte("old"))),
			fmt.Sprintf("%x", sha256.Sum256([]byte("new"))),
			"backup",
			"",
		)
		command.Stdin = strings.NewReader(attempt.stdin)
		out, _ := command.CombinedOutput()
		if data, _ := os.ReadFile(path); string(data) != attempt.holds ||
			backupMarker.Match(out) != (attempt.holds == "new") {
			t.Fatalf("after %q the file holds %q: %s", attempt.stdin, data, out)
		}
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 2 {
		t.Errorf("want the file and one backup: %v", entries)
	}
}

// localShell runs the scripts for SSH and for nodes on this machine.
type localShell struct{}

func (localShell) run(
	ctx context.Context, _ []nodepod.Mount, stdin []byte, script string, args ...string,
) ([]byte, error) {
	command := exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
	command.Stdin = bytes.NewReader(stdin)
	return command.Output()
}

func TestACopyIsAsNewAsTheLastChangeOfItsBytes(t *testing.T) {
	changes := []string{
		"cp -p old/enc.yaml live/enc.yaml", "mv old/enc.yaml live/enc.yaml",
		"ln -sf ../old/enc.yaml live/enc.yaml", "rm -r live; ln -s old live", "ln -sfn old current", "",
	}
	run := func(dir, script string) {
		if _, err := (localShell{}).run(t.Context(), nil, nil, `set -e; cd "$1"; `+script, dir); err != nil {
			t.Fatal(script, err)
		}
	}
	var dirs []string
	for i := range changes {
		dirs = append(dirs, t.TempDir())
		run(
			dirs[i],
			"mkdir old new live; echo a >new/enc.yaml; echo b >old/enc.yaml; touch -t 200101010000 */enc.yaml; "+
				"ln -s new current; ln -s ../current/enc.yaml live/enc.yaml",
		)
	}
	// The scripts tell whole seconds, and the file system's clock lags by a tick.
	started := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(started) + 50*time.Millisecond)
	for i, change := range changes {
		run(dirs[i], change)
		path := filepath.Join(dirs[i], "live", "enc.yaml")
		for _, l := range []Location{file{path: path}, remote{path: path, shell: localShell{}}} {
			if got, err := l.Read(t.Context()); err != nil || got.Written.Before(started) != (change == "") {
				t.Errorf("%T after %q at %s: written at %s, %v", l, change, started, got.Written, err)
			}
		}
	}
}

// A server that loads our edit must not seem older than it, whatever we do afterwards.
func TestTheTimeOfOurOwnEditStays(t *testing.T) {
	path := filepath.Join(t.TempDir(), "enc.yaml")
	var previous []byte
	for _, l := range []Location{file{path: path}, file{path: path}, remote{path: path, shell: localShell{}}} {
		next, before := append([]byte("a"), previous...), time.Now().Add(-50*time.Millisecond)
		if _, err := l.Replace(t.Context(), previous, next); err != nil {
			t.Fatal(err)
		}
		after := time.Now()
		if _, err := l.Replace(t.Context(), []byte("stale"), []byte("refused")); err == nil {
			t.Fatal("a stale edit was written")
		}
		if got, err := (file{path: path}).Read(t.Context()); err != nil || got.Written.Before(before) ||
			got.Written.After(after) {
			t.Errorf("%T wrote between %s and %s, but the copy says %s, %v", l, before, after, got.Written, err)
		}
		previous = next
	}
}
