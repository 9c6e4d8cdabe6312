package prune

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestARealAuditLogShowsWhoReads(t *testing.T) {
	t.Parallel()
	w := world{T: t}
	logPath := filepath.Join(t.TempDir(), "audit.log")
	policy := w.file(
		"apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: RequestResponse, resources: [{resources: [secrets]}]}]",
	)
	w.plane = harness.Plane(t,
		testplane.Options{ServerFlags: []string{"--audit-policy-file=" + policy, "--audit-log-path=" + logPath}})
	w.namespace, w.kubeconfig = harness.Namespace(t, w.plane), w.plane.Kubeconfig
	w.doomed("fetched", "watched", "refused", "only-listed")
	w.secret("searched", 30*day, markedAgo(7*day), "metadata: {labels: {kind: login}}")
	w.kubectl("", "get", "secrets", "--selector=kind=login")
	w.kubectl("", "create", "role", "reader", "--verb=get,list", "--resource=secrets")
	w.kubectl("", "create", "rolebinding", "reader", "--role=reader", "--user=ci")
	system := w.in("kube-system")
	system.secret("bootstrap-token-expird", day,
		`{type: bootstrap.kubernetes.io/token, stringData: {expiration: "2020-01-01T00:00:00Z"}}`)
	system.judges(map[string]string{"bootstrap-token-expird": "orphan delete"}) // Our own get.

	as := func(user, path string) error {
		return w.plane.Client.CoreV1().
			RESTClient().
			Get().
			AbsPath("/api/v1/namespaces", w.namespace, path).
			SetHeader("Impersonate-User", user).
			Do(t.Context()).
			Error()
	}
	harness.Eventually(t, func() error { return errors.Join(as("ci", "secrets/fetched"), as("ci", "secrets")) })
	if as("stranger", "secrets/refused") == nil {
		t.Fatal("a user without a role read a Secret")
	}
	watch, err := w.plane.Client.CoreV1().
		Secrets(w.namespace).
		Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=watched"})
	harness.Must(t, err)
	defer watch.Stop()
	var log []byte
	harness.Eventually(t, func() error {
		log, err = os.ReadFile(logPath)
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, "secrets/refused") && strings.Contains(line, "ResponseComplete") &&
				bytes.Contains(log, []byte("%3Dwatched")) {
				return nil
			}
		}
		return errors.Join(err, errors.New("the log is behind"))
	})

	system.judges(map[string]string{"bootstrap-token-expird": "orphan delete"}, "--audit-log", logPath)
	w.judges(map[string]string{"fetched": "in-use unmark: read by ci (get at 20", "watched": "(watch at 20"},
		"--audit-log", logPath)
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, err = writer.Write(log)
	harness.Must(t, errors.Join(err, writer.Close()))
	piped := harness.Command(t, w.kubeconfig, "prune-orphans", "-n", w.namespace, "--audit-log=-",
		"--include-unreferenced", "--yes")
	piped.Stdin = &zipped
	w.expect(
		map[string]string{
			"fetched":     "changed",
			"watched":     "changed",
			"searched":    "changed",
			"refused":     "deleted",
			"only-listed": "deleted",
		},
		func() {
			w.run("--audit-log=-", "--include-unreferenced", "--yes").Exits(2, "has no events")
			harness.Capture(t, piped).Exits(0, "The audit log covers 20", "  ci, in "+w.namespace).Lacks(canary)
		},
	)
}

func TestALogWithoutGetsIsNoEvidence(t *testing.T) {
	w := parallelWorld(t)
	w.secret("idle", day)
	event := func(verb string) string {
		return `{"verb":"` + verb + `","stageTimestamp":"2030-01-01T00:00:00Z","objectRef":{"resource":"secrets","name":"a"}}`
	}
	whole, partial := w.file(event("get")), w.file(event("watch")+event("update"))
	w.run("--dry-run", "--audit-log", whole).Exits(0).Lacks("Warning")
	w.run("--dry-run", "--audit-log", whole, "--audit-log", partial).
		Exits(0, "no get of any Secret shows in "+partial+",")
	wrapped := w.file(`{"events": [{"message": ` + strconv.Quote(event("get")) + `}]}`)
	w.run("--dry-run", "--audit-log", wrapped).Exits(2, "is not a Kubernetes audit event", "unwrap")
}
