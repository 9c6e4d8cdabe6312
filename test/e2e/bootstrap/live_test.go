package bootstrap

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/bootstrap/clusterapi"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func caSecret(name string, ca *testcert.Pair) string {
	return fmt.Sprintf(
		"{apiVersion: v1, kind: Secret, metadata: {name: %s-ca, labels: {cluster.x-k8s.io/cluster-name: %[1]s}}, data: {tls.crt: %s, tls.key: %s}}",
		name,
		b64(ca.CertPEM()),
		b64(ca.KeyPEM()),
	)
}

func TestFiveHundredClustersTakeAFewLists(t *testing.T) {
	plane := management(t)
	namespace := harness.Namespace(t, plane)
	harness.Must(t, clusterapi.Seed(t.Context(), plane, namespace, 500))
	// Last in the list, so on its last page.
	harness.Kubectl(t, plane, "", "delete", "secret", "c99-sa", "-n", namespace)

	result := check(t, plane.Kubeconfig, "-n", namespace, "-o", "json", "-v=6")
	found := expect(t, result, "error:secret-missing")
	if len(found.Checked) != 500 || found.Findings[0].Object != "Secret "+namespace+"/c99-sa" ||
		!strings.Contains(found.Findings[0].Fix, "restore") {
		t.Errorf("checked %d, found %+v", len(found.Checked), found.Findings)
	}
	if requests := regexp.MustCompile(`url="[^"]*/secrets[^"]*"`).FindAllString(result.Stderr, -1); len(requests) != 5 {
		t.Errorf("want 2,499 Secrets in five pages, got %d requests", len(requests))
	}
	check(t, harness.As(t, plane, "kubectl-secrets-check-bootstrap"), "-A").Exits(1, namespace+"/c99-sa")
	check(t, plane.Kubeconfig, "-n", namespace, "c1", "c2").Exits(0, "0 errors")
	check(t, plane.Kubeconfig, "-n", namespace, "c500").Exits(2, `no Cluster "c500"`)
	harness.Completion(t, plane.Kubeconfig, "check-bootstrap", "-n", namespace, "c49").Exits(0, "c499\n").Lacks("c50")
}

func TestManifestsAreLaidOverTheLiveCluster(t *testing.T) {
	plane := management(t)
	namespace := harness.Namespace(t, plane)
	harness.Must(t, clusterapi.Seed(t.Context(), plane, namespace, 2))
	run := func(manifest string) harness.Result {
		return checkStdin(t, plane.Kubeconfig, manifest, "-f", "-", "-n", namespace, "-o", "json")
	}
	const controlPlane = "{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, metadata: {name: c0}, spec: {kubeadmConfigSpec: {%s}}}"

	if found := expect(t, run(fmt.Sprintf(controlPlane, ""))); len(found.Checked) != 1 {
		t.Errorf("checked %q, want only c0", found.Checked)
	}
	expect(
		t,
		run(caSecret("c0", testcert.NewCA("new"))),
		"error:ca-replacement",
		"error:wrong-issuer",
		"warning:kubeconfig-ca-mismatch",
	)
	signer := testcert.NewCA("new")
	expect(
		t,
		run(
			strings.NewReplacer("c0-ca", "c0-sa", b64(signer.CertPEM()), b64(signer.PublicKeyPEM())).
				Replace(caSecret("c0", signer)),
		),
		"error:ca-replacement",
	)
	expect(
		t,
		run(
			fmt.Sprintf(
				controlPlane,
				"joinConfiguration: {discovery: {bootstrapToken: {caCertHashes: ['sha256:"+strings.Repeat(
					"0",
					64,
				)+"']}}}",
			),
		),
		"error:ca-hash-mismatch",
	)
	expect(
		t,
		run(fmt.Sprintf(controlPlane, "files: [{path: /x, contentFrom: {secret: {name: x, key: k}}}]")),
		"error:secret-missing",
	)
	expect(
		t,
		run(fmt.Sprintf(controlPlane, "files: [{path: /x, contentFrom: {secret: {name: c0-azure-json, key: k}}}]")),
		"info:secret-unseen",
	)
	expect(t, run(fmt.Sprintf(controlPlane, "files: [{path: /x, contentFrom: {secret: {name: c1-ca, key: tls.crt}}}]")))

	// The manifest has no status: only the live Cluster shows that it is past init.
	harness.Kubectl(t, plane, "", "delete", "secret", "c0-proxy", "c0-kubeconfig", "-n", namespace)
	expect(t, run(fmt.Sprintf(controlPlane, "")), "error:secret-missing", "warning:secret-missing")
}

