package prune

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

func TestExpiredBootstrapTokensAndPasswordsOfGoneNodes(t *testing.T) {
	w := parallelWorld(t)
	system := w.in("kube-system")
	token := func(expiration string) string {
		return fmt.Sprintf("{type: bootstrap.kubernetes.io/token, stringData: {expiration: %q}}", expiration)
	}
	system.secret("bootstrap-token-expird", day, token(fromNow(-time.Minute)))
	system.secret("bootstrap-token-valid1", day, token(fromNow(time.Hour)))
	system.secret("bootstrap-token-broken", day, token(canary))
	system.secret("bootstrap-token-foreve", day, "type: bootstrap.kubernetes.io/token")
	byK3s, byRKE2 := writtenBy("k3s-supervisor@cp1", "Update", day), writtenBy("rke2-supervisor@cp1", "Update", day)
	system.secret("alive.example.node-password.k3s", day, byK3s)
	system.secret("gone.example.node-password.k3s", day, byK3s)
	system.secret("prepared.node-password.k3s", day, writtenBy("kubectl-create", "Update", day))
	system.secret("gone.node-password.rke2", day, byRKE2, "type: rke2.cattle.io/node-password",
		"metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: gone, uid: x}]}")
	system.secret("joining.node-password.k3s", time.Minute, byK3s)
	system.secret("something-else", day)
	w.secret("copied.node-password.k3s", day, byK3s)
	w.secret("bootstrap-token-copied", day, token(fromNow(-time.Minute)))
	w.create(`{apiVersion: v1, kind: Node, metadata: {name: alive.example}}`)

	system.prunes(nil, "--rules=hypershift")
	system.prunes(deleted("bootstrap-token-expird"), "--rules=bootstrap-token")
	system.judges(map[string]string{"gone.node-password.rke2": "orphan mark: Node gone is gone"}, "--orphan-grace=1h")
	system.prunes(deleted("gone.example.node-password.k3s", "gone.node-password.rke2"), "--min-age=0",
		"--include-unreferenced")
	w.prunes(nil, "--include-unreferenced")
}

func TestCertManagerLeavesWithoutACertificate(t *testing.T) {
	w := parallelWorld(t)
	ca := testcert.NewCA("ca")
	leaf := ca.Issue("leaf").CertPEM()
	issued := func(name, certificate string, pem []byte, overlays ...string) {
		w.secret(name, day, append(overlays, writtenBy(certManager, "Apply", day), fmt.Sprintf(
			"{type: kubernetes.io/tls, metadata: {annotations: {cert-manager.io/certificate-name: %s}}, stringData: {tls.crt: %q}}",
			certificate,
			pem,
		))...)
	}
	issued("leaked", "leaked", leaf)
	issued("authority", "gone", ca.CertPEM())
	issued("garbled", "gone", []byte(canary))
	issued("current", "web", leaf)
	issued("renamed", "web", leaf)
	issued("mounted", "gone", leaf)
	issued("adopted", "gone", leaf,
		"metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: w, uid: x}]}")
	issued("mirrored", "gone", leaf, "metadata: {annotations: {reflector.v1.k8s.emberstack.com/reflects: a/b}}")
	issued("finalized", "gone", leaf, "metadata: {finalizers: [example.com/hold]}")
	w.create(podUsing("mounted"),
		`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: web}, spec: {secretName: current}}`)

	w.prunes(nil, "--include-unreferenced")
	w.through(func(_ http.ResponseWriter, request *http.Request) bool {
		name := strings.TrimPrefix(request.URL.Query().Get("fieldSelector"), "metadata.name=")
		if !slices.Contains([]string{"", "leaked", "authority", "garbled"}, name) {
			t.Errorf("the values of %s were read for nothing", name)
		}
		return false
	}).prunes(deleted("leaked"), "--rules=cert-manager")
}

func TestSupersededKustomizeGenerations(t *testing.T) {
	w := parallelWorld(t)
	w.secret("db-2bk4h7m9tc", 9*day)
	w.secret("db-5cd6g8h2kk", 8*day)
	w.secret("db-7f9t4bb6mg", 5*day)
	w.secret("db-8hh2c5dt79", day) // Applied, and not yet rolled out.
	w.secret("db-production", 9*day)
	w.secret("db-admin-2bk4h7m9tc", 9*day)
	w.secret("db-admin-5cd6g8h2kk", 8*day)
	w.create(podUsing("db-5cd6g8h2kk"), podUsing("db-7f9t4bb6mg"))
	w.judges(map[string]string{"db-2bk4h7m9tc": "names it; the rule kustomize is off, and would delete"})
	w.prunes(nil)
	w.prunes(deleted("db-2bk4h7m9tc"), "--rules=default,kustomize")
}

