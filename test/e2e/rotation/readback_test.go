package rotation

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestEtcdGoesBackToASnapshotDuringTheRewrite(t *testing.T) {
	t.Parallel()
	c := rotated(t, 60)
	var snapshot string
	take := atPatch(10, func() {
		var err error
		snapshot, err = c.Snapshot(t.Context())
		if err != nil {
			t.Error(err)
		}
	})
	restore := atPatch(40, func() {
		c.Servers[0].Kill()
		if err := errors.Join(c.Restore(t.Context(), snapshot), c.Restart(t.Context())); err != nil {
			t.Error(err)
		}
	})
	c.throughProxy().set(func(w http.ResponseWriter, r *http.Request) bool { return take(w, r) || restore(w, r) })
	c.run("reencrypt", "--concurrency=1", "--wait=false", "--request-timeout=10m", "--wait-timeout=10m").
		Exits(0, "Rewriting again: reading back found", "under old", "all 60 objects were read back", "Retired old")
	c.finishedWith("new")
}

func TestACacheThatOutlivedARestoreKeepsTheKey(t *testing.T) {
	t.Parallel()
	c := rotated(t, 5)
	snapshot, err := c.Snapshot(t.Context())
	c.must(err)
	c.must(c.SeedSecrets(t.Context(), 5, 305))
	namespace, name := testplane.SecretName(0)
	c.kubectl("", "delete", "secret", "-n", namespace, name)
	c.must(c.Restore(t.Context(), snapshot))
	c.refused(words("reencrypt --wait=false"), "no key was taken away", "restored", "restart the API servers")

	c.must(c.Restart(t.Context()))
	c.run("reencrypt", "--wait=false").Exits(0, "Retired old")
	c.allUnder("new")
}

func TestTheFileOfACloneKeepsItsKey(t *testing.T) {
	t.Parallel()
	c := rotated(t, 5)
	clone := filepath.Join(t.TempDir(), "production.yaml")
	original := c.config()
	c.must(os.WriteFile(clone, []byte(original), 0o600))
	c.locations = []string{clone}
	c.run("reencrypt", "--wait-timeout=2s").
		Exits(1, "add a harmless last line", "the old keys were kept", "for the same cluster").
		Lacks("nothing is lost", "Verified")
	equal(t, "the clone's file is only marked", strings.HasPrefix(readFile(t, clone), original), true)

	// A file that is handed to the server has the same names, and is seen to be loaded.
	handOut := c.reloadFlagFor(func(_, path string) error {
		c.write([]byte(readFile(t, path)))
		return c.Restart(t.Context())
	})
	c.refused(words("reencrypt --read-back=false"), "retired only after the objects were read back")
	c.run("reencrypt", handOut).Exits(0, "seen to load our edit", "Retired old")
	equal(t, "the config", c.config(), string(testplane.EncryptionConfig("new")))
	c.allUnder("new")
}

func TestStatusCountsAndAnUnrelatedWriteProvesNothing(t *testing.T) {
	t.Parallel()
	// Without the cache, a list decrypts every object too, which must not be counted.
	c := rotatedWith(t, testplane.Options{ServerFlags: []string{"--watch-cache=false"}}, 30)
	c.run("reencrypt", "-n", "team-1").Exits(0, "3 rewritten")
	counted := harness.JSON[status](c.runWithoutConfig("status", "--count", "-o", "json").Exits(0))
	equal(t, "the count", fmt.Sprint(counted.Stored), "[{secrets new 3} {secrets old 27}]")
	equal(t, "etcd", fmt.Sprint(c.storedKeys("secrets")), "map[new:3 old:27]")
	c.run("status", "--server", c.Config.Host, "--user=test", "--cluster=test", "--as=admin", "--as-group=system:masters").
		Exits(0, "Next: kubectl secrets reencrypt --as admin --as-group system:masters --cluster test", "--server "+c.Config.Host, "--user test")

	quick := harness.JSON[report](
		c.runWithoutConfig("reencrypt", "--read-back=false", "-o", "json").Exits(0, "not read back"))
	equal(t, "without the read-back", fmt.Sprint(quick.Rewritten, quick.Verified), "27 false")

	// The server has not loaded this, so there is nothing to rewrite.
	c.write(testplane.EncryptionConfig("newer", "new"))
	c.throughProxy().set(atPatch(5, func() {
		namespace, name := testplane.SecretName(29)
		_, err := c.Client.CoreV1().
			Secrets(namespace).
			Patch(t.Context(), name, "application/merge-patch+json", []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{})
		if err != nil {
			t.Error(err)
		}
	}))
	idle := harness.JSON[report](
		c.runWithoutConfig("reencrypt", "--concurrency=1", "-o", "json").Exits(0, "no object was moved"))
	equal(t, "with an unrelated write", fmt.Sprint(idle.Rewritten, idle.Verified), "1 false")
}

func TestNothingIsRestartedOrPassedWhileAnObjectIsUnreadable(t *testing.T) {
	t.Parallel()
	c := underOldKey(t, testplane.Options{}, 5)
	original := c.config()
	c.run("status", "--check").Exits(0).Lacks("Not checked")

	// Only the running server still has the key.
	c.write(testplane.EncryptionConfig("other"))
	c.run("status").Exits(0, "Next: do not restart", "old (aescbc), which the file lacks")
	c.run("status", "--check").Exits(1, "the config has no key for 5 secrets under old", "Next: restart no API server")
	c.write([]byte(original))

	_, err := c.Etcd.Put(t.Context(), "/registry/secrets/default/zz", "k8s:enc:aescbc:v1:lost:"+strings.Repeat("x", 48))
	c.must(err)
	harness.Eventually(t, func() error {
		if result := c.run("status", "--check"); result.Code != 1 ||
			!strings.Contains(result.Stdout, "secrets/default/zz") {
			return fmt.Errorf("it is not found: %s", result)
		}
		return nil
	})
	c.refused([]string{"rotate-keys", c.reloadFlag()}, "would never become ready", "zz")
	equal(t, "restarts", len(c.takeReloads()), 0)

	c.as("kubectl-secrets-status")
	c.run("status", "--check").Exits(1, "has failed to decrypt", "Not checked: whether all secrets can be decrypted")
}

func TestAnInterruptedEnableStillOwesItsRewrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{}, 20)
	p, reload := c.throughProxy(), c.reloadFlag()
	var patches atomic.Int64
	p.set(func(w http.ResponseWriter, r *http.Request) bool {
		refuse := isSecretPatch(r) && patches.Add(1) > 3
		if refuse {
			w.WriteHeader(http.StatusTeapot)
		}
		return refuse
	})
	c.run("enable", reload).Exits(1, "17 failed")
	admin := c.kubeconfig
	c.as("kubectl-secrets-status")
	c.run("status", "--check").Exits(1, "half done", "Next: kubectl secrets reencrypt")

	c.kubeconfig = admin
	p.clear()
	key := c.report(0, "reencrypt").ActiveKey
	c.allUnder(key)
	equal(t, "the stage", c.status("--check").Stage, "reencrypt_finished")
	patches.Store(0)
	p.set(func(_ http.ResponseWriter, r *http.Request) bool { return isSecretPatch(r) && patches.Add(1) < 0 })
	c.run("rotate-keys").Exits(0, "no new rotation starts")
	equal(t, "patches of a rotation that is not due", patches.Load(), 0)
}
