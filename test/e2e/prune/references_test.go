package prune

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// Every Secret here is due for deletion, so only a reference can save it.
func TestEachWayOfUseKeepsASecret(t *testing.T) {
	w := parallelWorld(t)
	far := w.in(w.namespace + "-far")
	objects, err := os.ReadFile("testdata/references.yaml")
	harness.Must(t, err)
	w.create(strings.ReplaceAll(string(objects), "$FAR", far.namespace))

	near, distant := map[string]string{}, map[string]string{}
	for _, name := range regexp.MustCompile(`(?:used|spare)-[a-z-]+`).FindAllString(string(objects), -1) {
		home, changes := w, near
		if strings.HasPrefix(name, "used-far-") {
			home, changes = far, distant
		}
		home.doomed(name)
		changes[name] = "changed" // The mark is cleared.
		if strings.HasPrefix(name, "spare-") {
			changes[name] = "deleted"
		}
	}
	// A name in one namespace says nothing of another.
	far.doomed("used-volume", "used-cron-job", "used-role")
	distant["used-volume"], distant["used-cron-job"], distant["used-role"] = "deleted", "deleted", "deleted"

	w.judges(map[string]string{
		"used-cron-job":   "in-use unmark: named by CronJob $NS/idle (imagePullSecrets)",
		"used-any-string": "in-use unmark: mentioned by Widget $NS/used-own-name (spec.credential)",
	})
	w.prunes(near, "--include-unreferenced", "--chunk-size=20")
	far.prunes(distant, "--include-unreferenced")
}

func TestSelectorNarrowsOnlyTheCandidates(t *testing.T) {
	w := parallelWorld(t)
	other := w.in(w.namespace + "-other")
	labelled := "metadata: {labels: {suite: " + w.namespace + "}}"
	for _, name := range []string{"mounted", "source", "idle"} {
		w.secret(name, 30*day, markedAgo(7*day), labelled)
	}
	w.doomed("unlabelled")
	w.create(podUsing("mounted"))
	other.secret("copy", day,
		"metadata: {annotations: {replicator.v1.mittwald.de/replicate-from: "+w.namespace+"/source}}")
	other.secret("idle", 30*day, markedAgo(7*day), labelled)

	other.expect(deleted("idle"), func() {
		w.prunes(map[string]string{"mounted": "changed", "source": "changed", "idle": "deleted"}, "-A", "-l",
			"suite="+w.namespace, "--include-unreferenced")
	})
}

func TestExplainListsEveryUser(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("shared", "lonely")
	w.create(podUsing("shared"),
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {a: shared, b: shared}}`)
	w.expect(nil, func() {
		got := w.run("--explain", "shared").Exits(0).Stdout
		want := w.expand(`$NS/shared is in-use: named by Pod $NS/user-of-shared (containers.envFrom) and 1 more

KIND     NAMESPACE       NAME             FIELD
Pod      $NS   user-of-shared   containers.envFrom
Widget   $NS   w                spec.a
Widget   $NS   w                spec.b
`)
		if got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
		items := harness.JSON[report](w.run("--explain", "shared", "-o", "json")).Items
		if len(items) != 1 ||
			fmt.Sprint(
				items[0].References,
			) != "[{Pod user-of-shared containers.envFrom} {Widget w spec.a} {Widget w spec.b}]" {
			t.Errorf("got %+v", items)
		}
		w.run("--explain", "lonely", "--include-unreferenced", "--yes").Exits(0, "lonely is unreferenced")
		w.run("--explain", "lonely", "-o", "json").Exits(0, `"references": []`)
		w.run("--explain", "absent").Exits(2, `there is no Secret "absent"`)
	})
	harness.Completion(t, w.kubeconfig, "prune-orphans", "-n", w.namespace, "--explain", "sh").
		Exits(0, "shared").
		Lacks("lonely")
}

func TestRequestsDoNotGrowWithNamespacesOrFetchValues(t *testing.T) {
	w := newWorld(t)
	requests := 0
	counted := w.through(func(_ http.ResponseWriter, request *http.Request) bool {
		requests++
		if request.URL.Query().Has("limit") {
			t.Errorf("%s asks for a page, with --chunk-size=0", request.URL)
		}
		if strings.Contains(request.URL.Path, "/secrets") &&
			!strings.Contains(request.Header.Get("Accept"), "as=Table") {
			t.Errorf("%s fetches values", request.URL)
		}
		return false
	})
	count := func() int {
		requests = 0
		counted.run("-A", "-l", "counted", "--dry-run", "--rules=all", "--chunk-size=0").Exits(0)
		return requests
	}
	few := count()
	for i := range 30 {
		w.in(fmt.Sprint(w.namespace, "-", i)).secret("idle", day, `metadata: {labels: {counted: "yes"}}`)
	}
	if many := count(); many != few {
		t.Errorf("%d requests, then %d with 30 more namespaces", few, many)
	}
}
