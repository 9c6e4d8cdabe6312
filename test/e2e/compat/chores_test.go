package compat

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

// onSharedPlane runs a test for each release since one, with that release's roles installed.
func onSharedPlane(t *testing.T, since release, test func(*testing.T, release, *testplane.Plane)) {
	eachRelease(t, since, func(t *testing.T, r release) {
		plane := harness.SharedPlane(t)
		r.installRoles(t, plane)
		test(t, r, plane)
	})
}

func TestPruneMarksAndBackups(t *testing.T)          { onSharedPlane(t, first, testPrune) }
func TestPrunePlansRulesAndOrphanMarks(t *testing.T) { onSharedPlane(t, second, testPlanAndRules) }
func TestSyncCertAnnotations(t *testing.T)           { onSharedPlane(t, first, testSyncCert) }
func TestCertificateBackups(t *testing.T)            { onSharedPlane(t, second, testRollback) }

// This has the shared plane to itself, since a new kind of resource would disturb a search for references.
func TestCheckBootstrapAndVersion(t *testing.T) {
	plane := harness.SharedPlane(t)
	harness.Must(t, clusterapi.Install(t.Context(), plane))
	namespace := harness.Namespace(t, plane)
	harness.Must(t, clusterapi.Seed(t.Context(), plane, namespace, 1))
	checkers := map[release]string{}
	for _, r := range releases {
		r.installRoles(t, plane)
		checkers[r] = r.as(t, plane, "check-bootstrap")
		r.runBoth(t, "", 0, "version")
		r.runBoth(t, checkers[r], 0, "check-bootstrap", "-A")
	}
	harness.Kubectl(t, plane, "", "delete", "secret", "c0-ca", "-n", namespace)
	for r, checker := range checkers {
		r.runBoth(t, checker, 1, "check-bootstrap", "-n", namespace, "c0").Exits(1, namespace+"/c0-ca")
	}
}

// ageKey returns a recipient, and the file with its identity.
func ageKey(t *testing.T) (recipient, identityFile string) {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	return identity.Recipient().String(), write(t, "key.txt", identity.String()+"\n")
}

func testPrune(t *testing.T, r release, plane *testplane.Plane) {
	namespace, pruner := "--namespace="+harness.Namespace(t, plane), r.as(t, plane, "prune-orphans")
	create := func(name string) {
		harness.Kubectl(t, plane, "", "create", "secret", "generic", name, namespace,
			"--from-literal=password=of-"+name)
	}
	prune := func(args ...string) []string {
		return append([]string{"prune-orphans", namespace, "--min-age=0", "--include-unreferenced", "--grace=0"},
			args...)
	}
	identity, err := age.GenerateX25519Identity()
	harness.Must(t, err)
	backupTo := func(file string) []string {
		return prune("--yes", "-o=json", "--backup", file, "--backup-recipient", identity.Recipient().String())
	}
	releasedBackup, currentBackup := filepath.Join(t.TempDir(), "pruned.age"), filepath.Join(t.TempDir(), "pruned.age")

	create("backed-up")
	r.run(t, pruner, prune("--yes")...).Exits(0)
	create("marked")
	released := r.run(t, pruner, backupTo(releasedBackup)...).Exits(0)
	create("unmarked")
	create("kept")
	harness.Kubectl(t, plane, "", "label", "secret", "kept", namespace, "kubectl-secrets.io/keep=true")

	r.runBoth(t, r.as(t, plane, "prune-orphans-dry-run"), 0, prune("--dry-run", "--show-all")...)
	wantFieldsOf(t, released, harness.Run(t, pruner, backupTo(currentBackup)...).Exits(0))
	harness.Kubectl(t, plane, "", "get", "secrets", namespace, "-o=name").Exits(0, "secret/unmarked", "secret/kept").
		Lacks("secret/marked", "secret/backed-up")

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
		harness.Kubectl(t, plane, "", "get", "secret", name, namespace,
			"-o=go-template={{.data.password | base64decode}}").Exits(0, "of-"+name)
	}
}

const sidecarRule = `rules:
  - name: sidecar-config
    names: ["sidecar-*"]
    ownerGone: {resource: pods, nameLabel: example.com/pod}
keep:
  - {selector: team=security}
`

