package prune

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// as returns a world whose runs have only that ClusterRole.
func (w world) as(role string) world {
	w.Helper()
	w.kubeconfig = harness.As(w, w.plane, role)
	return w
}

func TestTheShippedRolesAreEnough(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("doomed")
	w.secret("idle", day)
	w.secret("leaf", day, issuedFor("gone"), "stringData: {tls.crt: garbled}")
	reader := w.as("kubectl-secrets-prune-orphans-dry-run")
	w.expect(nil, func() {
		reader.run("--dry-run", "--rules=all", "--show-all").Exits(0, "not a leaf certificate")
		reader.run("--explain", "idle").Exits(0)
		reader.run("--yes").
			Exits(2, w.expand("missing permission to patch secrets in namespace $NS; delete secrets in namespace $NS")).
			Lacks("VERDICT")
	})
	_, recipient := ageKey(w)
	w.expect(map[string]string{"doomed": "deleted", "idle": "changed"}, func() {
		w.as("kubectl-secrets-prune-orphans").
			run("--include-unreferenced", "--yes", "--backup", t.TempDir()+"/b.age", "--backup-recipient", recipient).
			Exits(0)
	})

	w.kubeconfig = harness.As(t, w.plane)
	w.run("--dry-run").Exits(2, "missing permission to list secrets cluster-wide")
}

func TestAForbiddenListDeletesNothing(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle")
	w.secret("mounted", day)
	groups, err := w.plane.Client.Discovery().ServerGroups()
	harness.Must(t, err)
	var allowed []string
	for _, group := range groups.Groups {
		if group.Name != "example.com" {
			allowed = append(allowed, strconv.Quote(group.Name))
		}
	}
	w.create(podUsing("mounted"), `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS},
  rules: [{apiGroups: [`+strings.Join(allowed, ",")+`], resources: ["*"], verbs: [list, get, patch, delete]}]}`)
	limited := w.as(w.namespace)

	limited.judges(
		map[string]string{"idle": "unknown keep: widgets.example.com could not be read", "mounted": "in-use keep"})
	w.expect(nil, func() {
		limited.run("--include-unreferenced", "--yes").Exits(1, "forbidden", "--ignore-resource widgets.example.com")
		limited.run("--include-unreferenced", "--yes", "--ignore-resource=gadgets.example.com").Exits(1)
		limited.run("--dry-run").Exits(1)
	})
	gaps := harness.JSON[report](
		limited.run("--dry-run", "-o", "json", "--ignore-resource=*.example.com").Exits(0)).Unreadable
	if fmt.Sprint(gaps) != "[{widgets.example.com true}]" {
		t.Errorf("unreadable: %v", gaps)
	}
	limited.prunes(deleted("idle"), "--include-unreferenced", "--ignore-resource=widgets.example.com")
}

func TestAnIgnoredResourceStillCountsWhenItCanBeRead(t *testing.T) {
	w := parallelWorld(t)
	w.secret("named", day)
	w.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {a: named}}`)
	w.judges(map[string]string{"named": "in-use"}, "--ignore-resource=widgets.example.com")
}

func TestAnIncompleteListDeletesNothing(t *testing.T) {
	w := parallelWorld(t)
	w.doomed("idle")
	answer := func(code int, body string) http.HandlerFunc {
		return func(response http.ResponseWriter, _ *http.Request) {
			response.Header().Set("Content-Type", "application/json")
			response.WriteHeader(code)
			fmt.Fprint(response, body)
		}
	}
	expired := answer(http.StatusGone,
		`{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}`)
	for name, test := range map[string]struct {
		look   int
		target string
		answer http.HandlerFunc
	}{
		"a later page":       {1, "/clusterroles?continue=", expired},
		"cut short":          {1, "/widgets?", answer(http.StatusOK, `{"metadata":{},"items":[`)},
		"not a list":         {1, "/widgets?", answer(http.StatusOK, `{}`)},
		"a typed non-list":   {1, "/pods?", answer(http.StatusOK, `{"apiVersion":"v1","kind":"Status","status":"Success"}`)},
		"at the second look": {2, "/cronjobs?", answer(http.StatusServiceUnavailable, ``)},
	} {
		t.Log(name)
		looks := 0
		failing := w.through(func(response http.ResponseWriter, request *http.Request) bool {
			if startsLook(request) {
				looks++
			}
			fails := looks == test.look && strings.Contains(request.URL.String(), test.target)
			if fails {
				test.answer(response, request)
			}
			return fails
		})
		w.expect(nil, func() {
			failing.run("--include-unreferenced", "--yes", "--chunk-size=50").Exits(1, "could not be read")
		})
	}
}

func TestAPIsThatAreNotServedAreNotEmpty(t *testing.T) {
	w := newWorld(t)
	w.doomed("idle")
	// Their Service does not exist, so the API server has nothing to call.
	broken := func(group string) string {
		return "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1." + group + "}, spec: {group: " + group +
			", version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: $NS, name: absent}}}"
	}
	const gadgets = "hidden.example.com/v1 Gadget gadgets Namespaced"
	w.create(broken("metrics.k8s.io"), broken("down.example.com"), definition(gadgets, false))
	defer func() {
		w.kubectl("", "delete", "apiservice/v1beta1.metrics.k8s.io", "apiservice/v1beta1.down.example.com")
		w.kubectl(definition(gadgets, true), "apply", "-f", "-")
		awaitFullView(t, w.plane)
	}()
	harness.Eventually(t, func() error {
		gaps := harness.JSON[report](w.run("--dry-run", "-o", "json")).Unreadable
		if fmt.Sprint(gaps) != "[{*.down.example.com false} {gadgets.hidden.example.com false}]" {
			return fmt.Errorf("unreadable: %v", gaps)
		}
		return nil
	})
	w.expect(nil, func() {
		w.run("--include-unreferenced", "--yes").
			Exits(1, "--ignore-resource '*.down.example.com'", "the APIService v1beta1.down.example.com is not available")
	})
	w.prunes(deleted("idle"), "--include-unreferenced",
		"--ignore-resource=*.down.example.com,gadgets.hidden.example.com")
}
