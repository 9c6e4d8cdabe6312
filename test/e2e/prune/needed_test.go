package prune

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/testcert"
)

var everyOption = []string{"--rules=all", "--include-unreferenced"}

func writtenBy(manager, operation string, ago time.Duration) string {
	return fmt.Sprintf(
		`metadata: {managedFields: [{manager: %s, operation: %s, time: %q, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {"f:data": {"f:value": {}}}}]}`,
		manager,
		operation,
		fromNow(-ago),
	)
}

func issuedFor(certificate string) string {
	return fmt.Sprintf(`type: kubernetes.io/tls
metadata:
  annotations: {cert-manager.io/certificate-name: %s}
  managedFields:
  - {manager: %s, operation: Apply, apiVersion: v1, fieldsType: FieldsV1,
     fieldsV1: {"f:data": {"f:tls.crt": {}, "f:tls.key": {}}}}
stringData: {tls.key: k, tls.crt: %q}`, certificate, certManager, testcert.NewCA("ca").Issue("leaf").CertPEM())
}

const certManager = "cert-manager-certificates-issuing"

var byClusterAPI = writtenBy("manager", "Update", day)

func certificate(name string) string {
	return "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: " + name + "}, spec: {secretName: " + name + "}}"
}

func TestAKeyNeedsEvidenceThatItsClusterExisted(t *testing.T) {
	w := parallelWorld(t)
	const capiType, key = "type: cluster.x-k8s.io/secret", "stringData: {tls.key: k}"
	of := func(cluster string) string {
		return "metadata: {labels: {cluster.x-k8s.io/cluster-name: " + cluster + "}}"
	}
	w.secret("next-ca", day, of("next"), key)
	w.secret("next-sa", day, of("next"), key, capiType, byClusterAPI)
	w.secret(
		"owned-ca",
		day,
		of("owned"),
		key,
		capiType,
		byClusterAPI,
		"metadata: {ownerReferences: [{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, name: p, uid: x}]}",
	)
	w.secret("ran-ca", 3*day, of("ran"), key, byClusterAPI)
	w.secret("ran-sa", 3*day, of("ran"), key, writtenBy("kubectl-create", "Update", day))
	w.secret("ran-kubeconfig", 2*day, of("ran"), capiType, byClusterAPI)
	w.secret("ran-etcd", day, of("ran"), key, byClusterAPI) // For the next Cluster of that name.
	w.judges(map[string]string{
		"next-ca": "unreferenced report: may be left over: Cluster $NS/next is gone, or is yet to come",
		"ran-sa":  "unreferenced report: may be left over: Cluster $NS/ran is gone, but kubectl-create wrote values",
	}, everyOption...)
	w.prunes(deleted("owned-ca", "ran-ca", "ran-kubeconfig"), everyOption...)
}

