//go:build unix

package location

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func shellCommand(ctx context.Context, line string) *exec.Cmd {
	return exec.CommandContext(ctx, "sh", "-c", line)
}

// runToItsEnd runs a shellCommand in a process group of its own, which Ctrl-C does not reach.
// If the command asks for a password, it is lent the terminal until it ends.
func runToItsEnd(process *exec.Cmd) error {
	// INT is for the time that it has the terminal. PIPE is for its messages, should we be killed.
	process.Args[2] = "trap '' INT PIPE; " + process.Args[2]
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := process.Start(); err != nil {
		return err
	}
	// The process is reaped below, so this only collects its output.
	defer process.Wait() //nolint:errcheck // See above.
	for group := process.Process.Pid; ; {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(group, &status, syscall.WUNTRACED, nil); {
		case err == syscall.EINTR:
		case err != nil:
			return err
		case status.Stopped() && status.StopSignal() != syscall.SIGTTIN && status.StopSignal() != syscall.SIGTTOU:
			_ = syscall.Kill(-group, syscall.SIGCONT)
		case status.Stopped():
			takeBack, err := lendTerminal(group)
			if err != nil {
				_ = syscall.Kill(-group, syscall.SIGKILL)
				return fmt.Errorf("it asked for the terminal: %w", err)
			}
			defer takeBack()
			_ = syscall.Kill(-group, syscall.SIGCONT)
		case status.Signaled():
			return fmt.Errorf("signal: %s", status.Signal())
		case status.ExitStatus() != 0:
			return fmt.Errorf("exit status %d", status.ExitStatus())
		default:
			return nil
		}
	}
}

// lendTerminal puts a process group in the foreground.
func lendTerminal(group int) (takeBack func(), err error) {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return nil, err
	}
	fd, ours := int(terminal.Fd()), syscall.Getpgrp()
	if foreground, _ := unix.IoctlGetInt(fd, unix.TIOCGPGRP); foreground != ours {
		return nil, errors.Join(errors.New("this job runs in the background"), terminal.Close())
	}
	// Otherwise we would be stopped for using the terminal from the background.
	signal.Ignore(syscall.SIGTTOU)
	return func() {
		_ = unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, ours)
		_ = terminal.Close()
	}, unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, group)
}
