package testkubeadm

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// namespaces are held by a script that runs until its standard input closes.
type namespaces struct {
	holder *exec.Cmd
	stdin  io.Closer
}

func (c *Cluster) unshare(ctx context.Context, kinds uintptr, log, script string, args ...string) (*namespaces, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	holder := exec.CommandContext(context.WithoutCancel(ctx), "sh", append([]string{"-c", script, "sh"}, args...)...)
	holder.Env, holder.Dir, holder.Stdout, holder.Stderr = c.environment(), "/", output, output
	// In a session of its own, it outlives a Ctrl-C for long enough to clean up.
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: kinds, Setsid: true}
	stdin, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	return &namespaces{holder: holder, stdin: stdin}, nil
}

// environment leaves out the user's own kubeconfig and proxies.
func (c *Cluster) environment() []string {
	return []string{"PATH=" + c.programs + ":" + os.Getenv("PATH")}
}

func (n *namespaces) pid() string { return strconv.Itoa(n.holder.Process.Pid) }

func (n *namespaces) end() {
	if n != nil {
		_ = n.stdin.Close()
		_ = n.holder.Wait() // A script that failed has failed the start.
	}
}

func run(command *exec.Cmd) error {
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, out)
	}
	return nil
}
