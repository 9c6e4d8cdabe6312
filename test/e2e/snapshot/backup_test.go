package snapshot

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func (c cluster) path() string { return c.Servers[0].EncryptionConfigPath }

func (c cluster) read(path string) []byte {
	c.t.Helper()
	data, err := os.ReadFile(path)
	c.must(err)
	return data
}

// as runs a command in the user's folder, with every server's copy of the config.
func (c cluster) as(kubeconfig, line string, more ...string) harness.Result {
	c.t.Helper()
	args := append(strings.Fields(line), more...)
	for _, server := range c.Servers {
		args = append(args, "--encryption-config", server.EncryptionConfigPath)
	}
	command := harness.Command(c.t, kubeconfig, args...)
	command.Dir = c.dir
	result := harness.Capture(c.t, command)
	c.t.Log(result)
	return result
}

func (c cluster) run(line string, more ...string) harness.Result {
	c.t.Helper()
	return c.as(c.Kubeconfig, line, more...)
}

// reload restarts the server once check has passed.
func (c cluster) reload(check func() error) string {
	command, err := c.ReloadCommand(c.t.Context(), func(_, _ string) error {
		return errors.Join(check(), c.Restart(c.t.Context()))
	})
	c.must(err)
	return "--reload-command=" + command
}

func nothing() error { return nil }

// paste runs blocks of the manual. It stands in for kubeadm, where the config is found and the server
// restarted without being told, and for the operator who answers the questions.
func (c cluster) paste(beforeRestart func() error, blocks ...string) harness.Result {
	c.t.Helper()
	config := "--yes --encryption-config " + shell.Quote(c.path())
	operator := `kubectl() { case $2 in
	  rotate-keys|recover|reencrypt) set -- "$@" ` + config + " " + shell.Quote(c.reload(beforeRestart)) + ` ;;
	  backup) set -- "$@" ` + config + ` ;;
	esac; command kubectl "$@"; }
	`
	script := strings.ReplaceAll(strings.Join(blocks, "\n"), "--encryption-config auto", "")
	result := harness.Paste(c.t, c.Plane, c.dir, operator+script)
	c.t.Log(result)
	return result
}

func (c cluster) plaintextBackups() (names []string) {
	all, err := filepath.Glob(c.path() + ".backup-*")
	c.must(err)
	return slices.DeleteFunc(all, func(name string) bool { return !bytes.Contains(c.read(name), []byte("secret:")) })
}

func (c cluster) snapshotsCarryKeys(want bool) {
	c.t.Helper()
	status := harness.JSON[struct{ SnapshotsCarryKeys *bool }](c.run("status -o json"))
	if got := status.SnapshotsCarryKeys; got == nil || *got != want {
		c.t.Fatalf("snapshotsCarryKeys is not %v", want)
	}
}

