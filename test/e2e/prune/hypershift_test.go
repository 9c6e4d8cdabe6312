package prune

import (
	"fmt"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

const (
	expiryKey = "hypershift.openshift.io/ignition-token-expiration-timestamp"
	settled   = `{type: UpdatingConfig, status: "False", observedGeneration: 1}, {type: UpdatingVersion, status: "False", observedGeneration: 1}`
)

// hosted is a control plane's namespace. Its NodePools are in management.
type hosted struct {
	world
	management world
}

func newHosted(t *testing.T) hosted {
	t.Helper()
	management := parallelWorld(t)
	return hosted{management.in(management.namespace + "-my-guest"), management}
}

func (h hosted) belongsTo(pool string) string {
	return fmt.Sprintf(`metadata:
  annotations: {hypershift.openshift.io/nodePool: %s/%s}
  managedFields:
  - {manager: hypershift-operator-manager, operation: Update, apiVersion: v1, fieldsType: FieldsV1,
     fieldsV1: {"f:data": {"f:value": {}}}}`, h.management.namespace, pool)
}

func (h hosted) pair(pool, hash string, age time.Duration, overlays ...string) {
	h.Helper()
	for _, prefix := range []string{"token-", "user-data-"} {
		h.secret(prefix+pool+"-"+hash, age, append(overlays, h.belongsTo(pool))...)
	}
}

// leaky gives a pool the current hash bbbbbbbb, and a leaked aaaaaaaa.
func (h hosted) leaky(pool string) {
	h.pair(pool, "aaaaaaaa", 9*day)
	h.pair(pool, "bbbbbbbb", 5*day)
}

// leakPruned is what a run does to a leaky pool.
func leakPruned(pool string) map[string]string {
	return map[string]string{"user-data-" + pool + "-aaaaaaaa": "deleted", "token-" + pool + "-aaaaaaaa": "changed"}
}

func nodePool(name, current, spec, conditions string) string {
	return fmt.Sprintf(`
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata:
  name: %s
  finalizers: [hypershift.openshift.io/finalizer]
  annotations: {hypershift.openshift.io/nodePoolCurrentConfigVersion: "%s", hypershift.openshift.io/nodePoolCurrentConfig: aaaaaaaa}
spec: {clusterName: my.guest, %s}
status: {conditions: [%s]}`, name, current, spec, conditions)
}

func settledPool(name string) string { return nodePool(name, "bbbbbbbb", "", settled) }

func machine(name, userData string) string {
	return fmt.Sprintf(
		`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: %s, finalizers: [a.b/c]}, spec: {bootstrap: {dataSecretName: %s}}}`,
		name,
		userData,
	)
}

func machineGroup(kind, name, userData, annotations string) string {
	return fmt.Sprintf(
		`{apiVersion: cluster.x-k8s.io/v1beta2, kind: %s, metadata: {name: %s, annotations: {%s}}, spec: {replicas: 0, template: {spec: {bootstrap: {dataSecretName: %s}}}}}`,
		kind,
		name,
		annotations,
		userData,
	)
}

func expiresIn(offset time.Duration) string {
	return fmt.Sprintf("metadata: {annotations: {%s: %q}}", expiryKey, fromNow(offset))
}

func TestStaleUserDataIsDeletedAndItsTokenExpiresFirst(t *testing.T) {
	h := newHosted(t)
	h.leaky("us-east-1a")
	h.secret("token-us-east-1a-00000001", 9*day, h.belongsTo("us-east-1a"), expiresIn(time.Hour))
	h.secret("token-us-east-1a-00000002", 9*day, h.belongsTo("us-east-1a"), expiresIn(-time.Minute))
	h.management.create(settledPool("us-east-1a"))
	h.create(machineGroup("MachineDeployment", "us-east-1a", "user-data-us-east-1a-bbbbbbbb", ""))
	h.judges(map[string]string{
		"user-data-us-east-1a-aaaaaaaa": "orphan delete: NodePool",
		"token-us-east-1a-aaaaaaaa":     "orphan expire",
		"token-us-east-1a-00000001":     "orphan keep",
		"token-us-east-1a-bbbbbbbb":     "in-use keep",
	})
	h.prunes(nil, "--rules=bootstrap-token", "--include-unreferenced")

	want := leakPruned("us-east-1a")
	want["token-us-east-1a-00000002"] = "deleted"
	earliest := time.Now().Add(2*time.Hour - 2*time.Second)
	h.prunes(want)
	expiry, err := time.Parse(time.RFC3339, h.stored()["token-us-east-1a-aaaaaaaa"].Annotations[expiryKey])
	if err != nil || expiry.Before(earliest) || expiry.After(time.Now().Add(2*time.Hour)) {
		t.Errorf("the expiry is %v (%v), want two hours from the run", expiry, err)
	}
}

func TestWhatMachinesNameIsKept(t *testing.T) {
	h := newHosted(t)
	h.leaky("pool")
	for _, hash := range []string{"11111111", "22222222", "33333333"} {
		h.pair("pool", hash, 8*day, expiresIn(-day))
	}
	h.secret("token-pool-44444444", 8*day, h.belongsTo("pool"), expiresIn(-day))
	h.leaky("gone")
	h.management.create(settledPool("pool"))
	h.create(
		machine("running", "user-data-pool-11111111"),
		machine("terminating", "user-data-pool-22222222"),
		machineGroup("MachineSet", "pool-old", "user-data-pool-33333333", ""),
		machine("without-user-data", "user-data-pool-44444444"),
		machine("outlives-its-pool", "user-data-gone-bbbbbbbb"),
	)
	h.kubectl("", "delete", "machine/terminating", "--wait=false")
	want := leakPruned("pool")
	maps.Copy(want, leakPruned("gone"))
	h.prunes(want)
}

func TestPoolsThatAreNotAtRestKeepEverything(t *testing.T) {
	h := newHosted(t)
	reasons := map[string]string{
		"paused":       "is paused",
		"paused-until": "is paused",
		"new":          "first rollout",
		"terminating":  "its finalizer",
		"config":       "UpdatingConfig is True",
		"version":      "UpdatingVersion is True",
		"unseen":       "has not seen",
		"replace":      "machinedeployments/replace is at another config",
		"in-place":     "machinesets/in-place is at another config",
		"outdated":     "its current token has an expiry",
		"karpenter":    "Karpenter",
	}
	want := map[string]string{}
	for pool, reason := range reasons {
		h.leaky(pool)
		want["token-"+pool+"-aaaaaaaa"], want["user-data-"+pool+"-aaaaaaaa"] = reason, reason
	}
	h.pair("outdated", "bbbbbbbb", 5*day, expiresIn(-time.Hour))
	for _, hash := range []string{"aaaaaaaa", "bbbbbbbb"} {
		h.pair("karpenter", hash, 9*day, `metadata: {labels: {hypershift.openshift.io/managed-by-karpenter: "true"}}`)
	}
	h.pair("in-place", "cccccccc", day)
	want["token-in-place-cccccccc"] = "in-use keep: named by MachineSet"
	h.management.create(
		nodePool("paused", "bbbbbbbb", `pausedUntil: "true"`, settled),
		nodePool("paused-until", "bbbbbbbb", `pausedUntil: "`+fromNow(day)+`"`, settled),
		nodePool("new", "", "", ""),
		nodePool("config", "bbbbbbbb", "", `{type: UpdatingConfig, status: "True", observedGeneration: 1}`),
		nodePool("version", "bbbbbbbb", "", `{type: UpdatingVersion, status: "True", observedGeneration: 1}`),
		settledPool("unseen"),
		settledPool("terminating"),
		settledPool("replace"),
		settledPool("in-place"),
		settledPool("outdated"),
	)
	h.management.kubectl("", "delete", "nodepools.hypershift.openshift.io/terminating", "--wait=false")
	h.management.kubectl("", "patch", "nodepools.hypershift.openshift.io/unseen", "--type=merge", "-p",
		`{"spec":{"config":[{"name":"next"}]}}`)
	h.create(
		machineGroup("MachineDeployment", "replace", "user-data-replace-cccccccc", ""),
		machineGroup("MachineSet", "in-place", "user-data-in-place-bbbbbbbb",
			"hypershift.openshift.io/nodePoolTargetConfigVersion: cccccccc"),
	)
	h.judges(want)
	h.prunes(nil, "--include-unreferenced", "--rules=all", "--min-age=0")
}

func TestAPauseThatIsOverKeepsNothing(t *testing.T) {
	h := newHosted(t)
	want := map[string]string{}
	var pools []string
	for pool, until := range map[string]string{"past": fromNow(-day), "resumed": "false", "invalid": "soon"} {
		h.leaky(pool)
		pools = append(pools, nodePool(pool, "bbbbbbbb", `pausedUntil: "`+until+`"`, settled))
		maps.Copy(want, leakPruned(pool))
	}
	h.management.create(pools...)
	h.prunes(want)
}

func TestTheNextConfigIsKeptHoweverLongItGoesUnrecorded(t *testing.T) {
	h := newHosted(t)
	h.leaky("pool")
	h.pair("pool", "cccccccc", 3*day)
	// A pool whose name starts the same must not pass for a later config of this one.
	h.pair("pool-2", "bbbbbbbb", day)
	h.management.create(settledPool("pool"), settledPool("pool-2"))
	h.judges(map[string]string{"user-data-pool-cccccccc": "protected keep: newer than all"})
	h.prunes(leakPruned("pool"))
}

func TestAConfigThatWasRolledBackToIsKept(t *testing.T) {
	h := newHosted(t)
	h.leaky("back")
	h.leaky("going-back")
	h.management.create(nodePool("back", "aaaaaaaa", "", settled),
		nodePool("going-back", "bbbbbbbb", "", `{type: UpdatingConfig, status: "True", observedGeneration: 1}`))
	h.judges(map[string]string{"user-data-back-aaaaaaaa": "in-use keep: named by NodePool"})
	h.prunes(nil)
}

func TestSecretsRestoredBeforeTheirPoolAreKept(t *testing.T) {
	h := newHosted(t)
	h.pair("just-now", "aaaaaaaa", time.Minute)
	h.prunes(nil)

	h.pair("slow", "aaaaaaaa", day)
	h.management.create(
		`{apiVersion: hypershift.openshift.io/v1beta1, kind: HostedCluster, metadata: {name: my.guest, annotations: {hypershift.openshift.io/restored-from-backup: ""}}}`,
	)
	h.prunes(nil)
	h.management.kubectl("", "patch", "hostedcluster/my.guest", "--type=merge", "-p",
		`{"metadata":{"annotations":null},"spec":{"pausedUntil":"true"}}`)
	h.prunes(nil)
	h.management.kubectl("", "patch", "hostedcluster/my.guest", "--type=merge", "-p", `{"spec":null}`)
	h.prunes(leakPruned("slow"))
}

func TestKarpentersNodePoolsAreAnotherKind(t *testing.T) {
	h := newHosted(t)
	h.pair("namesake", "aaaaaaaa", day)
	h.create(`{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: namesake}}`)
	h.prunes(leakPruned("namesake"))
}

func TestMalformedSecretsAreUnknown(t *testing.T) {
	h := newHosted(t)
	h.leaky("pool")
	h.management.create(
		settledPool("pool"),
		`{apiVersion: hypershift.openshift.io/v1beta1, kind: NodePool, metadata: {name: moved}, spec: {clusterName: other}}`,
	)
	h.secret("user-data-pool-aaaaaaaa-userdata", 9*day, h.belongsTo("pool"))
	h.secret("user-data-other-aaaaaaaa", 9*day, h.belongsTo("pool"))
	h.secret("user-data-moved-aaaaaaaa", 9*day, h.belongsTo("moved"))
	h.secret("user-data-bare-aaaaaaaa", 9*day, "metadata: {annotations: {hypershift.openshift.io/nodePool: bare}}")
	h.secret("user-data-away-aaaaaaaa", 9*day,
		"metadata: {annotations: {hypershift.openshift.io/nodePool: elsewhere/away}}")
	h.secret("token-pool-00000001", 9*day, h.belongsTo("pool"), "metadata: {annotations: {"+expiryKey+": soon}}")
	h.expect(leakPruned("pool"), func() { h.run("--yes").Exits(1, "kept 6 Secrets that could not be judged") })
}

func TestIgnoringAResourceDoesNotMakeItEmpty(t *testing.T) {
	h := newHosted(t)
	h.leaky("pool")
	for resource, path := range map[string]string{
		"nodepools.hypershift.openshift.io": "/apis/hypershift.openshift.io/v1beta1/nodepools",
		"machines.cluster.x-k8s.io":         "/apis/cluster.x-k8s.io/v1beta2/machines",
	} {
		blind := h.through(func(response http.ResponseWriter, request *http.Request) bool {
			if request.URL.Path == path {
				http.NotFound(response, request)
			}
			return request.URL.Path == path
		})
		h.expect(nil,
			func() { blind.run("--yes", "--ignore-resource", resource).Exits(1, resource+" could not be read") })
	}
}

func TestChangesAfterThePlanAreNoticed(t *testing.T) {
	h := newHosted(t)
	for _, pool := range []string{"scaled", "paused", "restored", "untouched"} {
		h.leaky(pool)
	}
	h.management.create(settledPool("scaled"), settledPool("paused"), settledPool("untouched"))
	racing := h.afterPlanning(func() {
		h.create(machine("late", "user-data-scaled-aaaaaaaa"))
		h.management.create(nodePool("restored", "", "", ""))
		h.management.kubectl("", "patch", "nodepools.hypershift.openshift.io/paused", "--type=merge", "-p",
			`{"spec":{"pausedUntil":"true"}}`)
	})
	h.expect(leakPruned("untouched"), func() {
		racing.run("--yes").
			Exits(0, "user-data-scaled-aaaaaaaa spared, now in-use", "token-paused-aaaaaaaa spared, now protected")
	})
}

func TestATokenThatTheOperatorTouchesLastMomentIsLeftAlone(t *testing.T) {
	h := newHosted(t)
	h.secret("token-gone-aaaaaaaa", day, h.belongsTo("gone"))
	operators := fromNow(time.Minute * 90)
	h.before(1, writes, func() { h.kubectl("", "annotate", "secret/token-gone-aaaaaaaa", expiryKey+"="+operators) }).
		run("--yes").Exits(1, "it changed after the plan was made")
	if got := h.stored()["token-gone-aaaaaaaa"].Annotations[expiryKey]; got != operators {
		t.Errorf("the expiry is %s, want the operator's %s", got, operators)
	}
}

func TestExpiryIsJudgedByTheServersClock(t *testing.T) {
	h := newHosted(t)
	h.secret("token-gone-aaaaaaaa", 9*day, h.belongsTo("gone"), expiresIn(-time.Hour))
	behind := h.through(func(response http.ResponseWriter, request *http.Request) bool {
		if startsLook(request) {
			response.Header().Set("Date", time.Now().Add(-day).UTC().Format(http.TimeFormat))
		}
		return startsLook(request)
	})
	behind.prunes(nil)
	items := harness.JSON[report](h.run("--yes", "-o", "json").Exits(0)).Items
	if len(items) != 1 || items[0].Rule != "hypershift" || items[0].Outcome != "done" || len(h.stored()) != 0 {
		t.Errorf("by the true clock: %+v", items)
	}
}
