package recovery

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestAKeyRemovedTooSoon(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	vault := filepath.Dir(c.file("enc.yaml", testplane.EncryptionConfig("old")))
	impostor := c.file("enc.yaml",
		bytes.ReplaceAll(testplane.EncryptionConfig("other"), []byte("other"), []byte("old")))
	c.changesNothing("recover").Exits(0, "Nothing to recover")

	// Only the running server still has the key.
	c.write(c.path, testplane.EncryptionConfig("new"))
	for _, args := range [][]string{{"recover"}, {"recover", "--from", impostor}, c.WithEtcd("recover", "--from", impostor)} {
		c.changesNothing(append(args, "--yes", c.reload())...).
			Exits(1, "DO NOT RESTART", "get secrets --all-namespaces -o yaml")
	}
	c.changesNothing("recover", "--from", vault, "--dry-run").Exits(0, "old", "loaded")

	// Now it is nowhere, and the server is up but not ready.
	c.restartIntoOutage(c.Servers[0])
	c.changesNothing("recover", "--yes").Exits(1, "secret-000000", "nothing was changed").Lacks("DO NOT RESTART")
	lost := harness.JSON[recovery](
		c.changesNothing(c.WithEtcd("recover", "--yes", "--from", impostor, "-o", "json")...).Exits(1, "old (aescbc)"))
	equal(t, "the number of objects named", len(lost.Unreadable), seeded)

	// Through the API a key can only be tried, and one that does not help does not stay.
	restart, err := c.ReloadCommand(t.Context(),
		func(string, string) error { c.restartIntoOutage(c.Servers[0]); return nil })
	c.must(err)
	c.run("recover", "--from", c.file("enc.yaml", testplane.EncryptionConfig("other")), "--yes", "--reload-command", restart).
		Exits(1, "secret-000000", "the config is as it was")
	equal(t, "the config", c.read(c.path), string(testplane.EncryptionConfig("new")))

	c.changesNothing("recover", "--from", vault).Exits(2, "--yes")
	c.run("recover", "--from", vault, "--yes", c.reload()).
		Exits(0, "read 30 secrets", "Next: kubectl secrets reencrypt").
		Lacks(testplane.KeyBytes("old"))
	// The key that did not help is in a backup now, and so is tried with the right one.
	equal(t, "the config", c.read(c.path), string(testplane.EncryptionConfig("new", "other", "old")))
	c.readsBack()
}

// A playbook puts back its own file, which has neither the new key nor the entry for ConfigMaps.
func TestAPlaybookThatUndidARotation(t *testing.T) {
	t.Parallel()
	const generated = "key-20200102T030405Z-abcd"
	rotated := bytes.Replace(testplane.EncryptionConfig(generated), []byte("secrets"),
		[]byte("secrets\n      - configmaps"), 1)
	c := newCluster(t, testplane.Options{EncryptionConfig: rotated})
	c.write(c.path+".backup-20200102-030405-aaaaa", rotated)
	c.write(c.path, testplane.EncryptionConfig("old"))

	r := harness.JSON[recovery](
		c.run("recover", "--yes", c.reload(), "-o", "json").Exits(0, "also writes configmaps"))
	equal(t, "the next command", r.Next, "reencrypt")
	c.run("reencrypt", c.reload()).Exits(0)
	c.allUnder("old")
	c.run("status", "--count").Exits(0, "configmaps       aescbc     "+generated)
	c.readsBackAfterRestart()
}

func TestARotationGoesOnAfterRecoverHasFoundAServersConfigInABackup(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	c.write(c.path+".backup-20200102-030405-aaaaa", []byte(c.read(c.path)))
	c.write(c.path, testplane.EncryptionConfig("old", "new"))

	c.changesNothing("reencrypt", c.reload()).Exits(1)
	c.run("recover", "--yes", c.reload()).Exits(0)
	c.run("reencrypt", c.reload()).Exits(0)
	c.allUnder("old")
	c.readsBackAfterRestart()
}

