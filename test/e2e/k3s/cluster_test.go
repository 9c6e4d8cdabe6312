//go:build k3s && linux

// Package k3s tests rotation against the real k3s that $K3S names, and checks each outcome in
// the datastore's own bytes. It needs root.
package k3s

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*testkubeadm.Cluster
	t       *testing.T
	servers []*server
	// values are the data of the Secrets that the test made.
	values map[string]string

	mu        sync.Mutex
	restarted []string
}

// newCluster returns the nodes cp1, cp2... with k3s installed and not started.
func newCluster(t *testing.T, nodes int) *cluster {
	t.Helper()
	binary, programs := os.Getenv("K3S"), t.TempDir()
	if _, err := os.Stat(binary); err != nil || !filepath.IsAbs(binary) {
		t.Fatalf("K3S must be the absolute path of a k3s binary, not %q", binary)
	}
	// k3s would load modules into the machine's kernel.
	harness.Must(t, errors.Join(os.Symlink(binary, programs+"/k3s"), os.Symlink("/bin/true", programs+"/modprobe")))
	bare, err := testkubeadm.StartBare(t.Context(), nodes, programs)
	harness.Must(t, err)
	c := &cluster{Cluster: bare, t: t}
	for _, node := range bare.Nodes {
		c.servers = append(c.servers, &server{Node: node})
	}
	t.Cleanup(func() {
		for _, s := range c.servers {
			log := s.read("/var/log/k3s.log")
			if strings.Contains(log, "newer than datastore") {
				t.Errorf("k3s on %s exited over a config that was newer than its peer's or the datastore's", s.Name)
			}
			if t.Failed() {
				t.Logf("--- %s\n%s", s.Name, log[max(0, len(log)-4000):])
			}
		}
		harness.Must(t, c.Stop())
	})
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	harness.Must(c.t, err)
}

func (c *cluster) eventually(check func() error) {
	c.t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			c.t.Fatal(err)
		}
		time.Sleep(time.Second)
	}
}

// seedThrough points the kubeconfig at a server, waits for every API server, and makes Secrets.
func (c *cluster) seedThrough(s *server, secrets int) {
	c.t.Helper()
	kubeconfig := []byte(strings.Replace(s.read("/etc/rancher/k3s/k3s.yaml"), "127.0.0.1", s.IP, 1))
	c.must(os.WriteFile(c.Kubeconfig, kubeconfig, 0o600))
	var err error
	c.Config, err = clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	c.must(err)
	c.Config.Dial, c.Config.QPS = c.Dial, -1
	client, err := kubernetes.NewForConfig(c.Config)
	c.must(err)
	c.Client = client
	c.awaitNodes()
	c.must((&testplane.Plane{Client: client}).SeedSecrets(c.t.Context(), 0, secrets))
	c.values, err = c.readSecrets()
	c.must(err)
}

// run runs the plugin away from the servers, with the token.
func (c *cluster) run(args ...string) harness.Result {
	c.t.Helper()
	command := harness.Command(c.t, c.Kubeconfig, args...)
	command.Env = append(command.Env, "K3S_TOKEN="+password)
	return c.logged(harness.Capture(c.t, c.Enter(command))).Lacks(password)
}

// runOn runs the plugin on a server, with nothing but k3s's own kubeconfig.
func (c *cluster) runOn(s *server, args ...string) harness.Result {
	c.t.Helper()
	return c.shell(s, append([]string{"env", "HOME=" + c.t.TempDir(), "KUBECONFIG=/etc/rancher/k3s/k3s.yaml", harness.Binary}, args...)...).
		Lacks(password)
}

func (c *cluster) shell(s *server, args ...string) harness.Result {
	c.t.Helper()
	return c.logged(harness.Capture(c.t, s.Command(c.t.Context(), args...)))
}

func (c *cluster) logged(result harness.Result) harness.Result {
	c.t.Helper()
	c.t.Log(time.Now().Format(time.TimeOnly), result)
	return result
}

// reloadFlag restarts a server as systemctl would. The command reaches the test through two
// pipes, since they share no network.
func (c *cluster) reloadFlag() string {
	c.t.Helper()
	open := func() *os.File {
		path := filepath.Join(c.t.TempDir(), "pipe")
		c.must(syscall.Mkfifo(path, 0o600))
		pipe, err := os.OpenFile(path, os.O_RDWR, 0)
		c.must(err)
		c.t.Cleanup(func() { c.must(pipe.Close()) })
		return pipe
	}
	requests, replies := open(), open()
	go func() {
		for names := bufio.NewScanner(requests); names.Scan(); {
			fmt.Fprintln(replies, c.restartNamed(c.t.Context(), names.Text()))
		}
	}()
	return fmt.Sprintf(
		`--reload-command=echo "$KUBECTL_SECRETS_HOST" >%s; read -r failure <%s; [ "$failure" = "<nil>" ] || ! echo "$failure"`,
		shell.Quote(requests.Name()),
		shell.Quote(replies.Name()),
	)
}

func (c *cluster) restartNamed(ctx context.Context, name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.restarted = append(c.restarted, name)
	i := slices.IndexFunc(c.servers, func(s *server) bool { return s.Name == name })
	if i < 0 {
		return fmt.Errorf("there is no server %q", name)
	}
	return c.servers[i].restart(ctx)
}

// wantRestarts demands the reload command's calls so far.
func (c *cluster) wantRestarts(want string) {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := strings.Join(c.restarted, " "); got != want {
		c.t.Fatalf("the restarts were %q, want %q", got, want)
	}
}
