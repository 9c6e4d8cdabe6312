//go:build system && linux

package kubeadm

import (
	"bufio"
	"os"
	"path"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/shell"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestASnapshotAndAnIdentityBringBackEverySecret(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testkubeadm.Options{
		EncryptionConfig: testplane.EncryptionConfig("key1"),
		APIServerPatch:   `{metadata: {annotations: {restarted: never}}, spec: {terminationGracePeriodSeconds: 1}}`,
	})
	plane, user := &testplane.Plane{Client: c.Client}, t.TempDir()
	identity, early, snapshot := user+"/age.key", user+"/early.db", user+"/snapshot.db"
	recipient, running := harness.AgeKey(t, identity), c.serverContainers(t)
	step := func(args ...string) {
		t.Helper()
		harness.Must(t, c.AwaitReady(t.Context()))
		c.plugin(t, append(args, "--yes", patient, c.restartByManifest())...).Exits(0)
	}
	c.seed(t, 50)

	c.plugin(t, "backup", "--backup-recipient", recipient).Exits(2, "--yes")
	c.plugin(t, "backup", "--backup-recipient", recipient, "--yes").Exits(0, "key1", "kubectl-secrets-keys")
	if c.serverContainers(t) != running {
		t.Error("backup restarted an API server")
	}
	harness.Must(t, c.Snapshot(t.Context(), early))
	step("rotate-keys")
	step("rotate-keys", "--min-key-age=0")

	// These two find the config by themselves. A failure here leaves the rest worth running.
	t.Run("with only a kubeconfig", func(t *testing.T) {
		harness.Must(t, c.AwaitReady(t.Context()))
		c.plugin(t, "prune-backups", "--older-than=1h", "--identity", identity, "--dry-run", "--yes").Exits(0, ".age")
		c.plugin(t, "recover", "--etcd-snapshot", early, "--identity", identity, "--dry-run", "--yes").
			Exits(0, "key1", "decrypted")
	})

	step("prepare")
	step("rotate")
	harness.Must(t, plane.SeedSecrets(t.Context(), 50, 70))
	want, err := plane.ListSecrets(t.Context())
	harness.Must(t, err)
	if stored, err := c.StoredKeys(t.Context(), "/registry/secrets/"); err != nil || len(stored) != 2 ||
		stored["key1"] > 0 {
		t.Fatalf("etcd holds %v, want two new keys: %v", stored, err)
	}
	harness.Must(t, c.Snapshot(t.Context(), snapshot))

	// Life goes on, so that the kubelet's watch is far ahead of the snapshot.
	harness.Must(t, plane.SeedSecrets(t.Context(), 70, 1000))
	harness.Must(t, c.AwaitReady(t.Context()))
	c.plugin(t, "status", "--encryption-config=auto", "--yes").Exits(0)

	harness.Must(t, c.StopControlPlane(t.Context()))
	for _, node := range c.Nodes {
		harness.Must(t, os.RemoveAll(node.Path(path.Dir(testkubeadm.ConfigPath))))
	}

	harness.Run(t, "", "status", "--etcd-snapshot", snapshot, "--identity", identity, "--check").Exits(0)
	t.Log(harness.Capture(t, c.Nodes[0].Command(t.Context(), harness.Binary, "recover", "--yes",
		"--encryption-config", testkubeadm.ConfigPath, "--etcd-snapshot", snapshot, "--identity", identity)).Exits(0))
	rebuilt, err := os.ReadFile(c.Nodes[0].Path(testkubeadm.ConfigPath))
	harness.Must(t, err)
	for _, node := range c.Nodes[1:] {
		harness.Must(t, node.WriteFile(testkubeadm.ConfigPath, rebuilt))
	}
	harness.Must(t, c.Restore(t.Context(), snapshot))
	hasEverySecret := func() {
		t.Helper()
		if got, err := plane.ListSecrets(t.Context()); err != nil || len(got) < 70 || !reflect.DeepEqual(got, want) {
			t.Fatalf("the %d Secrets are not the %d of the snapshot: %v", len(got), len(want), err)
		}
	}
	hasEverySecret()

	c.backUpPastAKubeletThatIgnoresPods(t, recipient)
	step("reencrypt", "--encryption-config=auto")
	c.onlyKey(t, testkubeadm.ConfigPath)
	hasEverySecret()
}

// restartByManifest is a --reload-command that makes a new Pod, which the kubelet starts without a back-off.
func (c cluster) restartByManifest() string {
	script := "case $KUBECTL_SECRETS_HOST in "
	for _, node := range c.Nodes {
		script += node.Name + ") cd " + shell.Quote(node.Path(path.Dir(manifest))) + ";; "
	}
	return "--reload-command=" + script +
		`esac && sed "s/restarted: .*/restarted: by-$$/" kube-apiserver.yaml >.next && mv .next kube-apiserver.yaml`
}

// backUpPastAKubeletThatIgnoresPods follows the advice as soon as it is given.
func (c cluster) backUpPastAKubeletThatIgnoresPods(t *testing.T, recipient string) {
	t.Helper()
	command := c.Enter(harness.Command(t, c.Kubeconfig, "backup", "--backup-recipient", recipient, "--yes"))
	stderr, err := command.StderrPipe()
	harness.Must(t, err)
	harness.Must(t, command.Start())
	start, advised := time.Now(), false
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		t.Logf("after %s: %s", time.Since(start).Round(time.Second), lines.Text())
		if !advised && strings.Contains(lines.Text(), "until you restart it") &&
			strings.Contains(lines.Text(), "ssh://cp1") {
			advised = true
			for _, node := range c.Nodes {
				harness.Must(t, node.RestartKubelet(t.Context()))
			}
		}
	}
	if err := command.Wait(); err != nil || !advised {
		t.Fatalf("want the advice to restart the kubelet, and then success: %v", err)
	}
}
