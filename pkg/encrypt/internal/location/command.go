package location

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/keytext"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/encrypt/internal/config"
)

// Commands are the user's shell commands that reach a config in a vault.
type Commands struct {
	// Read prints the config; Write takes it on standard input.
	Read, Write string
}

// command is a copy that only the user's own commands can reach.
type command struct {
	name    string
	options Options
}

// The name also names the backups' files.
var commandName = regexp.MustCompile(`^\w[\w.-]{0,199}$`)

func parseCommand(name string, options Options) (Location, error) {
	if !commandName.MatchString(name) {
		return nil, fmt.Errorf(
			"command://%s is not of the form command://NAME, with a name of letters, digits, dots and dashes", name)
	}
	if strings.TrimSpace(options.Commands.Read) == "" {
		return nil, problem.Failf("command://%s needs --read-command", name).
			Hintf("give a shell command that prints the config, such as 'sops decrypt enc.yaml'")
	}
	return command{name: name, options: options}, nil
}

func (c command) String() string { return "command://" + c.name }
func (c command) Host() string   { return "" }
func (c command) Path() string   { return c.name }

func (c command) Archive() Archive {
	if c.options.BackupDir == "" {
		return nil
	}
	return newFolder(c.name, c.options.BackupDir)
}

// Reformats reports whether a location may give back another text than it was given, as SOPS does.
func Reformats(l Location) bool {
	_, is := l.(command)
	return is
}

func (c command) checkWritable() error {
	if strings.TrimSpace(c.options.Commands.Write) == "" {
		return problem.Failf("changing %s needs --write-command", c).
			Hintf("give a shell command that stores the config from its standard input")
	}
	if c.options.BackupDir == "" {
		return problem.Failf("changing %s needs --backup-dir, a folder on this machine", c).
			Hintf("with --backup-recipient, the backups there are encrypted")
	}
	return nil
}

// Read never reports a missing copy: a pipeline that fails prints nothing too, and a new
// config must not be written over one that merely could not be read.
func (c command) Read(ctx context.Context) (Copy, error) {
	data, err := c.run(ctx, (*exec.Cmd).Run, "--read-command", c.options.Commands.Read, nil)
	if err == nil && len(bytes.TrimSpace(data)) == 0 {
		err = problem.Failf("--read-command printed nothing").
			Hintf("to start from no encryption, first store a config whose only provider is identity")
	}
	return Copy{Data: data, Owner: ownerInComments(data)}, err
}

// ErrDamaged means that a write left a copy that is neither the old config nor the new one.
// Running the same command again does not mend that.
var ErrDamaged = errors.New("the stored config may be damaged")

func (c command) Replace(ctx context.Context, previous, next []byte) (backup string, err error) {
	if err := c.checkWritable(); err != nil {
		return "", err
	}
	current, err := c.Read(ctx)
	if err != nil {
		return "", err
	}
	if !bytes.Equal(current.Data, previous) {
		return "", ErrChanged
	}
	if !c.options.NoPlainBackup {
		backup, err = backUpToFile(c.options.BackupDir, c.name, previous)
		if err != nil {
			return "", err
		}
	}
	// An interrupt must stop neither the write nor the check of what it left.
	return backup, c.store(context.WithoutCancel(ctx), previous, next, backup)
}

// store believes only what the vault holds afterwards: a command can fail halfway and exit 0.
func (c command) store(ctx context.Context, previous, next []byte, backup string) error {
	held, writeErr, readErr := c.writeAndRead(ctx, next)
	switch {
	case readErr != nil:
		return c.damaged(ctx, "it cannot be read after --write-command", backup, errors.Join(writeErr, readErr))
	case bytes.Equal(held, previous):
		return cmp.Or(writeErr, errors.New("--write-command succeeded, but --read-command still prints the old config"))
	case sameConfig(held, next) && writeErr != nil:
		return fmt.Errorf("%w; it holds the new config all the same", writeErr)
	case sameConfig(held, next):
		return nil
	}
	// The first part of our own text holds nobody else's edit, so writing over it loses nothing.
	if bytes.HasPrefix(next, bytes.TrimSpace(held)) {
		if restored, _, err := c.writeAndRead(ctx, previous); err == nil && sameConfig(restored, previous) {
			const cause = "--write-command stored only part of the config, so the old one was put back"
			return errors.Join(errors.New(cause), writeErr)
		}
	}
	return c.damaged(ctx, "after --write-command it is neither the old config nor the new one", backup, writeErr)
}

