package location

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/files"
	"github.com/kubectl-secrets/kubectl-secrets/internal/nodepod"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
)

// ssh hands these to a ProxyCommand's shell, and reads a leading dash as an option.
var sshName = regexp.MustCompile(`^[\w:][\w.:@-]*$`)

// sshShell is the system's ssh, so the user's config, agent and jump hosts apply. Keys
// travel only on its standard input and output.
type sshShell struct {
	user, host, port string
	sudo             bool
}

// parseSSH takes the path as it is typed: spaces, ? and % need no escapes.
func parseSSH(address string, options Options) (Location, error) {
	authority, path, _ := strings.Cut(address, "/")
	parsed, err := url.Parse("ssh://" + authority)
	if err == nil && parsed.User != nil {
		if _, has := parsed.User.Password(); has {
			return nil, errors.New("an ssh:// location takes no password; use a key or an agent")
		}
	}
	if err != nil || path == "" || strings.Contains(path, "\n") || strings.ContainsAny(authority, "?#") ||
		!sshName.MatchString(parsed.Hostname()) || parsed.User != nil && !sshName.MatchString(parsed.User.Username()) {
		return nil, fmt.Errorf("ssh://%s is not of the form ssh://[user@]host[:port]/path", address)
	}
	return remote{
		address: "ssh://" + address,
		host:    parsed.Hostname(),
		path:    "/" + path,
		options: options,
		shell: sshShell{
			user: parsed.User.Username(),
			host: parsed.Hostname(),
			port: parsed.Port(),
			sudo: options.SSHSudo,
		},
	}, nil
}

func (s sshShell) run(
	ctx context.Context, _ []nodepod.Mount, stdin []byte, script string, scriptArgs ...string,
) ([]byte, error) {
	// A terminal would echo the keys and change line ends. A dead link must not hang the run.
	args := []string{"-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15"}
	if s.port != "" {
		args = append(args, "-p", s.port)
	}
	if s.user != "" {
		args = append(args, "-l", s.user)
	}
	// A checkout on Windows may have given the script CRLF line ends.
	words := append([]string{"sh", "-c", strings.ReplaceAll(script, "\r", ""), "sh"}, scriptArgs...)
	if s.sudo {
		words = append([]string{"sudo", "-n"}, words...)
	}
	command := exec.CommandContext(ctx, "ssh", append(args, "--", s.host, shell.Join(words...))...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = bytes.NewReader(stdin), &stderr
	// A persistent control master keeps our pipes open after ssh has ended.
	command.WaitDelay = time.Second
	stdout, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	out, readErr := files.ReadAll(stdout, "the output of ssh to "+s.host)
	_ = stdout.Close() // This ends an ssh that has more to send.
	if err := command.Wait(); readErr == nil && err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, s.explain(command.ProcessState.ExitCode(), stderr.String())
	}
	return out, readErr
}

func (s sshShell) explain(exitCode int, stderr string) error {
	const sshFailed = 255
	if err := scriptErrors[exitCode]; err != nil {
		return err
	}
	failure := problem.Failf("ssh exited with %d: %s", exitCode, strings.Join(strings.Fields(stderr), " "))
	if exitCode != sshFailed && !s.sudo &&
		(strings.Contains(stderr, "Permission denied") || strings.Contains(stderr, "not permitted")) {
		return failure.Hintf("for a file that root owns, pass --ssh-sudo")
	}
	return failure
}
