// Package rotation tests the rotation commands against real API servers, and checks
// each outcome in etcd's own bytes.
package rotation

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

// report and status have the fields that runbooks depend on.
type report struct {
	Stage, ActiveKey, NewKey, Next, User, Cluster, Error string
	Total, Rewritten, Unchanged, Deleted                 int
	Failed                                               []struct{ Resource, Namespace, Name, Reason string }
	Verified                                             bool
	Verification, RetiredKeys, Backups, RestartOrder     []string
	Servers                                              []server
	KMSKeyIDs                                            map[string]string
}

type server struct{ Name, State, ConfigHash, WriteKey, Evidence string }

type status struct {
	Stage, ActiveKey, Next string
	Enabled, ServersAgree  *bool
	Keys                   []struct {
		Name, Provider string
		Active         bool
	}
	Servers      []server
	RestartOrder []string
	Run          *struct {
		Command     string
		Done, Total int
	}
	Stored []struct {
		Resource, Key string
		Count         int
	}
}

// cluster is a control plane with Secrets, and the way that a test's commands reach it.
type cluster struct {
	*testplane.Plane
	t          *testing.T
	kubeconfig string
	// locations are passed as --encryption-config.
	locations []string
	secrets   testplane.Secrets

	mu       sync.Mutex
	reloaded []string
}

func newCluster(t *testing.T, options testplane.Options, secrets int) *cluster {
	t.Helper()
	c := &cluster{Plane: harness.Plane(t, options), t: t}
	c.kubeconfig = c.Kubeconfig
	for _, s := range c.Servers {
		c.locations = append(c.locations, s.EncryptionConfigPath)
	}
	c.must(c.SeedSecrets(t.Context(), 0, secrets))
	c.remember()
	return c
}

// underOldKey returns a cluster that has only the key "old".
func underOldKey(t *testing.T, options testplane.Options, secrets int) *cluster {
	t.Helper()
	options.EncryptionConfig = testplane.EncryptionConfig("old")
	return newCluster(t, options, secrets)
}

// rotated returns a cluster that writes with "new" and has its Secrets under "old".
func rotated(t *testing.T, secrets int) *cluster {
	t.Helper()
	return rotatedWith(t, testplane.Options{}, secrets)
}

func rotatedWith(t *testing.T, options testplane.Options, secrets int) *cluster {
	t.Helper()
	options.EncryptionConfig = testplane.EncryptionConfig("new", "old")
	c := newCluster(t, options, 0)
	c.must(c.StoreSecrets(t.Context(), "old", 0, secrets))
	c.remember()
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	harness.Must(c.t, err)
}

// write gives every server's copy the config, and load restarts them with it.
func (c *cluster) write(config []byte) {
	c.t.Helper()
	for _, s := range c.Servers {
		c.must(os.WriteFile(s.EncryptionConfigPath, config, 0o600))
	}
}

func (c *cluster) load(config []byte) {
	c.t.Helper()
	c.write(config)
	c.must(c.Restart(c.t.Context()))
}

func (c *cluster) config() string {
	c.t.Helper()
	return readFile(c.t, c.Servers[0].EncryptionConfigPath)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Must(t, err)
	return string(data)
}

func (c *cluster) args(args ...string) []string {
	for _, location := range c.locations {
		args = append(args, "--encryption-config", location)
	}
	return args
}

// run runs a command with the config's locations.
func (c *cluster) run(args ...string) harness.Result {
	c.t.Helper()
	return harness.Run(c.t, c.kubeconfig, c.args(args...)...)
}

func (c *cluster) runWithoutConfig(args ...string) harness.Result {
	c.t.Helper()
	return harness.Run(c.t, c.kubeconfig, args...)
}

func (c *cluster) report(code int, args ...string) report {
	c.t.Helper()
	return harness.JSON[report](c.run(append(args, "-o", "json")...).Exits(code))
}

func (c *cluster) status(args ...string) status {
	c.t.Helper()
	return harness.JSON[status](c.run(append([]string{"status", "-o", "json"}, args...)...).Exits(0))
}

// refused runs a command that must exit 1 with these texts, and leave the config alone.
func (c *cluster) refused(args []string, texts ...string) {
	c.t.Helper()
	before := c.config()
	c.run(args...).Exits(1, texts...)
	if c.config() != before {
		c.t.Fatalf("%v changed the config", args)
	}
}