func TestClusterAPISecretsWithoutTheirCluster(t *testing.T) {
	w := parallelWorld(t)
	of := func(cluster string) string {
		return "metadata: {labels: {cluster.x-k8s.io/cluster-name: " + cluster + "}}"
	}
	const capiType = "type: cluster.x-k8s.io/secret"
	w.create(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: alive}}`,
		machine("lingering", "none"))
	owner := func(uid string) string {
		return "metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, name: m, uid: " + uid + "}]}"
	}
	lingering := harness.Kubectl(t, w.plane, "", "get", "-n", w.namespace, "machine/lingering", "-o",
		"jsonpath={.metadata.uid}").Stdout
	w.secret("alive-ca", day)
	w.secret("alive-worker", day, of("alive"), capiType)
	w.secret("gone-kubeconfig", day, of("gone"), byClusterAPI)
	w.secret("gone-worker", day, of("gone"), byClusterAPI, capiType, owner("vanished"))
	w.secret("gone-owned", day, of("gone"), byClusterAPI, capiType, owner(lingering))
	w.secret("cloud-credentials", day, of("gone"))
	w.prunes(nil, "--include-unreferenced")
	w.prunes(deleted("gone-kubeconfig", "gone-worker"), "--rules=cluster-api", "--include-unreferenced")
}

func TestHelmRevisionsBeyondTheHistory(t *testing.T) {
	w := parallelWorld(t)
	release := func(name string, first int, statuses ...string) {
		for i, status := range statuses {
			w.secret(
				fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, first+i),
				day,
				fmt.Sprintf(
					`{type: helm.sh/release.v1, metadata: {labels: {owner: helm, name: %s, status: %s, version: "%d"}}}`,
					name,
					status,
					first+i,
				),
			)
		}
	}
	release("web", 8, "superseded", "superseded", "superseded", "deployed")
	release("web.v1", 1, "deployed")
	release("failing", 1, "superseded", "deployed", "failed", "failed", "failed")
	release("upgrading", 1, "superseded", "superseded", "deployed", "pending-upgrade")
	const prefix = "sh.helm.release.v1."
	w.prunes(nil, "--include-unreferenced")
	w.prunes(nil, "--rules=all")
	w.prunes(deleted(prefix+"web.v8", prefix+"web.v9", prefix+"failing.v1", prefix+"failing.v3"), "--helm-history=2")
	w.prunes(deleted(prefix+"web.v10", prefix+"failing.v4"), "--helm-history=1")
}

func TestProtections(t *testing.T) {
	w := parallelWorld(t)
	want := map[string]string{"opted-in": "unreferenced delete"}
	for name, overlay := range map[string]string{
		"labelled":                `metadata: {labels: {kubectl-secrets.io/keep: "true"}}`,
		"kor":                     `metadata: {labels: {kor/used: "true"}}`,
		"helm-policy":             "metadata: {annotations: {helm.sh/resource-policy: keep}}",
		"owned":                   "metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: c, uid: x}]}",
		"finalized":               "metadata: {finalizers: [example.com/hold]}",
		"sealing-key":             "metadata: {labels: {sealedsecrets.bitnami.com/sealed-secrets-key: active}}",
		"state":                   `metadata: {labels: {tfstate: "true"}}`,
		"repository":              "metadata: {labels: {argocd.argoproj.io/secret-type: repository}}",
		"foreign":                 "type: example.com/licence",
		"account-token":           "{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: ci}}}",
		"velero-repo-credentials": "{}",
		"by-name":                 "{}",
		"by-path":                 "{}",
	} {
		w.secret(name, 30*day, overlay)
		want[name] = "protected keep"
	}
	w.secret("young", 50*time.Minute)
	want["young"] = "protected keep: created 50m ago"
	w.secret("opted-in", 30*day, markedAgo(7*day),
		`metadata: {labels: {kubectl-secrets.io/keep: "false", kor/used: "false"}}`)
	args := []string{
		"--include-unreferenced",
		"--rules=all",
		"--keep",
		"*-name,test-*/by-pat?",
		"--keep",
		"other/opted-in",
	}
	w.judges(want, args...)
	w.prunes(deleted("opted-in"), args...)
}
