//go:build unix

package location

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

func configWith(names ...string) string {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n" +
		"- resources: [secrets]\n  providers:\n  - aescbc:\n      keys:\n"
	for _, name := range names {
		text += fmt.Sprintf("      - {name: %s, secret: %[1]sDEyMzQ1Njc4OWFiY2RlZg==}\n", name)
	}
	return text
}

// vault holds the keys a and b in the file v of the working directory.
func vault(t *testing.T, write string) command {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"v": configWith("a", "b"), "theirs": configWith("c")} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return command{
		name:    "prod",
		options: Options{BackupDir: "back ups", Commands: Commands{Read: "cat v", Write: write}},
	}
}

func TestAVaultIsReadBackAfterEveryWrite(t *testing.T) {
	old, next := configWith("a", "b"), configWith("b", "a")
	const once = "if [ -e tried ]; then cat >v; else touch tried; %s; fi"
	for _, c := range []struct {
		write, holds, says string
		damaged            bool
	}{
		{"cat >v", next, "", false},
		{"{ echo ---; cat; } >v", "---\n" + next, "", false},
		{"cat >v; exit 3", next, "holds the new config", false},
		{"echo denied >&2; exit 1", old, "denied", false},
		{"true", old, "still prints the old config", false},
		{fmt.Sprintf(once, "head -n 8 >v; exit 1"), old, "put back", false},
		{fmt.Sprintf(once, "head -c 50 >v"), old, "put back", false},
		{fmt.Sprintf(once, ": >v"), old, "put back", false},
		{"head -n 8 >v; echo No space >&2; exit 1", configWith("a"), "No space", true},
		{"head -n 8 >v", configWith("a"), "neither", true},
		{fmt.Sprintf(once, "rm v"), "", "cannot be read", true},
		{fmt.Sprintf(once, "cp theirs v"), configWith("c"), "neither", true},
	} {
		_, err := vault(t, c.write).Replace(t.Context(), []byte(old), []byte(next))
		holds, _ := os.ReadFile("v")
		if string(holds) != c.holds || (err == nil) != (c.says == "") || !strings.Contains(fmt.Sprint(err), c.says) ||
			errors.Is(err, ErrDamaged) != c.damaged {
			t.Errorf("%s: %v; the vault holds\n%s", c.write, err, holds)
		}
		if !c.damaged {
			continue
		}
		advice := problem.AdviceOf(err)
		paste := exec.CommandContext(t.Context(), "sh", "-c", advice[len(advice)-1].Command.String())
		paste.Env = append(os.Environ(), "WRITE_COMMAND=cat >v")
		out, err := paste.CombinedOutput()
		if holds, _ := os.ReadFile("v"); err != nil || string(holds) != old {
			t.Errorf("%s: %s did not put it back: %v: %s", c.write, paste, err, out)
		}
	}
}

func TestAnInterruptDoesNotReachAWriteCommand(t *testing.T) {
	// The command opens the pipe "started", and waits on "interrupted".
	v := vault(t, `exec 3>v; echo $$ >started; cat interrupted; cat >&3`)
	if err := errors.Join(syscall.Mkfifo("started", 0o600), syscall.Mkfifo("interrupted", 0o600)); err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		var pid int
		text, _ := os.ReadFile("started")
		_, _ = fmt.Sscan(string(text), &pid)
		if group, err := syscall.Getpgid(pid); err != nil || group == syscall.Getpgrp() {
			t.Errorf("the command is in the group that Ctrl-C signals: %v", err)
		}
		interrupt()
		_ = os.WriteFile("interrupted", nil, 0o600)
	}()
	_, err := v.Replace(ctx, []byte(configWith("a", "b")), []byte(configWith("b", "a")))
	if holds, _ := os.ReadFile("v"); err != nil || string(holds) != configWith("b", "a") {
		t.Errorf("%v; the vault holds\n%s", err, holds)
	}
}

func TestTheAdviceNamesAnEncryptedBackup(t *testing.T) {
	v := vault(t, "rm v")
	v.options.NoPlainBackup = true
	name, err := v.Archive().SaveEncrypted(t.Context(), []byte("sealed"))
	if err != nil {
		t.Fatal(err)
	}
	_, err = v.Replace(t.Context(), []byte(configWith("a", "b")), []byte(configWith("b")))
	if advice := fmt.Sprint(problem.AdviceOf(err)); !strings.Contains(advice, filepath.Base(name)) ||
		!strings.Contains(advice, "age --decrypt") {
		t.Errorf("%v: %s", err, advice)
	}
}
