package keys

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// What is needed is a fact about storage, and not about what the config names.
func TestWhatTheConfigLeavesOut(t *testing.T) {
	t.Parallel()
	c := stopped(t, strings.TrimSuffix(config(entry("secrets", newKey, oldKey)), identity), testplane.Options{})
	c.subtest("identity is named and tried", triesIdentity)
	c.subtest("a resource that was taken off the list keeps its key", keepsADroppedResourcesKey)
}

func triesIdentity(c cluster) {
	c.store(secrets, testplane.Plaintext)
	c.restartIntoOutage()
	check := c.harmless("status", "--check").Exits(1, "identity").Lacks("gone for good")
	c.follow(check, "kubectl secrets recover", shell.Join("--yes", c.reload())).Exits(0, "identity")
	c.opensSecrets(c.path)
	c.serves(secrets)
}

const widgetsDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func keepsADroppedResourcesKey(c cluster) {
	c.store(widgets, oldKey)
	harness.Kubectl(c.t, c.Plane, widgetsDefinition, "create", "--validate=false", "-f", "-")
	c.must(c.AwaitCRDs(c.t.Context()))

	refusal := c.harmless("rotate-keys", c.reload()).Exits(1, "widgets.example.com", "kubectl secrets recover")
	c.harmless(c.WithEtcd("rotate-keys", c.reload())...).Exits(1, "widgets.example.com")
	c.harmless("status", "--check").Exits(1, "widgets.example.com")

	// Another tool retires the key, so that one old backup has its last copy.
	running := c.read(c.path)
	earlier, err := filepath.Glob(c.path + ".backup-*")
	c.must(err)
	for _, backup := range earlier {
		c.must(os.Remove(backup))
	}
	backup := c.oldBackup(running)
	c.write(c.path, config(entry("secrets", newKey)))
	c.run("prune-backups", "--older-than=1ns", "--yes").Exits(1)
	c.run(c.WithEtcd("prune-backups", "--older-than=1ns", "--yes")...).Exits(0, "stored objects need "+oldKey)
	if !c.hasKey(backup, oldKey) {
		c.t.Fatal("the backup lost the key")
	}
	c.must(os.Remove(backup))
	c.write(c.path, running)

	flags := shell.Join("--yes", c.reload())
	recovered := c.follow(refusal, "kubectl secrets recover", flags).Exits(0, "widgets.example.com", oldKey)
	c.allUnder(widgets, oldKey)
	c.serves(widgets)
	c.follow(recovered, "kubectl secrets enable", flags).Exits(0, "Verified")
	c.allUnder(widgets, newKey)
	c.opensSecrets(c.path)
}

// The etcd that the user names has no Secrets, and so must not be taken to show that none needs the key.
func TestSecretsInASecondEtcd(t *testing.T) {
	t.Parallel()
	original, stale := config(entry("secrets", oldKey)), config(entry("secrets", "key2"))
	second := stopped(t, original, testplane.Options{})
	second.store(secrets, oldKey)
	c := stopped(t, original,
		testplane.Options{ServerFlags: []string{"--etcd-servers-overrides=/secrets#" + second.EtcdSocket()}})
	c.must(c.Restart(t.Context()))
	backup := c.oldBackup(original)

	keepsAndRecovers := func(c cluster, pruneExit int) {
		c.write(c.path, stale)
		prune := []string{"prune-backups", "--older-than=90d", "--yes"}
		for _, args := range [][]string{prune, c.WithEtcd(prune...)} {
			if c.harmless(args...).Exits(pruneExit); !c.hasKey(backup, oldKey) {
				c.t.Fatal("the backup lost the key")
			}
		}
		c.run(c.WithEtcd("recover", "--yes", "--wait=false")...).
			Exits(1, oldKey).
			Lacks("With --etcd-endpoints", "Verified", "gone for good")
		second.t = c.t
		second.opensSecrets(c.path)
	}
	c.subtest("while the server still has the key", func(c cluster) { keepsAndRecovers(c, 0) })
	c.write(c.path, stale)
	c.restartIntoOutage()
	c.subtest("once it has loaded a file without it", func(c cluster) { keepsAndRecovers(c, 1) })
	second.t = t
	second.allUnder(secrets, oldKey)
}

// Between two steps, someone has encrypted ConfigMaps by copying the old entry.
func TestAKeyThatAnotherEntryWritesWithIsNotCalledRetired(t *testing.T) {
	t.Parallel()
	c := running(t, config(entry("secrets", newKey, oldKey), entry("configmaps", oldKey)), testplane.Options{})
	c.store(configMaps, oldKey)
	c.harmless("rotate-keys", "--dry-run").Exits(0, oldKey+" still writes configmaps")

	r := harness.JSON[report](
		c.run("reencrypt", "--wait=false", "-o", "json").Exits(0, " is not retired: it still writes configmaps"))
	if recorded := c.lastRecord(); len(r.RetiredKeys) > 0 || len(recorded.RetiredKeys) > 0 || r.Next != "rotate-keys" {
		t.Fatalf("the report is %+v, and the record %+v", r, recorded)
	}
	c.allUnder(secrets, newKey)
	c.allUnder(configMaps, oldKey)
	c.opensSecrets(c.path)
	if !c.hasKey(c.path, oldKey) {
		t.Fatal("the config lost the key")
	}
}
