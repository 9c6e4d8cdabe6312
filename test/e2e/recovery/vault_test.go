package recovery

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

type history struct {
	History []struct {
		Command, User, Version, ServerVersion, ClusterUID, ConfigHash, Error string
		FinishedAt                                                           time.Time
		Keys, RetiredKeys                                                    []struct{ Name, Fingerprint string }
		Total                                                                int
		Verified                                                             bool
		Verification                                                         []string
	}
}

func fingerprint(key []byte) string { return fmt.Sprintf("%x", sha256.Sum256(key))[:16] }

// kubespray renders the file as that playbook does: the first key's bytes, always named "key".
func kubespray(secret string) []byte {
	return []byte(
		"# Ansible managed\napiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n  - resources:\n    - secrets\n" +
			"    providers:\n    - secretbox:\n        keys:\n        - name: key\n          secret: " + secret + "\n    - identity: {}\n",
	)
}

func TestASuppliedKeySurvivesKubesprayAndIsRecorded(t *testing.T) {
	t.Parallel()
	old, supplied := []byte("OldOldOldOldOldOldOldOldOldOld12"), []byte("NewNewNewNewNewNewNewNewNewNew34")
	c := newCluster(t, testplane.Options{EncryptionConfig: kubespray(base64.StdEncoding.EncodeToString(old))})
	rendered := c.write(filepath.Join(t.TempDir(), "etc/kubernetes/ssl/secrets_encryption.yaml"),
		[]byte(c.read(c.path)))
	c.must(os.Remove(c.path))
	c.must(os.Symlink(rendered, c.path))
	c.write(filepath.Join(filepath.Dir(rendered), "../../.git/HEAD"), nil)

	keyFile := c.file("key", []byte(base64.StdEncoding.EncodeToString(supplied)+"\r\n"))
	c.changesNothing("rotate-keys", "--key-file", keyFile).Exits(1, "Kubespray", "--key-name key")
	c.changesNothing("rotate-keys", "--key-name", "key", "--key-file", c.file("short", []byte("hunter2\n"))).
		Exits(2, "--key-file").
		Lacks("hunter2")
	c.run("status", "--check", "--max-key-age", "90d").Exits(1, "unknown")
	c.run("rotate-keys", "--key-name", "key", "--key-file", keyFile, c.reload()).
		Exits(0, "Ansible managed", "git work tree").
		Lacks(string(supplied))
	c.allUnder("key")

	first := regexp.MustCompile(`secret: "?([^"\s]+)`).FindStringSubmatch(c.read(rendered))[1]
	equal(t, "the write key", first, base64.StdEncoding.EncodeToString(supplied))
	finalHash := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.read(rendered))))
	harness.Run(t, c.Kubeconfig, "status", "--check", "--max-key-age", "90d").Exits(0)
	c.write(rendered, append(kubespray(first), "# rendered again\n"...))
	c.readsBackAfterRestart()

	// The name holds no time, but the history knows these bytes.
	c.run("status", "--check", "--max-key-age", "90d").Exits(0)
	c.run("status", "--check", "--max-key-age", "1ms").Exits(1, "over --max-key-age")

	shown := harness.Run(t, c.Kubeconfig, "status", "--history", "-o", "json").Exits(0).Lacks(first)
	records := harness.JSON[history](shown).History
	system, err := c.Client.CoreV1().Namespaces().Get(t.Context(), "kube-system", metav1.GetOptions{})
	c.must(err)
	r := records[len(records)-1]
	if r.Command != "rotate-keys" || r.User != "admin" || r.Version == "" ||
		!strings.HasPrefix(r.ServerVersion, "v1.") ||
		r.ClusterUID != string(system.UID) || r.ConfigHash != finalHash || r.Total != seeded || !r.Verified ||
		len(r.Verification) == 0 ||
		r.Keys[0].Fingerprint != fingerprint(supplied) ||
		r.RetiredKeys[0].Fingerprint != fingerprint(old) {
		t.Fatalf("the record is wrong: %s", shown)
	}
}

