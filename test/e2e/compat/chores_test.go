package compat

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestTheReleasedRolesAndMarksStillServe(t *testing.T) {
	t.Parallel()
	plane := planeWithReleasedRoles(t, testplane.Options{})
	runBoth(t, "", 0, "version")
	t.Run("prune-orphans", func(t *testing.T) { testPrune(t, plane) })
	t.Run("sync-cert", func(t *testing.T) { testSyncCert(t, plane) })
	t.Run("check-bootstrap", func(t *testing.T) { testCheckBootstrap(t, plane) })
}

func testPrune(t *testing.T, plane *testplane.Plane) {
	namespace, pruner := "--namespace="+harness.Namespace(t, plane), asReleased(t, plane, "prune-orphans")
	create := func(name string) {
		harness.Kubectl(t, plane, "", "create", "secret", "generic", name, namespace, "--from-literal=password=of-"+name)
	}
	prune := func(args ...string) []string {
		return append([]string{"prune-orphans", namespace, "--min-age=0", "--include-unreferenced", "--grace=0"}, args...)
	}
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	backupTo := func(file string) []string {
		return prune("--yes", "-o=json", "--backup", file, "--backup-recipient", identity.Recipient().String())
	}
	releasedBackup, currentBackup := filepath.Join(t.TempDir(), "pruned.age"), filepath.Join(t.TempDir(), "pruned.age")

	create("backed-up")
	runReleased(t, pruner, prune("--yes")...).Exits(0)
	create("marked")
	released := runReleased(t, pruner, backupTo(releasedBackup)...).Exits(0)
	create("unmarked")
	create("kept")
	harness.Kubectl(t, plane, "", "label", "secret", "kept", namespace, "kubectl-secrets.io/keep=true")

	runBoth(t, asReleased(t, plane, "prune-orphans-dry-run"), 0, prune("--dry-run", "--show-all")...)
	wantFieldsOf(t, released, harness.Run(t, pruner, backupTo(currentBackup)...).Exits(0))
	harness.Kubectl(t, plane, "", "get", "secrets", namespace, "-o=name").Exits(0, "secret/unmarked", "secret/kept").Lacks("secret/marked", "secret/backed-up")

	// Both restore as the release's manual says: decrypt, and create.
	for _, file := range []string{releasedBackup, currentBackup} {
		sealed, err := os.ReadFile(file)
		harness.Must(t, err)
		opened, err := age.Decrypt(bytes.NewReader(sealed), identity)
		harness.Must(t, err)
		manifest, err := io.ReadAll(opened)
		harness.Must(t, err)
		harness.Kubectl(t, plane, string(manifest), "create", "-f", "-")
	}
	harness.Run(t, pruner, prune("--yes")...).Exits(0)
	for _, name := range []string{"backed-up", "marked"} {
		harness.Kubectl(t, plane, "", "get", "secret", name, namespace, "-o=go-template={{.data.password | base64decode}}").Exits(0, "of-"+name)
	}
}

const holdsWebInEnv = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {
  "selector": {"matchLabels": {"app": "shop"}},
  "template": {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [{"name": "shop", "image": "shop", "envFrom": [{"secretRef": {"name": "web"}}]}]}}}}`

func testSyncCert(t *testing.T, plane *testplane.Plane) {
	namespace, writer, ca := harness.Namespace(t, plane), asReleased(t, plane, "sync-cert"), testcert.NewCA("root")
	harness.Kubectl(t, plane, holdsWebInEnv, "create", "-n", namespace, "-f", "-")
	store := func(pair *testcert.Pair, more ...string) []string {
		// No controller runs here, so a wait for the rollout would not end.
		args := []string{"sync-cert", "web", "-n", namespace, "--create", "--restart", "--wait=false"}
		for flag, data := range map[string][]byte{"cert": pair.CertPEM(), "key": pair.KeyPEM(), "ca-file": ca.CertPEM()} {
			path := filepath.Join(t.TempDir(), flag)
			harness.Must(t, os.WriteFile(path, data, 0o600))
			args = append(args, "--"+flag, path)
		}
		return append(args, more...)
	}
	wantGeneration := func(want int64) {
		t.Helper()
		deployment, err := plane.Client.AppsV1().Deployments(namespace).Get(t.Context(), "shop", metav1.GetOptions{})
		harness.Must(t, err)
		if deployment.Generation != want {
			t.Fatalf("the Deployment is at generation %d, want %d", deployment.Generation, want)
		}
	}
	first, renewed := ca.Issue("web", testcert.Hosts("web.test")), ca.Issue("web", testcert.Hosts("web.test"))
	runReleased(t, writer, store(first)...).Exits(0)
	wantGeneration(2)

	// The release's annotation says that the Pods were restarted for this certificate.
	harness.Run(t, writer, store(first)...).Exits(0)
	wantGeneration(2)

	reader := asReleased(t, plane, "sync-cert-check")
	runBoth(t, reader, 0, "sync-cert", "--check", "-n", namespace)
	runBoth(t, reader, 0, store(renewed, "--dry-run")...)
	harness.Run(t, writer, store(renewed, "--update-copies")...).Exits(0)
	wantGeneration(3)
	secret, err := plane.Client.CoreV1().Secrets(namespace).Get(t.Context(), "web", metav1.GetOptions{})
	harness.Must(t, err)
	if !bytes.Equal(secret.Data["tls.crt"], renewed.CertPEM()) {
		t.Error("the renewed certificate is not stored")
	}
}

func testCheckBootstrap(t *testing.T, plane *testplane.Plane) {
	namespace, checker := harness.Namespace(t, plane), asReleased(t, plane, "check-bootstrap")
	harness.Must(t, clusterapi.Install(t.Context(), plane))
	harness.Must(t, clusterapi.Seed(t.Context(), plane, namespace, 1))
	runBoth(t, checker, 0, "check-bootstrap", "-A")
	harness.Kubectl(t, plane, "", "delete", "secret", "c0-ca", "-n", namespace)
	runBoth(t, checker, 1, "check-bootstrap", "-n", namespace, "c0").Exits(1, namespace+"/c0-ca")
}
