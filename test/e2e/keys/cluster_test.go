// Package keys stages the ordinary sequences in which a key could be lost, and checks the outcome in etcd's bytes.
// A server's start is what costs, so the subtests of one test share a cluster, and each leaves it as the next needs it.
package keys

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestMain(m *testing.M) { harness.Main(m) }

const oldKey = "key1"

// newKey is named as if a rotation had just generated it.
var newKey = "key-" + time.Now().UTC().Format("20060102T150405Z") + "-aaaa"

// entry has aescbc keys, the first of which writes, and then identity.
func entry(resources string, keys ...string) string {
	text := "  - resources: [" + resources + "]\n    providers:\n      - aescbc:\n          keys:\n"
	for _, key := range keys {
		text += fmt.Sprintf("            - name: %s\n              secret: %s\n", key, testplane.KeyBytes(key))
	}
	return text + identity
}

const identity = "      - identity: {}\n"

func config(entries ...string) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n" + strings.Join(entries,
		"")
}

// resource is one whose objects a test puts straight into etcd.
type resource struct{ apiVersion, kind, folder string }

var (
	secrets         = resource{"v1", "Secret", "secrets"}
	configMaps      = resource{"v1", "ConfigMap", "configmaps"}
	serviceAccounts = resource{"v1", "ServiceAccount", "serviceaccounts"}
	widgets         = resource{"example.com/v1", "Widget", "example.com/widgets"}
)

func (r resource) path() string { return "/registry/" + r.folder + "/default/" }

// seeded is how many objects of a resource a test stores.
const seeded = 10

func objectName(i int) string { return fmt.Sprintf("o%02d", i) }

type cluster struct {
	*testplane.Plane
	t *testing.T
	// path is the first server's file.
	path string
	// locations are the flags that say where the config is.
	locations []string
	reloads   *atomic.Int32
}

// stopped returns a cluster of which only etcd runs.
func stopped(t *testing.T, text string, options testplane.Options) cluster {
	t.Helper()
	options.EncryptionConfig, options.Stopped = []byte(text), true
	c := cluster{Plane: harness.Plane(t, options), t: t, reloads: new(atomic.Int32)}
	c.path = c.Servers[0].EncryptionConfigPath
	return c.at(c.path)
}

// running returns a cluster whose Secrets are under the old key.
func running(t *testing.T, text string, options testplane.Options) cluster {
	t.Helper()
	c := stopped(t, text, options)
	c.store(secrets, oldKey)
	for _, server := range c.Servers {
		c.must(server.Restart(t.Context()))
	}
	return c
}

// at is the same cluster with the config named another way.
func (c cluster) at(location string, flags ...string) cluster {
	c.locations = append([]string{"--encryption-config=" + location}, flags...)
	return c
}

func (c cluster) withoutConfig() cluster {
	c.locations = nil
	return c
}

func (c cluster) subtest(name string, test func(cluster)) {
	c.t.Run(name, func(t *testing.T) {
		c.t = t
		test(c)
	})
}

func (c cluster) must(err error) {
	c.t.Helper()
	harness.Must(c.t, err)
}

// store writes the seeded objects as a server with that key would.
func (c cluster) store(r resource, key string) {
	c.t.Helper()
	for i := range seeded {
		name := objectName(i)
		if r == secrets {
			c.must(c.StoreSecret(c.t.Context(), key, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: "default",
					Name:      name,
				},
				Data: map[string][]byte{"value": []byte(name)},
			}))
			continue
		}
		c.must(c.Store(c.t.Context(), key, r.path()+name, fmt.Appendf(nil,
			`{"apiVersion":%q,"kind":%q,"metadata":{"namespace":"default","name":%q,"uid":%[3]q,"generation":1}}`,
			r.apiVersion, r.kind, name)))
	}
}

// allUnder demands that etcd holds each seeded object under the key.
func (c cluster) allUnder(r resource, key string) {
	c.t.Helper()
	counts, err := c.StoredKeys(c.t.Context(), r.path())
	c.must(err)
	if !maps.Equal(counts, map[string]int{key: seeded}) {
		c.t.Fatalf("etcd holds %s under %v, want %d under %s", r.folder, counts, seeded, key)
	}
}

// opensSecrets demands that a server which started with the file would read every seeded Secret as it was.
func (c cluster) opensSecrets(path string) {
	c.t.Helper()
	opened, err := c.OpenSecrets(c.t.Context(), []byte(c.read(path)))
	c.must(err)
	for i := range seeded {
		if name := objectName(i); string(opened["default/"+name].Data["value"]) != name {
			c.t.Fatalf("the Secret %s is not as it was", name)
		}
	}
}

