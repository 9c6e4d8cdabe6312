package prune

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestNothingChangesWithoutConsent(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("a", "b")
	w.secret("idle", day)
	w.secret("mounted", day)
	w.create(podUsing("mounted"))
	w.expect(nil, func() {
		w.run("--yes").Exits(0, "Nothing to do.")
		w.run("--include-unreferenced").Exits(2, "pass --yes")
		w.run("--include-unreferenced", "--yes", "--max-delete=1").Exits(1, "deletes 2, more than --max-delete 1")
		w.run("--include-unreferenced", "--yes", "--max-delete=0").Exits(1, "--max-delete 0")
		w.run("--include-unreferenced", "--dry-run", "--max-delete=1").Exits(0, "Warning: the plan deletes 2")
		w.run("--include-unreferenced", "--dry-run", "--yes").
			Exits(0, "1 in-use, 3 unreferenced.", "Would delete 2 Secrets, mark 1 Secret (dry run).").
			Lacks("mounted", "NAMESPACE")
		w.run("--dry-run", "--show-all").Exits(0, "mounted")
		w.run("--dry-run", "-o", "yaml").Exits(0, "verdict: unreferenced")
		w.run("--dry-run", "-o", "json", "-l", "absent").Exits(0, `"items": []`, `"unreadable": []`)
		got := harness.JSON[report](w.run("--dry-run", "-o", "json"))
		if want := (map[string]int{"in-use": 1, "unknown": 0, "protected": 0, "orphan": 0, "unreferenced": 3}); !got.DryRun ||
			!maps.Equal(got.Summary, want) {
			t.Errorf("got %+v", got)
		}
	})
	w.prunes(map[string]string{"a": "deleted", "b": "deleted", "idle": "changed"}, "--include-unreferenced",
		"--max-delete=2")
}

func TestMarkWaitDelete(t *testing.T) {
	w := parallelWorld(t)
	w.secret("idle", day, "immutable: true")
	w.secret("revived", day)
	w.secret("last-week", 30*day, markedAgo(7*day-time.Hour))
	w.secret("this-week", 30*day, markedAgo(5*day))
	w.secret("copy", day, markedAgo(30*day),
		"metadata: {annotations: {kubectl-secrets.io/unreferenced-uid: of-the-original}}")
	w.prunes(map[string]string{"idle": "changed", "revived": "changed", "copy": "changed", "last-week": "deleted"},
		"--include-unreferenced")
	if idle := w.stored()["idle"]; idle.Annotations["kubectl-secrets.io/unreferenced-uid"] != string(idle.UID) ||
		string(idle.Data["value"]) != canary {
		t.Errorf("marked as %v", idle.Annotations)
	}

	w.create(podUsing("revived"))
	w.prunes(map[string]string{"revived": "changed"}, "--grace=0")
	if left := w.stored()["revived"].Annotations; len(left) > 0 {
		t.Errorf("the mark outlived a new reference: %v", left)
	}
	w.kubectl("", "delete", "pod/user-of-revived")
	w.expect(
		map[string]string{"idle": "deleted", "copy": "deleted", "this-week": "deleted", "revived": "changed"},
		func() {
			w.run("--include-unreferenced", "--grace=0", "--yes").Exits(0, "idle deleted", "revived marked")
		},
	)
}

func TestTheSecondLookOnlyWithdraws(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("referenced", "edited", "replaced", "vanished", "idle")
	racing := w.afterPlanning(func() {
		w.create(podUsing("referenced"))
		w.kubectl("", "label", "secret/edited", "a=b")
		w.kubectl("", "delete", "secret/vanished")
		w.doomed("replaced", "unplanned")
	})
	outcomes := map[string]string{}
	for _, item := range harness.JSON[report](racing.run("--include-unreferenced", "--yes", "-o", "json").Exits(1, "2 Secrets could not be pruned")).Items {
		outcomes[item.Name] = item.Action + " " + item.Outcome
	}
	want := map[string]string{
		"referenced": "unmark done",
		"edited":     "delete failed",
		"replaced":   "delete failed",
		"vanished":   "delete gone",
		"idle":       "delete done",
	}
	if !maps.Equal(outcomes, want) {
		t.Errorf("got %v, want %v", outcomes, want)
	}
	if left := fmt.Sprint(slices.Sorted(maps.Keys(w.stored()))); left != "[edited referenced replaced unplanned]" {
		t.Errorf("etcd holds %s", left)
	}
}

