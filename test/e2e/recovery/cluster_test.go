// Package recovery tests recover, snapshots, backups and the history against real API servers.
// Each case ends by opening every Secret in etcd with the config.
package recovery

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// recovery has the fields that runbooks depend on.
type recovery struct {
	Keys []struct {
		Name, Source, Proof string
		Objects             int
	}
	Unreadable, Shadowed, NotChecked []string
	Verified                         bool
	Next                             string
}

type snapshotStatus struct {
	Stored, Lingering []struct {
		Resource, Key, Outcome string
		Count                  int
	}
	Opens     *bool
	Plaintext bool
}

const seeded = 30

var errStillReadable = errors.New("the server can read every Secret")

// cluster is a control plane whose Secrets are known.
type cluster struct {
	*testplane.Plane
	t *testing.T
	// path is the first server's copy of the config.
	path    string
	secrets map[string]string
}

func newCluster(t *testing.T, options testplane.Options) *cluster {
	t.Helper()
	c := &cluster{Plane: harness.Plane(t, options), t: t}
	c.path = c.Servers[0].EncryptionConfigPath
	c.seed(0, seeded)
	return c
}

func underOldKey(t *testing.T) *cluster {
	t.Helper()
	return newCluster(t, testplane.Options{EncryptionConfig: testplane.EncryptionConfig("old")})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	harness.Must(c.t, err)
}

// seed adds Secrets, and notes them for readsBack. It lists nothing, since a list may fail.
func (c *cluster) seed(first, end int) {
	c.t.Helper()
	c.must(c.SeedSecrets(c.t.Context(), first, end))
	if c.secrets == nil {
		c.secrets = map[string]string{}
	}
	for i := first; i < end; i++ {
		namespace, name := testplane.SecretName(i)
		secret, err := c.Client.CoreV1().Secrets(namespace).Get(c.t.Context(), name, metav1.GetOptions{})
		c.must(err)
		c.secrets[namespace+"/"+name] = string(secret.Data["value"])
	}
}

// readsBack demands that the config opens every Secret in etcd, and that each is as it was.
func (c *cluster) readsBack() {
	c.t.Helper()
	c.wantSeeded(c.OpenSecrets(c.t.Context(), []byte(c.read(c.path))))
}

// readsBackAfterRestart asks the servers themselves, which costs a start, since no cache may help.
func (c *cluster) readsBackAfterRestart() {
	c.t.Helper()
	c.must(c.Restart(c.t.Context()))
	c.wantSeeded(c.ListSecrets(c.t.Context()))
}

func (c *cluster) wantSeeded(secrets testplane.Secrets, err error) {
	c.t.Helper()
	c.must(err)
	now := map[string]string{}
	for _, secret := range secrets {
		now[secret.Namespace+"/"+secret.Name] = string(secret.Data["value"])
	}
	if !maps.Equal(now, c.secrets) {
		c.t.Fatalf("the %d Secrets are not the %d that were written", len(now), len(c.secrets))
	}
}

// restartIntoOutage restarts a server that will answer, but never become ready.
func (c *cluster) restartIntoOutage(s *testplane.Server) {
	c.t.Helper()
	s.Kill()
	ctx, cancel := context.WithCancel(c.t.Context())
	restarted := make(chan error)
	go func() { restarted <- s.Restart(ctx) }()
	harness.Eventually(c.t, func() error {
		_, err := s.Client.CoreV1().Secrets("").List(ctx, metav1.ListOptions{Limit: 500})
		if err == nil {
			return errStillReadable
		}
		return s.Client.CoreV1().RESTClient().Get().AbsPath("/livez").Do(ctx).Error()
	})
	cancel()
	if <-restarted == nil {
		c.t.Fatal("the server became ready")
	}
}

func (c *cluster) write(path string, data []byte) string {
	c.t.Helper()
	c.must(os.MkdirAll(filepath.Dir(path), 0o700))
	c.must(os.WriteFile(path, data, 0o600))
	return path
}

func (c *cluster) read(path string) string {
	c.t.Helper()
	data, err := os.ReadFile(path)
	c.must(err)
	return string(data)
}

// file writes a file of the user's.
func (c *cluster) file(name string, data []byte) string {
	c.t.Helper()
	return c.write(filepath.Join(c.t.TempDir(), name), data)
}

func (c *cluster) withConfig(args []string) []string {
	for _, s := range c.Servers {
		args = append(slices.Clip(args), "--encryption-config", s.EncryptionConfigPath)
	}
	return args
}

// run runs a command with every server's copy.
func (c *cluster) run(args ...string) harness.Result {
	c.t.Helper()
	return c.logged(harness.Run(c.t, c.Kubeconfig, c.withConfig(args)...))
}

// logged shows, when a test fails, the steps that led there.
func (c *cluster) logged(result harness.Result) harness.Result {
	c.t.Helper()
	c.t.Log(result)
	return result
}

// offline is run without a kubeconfig.
func (c *cluster) offline(args ...string) harness.Result {
	c.t.Helper()
	return c.logged(harness.Run(c.t, "", c.withConfig(args)...))
}

// changesNothing runs a command that must leave the config's folder as it is.
func (c *cluster) changesNothing(args ...string) harness.Result {
	c.t.Helper()
	config, backups := c.read(c.path), c.backups()
	result := c.run(args...)
	if c.read(c.path) != config || !slices.Equal(c.backups(), backups) {
		c.t.Fatalf("the config or its backups changed: %s", result)
	}
	return result
}

func (c *cluster) backups() []string {
	c.t.Helper()
	names, err := filepath.Glob(c.path + ".backup-*")
	c.must(err)
	return names
}

// reload restarts the server whose copy the plugin names, or else the first.
func (c *cluster) reload() string {
	c.t.Helper()
	return c.reloadAfter(func() error { return nil })
}

func (c *cluster) reloadAfter(prepare func() error) string {
	c.t.Helper()
	command, err := c.ReloadCommand(c.t.Context(), func(_, path string) error {
		i := slices.IndexFunc(c.Servers, func(s *testplane.Server) bool { return s.EncryptionConfigPath == path })
		return errors.Join(prepare(), c.Servers[max(0, i)].Restart(c.t.Context()))
	})
	c.must(err)
	return "--reload-command=" + command
}

func (c *cluster) snapshot() string {
	c.t.Helper()
	path, err := c.Snapshot(c.t.Context())
	c.must(err)
	return path
}

// allUnder demands that etcd holds every Secret under the key.
func (c *cluster) allUnder(key string) {
	c.t.Helper()
	counts, err := c.StoredKeys(c.t.Context(), "/registry/secrets/")
	c.must(err)
	if !maps.Equal(counts, map[string]int{key: len(c.secrets)}) {
		c.t.Fatalf("etcd holds %v, want %d under %s", counts, len(c.secrets), key)
	}
}

// ageKey returns a recipient, and the file with its identity.
func (c *cluster) ageKey() (recipient, identityFile string) {
	c.t.Helper()
	identity, err := age.GenerateX25519Identity()
	c.must(err)
	return identity.Recipient().String(), c.file("age.key", []byte(identity.String()+"\n"))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}