// serves demands that the server gets each seeded object, for which it reads etcd and not its cache.
func (c cluster) serves(r resource) {
	c.t.Helper()
	root := "/apis/"
	if r.apiVersion == "v1" {
		root = "/api/"
	}
	for _, server := range c.Servers {
		for i := range seeded {
			c.must(server.Client.CoreV1().RESTClient().Get().
				AbsPath(root, r.apiVersion, "namespaces/default", filepath.Base(r.folder), objectName(i)).
				Do(c.t.Context()).Error())
		}
	}
}

func (c cluster) hasKey(path, key string) bool {
	c.t.Helper()
	return strings.Contains(c.read(path), testplane.KeyBytes(key))
}

func (c cluster) read(path string) string {
	c.t.Helper()
	data, err := os.ReadFile(path)
	c.must(err)
	return string(data)
}

func (c cluster) write(path, text string) string {
	c.t.Helper()
	c.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// file writes a file of the user's.
func (c cluster) file(text string) string {
	c.t.Helper()
	return c.write(filepath.Join(c.t.TempDir(), "encryption.yaml"), text)
}

// overwrite changes the running server's file until the subtest ends.
func (c cluster) overwrite(text string) {
	c.t.Helper()
	before := c.read(c.path)
	c.t.Cleanup(func() { c.write(c.path, before) })
	c.write(c.path, text)
}

// oldBackup is one that any --older-than would delete.
func (c cluster) oldBackup(text string) string {
	c.t.Helper()
	path, then := c.write(c.path+".backup-20200101-000000-aaaaa", text), time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	c.must(os.Chtimes(path, then, then))
	return path
}

func (c cluster) run(args ...string) harness.Result {
	c.t.Helper()
	result := harness.Run(c.t, c.Kubeconfig, slices.Concat(args, c.locations)...)
	c.t.Log(result)
	return result
}

// harmless runs a command that must restart no server, and leave the first server's file as it is.
func (c cluster) harmless(args ...string) harness.Result {
	c.t.Helper()
	before, reloads := c.read(c.path), c.reloads.Load()
	result := c.run(args...)
	if c.read(c.path) != before || c.reloads.Load() != reloads {
		c.t.Fatal("the config was changed, or a server restarted")
	}
	return result
}

// reload restarts the server whose file the plugin names, or else the last one.
func (c cluster) reload() string {
	c.t.Helper()
	return c.reloadAfter("true")
}

func (c cluster) reloadAfter(script string) string {
	c.t.Helper()
	command, err := c.ReloadCommand(c.t.Context(), func(_, path string) error {
		c.reloads.Add(1)
		for _, server := range c.Servers {
			if server.EncryptionConfigPath == path {
				return server.Restart(c.t.Context())
			}
		}
		return c.Servers[len(c.Servers)-1].Restart(c.t.Context())
	})
	c.must(err)
	return "--reload-command=" + script + " && " + command
}

// restartIntoOutage starts a server that answers, but never becomes ready.
func (c cluster) restartIntoOutage() {
	c.t.Helper()
	server := c.Servers[0]
	server.Kill()
	ctx, cancel := context.WithCancel(c.t.Context())
	restarted, began := make(chan error), time.Now()
	go func() { restarted <- server.Restart(ctx) }()
	harness.Eventually(c.t, func() error {
		leases, err := c.Client.CoordinationV1().
			Leases("kube-system").
			List(ctx, metav1.ListOptions{LabelSelector: identityLeases})
		if err == nil && (len(leases.Items) == 0 || leases.Items[0].Spec.RenewTime.Time.Before(began)) {
			return errors.New("the server has not renewed its Lease")
		}
		return err
	})
	cancel()
	if <-restarted == nil {
		c.t.Fatal("the server became ready")
	}
}

const identityLeases = "apiserver.kubernetes.io/identity=kube-apiserver"

// follow pastes the first printed command that begins so, with more flags at its end.
func (c cluster) follow(printed harness.Result, beginning, more string) harness.Result {
	c.t.Helper()
	command := regexp.MustCompile(regexp.QuoteMeta(beginning) + `( [^#\n]*|\n)`).
		FindString(printed.Stdout + printed.Stderr)
	if command == "" {
		c.t.Fatalf("%q is not advised", beginning)
	}
	result := harness.Paste(c.t, c.Plane, c.t.TempDir(), strings.TrimSpace(command)+" "+more)
	c.t.Log(result)
	return result
}

// report has the fields of a run, and of its record in the history, that an auditor goes by.
type report struct {
	Verified    bool
	RetiredKeys []string
	Next        string
}

type record struct {
	Verified, Refused bool
	Keys, RetiredKeys []struct{ Name string }
}

func (c cluster) lastRecord() record {
	c.t.Helper()
	records := harness.JSON[struct{ History []record }](
		c.withoutConfig().run("status", "--history", "-o", "json").Exits(0)).History
	if len(records) == 0 {
		c.t.Fatal("the history is empty")
	}
	return records[len(records)-1]
}
