package testplane

import (
	"os/exec"
	"syscall"
)

// dieWithParent also gives the server its own process group, so that Ctrl-C reaches
// only the parent, which then cleans up in order.
func dieWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