func TestAKeyRenamed(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	c.write(c.path, bytes.ReplaceAll(testplane.EncryptionConfig("old"), []byte("name: old"), []byte("name: key")))
	c.Servers[0].Kill()

	c.changesNothing(c.WithEtcd("recover", "--dry-run")...).Exits(0, "decrypted", "dry run")
	// The kubeconfig leads to a server that is down.
	r := harness.JSON[recovery](c.run(c.WithEtcd("recover", "--yes", "-o", "json")...).Exits(0))
	equal(t, "the keys added", fmt.Sprint(r.Keys), "[{old the config decrypted 30}]")
	equal(t, "verified without a server", r.Verified || len(r.NotChecked) == 0, false)
	c.readsBack()
}

// deceptiveKey returns bytes that a server would take for the key of some stored Secret: the
// padding, which is all that aescbc checks, comes out right.
func (c *cluster) deceptiveKey() string {
	stored, err := c.Etcd.Get(c.t.Context(), "/registry/secrets/", clientv3.WithPrefix())
	c.must(err)
	for i := 0; ; i++ {
		secret := testplane.KeyBytes(fmt.Sprint(i))
		key, _ := base64.StdEncoding.DecodeString(secret)
		block, err := aes.NewCipher(key)
		c.must(err)
		for _, kv := range stored.Kvs {
			end, last := kv.Value[len(kv.Value)-2*aes.BlockSize:], make([]byte, aes.BlockSize)
			cipher.NewCBCDecrypter(block, end[:aes.BlockSize]).CryptBlocks(last, end[aes.BlockSize:])
			if last[aes.BlockSize-1] == 1 {
				return secret
			}
		}
	}
}

func TestTwoKeysUnderOneName(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	first, second, running := testplane.KeyBytes("old"), c.deceptiveKey(), c.file("enc.yaml", []byte(c.read(c.path)))
	c.write(c.path, []byte(strings.ReplaceAll(c.read(c.path), first, second)))
	// The server still reads everything, and with both keys it would not.
	c.changesNothing("recover", "--from", running, "--yes", c.reload()).Exits(1, "DO NOT RESTART", "--etcd-endpoints")
	c.restartIntoOutage(c.Servers[0])
	c.seed(seeded, seeded+5)

	r := harness.JSON[recovery](
		c.run(c.WithEtcd("recover", "--from", c.file("key", []byte(first+"\n")), "--yes", c.reload(), "-o", "json")...).
			Exits(0),
	)
	if config := c.read(c.path); !r.Verified || len(r.Shadowed) == 0 || r.Next != "reencrypt" ||
		strings.Index(config, second) > strings.Index(config, first) {
		t.Fatalf("got %+v and the config:\n%s", r, config)
	}
	// A count by name cannot tell the two apart.
	c.changesNothing(c.WithEtcd("reencrypt", "--read-back=false", c.reload())...).Exits(1, "share")
	c.run("reencrypt", c.reload()).Exits(0, "Verified")
	if config := c.read(c.path); strings.Contains(config, first) || !strings.Contains(config, second) {
		t.Fatalf("the config is:\n%s", config)
	}
	c.readsBackAfterRestart()
}

func TestAServerThatLostItsFlag(t *testing.T) {
	t.Parallel()
	config := bytes.TrimSuffix(testplane.EncryptionConfig("old"), []byte("      - identity: {}\n"))
	c := newCluster(t, testplane.Options{EncryptionConfig: config})
	// The test's server gets the flag only if the file is there when it starts.
	c.must(os.Remove(c.path))
	c.restartIntoOutage(c.Servers[0])
	c.write(c.path, config)
	c.seed(seeded, seeded+1)
	c.changesNothing("prune-backups", "--older-than", "1ns", "--yes").Exits(1, "no backup was deleted")

	c.changesNothing("recover", "--dry-run").Exits(0, "--encryption-provider-config=", "identity")
	c.run("recover", "--yes", "--wait-timeout", "1s").Exits(1, "--encryption-provider-config=")
	c.run(c.WithEtcd("recover", "--yes", c.reload())...).Exits(0, "read 31 secrets", "Next: kubectl secrets reencrypt")
	c.run("reencrypt").Exits(0, "etcdctl defrag")
	c.allUnder("old")
	c.readsBack()
}