// reloadFlag restarts the server whose copy the plugin names.
func (c *cluster) reloadFlag() string {
	c.t.Helper()
	return c.reloadFlagFor(func(_, path string) error {
		for _, s := range c.Servers {
			if sameFile(s.EncryptionConfigPath, path) {
				return s.Restart(c.t.Context())
			}
		}
		return fmt.Errorf("no server reads %s", path)
	})
}

func (c *cluster) reloadFlagFor(reload func(host, path string) error) string {
	c.t.Helper()
	command, err := c.ReloadCommand(c.t.Context(), func(host, path string) error {
		c.mu.Lock()
		c.reloaded = append(c.reloaded, host+" "+path)
		c.mu.Unlock()
		return reload(host, path)
	})
	c.must(err)
	return "--reload-command=" + command
}

// takeReloads returns the reload command's calls since it was last asked.
func (c *cluster) takeReloads() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	reloaded := c.reloaded
	c.reloaded = nil
	return reloaded
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func (c *cluster) listSecrets() testplane.Secrets {
	c.t.Helper()
	secrets, err := c.ListSecrets(c.t.Context())
	c.must(err)
	return secrets
}

// remember notes the Secrets that readsBack will expect.
func (c *cluster) remember() { c.secrets = c.listSecrets() }

// readsBack demands that each server's file opens every Secret in etcd, and that each is as it was.
func (c *cluster) readsBack() {
	c.t.Helper()
	if strings.Contains(c.config(), "kms:") {
		c.readsBackAfterRestart()
		return
	}
	for _, s := range c.Servers {
		opened, err := c.OpenSecrets(c.t.Context(), []byte(readFile(c.t, s.EncryptionConfigPath)))
		c.must(err)
		c.wantRemembered(opened)
	}
}

// readsBackAfterRestart asks the servers themselves, which costs a start, since no cache may help.
func (c *cluster) readsBackAfterRestart() {
	c.t.Helper()
	c.must(c.Restart(c.t.Context()))
	c.wantRemembered(c.listSecrets())
}

func (c *cluster) wantRemembered(now testplane.Secrets) {
	c.t.Helper()
	for _, name := range slices.Concat(slices.Collect(maps.Keys(now)), slices.Collect(maps.Keys(c.secrets))) {
		if !equality.Semantic.DeepEqual(now[name], c.secrets[name]) {
			c.t.Fatalf("Secret %s is not as it was: %+v, want %+v", name, now[name].ObjectMeta,
				c.secrets[name].ObjectMeta)
		}
	}
}

func (c *cluster) storedKeys(folder string) map[string]int {
	c.t.Helper()
	counts, err := c.StoredKeys(c.t.Context(), "/registry/"+folder+"/")
	c.must(err)
	return counts
}

// allUnder demands that etcd holds every Secret under the key.
func (c *cluster) allUnder(key string) {
	c.t.Helper()
	if counts := c.storedKeys("secrets"); !maps.Equal(counts, map[string]int{key: len(c.secrets)}) {
		c.t.Fatalf("etcd holds %v, want %d under %s", counts, len(c.secrets), key)
	}
}

// finishedWith demands the end of a rotation: only this key in etcd and in every copy.
func (c *cluster) finishedWith(key string) {
	c.t.Helper()
	c.allUnder(key)
	for _, s := range c.Servers {
		config := readFile(c.t, s.EncryptionConfigPath)
		if config != c.config() || !strings.Contains(config, key) ||
			strings.Contains(config, testplane.KeyBytes("old")) {
			c.t.Fatalf("the copy of %s is not the finished config:\n%s", s.IP, config)
		}
	}
	c.readsBack()
}

func (c *cluster) kubectl(stdin string, args ...string) harness.Result {
	c.t.Helper()
	return harness.Kubectl(c.t, c.Plane, stdin, args...)
}

// as switches to a ServiceAccount that has only one of the roles that we ship.
func (c *cluster) as(roles ...string) {
	c.t.Helper()
	c.kubectl("", "apply", "-f", filepath.Join(harness.Root, "deploy/rbac/rotation.yaml"))
	c.kubeconfig = harness.As(c.t, c.Plane, roles...)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func words(text string) []string { return strings.Fields(text) }