func (c command) writeAndRead(ctx context.Context, data []byte) (held []byte, writeErr, readErr error) {
	_, writeErr = c.run(ctx, runToItsEnd, "--write-command", c.options.Commands.Write, data)
	held, readErr = c.run(ctx, runToItsEnd, "--read-command", c.options.Commands.Read, nil)
	return held, writeErr, readErr
}

// sameConfig allows for a vault that lays the text out anew.
func sameConfig(held, wanted []byte) bool {
	a, errA := config.Parse(held)
	b, errB := config.Parse(wanted)
	return bytes.Equal(held, wanted) ||
		errA == nil && errB == nil && a.SameKeysAs(b) && reflect.DeepEqual(a.Layout, b.Layout)
}

// damaged says how to put a backup back. The write command may hold a password, so it is not repeated.
func (c command) damaged(ctx context.Context, finding, backup string, cause error) error {
	failure := problem.Failf("%w", errors.Join(fmt.Errorf("%w: %s", ErrDamaged, finding), cause)).
		Hintf("restart no API server, and let nothing hand this config out, until it is put back").
		Hintf("if someone else has just stored a config there, keep a copy of theirs first")
	variables, source := "WRITE_COMMAND to your --write-command", `cat "$1"`
	if backup == "" {
		variables += " and AGE_IDENTITY to your age identity file"
		source, backup = `age --decrypt --identity "${AGE_IDENTITY:?}" "$1"`, c.newestBackup(ctx)
	}
	return failure.Then(
		"mend the cause, export "+variables+", and store the backup again",
		problem.Shell("env", nameVariable+"="+c.name, "sh", "-c", source+` | sh -c "${WRITE_COMMAND:?}"`, "sh",
			resolved(backup)),
	)
}

// newestBackup is the one that the caller made for this write. Names tell only the second.
func (c command) newestBackup(ctx context.Context) (path string) {
	backups, _ := c.Archive().Backups(ctx) // Without them, the advice names the folder.
	path, newest := c.options.BackupDir, time.Time{}
	for _, backup := range backups {
		info, err := os.Stat(backup.path)
		if err == nil && strings.HasSuffix(backup.path, encryptedExtension) && info.ModTime().After(newest) {
			path, newest = backup.path, info.ModTime()
		}
	}
	return path
}

const nameVariable = "KUBECTL_SECRETS_CONFIG"

// run shows none of the command's output, which may hold keys, unless it fails.
func (c command) run(ctx context.Context, run func(*exec.Cmd) error, flag, line string, stdin []byte) ([]byte, error) {
	process := shellCommand(ctx, line)
	process.Env = append(os.Environ(), nameVariable+"="+c.name)
	var stdout, stderr bytes.Buffer
	process.Stdin, process.Stdout, process.Stderr = bytes.NewReader(stdin), bounded{&stdout}, bounded{&stderr}
	// An agent that the command starts may keep its output open.
	process.WaitDelay = time.Second
	err := run(process)
	if stdout.Len() > files.MaxSize {
		return nil, fmt.Errorf("the output of %s is larger than the limit of %d MiB", flag, files.MaxSize>>20)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("%s failed (%w) %.1000s", flag, err, keytext.Redact(stderr.String()))
	}
	return stdout.Bytes(), nil
}

// bounded stops a command that prints without end.
type bounded struct{ buffer *bytes.Buffer }

func (b bounded) Write(data []byte) (int, error) {
	if b.buffer.Len() > files.MaxSize {
		return 0, io.ErrShortWrite
	}
	return b.buffer.Write(data)
}