func TestBackupThenRotateAndRestoreByTheRunbooks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.EncryptionConfig("old"))
	c.must(c.SeedSecrets(t.Context(), 0, 20))
	want, err := c.ListSecrets(t.Context())
	c.must(err)
	block := func(text string) string { return harness.Runbook(t, "snapshots", text) }
	harness.Kubectl(t, c.Plane, "", "apply", "--validate=false", "-f", harness.Root+"/deploy/rbac/rotation.yaml")
	operator, backUp := harness.As(t, c.Plane,
		"kubectl-secrets-rotate"), "backup --backup-recipient "+c.identity.Recipient().
		String()
	c.ageKey("other.key")

	c.must(os.WriteFile(c.path()+".backup-20200102-030405-aaaaa", testplane.EncryptionConfig("older"), 0o600))
	c.run("backup").Exits(2, "--backup-recipient is required")
	c.run(backUp+" --identity other.key").Exits(1, "no --identity opens")
	c.run(backUp+" --dry-run --to copy.age").Exits(0, "dry run")
	c.snapshotsCarryKeys(false)

	c.as(operator, backUp+" --to copy.age").
		Exits(0, "kubectl-secrets-keys", "with keys in plaintext").
		Lacks(testplane.KeyBytes("old"))
	c.snapshotsCarryKeys(true)
	c.run("backup --to copy.age").Exits(2, "exists")
	c.run("backup --identity age.key").Exits(0, "--yes")
	if len(c.plaintextBackups()) != 1 {
		t.Fatal("want the earlier backup, still in plaintext")
	}
	c.run("backup --identity age.key --yes").Exits(0, "Encrypted 1 plaintext backup")
	leaked := c.snapshot()
	c.offline("status --check --identity age.key --encryption-config copy.age").Exits(0)

	// The rotation is not told the recipient. At each of its steps, a snapshot opens by itself.
	carriesEveryKey := func() error {
		c.snapshot()
		if result := c.offline("status --check --identity new.key"); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	}
	c.file("leaked.db", leaked)
	c.paste(carriesEveryKey, "new_public_key="+harness.AgeKey(t, c.dir+"/new.key"), block("leaked.db -A"),
		block("$new_public_key"), block("--min-key-age 0")).Exits(0, "secret-000019", "Retired old")
	c.must(carriesEveryKey())
	if names := c.plaintextBackups(); len(names) > 0 {
		t.Fatalf("%s hold keys in plaintext", names)
	}
	c.offline("status --check --identity age.key").Exits(1)

	// With every backup gone, only the snapshot has its key. The server is ready at each start.
	backups, _ := filepath.Glob(c.path() + ".backup-*")
	for _, name := range backups {
		c.must(os.Remove(name))
	}
	snapshot := c.file("snapshot.db", leaked)
	c.paste(nothing, block("kubectl secrets recover")).Exits(0, "the encrypted copy in etcd", "restore the snapshot")
	c.Servers[0].Kill()
	c.must(c.Restore(t.Context(), snapshot, "--bump-revision=1000000000", "--mark-compacted"))
	c.must(c.Restart(t.Context()))
	c.run("status --check").Exits(1, "kubectl secrets backup")
	c.paste(nothing, block("kubectl secrets reencrypt")).Exits(0, "Retired old")
	if got, err := c.OpenSecrets(t.Context(), c.read(c.path())); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("the %d Secrets are not the %d of the snapshot: %v", len(got), len(want), err)
	}
	c.must(carriesEveryKey())
}

func TestNoNewKeyWritesUnlessTheCopyIsRenewed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testplane.EncryptionConfig("old"))
	c.create(named("db", "hunter2"))
	c.must(os.Remove(c.dir + "/age.key"))
	c.paste(nothing, harness.Runbook(t, "backups", "age-keygen")).Exits(0, "ConfigMap kube-system/kubectl-secrets-keys")

	// The copy moves out of a kind that gets encrypted.
	c.run("enable --resources secrets,configmaps -o json", c.reload(nothing)).
		Exits(0, "Lease kube-system/kubectl-secrets-keys")
	config := c.read(c.path())

	// With etcd in reach, a new node needs neither a snapshot nor the API.
	harness.Run(t, "", c.WithEtcd("recover", "--yes", "--encryption-config", c.dir+"/node/enc.yaml",
		"--identity", c.dir+"/age.key")...).
		Exits(0, "written anew")
	if secrets, err := c.OpenSecrets(t.Context(), c.read(c.dir+"/node/enc.yaml")); err != nil || len(secrets) != 1 {
		t.Fatalf("the new node's config opens %d Secrets: %v", len(secrets), err)
	}
	harness.Run(t, c.Kubeconfig, "backup", "--encryption-config=k3s://127.0.0.1").
		Exits(0, "Nothing to do", "server token")
	c.snapshotsCarryKeys(true)
	c.compact()
	c.snapshot()
	c.offline("extract db --emit-secrets --identity age.key").Exits(0, "aHVudGVyMg==")

	harness.Kubectl(t, c.Plane, `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: frozen}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: [leases]}]},
  validations: [{expression: "request.name != 'kubectl-secrets-keys'", message: it is frozen}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: frozen},
  spec: {policyName: frozen, validationActions: [Deny]}}`, "create", "--validate=false", "-f", "-")
	harness.Eventually(t, func() error {
		err := c.Client.CoordinationV1().Leases("kube-system").
			Delete(t.Context(), "kubectl-secrets-keys", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return errors.New("the policy is not in force")
		}
		return nil
	})
	c.run("rotate-keys").Exits(1, "no new key may write", "it is frozen")
	// Another recipient takes the place of the first only after a question.
	c.run("backup --backup-recipient "+harness.AgeKey(t, c.dir+"/second.key")).Exits(2, "--yes")
	c.must(os.Remove(c.path() + ".recipients"))
	c.run("rotate-keys").Exits(1, "no recipients are remembered")
	if !bytes.Equal(c.read(c.path()), config) {
		t.Fatal("the config was changed")
	}

	_, entry, _ := bytes.Cut(testplane.EncryptionConfig("old"), []byte("resources:\n"))
	everything := slices.Concat(config, bytes.Replace(entry, []byte("- secrets\n"), []byte("- '*.*'\n"), 1))
	c.must(os.WriteFile(c.path(), everything, 0o600))
	backUp := "backup --backup-recipient " + harness.AgeKey(t, c.dir+"/new.key")
	c.run(backUp+" --to copy.age").Exits(1, "may not be the keys")
	c.must(c.Restart(t.Context()))
	c.run(backUp).Exits(1, "encrypts every kind of object", "--to FILE")
	c.run(backUp+" --to nowhere/copy.age --dry-run").Exits(2, "--to")
	c.run(backUp+" --to copy.age").Exits(0, "snapshots do not carry the keys")
	c.snapshotsCarryKeys(false)
	c.snapshot()
	c.offline("extract db --emit-secrets --identity new.key --encryption-config copy.age").Exits(0, "aHVudGVyMg==")
}

