//go:build system && linux

package kubeadm

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testkubeadm"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const folder, file, manifest = "/etc/kubernetes/enc", "/etc/kubernetes/enc/enc.yaml", "/etc/kubernetes/manifests/kube-apiserver.yaml"

func TestEnableThenRotateKeys(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testkubeadm.Options{})
	first := c.Nodes[0]
	c.seed(t, 50)
	c.applyRoles(t)
	account := c.as(t, "rotate", "node-access")

	c.plugin(t, "status").Exits(0, "kubeadm", "kubectl secrets enable")
	c.plugin(t, "rotate-keys", "--yes").Exits(1, "turn it on: kubectl secrets enable").Lacks("until lately")
	c.plugin(t, "enable").Exits(2, "node://cp1"+file, "--yes")
	c.plugin(t, "enable", "--dry-run", "--yes", patient).Exits(0, manifest, "kubeadm-config")
	if _, err := os.Stat(first.Path(folder)); !os.IsNotExist(err) {
		t.Fatalf("the dry run made a folder: %v", err)
	}

	t.Log(c.pluginAs(t, account, "enable", "--yes", patient).Exits(0, "enable --join ssh://HOST"+file))
	firstKey := c.onlyKey(t, file)
	c.plugin(t, "status").Exits(0, file, "kubectl secrets rotate-keys").Lacks("kubeadm upgrade")

	// kubeadm itself shows what an upgrade would make of its record.
	record := c.kubectl(t, "", "get", "configmap", "kubeadm-config", "-n", "kube-system", "-o",
		"jsonpath={.data.ClusterConfiguration}").Stdout
	harness.Must(t, first.WriteFile("/run/upgrade.yaml", []byte(record)))
	harness.Capture(t, first.Command(t.Context(), "env", "KUBEADM_INIT_DRYRUN_DIR=/run/upgrade", "kubeadm", "init",
		"phase", "control-plane", "apiserver", "--config=/run/upgrade.yaml",
		"--dry-run")).Exits(0).Lacks("unknown field")
	harness.Capture(t, first.Command(t.Context(), "cat", "/run/upgrade/kube-apiserver.yaml")).
		Exits(0, "--encryption-provider-config="+file, "--encryption-provider-config-automatic-reload=true", "mountPath: "+folder+"\n")

	running := c.serverContainers(t)
	c.plugin(t, "rotate-keys", "--yes", "--min-key-age=0", patient).Exits(0)
	if c.onlyKey(t, file) == firstKey || c.serverContainers(t) != running {
		t.Error("want a new key, and no restart")
	}

	// The node loses the file under its running server.
	config := c.config(t, file)
	harness.Must(t, os.Remove(first.Path(file)))
	c.plugin(t, "status", "--encryption-config=auto", "--yes", "--check").
		Exits(1, "will not start again", "kubectl secrets enable")
	joining := t.TempDir() + file
	t.Log(c.pluginAs(t, account, "enable", "--yes", "--join", joining, patient).Exits(0, "node://cp1"+file, joining))
	if given, err := os.ReadFile(joining); err != nil || !bytes.Equal(given, config) ||
		!bytes.Equal(c.config(t, file), config) {
		t.Errorf("want the same config back, and on the node that joins: %v", err)
	}
	c.noPodLeft(t, "")
}

func TestEnableWithAManifestThatDoesNotStart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, testkubeadm.Options{
		APIServerPatch: `spec: {terminationGracePeriodSeconds: 5, containers: [{name: kube-apiserver, securityContext: {capabilities: {drop: [ALL]}}}]}`,
	})
	c.seed(t, 5)
	// Without capabilities, the API server cannot enter another user's folder, and so does not start.
	first := c.Nodes[0]
	harness.Must(t, os.Mkdir(first.Path(folder), 0o700))
	harness.Must(t, os.Chown(first.Path(folder), 1000, 1000))
	before, err := os.ReadFile(first.Path(manifest))
	harness.Must(t, err)

	t.Log(
		c.plugin(t, "enable", "--yes", "--wait-timeout=90s").
			Exits(1, "restored its previous manifest", "permission denied").
			Lacks("add the lines"),
	)
	if after, err := os.ReadFile(first.Path(manifest)); err != nil || !bytes.Equal(after, before) {
		t.Fatalf("the manifest was not restored: %v\n%s", err, after)
	}
	eventually(t, func() error { return c.ready(t) })
	c.kubectl(t, "", "create", "secret", "generic", "after-the-rollback")
	c.storedOnlyUnder(t, testplane.Plaintext)

	harness.Must(t, os.Chown(first.Path(folder), 0, 0))
	c.plugin(t, "enable", "--yes", patient).Exits(0)
	key := c.onlyKey(t, file)

	// An upgrade with an old config file of kubeadm's renders the manifest without the flags.
	harness.Must(t, os.WriteFile(first.Path(manifest), before, 0o600))
	eventually(t, func() error {
		pod, err := c.Client.CoreV1().Pods("kube-system").Get(t.Context(), "kube-apiserver-cp1", metav1.GetOptions{})
		if err == nil && (pod.Status.Phase != corev1.PodRunning || strings.Contains(pod.Spec.String(), file)) {
			return errors.New("the server without the flags does not run yet")
		}
		return err
	})
	t.Log(c.plugin(t, "status", "--check").Exits(1, "kubectl secrets enable").Lacks("unreachable", "rotate-keys"))
	t.Log(c.plugin(t, "enable", "--yes", patient).Exits(0))
	harness.Must(t, c.ready(t))
	c.kubectl(t, "", "get", "secret", "after-the-rollback")
	if c.onlyKey(t, file) != key {
		t.Error("mending the manifest changed the key")
	}
	c.noPodLeft(t, "")
}
