package bootstrap

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

// kopsStore has the pairs as keys 1, 2 and so on. The last is the primary.
func kopsStore(t *testing.T, firstsFields string, pairs ...*testcert.Pair) string {
	keyset := fmt.Sprintf("kind: Keyset\nspec:\n  primaryId: '%d'\n  keys:\n", len(pairs))
	for i, pair := range pairs {
		keyset += fmt.Sprintf(
			"  - {id: '%d', publicMaterial: %s, privateMaterial: %s, %s}\n",
			i+1,
			b64(pair.CertPEM()),
			b64(pair.KeyPEM()),
			firstsFields,
		)
		firstsFields = ""
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, "config"), []byte("kind: Cluster"))
	write(t, filepath.Join(dir, "pki/private/kubernetes-ca/keyset.yaml"), []byte(keyset))
	return dir
}

// planWithoutSecrets is the plan for a resource that has no secrets block.
func planWithoutSecrets(ca *testcert.Pair) string {
	return fmt.Sprintf(
		`{"format_version": "1.2", "resource_changes": [{"address": "kops_cluster.prod", "mode": "managed", "type": "kops_cluster", "name": "prod",
  "change": {"actions": ["update"], "before": {"revision": 3, "secrets": [{"cluster_ca_cert": %q, "cluster_ca_key": %q}]}, "after": {"revision": 4, "secrets": []}}}]}`,
		ca.CertPEM(),
		ca.KeyPEM(),
	)
}

func TestAnOmittedSecretsBlock(t *testing.T) {
	plane := management(t)
	args := []string{"--terraform", "-", "--kops-state", kopsStore(t, "", plane.CA), "--context", "test", "-v=10"}
	account := harness.As(t, plane, "kubectl-secrets-check-bootstrap-kops")
	found := expect(
		t,
		checkStdin(t, account, planWithoutSecrets(plane.CA), append(args, "-o", "json")...).Lacks(traces(plane.CA)...),
		"warning:kops-phantom-removal",
		"info:kops-ca-live",
		"info:kops-ca-generated",
	)
	if f := found.Findings[0]; f.Object != "kops_cluster.prod" || !strings.HasSuffix(f.Fix, "secrets {}") {
		t.Errorf("got %+v", f)
	}
	checkStdin(t, account, planWithoutSecrets(plane.CA), append(args, "--strict")...).Exits(1)
	checkStdin(
		t,
		harness.As(t, plane),
		planWithoutSecrets(plane.CA),
		args...).Exits(2, "missing permission to get configmaps/kube-root-ca.crt")
}

func TestTheLiveCAIsComparedOnlyWhenNamed(t *testing.T) {
	plane, other := harness.SharedPlane(t), testcert.NewCA("test-ca")
	live := func(store string) harness.Result {
		return check(t, plane.Kubeconfig, "--kops-state", store, "--context", "test", "-o", "json")
	}
	expect(t, check(t, plane.Kubeconfig, "--kops-state", kopsStore(t, "", other), "-o", "json"))
	cutShort := kopsStore(t, "", other)
	harness.Must(t, os.RemoveAll(filepath.Join(cutShort, "pki")))
	check(t, "", "--kops-state", cutShort).Exits(2, "nothing was checked")
	expect(t, live(kopsStore(t, "", other)), "error:kops-drifted")
	expect(t, live(kopsStore(t, "", plane.CA, other)), "info:kops-rotating", "info:kops-rotating")
	expect(
		t,
		live(
			kopsStore(t, "distrustTimestamp: '2030-01-01T00:00:00Z'", plane.CA, other),
		).Exits(1, "kops trust keypair kubernetes-ca 1"),
		"error:kops-drifted",
	)
	expect(
		t,
		checkStdin(
			t,
			plane.Kubeconfig,
			planWithoutSecrets(other),
			"--terraform",
			"-",
			"--context",
			"test",
			"-o",
			"json",
		),
		"error:kops-drifted",
		"warning:kops-phantom-removal",
	)

	// Behind a load balancer, the served certificate is not of the CA that the cluster publishes.
	harness.Kubectl(
		t,
		plane,
		"",
		"create",
		"configmap",
		"kube-root-ca.crt",
		"-n",
		"kube-public",
		"--from-literal=ca.crt="+string(other.CertPEM()),
	)
	defer harness.Kubectl(t, plane, "", "delete", "configmap", "kube-root-ca.crt", "-n", "kube-public")
	expect(t, live(kopsStore(t, "", other)), "info:kops-ca-live")

	// Without the store, the published bundle shows a rotation.
	harness.Kubectl(
		t,
		plane,
		"",
		"patch",
		"configmap",
		"kube-root-ca.crt",
		"-n",
		"kube-public",
		"-p",
		fmt.Sprintf(`{"data": {"ca.crt": %q}}`, string(other.CertPEM())+string(plane.CA.CertPEM())),
	)
	writes := strings.Replace(
		planWithoutSecrets(other),
		`"secrets": []`,
		fmt.Sprintf(`"secrets": [{"cluster_ca_cert": %q, "cluster_ca_key": %q}]`, other.CertPEM(), other.KeyPEM()),
		1,
	)
	checkStdin(t, plane.Kubeconfig, writes, "--terraform", "-", "--context", "test").Exits(1, "cuts a rotation short")
}