func TestEnableGivesTheConfigToANodeThatLacksIt(t *testing.T) {
	t.Parallel()
	config := testplane.EncryptionConfig("old")
	c := cluster{
		Plane: harness.Plane(t, testplane.Options{EncryptionConfig: config, Servers: 2}),
		t:     t,
		dir:   t.TempDir(),
	}
	c.create(named("db", "hunter2"))
	const list = ".recipients"
	first, second := c.path(), c.Servers[1].EncryptionConfigPath
	servers := " --apiserver " + c.Servers[0].Config.Host + " --apiserver " + c.Servers[1].Config.Host
	c.run("backup --backup-recipient " + harness.AgeKey(t, c.dir+"/age.key") + servers).Exits(0)
	hasConfig := func(path string) {
		t.Helper()
		if !bytes.Equal(c.read(path), config) || !bytes.Equal(c.read(path+list), c.read(first+list)) {
			t.Fatalf("%s is not the config, with its recipients", path)
		}
	}

	c.must(errors.Join(os.Remove(second), os.Remove(second+list)))
	c.run("enable --dry-run --join new/enc.yaml"+servers).
		Exits(0, "Would give the config to "+second, "to new/enc.yaml")
	if _, err := os.Stat(second); err == nil {
		t.Fatal("the dry run wrote the config")
	}
	c.run("enable --join new/enc.yaml"+servers).Exits(0, "Gave the config to "+second).Lacks("rewritten", "plaintext")
	hasConfig(second)
	hasConfig(c.dir + "/new/enc.yaml")
	c.run("enable --join new/enc.yaml" + servers).Exits(0).Lacks("Gave")

	foreign := testplane.EncryptionConfig("theirs")
	c.run("enable"+servers, "--join", c.file("theirs.yaml", foreign)).Exits(1, "has the key theirs")
	c.run("enable --join secret://a/b/c").Exits(2, "ssh://HOST/PATH")

	// A file that the servers do not run is never spread.
	c.must(errors.Join(os.Remove(second), os.WriteFile(first, foreign, 0o600)))
	c.run("enable"+servers).Exits(1, "may hold a key that no file has")
	if _, err := os.Stat(second); err == nil || !bytes.Equal(c.read(c.dir+"/theirs.yaml"), foreign) {
		t.Fatal("a refusal wrote a file")
	}

	c.must(os.Remove(first))
	c.run("enable"+servers).Exits(1, "--identity FILE")
	c.run("enable --identity age.key" + servers).Exits(0)
	hasConfig(first)
	hasConfig(second)
}
