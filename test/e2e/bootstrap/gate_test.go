package bootstrap

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

const (
	onlyUnverified = "{kind: Cluster, metadata: {name: prod}}"
	onlyAWarning   = "{kind: KubeadmControlPlane, metadata: {name: p, labels: {cluster.x-k8s.io/cluster-name: prod}}}\n---\n{kind: Secret, metadata: {name: prod-front-proxy}}"
)

func TestWhatFailsTheGate(t *testing.T) {
	broken := externalEtcd(testcert.SelfSigned("client"), "https://127.0.0.1:1")
	for _, c := range []struct {
		manifest, args string
		code           int
		want           string
	}{
		{onlyUnverified, "--strict", 0, "1 unverified."},
		{onlyUnverified, "--fail-on unverified", 1, "1 unverified."},
		{onlyUnverified, "--fail-on unverified --ignore control-plane-unknown", 0, "0 unverified, 1 ignored."},
		{onlyAWarning, "--fail-on error", 0, "1 warning"},
		{onlyAWarning, "--fail-on warning", 1, "1 warning"},
		{onlyAWarning, "--fail-on unverified", 1, "1 warning"},
		{broken, "-o sarif", 1, `"ruleId": "secret-missing"`},
		{broken, "--ignore expired", 1, "2 errors"},
		{broken, "--ignore secret-missing,file-not-consulted", 0, "4 ignored."},
		{broken, "--ignore secret-missing -o json", 0, `"ignored": [`},
	} {
		checkStdin(t, "", c.manifest, strings.Fields("--local -f - "+c.args)...).Exits(c.code, c.want)
	}
}

func TestKustomize(t *testing.T) {
	dir := t.TempDir()
	write(
		t,
		filepath.Join(dir, "cluster.yaml"),
		[]byte(externalEtcd(testcert.SelfSigned("client"), "https://127.0.0.1:1")),
	)
	write(
		t,
		filepath.Join(dir, "patch.yaml"),
		[]byte(
			"{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: prod-control-plane}, spec: {replicas: 5}}",
		),
	)
	write(
		t,
		filepath.Join(dir, "kustomization.yaml"),
		[]byte("namespace: team\nresources: [cluster.yaml]\npatches: [{path: patch.yaml}]"),
	)
	check(t, "", "--local", "-k", dir).Exits(1, "error [secret-missing] Secret team/prod-etcd").Lacks("object-clash")
	check(t, "", "--local", "-f", dir).Exits(1, "error [object-clash]", "pass -k "+dir)

	check(
		t,
		"",
		"--local",
		"-f",
		dir+"/cluster.yaml",
		"-o",
		"sarif",
	).Exits(1, `"uri": "file://`+dir+`/cluster.yaml"`, `"startLine": 15`)

	write(
		t,
		filepath.Join(dir, "kustomization.yaml"),
		[]byte("secretGenerator: [{name: x, literals: [password=hunter2, broken]}]"),
	)
	check(t, "", "--local", "-k", dir).Exits(2, "kubectl kustomize "+dir).Lacks("hunter2")
}

func TestANamespaceThatDoesNotExist(t *testing.T) {
	plane := management(t)
	const manifest = "{kind: KubeadmControlPlane, metadata: {name: x, namespace: typo, labels: {cluster.x-k8s.io/cluster-name: x}}}"
	check(t, plane.Kubeconfig, "-n", "typo").Exits(2, `there is no namespace "typo"`)
	check(t, plane.Kubeconfig, "-n", harness.Namespace(t, plane)).Exits(2, "nothing-checked")
	check(t, plane.Kubeconfig, "-n", harness.Namespace(t, plane), "--ignore", "nothing-checked").Exits(0, "1 ignored")
	expect(t, checkStdin(t, plane.Kubeconfig, manifest, "-f", "-", "-o", "json"), "error:namespace-missing")
	expect(
		t,
		checkStdin(
			t,
			plane.Kubeconfig,
			manifest+"\n---\n{kind: Namespace, metadata: {name: typo}}",
			"-f",
			"-",
			"-o",
			"json",
		),
	)

	// A role that may only list still gets its check, and hears what was left open.
	harness.Kubectl(
		t,
		plane,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: lister}, rules: [{apiGroups: ["*"], resources: ["*"], verbs: [list]}]}`,
		"apply",
		"-f",
		"-",
	)
	expect(
		t,
		checkStdin(t, harness.As(t, plane, "lister"), manifest, "-f", "-", "-o", "json"),
		"unverified:namespace-missing",
	)
}

func TestRKE2ReadsSecretsOfOtherNamespaces(t *testing.T) {
	plane := management(t)
	namespace, other := harness.Namespace(t, plane), harness.Namespace(t, plane)
	manifest := "{kind: RKE2ControlPlane, metadata: {name: r}, spec: {files: [{path: /x, contentFrom: {secret: {name: x, namespace: " + other + ", key: k}}}]}}"
	run := func(args ...string) harness.Result {
		return checkStdin(
			t,
			plane.Kubeconfig,
			manifest,
			append(args, "-f", "-", "--cluster-name", "r", "-n", namespace, "-o", "json")...)
	}
	expect(t, run(), "error:secret-missing")
	harness.Kubectl(t, plane, "", "create", "secret", "generic", "x", "-n", other, "--from-literal=k=v")
	expect(t, run())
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
	expect(t, run("--as=checker"), "unverified:secret-unseen")
}

func TestManifestsAgainstAClusterWithoutClusterAPI(t *testing.T) {
	workload := harness.Plane(t, testplane.Options{})
	const controlPlane = "{apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, metadata: {name: c0}, spec: {kubeadmConfigSpec: {}}}"
	checkStdin(
		t,
		workload.Kubeconfig,
		controlPlane,
		"-f",
		"-",
		"--fail-on",
		"unverified",
	).Exits(1, "does not serve Cluster API", "--context")
}