func TestPreconditionsStopALastMomentChange(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("edited", "replaced", "vanished")
	racing := w.before(1, writes, func() {
		w.kubectl("", "label", "secret/edited", "a=b")
		w.kubectl("", "delete", "secret/vanished")
		w.secret("replaced", 0)
	})
	w.expect(map[string]string{"edited": "changed", "replaced": "changed", "vanished": "deleted"}, func() {
		racing.run("--include-unreferenced", "--yes").
			Exits(1, "edited failed: it changed", "replaced failed: it changed", "vanished was already gone")
	})
}

func TestASecretThatArrivesWithItsUserMidSearchIsNotJudged(t *testing.T) {
	w := parallelWorld(t)
	w.before(1, listsWidgets, func() {
		w.doomed("late")
		w.create(podUsing("late"))
	}).run("--include-unreferenced", "--dry-run").Exits(0, "No Secrets found")
}

func TestAProxysNotFoundIsNotADeletion(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("misrouted", "idle")
	misrouting := w.through(func(response http.ResponseWriter, request *http.Request) bool {
		lost := strings.HasSuffix(request.URL.Path, "/misrouted")
		if lost {
			http.NotFound(response, request)
		}
		return lost
	})
	w.expect(deleted("idle"), func() { misrouting.run("--include-unreferenced", "--yes").Exits(1, "misrouted failed") })
}

func TestNoValueIsLogged(t *testing.T) {
	w := parallelWorld(t)
	applied := `metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"value":"` + canary + `"}}'}}`
	w.secret("idle", day, applied)
	w.secret("doomed", 30*day, applied, markedAgo(7*day))
	_, recipient := ageKey(w)
	w.run("--include-unreferenced", "--yes", "-v=10", "--backup", w.TempDir()+"/b.age", "--backup-recipient", recipient).
		Exits(0, "DELETE", "PATCH", "doomed deleted").
		Lacks(w.plane.Config.BearerToken)
}

func TestTextFromTheClusterCannotSteerTheTerminal(t *testing.T) {
	w := parallelWorld(t)
	w.secret("named", day)
	w.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {"\e[2Jkey\nforged": named}}`)
	w.run("--dry-run", "--show-all").Exits(0, `\x1b[2Jkey\nforged`).Lacks("\x1b")
	w.run("--explain", "named").Exits(0).Lacks("\x1b")
}

func TestBadFlagsAreRefused(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle")
	w.expect(nil, func() {
		for flag, message := range map[string]string{
			"--rules=hypershfit": `there is no rule "hypershfit"`,
			"--keep=[":           "can match no Secret",
			"--keep=^idle$":      "can match no Secret",
			"--selector=a b":     "--selector:",
			"--selector=":        "--selector is empty",
			"--explain=":         "--explain is empty",
			"--namespace=":       "--namespace is empty",
			"--min-age=-1h":      "cannot be negative",
			"--helm-history=0":   "at least 1",
			"absent":             `no Secret "absent"`,
			"--limit=0":          "at least 1",
			"--plan=":            "--plan is empty",
			"--unmark":           "only removes marks",
			"--audit-log=":       "--audit-log is empty",
			"--rules-file=":      "--rules-file is empty",
		} {
			w.run("--include-unreferenced", "--yes", flag).Exits(2, message)
		}
		w.run("--include-unreferenced", "--yes", "--keep", "other", "idle").Exits(2, "separate them with commas")
	})
}
