//go:build controllers && linux

// Package controllers compares the plugin's verdicts with what real controllers do.
package controllers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const isolatedVariable = "KUBECTL_SECRETS_TEST_ISOLATED"

// TestMain runs the tests in a network namespace of their own, which has only loopback.
// Some controllers listen on every interface and have no flag for it.
func TestMain(m *testing.M) {
	if os.Getenv(isolatedVariable) == "" {
		exitOn(download(context.Background()))
		exitOn(runIsolated(context.Background()))
		return
	}
	exitOn(raiseLoopback())
	harness.Main(m)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// download fills the caches while there is still a network.
func download(ctx context.Context) error {
	_, assetsErr := testplane.Assets(ctx, testplane.DefaultVersion)
	_, kubeadmErr := kubeadmPath(ctx)
	_, etcdErr := testplane.Etcd(ctx)
	const plugin = "github.com/kubectl-secrets/kubectl-secrets/cmd/kubectl-secrets"
	return errors.Join(assetsErr, kubeadmErr, etcdErr, exec.CommandContext(ctx, "go", "list", "-deps", plugin).Run())
}

func kubeadmPath(ctx context.Context) (string, error) {
	return testplane.Program(ctx, "kubeadm", "kubernetes-server="+testplane.DefaultVersion)
}

func runIsolated(ctx context.Context) error {
	command := exec.CommandContext(ctx, os.Args[0], os.Args[1:]...)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := command.Run(); err != nil {
		return fmt.Errorf("in a network namespace, which takes root: %w", err)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// given returns the path that a variable of make test-controllers names.
func given(t *testing.T, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		t.Fatalf("set %s, as make test-controllers does", variable)
	}
	return path
}

// startController runs a controller against the plane until the test ends. It gets only KUBECONFIG and env.
func startController(
	t *testing.T,
	plane *testplane.Plane,
	env []string,
	binary string,
	args ...string,
) *testplane.Process {
	t.Helper()
	command := exec.CommandContext(context.WithoutCancel(t.Context()), binary, args...)
	command.Env = append([]string{"KUBECONFIG=" + plane.Kubeconfig}, env...)
	process, err := testplane.StartProcess(command, filepath.Join(plane.Dir, filepath.Base(binary)+".log"))
	harness.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", binary, process.LogTail())
		}
		process.Kill()
	})
	return process
}
