package prune

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

func TestValuesThatTheControllerDidNotWriteAreKept(t *testing.T) {
	w := parallelWorld(t)
	for _, name := range []string{"issued", "labelled", "bought", "applied", "extended", "replaced"} {
		w.secret(name, day, issuedFor("gone"))
	}
	w.secret("stripped", day, issuedFor("gone"), "metadata: {managedFields: []}")
	w.kubectl("", "label", "secret/labelled", "team=web")
	w.kubectl("", "patch", "secret/bought", "--field-manager=kubectl-secrets", "-p", `{"stringData":{"tls.key":"b"}}`)
	w.kubectl("", "patch", "secret/extended", "-p", `{"stringData":{"dhparam":"b"}}`)
	w.kubectl("", "patch", "secret/replaced", "--field-manager=vault-sync", "-p", `{"stringData":{"tls.key":"b"}}`)
	w.kubectl("{apiVersion: v1, kind: Secret, metadata: {name: applied}, stringData: {tls.key: b}}",
		"apply", "--server-side", "--force-conflicts", "-f", "-")
	w.judges(map[string]string{
		"bought": "unreferenced report: may be left over: Certificate $NS/gone is gone, but kubectl-secrets wrote values",
	}, everyOption...)
	w.prunes(deleted("issued", "labelled"), everyOption...)
}

func TestUserDataThatWasEditedOrMadeByHandIsKept(t *testing.T) {
	h := newHosted(t)
	h.secret("user-data-gone-aaaaaaaa", day, h.belongsTo("gone"))
	h.secret("user-data-gone-bbbbbbbb", day, h.belongsTo("gone"))
	h.secret("user-data-gone-cccccccc", day, h.belongsTo("gone"), "metadata: {managedFields: []}")
	h.kubectl("", "patch", "secret/user-data-gone-bbbbbbbb", "-p", `{"stringData":{"extra":"b"}}`)
	h.prunes(deleted("user-data-gone-aaaaaaaa"), everyOption...)
}

func TestOrphanGraceHoldsTheDefaultRulesBack(t *testing.T) {
	h := newHosted(t)
	h.pair("away", "aaaaaaaa", day)
	h.pair("gone", "aaaaaaaa", 9*day, strings.ReplaceAll(markedAgo(2*day), "unreferenced", "orphan"))
	want := changed("token-away-aaaaaaaa", "user-data-away-aaaaaaaa")
	maps.Copy(want, leakPruned("gone"))
	h.prunes(want, "--orphan-grace=1d")
	stored := h.stored()
	if stored["token-away-aaaaaaaa"].Annotations[expiryKey] != "" ||
		stored["token-gone-aaaaaaaa"].Annotations[expiryKey] == "" {
		t.Error("only the token whose grace is over should have an expiry")
	}
}

func token(account string) string {
	return "{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: " +
		account + "}}}"
}

func TestWhatCannotBeProvedIsReportedWithARuleThatWorks(t *testing.T) {
	w := parallelWorld(t)
	const ofCluster = "metadata: {labels: {cluster.x-k8s.io/cluster-name: vanished}}"
	leftovers := map[string][]string{
		"vanished-etcd":                  {ofCluster, writtenBy("kubectl-create", "Update", day)},
		"vanished-apiserver-etcd-client": {ofCluster, "type: kubernetes.io/tls"},
		"cloud-credentials":              {ofCluster},
		"old-name":                       {issuedFor("moved")},
		"authority":                      {issuedFor("gone"), "stringData: {tls.crt: garbled}"},
		"acme-account":                   {"metadata: {labels: {app.kubernetes.io/managed-by: cert-manager}}"},
		"uninstalled-hook":               {"metadata: {annotations: {helm.sh/hook: pre-install}}"},
		"uninstalled-config":             {"metadata: {annotations: {meta.helm.sh/release-name: uninstalled}}"},
		"bot-token-1":                    {token("bot")},
		"bot-token-2":                    {token("bot")},
	}
	all := map[string]string{}
	for name, overlays := range leftovers {
		w.secret(name, day, overlays...)
		all[name] = "deleted"
	}
	w.create(
		`{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: moved}, spec: {secretName: new-name}}`)
	w.record("installed", 1, "deployed", w.packed("{}"))
	w.secret("installed-hook", day, "metadata: {annotations: {helm.sh/hook: pre-install}}")
	w.secret("sole-token", day, token("ci"))
	w.secret("vanished-sealed", day, ofCluster, "metadata: {labels: {sealedsecrets.bitnami.com/sealed-secrets-key: a}}")

	w.prunes(nil, append(everyOption, "--grace=0")...)
	for _, args := range [][]string{nil, everyOption} {
		shown := w.run(append(args, "--dry-run")...).
			Exits(0, "10 unreferenced").
			Lacks("sole-token", " installed-hook", "sealed")
		for name := range leftovers {
			shown.Exits(0, name)
		}
	}
	plan := harness.JSON[struct{ SuggestedRules json.RawMessage }](w.run("--rules=all", "--dry-run", "-o=json"))
	fromJSON := w.file(`{"rules": ` + string(plan.SuggestedRules) + "}")
	w.run("--rules-file", fromJSON, "--dry-run").Exits(0, "Would delete 10 Secrets")
	printed := regexp.MustCompile(`(?m)^rules:\n(?:[- ] .*\n)+`).FindString(w.run("--rules=all", "--dry-run").Stderr)
	w.prunes(all, "--rules=all", "--rules-file", w.file(printed))
}

func TestAUsersRuleIsHonouredOrRefusedWithTheReason(t *testing.T) {
	w := parallelWorld(t)
	surplus := map[string]string{}
	for i := range 13 {
		name := fmt.Sprint("bot-token-", i)
		w.secret(name, day, token("bot"))
		if i > 2 {
			surplus[name] = "deleted"
		}
	}
	w.kubectl("", "label", "secret/bot-token-0",
		"kubernetes.io/legacy-token-last-used="+time.Now().Format(time.DateOnly))
	w.create(podUsing("bot-token-2"),
		`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}, secrets: [{name: bot-token-1}]}`)
	w.secret("state", day, `metadata: {labels: {tfstate: "true"}}`)
	w.record("app", 1, "deployed", w.packed("{}"))
	w.run("--dry-run").Exits(0, "bot-token-* (10 Secrets)", "one of several tokens of ServiceAccount bot")

	untyped := w.file(`rules: [{name: surplus, names: ["bot-token-*"], olderThan: 1h}]`)
	w.expect(nil, func() {
		w.run("--rules-file", untyped, "--yes").Exits(0, "your rule surplus does not delete 13 of the Secrets")
	})
	args := []string{"--rules-file", w.file(`rules:
- {name: surplus, names: ["bot-token-*"], types: [kubernetes.io/service-account-token], olderThan: 1h}
- {name: rest, names: [state, "sh.*"], overrides: [helm], olderThan: 1h}`)}
	w.prunes(surplus, args...)
	w.run(append(args, "--dry-run")...).Exits(0,
		"your rule surplus does not delete 3 of", "a ServiceAccount token that was used on", "named by Pod",
		"Terraform state; your rule rest does not delete it",
		"the deployed revision of Helm release app; your rule rest does not delete it")
	w.run(append(args, "--explain=bot-token-1")...).Exits(0, "your rule surplus does not delete it")
}
