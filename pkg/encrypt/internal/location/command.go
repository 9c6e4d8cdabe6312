package location

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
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
		return nil, fmt.Errorf("command://%s is not of the form command://NAME, with a name of letters, digits, dots and dashes", name)
	}
	if strings.TrimSpace(options.Commands.Read) == "" {
		return nil, problem.Failf("command://%s needs --read-command", name).Hintf("give a shell command that prints the config, such as 'sops decrypt enc.yaml'")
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
		return problem.Failf("changing %s needs --write-command", c).Hintf("give a shell command that stores the config from its standard input")
	}
	if c.options.BackupDir == "" {
		return problem.Failf("changing %s needs --backup-dir, a folder on this machine", c).Hintf("with --backup-recipient, the backups there are encrypted")
	}
	return nil
}

// Read never reports a missing copy: a pipeline that fails prints nothing too, and a new
// config must not be written over one that merely could not be read.
func (c command) Read(ctx context.Context) (Copy, error) {
	data, err := c.run(ctx, "--read-command", c.options.Commands.Read, nil)
	if err == nil && len(bytes.TrimSpace(data)) == 0 {
		err = problem.Failf("--read-command printed nothing").Hintf("to start from no encryption, first store a config whose only provider is identity")
	}
	return Copy{Data: data, Owner: ownerInComments(data)}, err
}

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
	// An interrupt must not stop the command halfway through the only copy.
	_, err = c.run(context.WithoutCancel(ctx), "--write-command", c.options.Commands.Write, next)
	if after, readErr := c.Read(ctx); readErr != nil {
		return backup, problem.Failf("it cannot be read after --write-command: %w", errors.Join(err, readErr)).
			Hintf("the command may have damaged it: store the newest backup in %s again before any server restarts", c.options.BackupDir)
	} else if err == nil && bytes.Equal(after.Data, previous) {
		err = problem.Failf("--write-command succeeded, but --read-command still prints the old config")
	}
	return backup, err
}

// keyLike matches base64 as long as the shortest key, which a failing tool may quote.
var keyLike = regexp.MustCompile(`[A-Za-z0-9+/]{22,}=*`)

// run shows none of the command's output, which may hold keys, unless it fails.
func (c command) run(ctx context.Context, flag, line string, stdin []byte) ([]byte, error) {
	argv := []string{"sh", "-c", line}
	if runtime.GOOS == "windows" {
		argv = []string{"cmd", "/C", line}
	}
	process := exec.CommandContext(ctx, argv[0], argv[1:]...)
	process.Env = append(os.Environ(), "KUBECTL_SECRETS_CONFIG="+c.name)
	var stdout, stderr bytes.Buffer
	process.Stdin, process.Stdout, process.Stderr = bytes.NewReader(stdin), bounded{&stdout}, bounded{&stderr}
	// An agent that the command starts may keep its output open.
	process.WaitDelay = time.Second
	err := process.Run()
	if stdout.Len() > files.MaxSize {
		return nil, fmt.Errorf("the output of %s is larger than the limit of %d MiB", flag, files.MaxSize>>20)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		const longest = 1000
		said := keyLike.ReplaceAllString(strings.Join(strings.Fields(stderr.String()), " "), "[redacted]")
		return nil, fmt.Errorf("%s failed (%w) %s", flag, err, said[:min(len(said), longest)])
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
