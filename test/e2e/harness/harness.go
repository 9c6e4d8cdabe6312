// Package harness runs the built binary for the end-to-end tests.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/lockedfile"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// Set by Main.
var (
	// Binary is the path of the built plugin.
	Binary string
	// Root is the root of the checkout.
	Root string
)

// Main builds the plugin and runs a package's tests. Call it from TestMain.
func Main(m *testing.M) {
	if err := build(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if testing.Verbose() {
		fmt.Println("API server starts:", testplane.Starts())
	}
	if err := stopShared(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// build keeps the plugin at one path, so that go links it once for all packages.
// TEST_BINARY names another build of it, such as one with the race detector.
func build() error {
	ctx := context.Background()
	module, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return err
	}
	Root = filepath.Dir(strings.TrimSpace(string(module)))
	if Binary = os.Getenv("TEST_BINARY"); Binary != "" {
		return nil
	}
	dir := filepath.Join(Root, "bin", "test")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	unlock, err := lockedfile.MutexAt(filepath.Join(dir, "lock")).Lock()
	if err != nil {
		return err
	}
	defer unlock()
	Binary = filepath.Join(dir, "kubectl-secrets")
	return Build(ctx, Root, Binary)
}

// Build compiles the plugin in the source folder, static as in a release.
func Build(ctx context.Context, source, binary string) error {
	command := exec.CommandContext(ctx, "go", "build", "-tags=grpcnotrace", "-buildvcs=false", "-ldflags=-s -w", "-o",
		binary, "./cmd/kubectl-secrets")
	command.Dir, command.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("building the plugin: %w\n%s", err, out)
	}
	return nil
}

// Command returns the plugin's command with only the given kubeconfig, which may be
// empty, in reach: never the user's own.
func Command(t testing.TB, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	command := exec.CommandContext(t.Context(), Binary, args...)
	command.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig,
		// A race is fatal in a build that detects them, which would also wait a second at each exit.
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	return command
}

// Run runs the plugin to its end.
func Run(t testing.TB, kubeconfig string, args ...string) Result {
	t.Helper()
	return Capture(t, Command(t, kubeconfig, args...))
}

// Capture runs any command to its end.
func Capture(t testing.TB, command *exec.Cmd) Result {
	t.Helper()
	return Background(t, command)()
}

// Background starts a command, and returns the function that waits for it.
func Background(t testing.TB, command *exec.Cmd) func() Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	Must(t, command.Start())
	return func() Result {
		_ = command.Wait() // The exit code says it all.
		return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: command.ProcessState.ExitCode(), t: t,
			args: command.Args}
	}
}

// Result is a finished command. Its methods end the test when they are not met.
type Result struct {
	Stdout, Stderr string
	Code           int

	t    testing.TB
	args []string
}

func (r Result) String() string {
	return fmt.Sprintf("%q exited %d\n--- stdout\n%s--- stderr\n%s", r.args[1:], r.Code, r.Stdout, r.Stderr)
}

// Exits demands an exit code, and each of the texts on stdout or stderr.
func (r Result) Exits(code int, texts ...string) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("want exit code %d: %s", code, r)
	}
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.t.Fatalf("want %q: %s", text, r)
		}
	}
	return r
}

// Lacks demands that none of the texts was printed.
func (r Result) Lacks(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.Stdout+r.Stderr, text) {
			r.t.Fatalf("do not want %q: %s", text, r)
		}
	}
	return r
}

// JSON decodes stdout. Tests declare their own T, so that a renamed field fails them.
func JSON[T any](r Result) T {
	r.t.Helper()
	var value T
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		r.t.Fatalf("stdout is not the expected JSON: %v: %s", err, r)
	}
	return value
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Scripts runs the testscript files in dir. In them, "secrets CODE ARGS..." runs the
// plugin and demands that exit code. setup may be nil.
func Scripts(t *testing.T, dir string, setup func(*testscript.Env) error) {
	t.Helper()
	testscript.Run(t, testscript.Params{
		Dir:   dir,
		Setup: setup,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"secrets": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(Binary, args[1:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				ts.Check(err)
				if fmt.Sprint(code) != args[0] {
					ts.Fatalf("exit code %d, want %s", code, args[0])
				}
			},
		},
	})
}
