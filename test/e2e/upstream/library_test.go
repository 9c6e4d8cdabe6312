//go:build system

package upstream

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// buildLibraryServer builds test/libraryserver once for each state of its source.
func buildLibraryServer(t *testing.T) string {
	source := filepath.Join(harness.Root, "test", "libraryserver")
	goCommand := func(dir string, args ...string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), "go", args...)
		command.Dir = dir
		return command
	}
	release := func(dir string) string {
		return harness.Capture(t, goCommand(dir, "list", "-m", "-f={{.Version}}", "k8s.io/apiserver")).Exits(0).Stdout
	}
	ours, theirs := release(harness.Root), release(source)
	if ours != theirs {
		t.Fatalf("go.mod has k8s.io/apiserver %s, but test/libraryserver has %s", ours, theirs)
	}
	// The metrics must name the release as kube-apiserver's do, since we go by that.
	numbers := strings.Split(strings.TrimSpace(ours), ".")
	ldflags := fmt.Sprintf("-ldflags=-s -w -X %[1]sVersion=v1.%[2]s.%[3]s -X %[1]sMajor=1 -X %[1]sMinor=%[2]s",
		"k8s.io/component-base/version.git", numbers[1], numbers[2])
	digest := sha256.New()
	digest.Write([]byte(ldflags))
	for _, name := range []string{"go.mod", "main.go"} {
		text, err := os.ReadFile(filepath.Join(source, name))
		harness.Must(t, err)
		digest.Write(text)
	}
	dir, err := testplane.Cached(fmt.Sprintf("libraryserver-%.6x", digest.Sum(nil)), func(dir string) error {
		build := goCommand(source, "build", "-tags=grpcnotrace", "-buildvcs=false", ldflags, "-o", dir+"/libraryserver")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	harness.Must(t, err)
	return filepath.Join(dir, "libraryserver")
}

func TestTheNewestAPIServerLibrary(t *testing.T) {
	t.Parallel()
	program, core := buildLibraryServer(t), harness.Plane(t, testplane.Options{})
	// Discovery comes from the real server, so that must know of the custom resource too.
	server{Plane: core, t: t}.create(widgets)
	harness.Must(t, core.AwaitCRDs(t.Context()))

	port, err := testplane.FreePort(t.Context())
	harness.Must(t, err)
	config := rest.CopyConfig(core.Config)
	config.Host = fmt.Sprint("https://127.0.0.1:", port)
	front := &testplane.Plane{
		Dir: core.Dir, Assets: core.Assets, Etcd: core.Etcd, Config: config,
		Client: kubernetes.NewForConfigOrDie(config), Dynamic: dynamic.NewForConfigOrDie(config),
	}
	front.Kubeconfig, err = core.WriteKubeconfig(config.Host, config.BearerToken)
	harness.Must(t, err)

	s := server{Plane: front, t: t, configPath: filepath.Join(core.Dir, "library.yaml"), prefix: "/library"}
	var process *testplane.Process
	t.Cleanup(func() { process.Kill() })
	s.restart = func(ctx context.Context) (err error) {
		process.Kill()
		tls := core.Credentials
		process, err = testplane.StartProcess(exec.CommandContext(
			t.Context(),
			program,
			fmt.Sprint("--secure-port=", port),
			"--core-server="+core.Config.Host,
			"--encryption-provider-config="+s.configPath,
			"--tls-cert-file="+tls.Cert,
			"--tls-private-key-file="+tls.Key,
			"--etcd-prefix="+s.prefix,
			"--etcd-servers="+core.EtcdURL,
			"--etcd-cafile="+tls.CA,
			"--etcd-certfile="+tls.Cert,
			"--etcd-keyfile="+tls.Key,
		), filepath.Join(core.Dir, "library.log"))
		if err != nil {
			return err
		}
		return process.WaitUntil(ctx, 10*time.Minute, func(ctx context.Context) error {
			return front.Client.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		})
	}
	s.load(configOf("old"))
	s.testAll()
}
