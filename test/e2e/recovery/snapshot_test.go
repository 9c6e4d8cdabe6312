package recovery

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestASnapshotFromTwoRotationsAgo(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	snapshot := c.snapshot()
	recipient, identity := c.ageKey()
	identities, err := age.ParseIdentities(strings.NewReader(c.read(identity)))
	c.must(err)

	// Whenever a server loads a config, an encrypted backup of that very config exists already.
	reload := c.reloadAfter(func() error {
		for _, backup := range c.backups() {
			plain, err := age.Decrypt(strings.NewReader(c.read(backup)), identities...)
			if err != nil {
				return err
			}
			if text, _ := io.ReadAll(plain); string(text) == c.read(c.path) {
				return nil
			}
		}
		return errors.New("no backup has this config")
	})
	c.run("rotate-keys", "--backup-recipient", recipient, reload).Exits(0)
	for _, backup := range c.backups() {
		if text := c.read(backup); !strings.HasSuffix(backup, ".age") ||
			!strings.HasPrefix(text, "age-encryption.org/") {
			t.Fatalf("%s is not encrypted", backup)
		}
	}
	c.run("rotate-keys", "--min-key-age", "0", c.reload()).Exits(0)
	c.run("status", "--identity", identity).Exits(0, c.backups()[0], "old")
	c.run("status", "--history").Exits(0, "rotate-keys", "old", "30/30", "verified")

	needs := harness.JSON[snapshotStatus](
		harness.Run(t, "", "status", "--etcd-snapshot", snapshot, "-o", "json").Exits(0))
	equal(t, "what the snapshot needs", fmt.Sprint(needs.Stored, needs.Opens, needs.Plaintext),
		"[{secrets old  30}] <nil> false")
	c.offline("status", "--etcd-snapshot", snapshot, "--check").Exits(1, "does not open")

	// Of the seven backups, one is left: the newest with the snapshot's key.
	prune := []string{"prune-backups", "--older-than", "1ns", "--etcd-snapshot", snapshot}
	c.changesNothing(append(prune, "--yes")...).Exits(1, "--identity")
	c.changesNothing(append(prune, "--identity", identity)...).Exits(2, "--yes")
	c.run(append(prune, "--identity", identity, "--yes")...).Exits(0, "need old")
	equal(t, "the number of backups", len(c.backups()), 1)

	// While the snapshot is not restored, its key looks unneeded: the next step must not retire it.
	current := c.read(c.path)
	c.run("recover", "--etcd-snapshot", snapshot, "--identity", identity, "--yes", c.reload()).
		Exits(0, "Next: restore the snapshot").
		Lacks("reencrypt")
	c.write(c.path, []byte(current))

	c.Servers[0].Kill()
	c.must(c.Restore(t.Context(), snapshot))
	c.changesNothing(c.WithEtcd("prune-backups", "--older-than", "1ns", "--yes")...).Exits(1, "no backup was deleted")
	c.offline("recover", "--etcd-snapshot", snapshot, "--yes").Exits(1, "--identity")
	c.offline("status", "--etcd-snapshot", snapshot, "--identity", identity).
		Exits(0, "the key is in "+c.path+".backup-", "Next: kubectl secrets recover")
	c.offline("recover", "--etcd-snapshot", snapshot, "--identity", identity, "--yes").
		Exits(0, "30 objects in the snapshot", "Not checked")
	c.offline("status", "--etcd-snapshot", snapshot, "--check").Exits(0)
	c.readsBackAfterRestart()
}

func TestPlaintextLingersUntilEtcdIsDefragmented(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.Options{})
	// inSnapshot compares the plugin's answer with a search of the file for each value.
	inSnapshot := func(want bool) {
		t.Helper()
		snapshot, found := c.snapshot(), false
		for text, i := c.read(snapshot), 0; i < seeded; i++ {
			namespace, name := testplane.SecretName(i)
			found = found || strings.Contains(text, c.secrets[namespace+"/"+name])
		}
		equal(t, "plaintext in the file", found, want)
		equal(
			t,
			"plaintext reported",
			harness.JSON[snapshotStatus](
				harness.Run(t, "", "status", "--etcd-snapshot", snapshot, "-o", "json").Exits(0)).Plaintext,
			want,
		)
	}
	inSnapshot(true)
	// A cluster without encryption shows nothing about the backups of a config.
	elsewhere := c.file("enc.yaml", testplane.EncryptionConfig("new"))
	c.write(elsewhere+".backup-20200102-030405-aaaaa", testplane.EncryptionConfig("old"))
	harness.Run(t, c.Kubeconfig, "prune-backups", "--encryption-config", elsewhere, "--older-than", "1h", "--yes").
		Exits(1, "another cluster")

	c.run("enable", c.reload()).Exits(0, "etcdctl compact", "etcdctl defrag").Lacks("Nothing is left to do")
	inSnapshot(true)

	now, err := c.Etcd.Get(t.Context(), "any")
	c.must(err)
	_, err = c.Etcd.Compact(t.Context(), now.Header.Revision, clientv3.WithCompactPhysical())
	c.must(err)
	_, err = c.Etcd.Defragment(t.Context(), c.EtcdURL)
	c.must(err)
	inSnapshot(false)

	cut := c.snapshot()
	c.must(os.Truncate(cut, 64<<10))
	c.offline("status", "--etcd-snapshot", cut).Exits(2, "truncated")
	c.offline("status", "--etcd-snapshot", c.path, "-o", "json").Exits(2, `"error"`, "not an etcd snapshot")
	c.readsBack()
}