func TestASecretInTheWrongNamespaceIsFound(t *testing.T) {
	plane := management(t)
	namespace, wrong := harness.Namespace(t, plane), harness.Namespace(t, plane)
	harness.Kubectl(t, plane, caSecret("stray", testcert.NewCA("own")), "create", "-n", wrong, "-f", "-")
	const manifest = "{kind: KubeadmControlPlane, metadata: {name: x}, spec: {}}"
	args := []string{"-f", "-", "--cluster-name", "stray", "-n", namespace}
	checkStdin(t, plane.Kubeconfig, manifest, args...).Exits(0, "warning [secret-near-miss] Secret "+wrong+"/stray-ca")
	checkStdin(t, plane.Kubeconfig, manifest, append(args, "--strict")...).Exits(1)

	// One namespace's permissions are enough, without that search.
	harness.Kubectl(
		t,
		plane,
		"",
		"create",
		"rolebinding",
		"checker",
		"-n",
		namespace,
		"--clusterrole=kubectl-secrets-check-bootstrap",
		"--user=checker",
	)
	checkStdin(t, plane.Kubeconfig, manifest, append(args, "--strict", "--as=checker")...).Exits(0)
}

func TestMissingPermissionsAreNamed(t *testing.T) {
	plane := management(t)
	check(
		t,
		harness.As(t, plane),
		"-A",
	).Exits(2, "missing permission to list secrets", "list clusters.cluster.x-k8s.io")
}

const bareCluster = `{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: bare, finalizers: [a/b]},
 spec: {paused: true, controlPlaneRef: {kind: KubeadmControlPlane, name: bare}}}
---
{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: bare}, spec: {}}`

func TestAClusterThatHasRunNeedsItsCAUntilItIsDeleted(t *testing.T) {
	plane := management(t)
	namespace := harness.Namespace(t, plane)
	run := func() harness.Result { return check(t, plane.Kubeconfig, "-n", namespace, "-o", "json") }
	harness.Kubectl(t, plane, bareCluster, "create", "-n", namespace, "-f", "-")
	expect(t, run())

	// A restore drops every status.
	const machine = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: m}, spec: {clusterName: bare, providerID: p}}"
	harness.Kubectl(t, plane, machine, "create", "-n", namespace, "-f", "-")
	const lost = "error:secret-missing"
	expect(
		t,
		run().Exits(1, "keep the Cluster paused", "annotate kubeadmcontrolplane bare "),
		lost,
		lost,
		lost,
		lost,
		"warning:secret-missing",
	)

	harness.Kubectl(t, plane, "", "delete", "cluster", "bare", "-n", namespace, "--wait=false")
	expect(t, run(), "info:cluster-deleting")
	successor := bareCluster + "\n---\n" + strings.Replace(caSecret("bare", testcert.NewCA("own")), "tls.key", "key", 1)
	expect(
		t,
		checkStdin(t, plane.Kubeconfig, successor, "-f", "-", "-n", namespace, "-o", "json"),
		"error:secret-key-missing",
		"info:cluster-deleting",
	)
}

func TestFixesAddressTheSameCluster(t *testing.T) {
	plane := management(t)
	manifest := externalEtcd(testcert.SelfSigned("client"), plane.EtcdURL)
	result := checkStdin(
		t,
		plane.Kubeconfig,
		manifest,
		"-f",
		"-",
		"-n",
		harness.Namespace(t, plane),
		"--context=test",
		"-o",
		"json",
	)
	if fix := harness.JSON[report](result).Findings[0].Fix; strings.Count(fix, "kubectl ") != 3 ||
		strings.Count(fix, "--context test") != 3 {
		t.Errorf("got %s", fix)
	}
}

func TestNodesTakeAKubeadmCluster(t *testing.T) {
	check(t, harness.SharedPlane(t).Kubeconfig, "--nodes", "--yes").Exits(2, "not a kubeadm cluster")
}
