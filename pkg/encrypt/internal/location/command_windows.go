package location

import (
	"context"
	"os/exec"
	"syscall"
)

func shellCommand(ctx context.Context, line string) *exec.Cmd {
	return exec.CommandContext(ctx, "cmd", "/C", line)
}

// runToItsEnd runs a shellCommand in a process group of its own, which Ctrl-C does not reach.
func runToItsEnd(process *exec.Cmd) error {
	process.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
	return process.Run()
}