func TestACopyOfALiveClustersKubeconfigIsKept(t *testing.T) {
	w, management := parallelWorld(t), newWorld(t)
	management.create(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: copied}}`)
	const of = "metadata: {labels: {cluster.x-k8s.io/cluster-name: copied}}"
	w.secret("copied-kubeconfig", day, of, byClusterAPI, "type: cluster.x-k8s.io/secret")
	w.secret("copied-user-kubeconfig", day, of, byClusterAPI,
		"metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, name: copied, uid: x}]}")
	w.prunes(deleted("copied-user-kubeconfig"), everyOption...)
}

func TestACopiedAnnotationIsNotProvenance(t *testing.T) {
	w := parallelWorld(t)
	origin := w.in(w.namespace + "-origin")
	hosts := func(names string) string {
		return "metadata: {annotations: {cert-manager.io/alt-names: " + names + "}}"
	}
	issued := writtenBy(certManager, "Apply", day)
	origin.create(certificate("mtls"))
	origin.secret("mtls", day, issuedFor("mtls"), hosts("prod.example"), issued)
	w.secret("by-hand", day, issuedFor("mtls"), writtenBy("kubectl-create", "Update", day))
	w.secret("with-managed-fields", day, issuedFor("mtls"), hosts("prod.example"), issued)
	w.secret("from-another-cluster", day, issuedFor("remote"), writtenBy("syncer", "Update", day))
	w.secret("for-other-hosts", day, issuedFor("mtls"), hosts("staging.example"), issued)
	w.prunes(deleted("for-other-hosts"), everyOption...)
}

func TestOrphanGraceOutlastsAShortAbsence(t *testing.T) {
	w := parallelWorld(t)
	orphanedAgo := func(age time.Duration) string { return strings.ReplaceAll(markedAgo(age), "unreferenced", "orphan") }
	w.secret("away", 30*day, issuedFor("away"))
	w.secret("once-unreferenced", 30*day, issuedFor("x"), markedAgo(7*day))
	w.secret("waiting", 30*day, issuedFor("x"), orphanedAgo(time.Hour))
	w.secret("due", 30*day, issuedFor("x"), orphanedAgo(2*day))
	args := []string{"--rules=all", "--orphan-grace=1d"}
	w.prunes(map[string]string{"away": "changed", "once-unreferenced": "changed", "due": "deleted"}, args...)
	w.judges(map[string]string{"away": "orphan report: Certificate $NS/away is gone; its grace ends at"}, args...)

	// A run without the rule clears an orphan's mark only on proof of use.
	w.create(certificate("away"))
	w.prunes(map[string]string{"away": "changed", "once-unreferenced": "changed"})
	w.kubectl("", "delete", "certificate/away")
	w.prunes(map[string]string{"away": "changed", "once-unreferenced": "changed", "waiting": "deleted"}, "--rules=all",
		"--orphan-grace=30m")
}

func TestOnlyARuleThatDeletesNowIsSaidToIgnoreTheGrace(t *testing.T) {
	w := parallelWorld(t)
	w.secret("due", 30*day, issuedFor("x"), strings.ReplaceAll(markedAgo(2*day), "unreferenced", "orphan"))
	w.secret("scan", 10*day)
	rules := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(rules, []byte("rules: [{name: scans, names: [scan], olderThan: 1d}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	const warning = "--orphan-grace does not apply to the rule scans"
	args := []string{"--rules=all", "--rules-file", rules, "--orphan-grace=1d", "--dry-run"}
	w.run(args...).Exits(0, warning)
	w.run(append(args, "--limit=1")...).Exits(0, "left for a later run").Lacks(warning)
}

func TestReferencesThatAreNotInOneField(t *testing.T) {
	w := parallelWorld(t)
	far := w.in(w.namespace + "-far")
	far.doomed("in-two-objects", "default-pull", "controller-flag", "unrelated")
	w.doomed("in-a-file")
	w.secret("selected", 30*day, markedAgo(7*day), "metadata: {labels: {group: $NS}}")
	w.create(
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: store}, spec: {remoteNamespace: $NS-far}}`,
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: user}, spec: {storeRef: {name: store}, key: in-two-objects}}`,
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: other}, spec: {key: unrelated, apiKey: {selector: {matchLabels: {group: $NS}}}}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {template: "imagePullSecrets: [{name: default-pull}]", dex: "bindPW: $in-a-file:password"}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: runner, containers: [{name: c, image: i, args: [--token-secret=controller-flag]}]}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}, rules: [{apiGroups: [""], resources: [pods], verbs: [create]}]}`,
	)
	far.judges(map[string]string{"controller-flag": "unreferenced"})
	w.kubectl("", "create", "clusterrolebinding", w.namespace, "--clusterrole", w.namespace, "--serviceaccount",
		w.namespace+":runner")
	far.prunes(
		map[string]string{
			"in-two-objects":  "changed",
			"default-pull":    "changed",
			"controller-flag": "changed",
			"unrelated":       "deleted",
		},
		everyOption...)
	w.prunes(map[string]string{"in-a-file": "changed", "selected": "changed"}, everyOption...)
}