func TestTheHistoryNeedsItsOwnRule(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	roles := c.read(filepath.Join(harness.Root, "deploy/rbac/rotation.yaml"))
	// The roles as they were before there was a history.
	harness.Kubectl(t, c.Plane, strings.ReplaceAll(roles, "[kubectl-secrets-history]", "[another]"), "apply", "-f", "-")
	operator := harness.As(t, c.Plane, "kubectl-secrets-rotate")
	harness.Run(t, operator, c.withConfig([]string{"reencrypt"})...).
		Exits(0, "Warning: this run was not added to the history")
	c.run("status", "--history").Exits(0, "No rotation is recorded")

	harness.Kubectl(t, c.Plane, roles, "apply", "-f", "-")
	harness.Eventually(t, func() error {
		if result := harness.Run(t, operator, c.withConfig([]string{"reencrypt"})...).
			Exits(0); strings.Contains(result.Stderr, "history") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	harness.Run(t, operator, c.withConfig([]string{"rotate-keys", "--reload-command", "false"})...).Exits(1)
	auditor := harness.As(t, c.Plane, "kubectl-secrets-status")
	records := harness.JSON[history](harness.Run(t, auditor, "status", "--history", "-o", "json").Exits(0)).History
	if len(records) != 2 || !records[0].Verified || records[0].ClusterUID == "" ||
		!strings.Contains(records[1].Error, "reload command failed") {
		t.Fatalf("got %+v", records)
	}
	c.readsBack()

	c.Servers[0].Kill()
	failed := harness.JSON[struct {
		Time           time.Time
		Cluster, Error string
	}](c.run("status", "-o", "json").Exits(2))
	if failed.Time.IsZero() || failed.Cluster != c.Config.Host || failed.Error == "" {
		t.Fatalf("got %+v", failed)
	}
}

// rotatesThrough rotates a config that only the two commands reach, and ends on the key's old name.
// The reload command hands the config out.
func (c *cluster) rotatesThrough(read, write string) {
	c.t.Helper()
	backups, supplied := c.t.TempDir(), testplane.KeyBytes("supplied")
	run := func(args ...string) harness.Result {
		c.t.Helper()
		return c.logged(
			harness.Run(
				c.t,
				c.Kubeconfig,
				append(args, "--encryption-config", "command://vault", "--read-command", read, "--write-command",
					write)...),
		)
	}
	run("rotate-keys", "--dry-run").Exits(2, "--backup-dir")
	run("rotate-keys", "--backup-dir", backups, "--key-file=").Exits(2, "--key-file is empty")

	// The single steps would end on the generated key, which only frees the name.
	rotate := []string{
		"rotate-keys",
		"--backup-dir",
		backups,
		"--key-name",
		"old",
		"--key-file",
		c.file("key", []byte(supplied)),
	}
	equal(c.t, "the next command",
		harness.JSON[struct{ Next string }](run(append(rotate, "--wait=false", "-o", "json")...)).Next, "rotate-keys")
	handOut := strings.Replace(c.reload(), "=", "=("+read+") >'"+c.path+"' && ", 1)
	run(append(rotate, handOut)...).Exits(0, "Retired the earlier key named old")
	c.allUnder("old")
	run("status", "--check", "--show-backups", "--backup-dir", backups).Exits(0, "vault.backup-")
	if config := c.read(c.path); strings.Contains(config, testplane.KeyBytes("old")) ||
		!strings.Contains(config, supplied) {
		c.t.Fatalf("the vault has:\n%s", config)
	}

	// The vault would not learn of a key that went only into the server's file. A write that fails does not change that.
	harness.Run(c.t, c.Kubeconfig, "prepare", "--encryption-config", "command://vault", "--read-command", read, "--write-command", "false", "--backup-dir", c.t.TempDir()).
		Exits(2, "writing command://vault")
	c.changesNothing("recover").Exits(0, "--encryption-config command://vault too")
	c.changesNothing("prepare").Exits(1, "command://vault", "--allow-managed-config")
	harness.Run(c.t, c.Kubeconfig, "status").Exits(0, "--encryption-config command://vault")
	harness.Run(c.t, c.Kubeconfig, "reencrypt").Exits(0, "no key is retired")

	another := c.write(filepath.Join(backups, "vault.backup-20200101-000000-aaaaa"),
		testplane.EncryptionConfig("another"))
	run("prune-backups", "--backup-dir", backups, "--older-than", "1ns",
		"--yes").Exits(0, "another cluster's", "Deleted 6 of 7")
	equal(c.t, "another cluster's backup", c.read(another), string(testplane.EncryptionConfig("another")))
	c.readsBack()
}

func TestAConfigInAVaultThatReformatsIt(t *testing.T) {
	t.Parallel()
	c := underOldKey(t)
	vault := c.file("vault", []byte(base64.StdEncoding.EncodeToString([]byte(c.read(c.path)))))
	c.rotatesThrough("base64 -d <'"+vault+"'", "{ cat; echo; } | base64 >'"+vault+"'")
}
