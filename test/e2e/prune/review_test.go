package prune

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune"
	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
	"github.com/kubectl-secrets/kubectl-secrets/test/testplane"
)

func TestAReviewedPlanAllowsOnlyWhatIsInIt(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle", "referenced", "replaced", "vanished")
	w.secret("to-mark", day)
	reviewed := w.run("--include-unreferenced", "--dry-run", "-o", "json").Exits(0).Stdout
	w.doomed("replaced", "unplanned")
	w.create(podUsing("referenced"))
	w.kubectl("", "delete", "secret/vanished")
	apply := func(plan string, args ...string) harness.Result {
		return harness.Run(
			t,
			w.kubeconfig,
			append([]string{"prune-orphans", "--yes", "--plan", w.file(plan)}, args...)...)
	}
	w.expect(nil, func() {
		apply(reviewed).Exits(2, "it was made with --include-unreferenced")
		apply(strings.Replace(reviewed, `"cluster": "`, `"cluster": "x`, 1),
			"--include-unreferenced").Exits(2, "another cluster")
		apply(strings.ReplaceAll(reviewed, `"uid"`, `"x"`),
			"--include-unreferenced").Exits(2, "lacks a namespace, name or uid")
		apply(reviewed[:len(reviewed)/2]).Exits(2, "--plan")
		apply("{}").Exits(2, "not the result of a dry run")
		apply(`{"dryRun": true, "items": []}`, "--include-unreferenced").Exits(0, "Nothing to do.")
	})
	w.expect(map[string]string{"idle": "deleted", "to-mark": "changed"}, func() {
		apply(
			reviewed,
			"--include-unreferenced",
		).Exits(0, "an earlier Secret of this name", "In all: 1 deleted, 1 marked, 1 already gone, 2 spared.")
	})
	// The mark was reviewed, and the deletion that it leads to was not.
	w.expect(nil, func() {
		apply(reviewed, "--include-unreferenced", "--grace=0").Exits(0, "the plan says mark, not delete")
	})
}

func TestNamesNarrowTheCandidates(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("a", "b", "c")
	w.expect(nil, func() { w.run("a", "typo", "--include-unreferenced", "--yes").Exits(2, `no Secret "typo"`) })
	w.expect(deleted("a", "b"), func() { w.run("a", w.namespace+"/b", "--include-unreferenced", "--yes").Exits(0) })
}

func TestABacklogIsOneRowAndDrainsOldestFirst(t *testing.T) {
	w := parallelWorld(t)
	for i := range 12 {
		w.secret(fmt.Sprintf("scan-%d-regcred", i), time.Duration(10+i)*day, markedAgo(7*day),
			writtenBy("kubectl-create", "Update", day))
	}
	w.run("--dry-run").Exits(0, "scan-*-regcred (12 Secrets)", "21d", "Opaque", "kubectl-create").Lacks("scan-3-")
	w.run("--dry-run", "-o", "json").
		Exits(0, "scan-3-regcred", `"age": "13d"`, `"type": "Opaque"`, `"writtenBy": "kubectl-create"`)
	folder := t.TempDir()
	_, recipient := ageKey(w)
	args := []string{
		"--include-unreferenced",
		"--yes",
		"--limit=2",
		"--max-delete=2",
		"--backup",
		folder,
		"--backup-recipient",
		recipient,
	}
	w.expect(deleted("scan-11-regcred", "scan-10-regcred"),
		func() { w.run(args...).Exits(0, "In all: 2 deleted, 10 left by --limit.") })
	w.expect(deleted("scan-9-regcred", "scan-8-regcred"), func() { w.run(args...).Exits(0) })
	if backups, _ := os.ReadDir(folder); len(backups) != 2 {
		t.Errorf("two runs left %v", backups)
	}
}

func TestUnmarkDoesNothingElse(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("marked")
	w.secret("leaked", day, issuedFor("leaked"))
	w.prunes(map[string]string{"marked": "changed"}, "--unmark", "--rules=all")
	if left := w.stored()["marked"].Annotations; len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestKeepingANamespaceAndKeepingNothing(t *testing.T) {
	w := parallelWorld(t)
	w.secret("leaked", day, issuedFor("leaked"))
	w.run("--dry-run", "--keep=leaked,laeked").
		Exits(0, "Warning: --keep laeked matches no Secret").
		Lacks("--keep leaked matches")
	w.run("--dry-run", "--keep=").Exits(0, "Warning: --keep is empty")
	w.kubectl("", "label", "namespace", w.namespace, "kubectl-secrets.io/keep=true")
	w.prunes(nil, everyOption...)
}

func TestExplainSaysWhatIsNotObvious(t *testing.T) {
	w := parallelWorld(t)
	w.secret("leaked", day, issuedFor("leaked"))
	w.secret("abandoned", day,
		"metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: w, uid: x}]}")
	w.secret("mounted", day)
	w.create(podUsing("mounted"), `{apiVersion: batch/v1, kind: Job, metadata: {name: j},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}], imagePullSecrets: [{name: mounted}]}}}}`)
	w.run("--explain=leaked").Exits(0, "leaked is gone; the rule cert-manager is off, and would delete it")
	w.run("--explain=abandoned").Exits(0, "owned by Widget w, which is gone")
	w.run("--dry-run", "--min-age=2d").Exits(0, "2 protected", "--show-all says why")
	w.run("--explain=mounted").Exits(0, "named by Pod")
}

func TestZeroOptionsAreTheDefaults(t *testing.T) {
	h := newHosted(t)
	h.secret("user-data-gone-aaaaaaaa", 9*day, h.belongsTo("gone"))
	h.secret("user-data-gone-bbbbbbbb", time.Minute, h.belongsTo("gone"))
	plan, err := prune.NewPlan(t.Context(), h.plane.Config, prune.Options{Namespace: h.namespace, HelmHistory: 5})
	harness.Must(t, err)
	h.expect(deleted("user-data-gone-aaaaaaaa"), func() { harness.Must(t, plan.Apply(t.Context())) })
}

func TestTheRunbookForAReviewAsPasted(t *testing.T) {
	t.Parallel()
	// It prunes all namespaces, and so needs a cluster of its own.
	w := world{T: t, plane: harness.Plane(t, testplane.Options{})}.in("kube-system")
	w.kubeconfig = w.plane.Kubeconfig
	w.secret("bootstrap-token-expird", day,
		`{type: bootstrap.kubernetes.io/token, stringData: {expiration: "2020-01-01T00:00:00Z"}}`)
	script := strings.TrimSpace(harness.Runbook(t, "prune-orphans", "--plan")) + " --yes"
	w.expect(deleted("bootstrap-token-expird"), func() { harness.Paste(t, w.plane, t.TempDir(), script).Exits(0) })
}
