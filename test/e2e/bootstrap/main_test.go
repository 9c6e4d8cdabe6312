// Package bootstrap tests check-bootstrap.
package bootstrap

import (
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

var installed sync.Once

// management returns the shared plane, with Cluster API's kinds and our roles.
func management(t *testing.T) *testplane.Plane {
	t.Helper()
	plane := harness.SharedPlane(t)
	installed.Do(func() {
		harness.Must(t, clusterapi.Install(context.WithoutCancel(t.Context()), plane))
		harness.Kubectl(t, plane, "", "create", "-f", filepath.Join(harness.Root, "deploy/rbac/check-bootstrap.yaml"))
	})
	return plane
}

func check(t *testing.T, kubeconfig string, args ...string) harness.Result {
	t.Helper()
	return harness.Run(t, kubeconfig, append([]string{"check-bootstrap"}, args...)...)
}

func checkStdin(t *testing.T, kubeconfig, stdin string, args ...string) harness.Result {
	t.Helper()
	command := harness.Command(t, kubeconfig, append([]string{"check-bootstrap"}, args...)...)
	command.Stdin = strings.NewReader(stdin)
	return harness.Capture(t, command)
}

type report struct {
	Checked  []string `json:"checked"`
	Findings []struct {
		ID       string `json:"id"`
		Severity string `json:"severity"`
		Object   string `json:"object"`
		File     string `json:"file"`
		Message  string `json:"message"`
		Fix      string `json:"fix"`
	} `json:"findings"`
}

// expect demands exactly these findings, as severity:id, but for the note on what will be generated.
func expect(t *testing.T, result harness.Result, want ...string) report {
	t.Helper()
	decoded := harness.JSON[report](result)
	var got []string
	code := 0
	for _, f := range decoded.Findings {
		if f.ID != "will-be-generated" {
			got = append(got, f.Severity+":"+f.ID)
		}
		if f.Severity == "error" {
			code = 1
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v: %s", got, want, result)
	}
	result.Exits(code)
	return decoded
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Must(t, os.WriteFile(path, data, 0o600))
	return path
}

func tempFile(t *testing.T, data []byte) string {
	return write(t, filepath.Join(t.TempDir(), "file"), data)
}

func b64(data []byte) string { return base64.StdEncoding.EncodeToString(data) }

// traces are pieces of a key that would show in output, as PEM or as base64 of it.
func traces(pair *testcert.Pair) []string {
	return []string{strings.Split(string(pair.KeyPEM()), "\n")[2], b64(pair.KeyPEM())[120:180]}
}