func TestALabelThatNamesALiveOwnerProtects(t *testing.T) {
	w := parallelWorld(t)
	far := w.in(w.namespace + "-far")
	for name, metadata := range map[string]string{
		"zalando": "labels: {cluster-name: pg}",
		"eck":     "labels: {example.com/owner-name: logs, example.com/owner-namespace: $NS-far}",
		"by-path": "annotations: {example.com/parent: $NS-far/logs}",
		"gone":    "labels: {cluster-name: old}",
		"chance":  "labels: {cluster-name: logs, app: pg}",
	} {
		w.secret(name, 30*day, markedAgo(7*day), "metadata: {"+metadata+"}")
	}
	w.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: pg}}`)
	far.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: logs}}`)
	w.judges(map[string]string{"zalando": "protected unmark: its cluster-name names Widget $NS/pg, which exists"})
	w.prunes(
		map[string]string{
			"zalando": "changed",
			"eck":     "changed",
			"by-path": "changed",
			"gone":    "deleted",
			"chance":  "deleted",
		},
		everyOption...)
}

func TestNothingIsSweptBesideAPodThatMayReadIt(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("fixed-name")
	w.secret("leaked", day, issuedFor("leaked"))
	w.kubectl("", "create", "role", "reader", "--verb=get", "--resource=secrets")
	w.kubectl("", "create", "rolebinding", "reader", "--role=reader", "--serviceaccount", w.namespace+":operator")
	w.judges(map[string]string{"fixed-name": "unreferenced delete"}, everyOption...)
	w.create(
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: operator, containers: [{name: c, image: i}]}}`,
	)
	w.prunes(map[string]string{"fixed-name": "changed", "leaked": "deleted"}, everyOption...)
	w.judges(
		map[string]string{
			"fixed-name": "unreferenced report: nothing names it, but it may be needed: ServiceAccount $NS/operator may read",
		},
		everyOption...)
}

func TestWhatAProgramKeepsWritingIsNotSwept(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("rotated", "edited")
	w.secret("abandoned", 900*day, markedAgo(7*day), writtenBy("installer", "Update", 900*day))
	w.secret("applied", 900*day, markedAgo(7*day), writtenBy("deployer", "Apply", 900*day))
	w.secret("renewed", 900*day, markedAgo(7*day), writtenBy("kubectl-create", "Update", 900*day))
	w.kubectl("", "patch", "secret/renewed", "--field-manager=rotator", "-p", `{"stringData":{"a":"b"}}`)
	w.kubectl("", "apply", "--server-side", "--field-manager=syncer", "-f",
		w.file(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"rotated"},"data":{"a":"Yg=="}}`))
	w.kubectl("", "patch", "secret/edited", "-p", `{"stringData":{"a":"b"}}`)
	w.judges(map[string]string{"renewed": "may be needed: the program rotator writes it"})
	w.prunes(
		map[string]string{
			"rotated":   "changed",
			"renewed":   "changed",
			"applied":   "changed",
			"edited":    "deleted",
			"abandoned": "deleted",
		},
		everyOption...)
}

func TestAnOperatorsDefaultNamesAreNotSwept(t *testing.T) {
	w := parallelWorld(t)
	operator := w.in(w.namespace + "-operator")
	w.doomed("orders-ssl", "acme-db-users", "ordersheet", "acme-other", "admin.orders.login")
	w.secret("by-label", 30*day, markedAgo(7*day), "metadata: {labels: {login.example.com/type: git}}")
	w.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: orders}}`)
	operator.create(
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: acme-db-operator, containers: [{name: c, image: i}]}}`,
	)
	w.kubectl("", "create", "clusterrolebinding", w.namespace, "--clusterrole=cluster-admin", "--serviceaccount",
		operator.namespace+":acme-db-operator")
	w.prunes(map[string]string{
		"orders-ssl":         "changed",
		"admin.orders.login": "changed",
		"acme-db-users":      "changed",
		"by-label":           "changed",
		"ordersheet":         "deleted",
		"acme-other":         "deleted",
	}, everyOption...)
}