func testPlanAndRules(t *testing.T, r release, plane *testplane.Plane) {
	namespace, pruner := harness.Namespace(t, plane), r.as(t, plane, "prune-orphans")
	secrets := plane.Client.CoreV1().Secrets(namespace)
	create := func(name, team string) {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"example.com/pod": "gone", "team": team}}
		_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: meta}, metav1.CreateOptions{})
		harness.Must(t, err)
	}
	wantLeft := func(want ...string) {
		t.Helper()
		left := harness.Kubectl(t, plane, "", "get", "secrets", "-n", namespace, "-o=jsonpath={..metadata.name}")
		if !slices.Equal(strings.Fields(left.Stdout), want) {
			t.Fatalf("want %v to be left: %s", want, left)
		}
	}
	prune := func(args ...string) []string {
		rules := []string{"--rules-file", write(t, "rules.yaml", sidecarRule)}
		for _, shipped := range []string{"trivy.yaml", "telegraf.yaml"} {
			rules = append(rules, "--rules-file", r.path(t, "deploy/prune-rules/"+shipped))
		}
		return slices.Concat([]string{"prune-orphans", "-n", namespace, "--min-age=0"}, rules, args)
	}

	create("sidecar-planned", "web")
	create("sidecar-kept", "security")
	plan := write(t, "plan.json", r.run(t, pruner, prune("--dry-run", "-o=json")...).Exits(0).Stdout)
	create("sidecar-later", "web")
	harness.Run(t, pruner, prune("--plan", plan, "--yes")...).Exits(0)
	wantLeft("sidecar-kept", "sidecar-later")

	// The release marks an orphan. Once that mark is a day old, its grace is over.
	r.run(t, pruner, prune("--orphan-grace=1d", "--yes")...).Exits(0)
	r.runBoth(t, pruner, 0, prune("--orphan-grace=1d", "--dry-run", "--show-all")...)
	harness.Run(t, pruner, prune("--orphan-grace=1d", "--yes")...).Exits(0)
	marked, err := secrets.Get(t.Context(), "sidecar-later", metav1.GetOptions{})
	harness.Must(t, err)
	const mark = "kubectl-secrets.io/orphan-since"
	since, err := time.Parse(time.RFC3339, marked.Annotations[mark])
	harness.Must(t, err)
	marked.Annotations[mark] = since.Add(-25 * time.Hour).Format(time.RFC3339)
	_, err = secrets.Update(t.Context(), marked, metav1.UpdateOptions{})
	harness.Must(t, err)
	create("sidecar-unmarked", "web")
	harness.Run(t, pruner, prune("--orphan-grace=1d", "--yes")...).Exits(0)
	wantLeft("sidecar-kept", "sidecar-unmarked")
}

func testRollback(t *testing.T, r release, plane *testplane.Plane) {
	namespace, writer, ca := harness.Namespace(t, plane), r.as(t, plane, "sync-cert"), testcert.NewCA("root")
	sync := func(args ...string) []string {
		root := write(t, "root.crt", string(ca.CertPEM()))
		return append([]string{"sync-cert", "api", "-n", namespace, "--ca-file", root, "--create"}, args...)
	}
	file := func(pair *testcert.Pair) string {
		return write(t, "both.pem", string(pair.CertPEM())+string(pair.KeyPEM()))
	}
	old, renewed := ca.Issue("api", testcert.Hosts("api.test")), ca.Issue("api", testcert.Hosts("api.test"))
	recipient, identity := ageKey(t)
	backup := filepath.Join(t.TempDir(), "old.age")
	r.run(t, writer, sync("--cert", file(old))...).Exits(0)
	r.run(t, writer, sync("--cert", file(renewed), "--backup", backup, "--backup-recipient", recipient)...).Exits(0)

	harness.Run(t, writer, sync("--cert", backup, "--identity", identity)...).Exits(0)
	secret, err := plane.Client.CoreV1().Secrets(namespace).Get(t.Context(), "api", metav1.GetOptions{})
	harness.Must(t, err)
	if !bytes.Equal(secret.Data["tls.crt"], old.CertPEM()) || !bytes.Equal(secret.Data["tls.key"], old.KeyPEM()) {
		t.Error("the certificate and key from the release's backup are not stored")
	}
}

const holdsWebInEnv = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {
  "selector": {"matchLabels": {"app": "shop"}},
  "template": {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [
    {"name": "shop", "image": "shop", "envFrom": [{"secretRef": {"name": "web"}}]}]}}}}`

func testSyncCert(t *testing.T, r release, plane *testplane.Plane) {
	namespace, writer, ca := harness.Namespace(t, plane), r.as(t, plane, "sync-cert"), testcert.NewCA("root")
	harness.Kubectl(t, plane, holdsWebInEnv, "create", "-n", namespace, "-f", "-")
	store := func(pair *testcert.Pair, more ...string) []string {
		// No controller runs here, so a wait for the rollout would not end.
		args := []string{"sync-cert", "web", "-n", namespace, "--create", "--restart", "--wait=false"}
		for flag, data := range map[string][]byte{"cert": pair.CertPEM(), "key": pair.KeyPEM(),
			"ca-file": ca.CertPEM()} {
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
	original, renewed := ca.Issue("web", testcert.Hosts("web.test")), ca.Issue("web", testcert.Hosts("web.test"))
	r.run(t, writer, store(original)...).Exits(0)
	wantGeneration(2)

	// The release's annotation says that the Pods were restarted for this certificate.
	harness.Run(t, writer, store(original)...).Exits(0)
	wantGeneration(2)

	reader := r.as(t, plane, "sync-cert-check")
	r.runBoth(t, reader, 0, "sync-cert", "--check", "-n", namespace)
	r.runBoth(t, reader, 0, store(renewed, "--dry-run")...)
	harness.Run(t, writer, store(renewed, "--update-copies")...).Exits(0)
	wantGeneration(3)
	secret, err := plane.Client.CoreV1().Secrets(namespace).Get(t.Context(), "web", metav1.GetOptions{})
	harness.Must(t, err)
	if !bytes.Equal(secret.Data["tls.crt"], renewed.CertPEM()) {
		t.Error("the renewed certificate is not stored")
	}
}
