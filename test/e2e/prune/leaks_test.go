package prune

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/test/e2e/harness"
)

// file returns the path of a new file with the text.
func (w world) file(text string) string {
	w.Helper()
	path := filepath.Join(w.TempDir(), "file")
	harness.Must(w, os.WriteFile(path, []byte(w.expand(text)), 0o600))
	return path
}

func TestReportsAndInventoriesHideNoLeak(t *testing.T) {
	w := parallelWorld(t)
	const tracked = "metadata: {annotations: {argocd.argoproj.io/tracking-id: x}}"
	w.doomed("reported", "applied", w.namespace)
	w.secret("db-2bk4h7m9tc", 9*day, tracked)
	w.secret("db-5cd6g8h2kk", 8*day, "metadata: {labels: {kustomize.toolkit.fluxcd.io/name: x}}")
	w.secret("db-8hh2c5dt79", 7*day, "metadata: {annotations: {argocd.argoproj.io/sync-options: Prune=false}}")
	w.secret("db-7f9t4bb6mg", 5*day, tracked)
	w.create(
		podUsing("db-7f9t4bb6mg"),
		`{apiVersion: wgpolicyk8s.io/v1, kind: PolicyReport, metadata: {name: r}, scope: {kind: Secret, name: reported}}`,
		`{apiVersion: example.com/v1, kind: Widget, metadata: {name: app}, spec: {destination: {namespace: $NS}},
  status: {resources: [{kind: Secret, namespace: $NS, name: db-2bk4h7m9tc}, {kind: Secret, namespace: $NS, name: applied}]}}`,
	)
	w.judges(
		map[string]string{
			"applied": "unreferenced unmark: nothing names it, but it may be needed: Widget $NS/app applied it",
		},
	)
	want := deleted("reported", w.namespace, "db-2bk4h7m9tc", "db-5cd6g8h2kk")
	want["applied"] = "changed"
	w.prunes(want, everyOption...)
}

func TestTheExampleRulesFiles(t *testing.T) {
	w := parallelWorld(t)
	const trivy = "metadata: {labels: {app.kubernetes.io/managed-by: trivy-operator}}"
	sidecarOf := func(pod string) string { return "metadata: {labels: {telegraf.influxdata.com/pod: " + pod + "}}" }
	w.secret("scan-vulnerabilityreport-1-regcred", 2*day, trivy)
	w.secret("scan-vulnerabilityreport-2-regcred", 2*time.Hour, trivy)
	w.secret("scan-vulnerabilityreport-3-regcred", 2*day, trivy)
	w.secret("scan-vulnerabilityreport-4-regcred", 2*day, trivy, "metadata: {labels: {team: security}}")
	w.secret("scan-of-my-own-regcred", 2*day)
	w.secret("telegraf-config-gone", 2*day, sidecarOf("gone"))
	w.secret("telegraf-config-alive", 2*day, sidecarOf("user-of-scan-vulnerabilityreport-3-regcred"))
	w.secret("telegraf-config-unlabelled", 2*day)
	w.create(podUsing("scan-vulnerabilityreport-3-regcred"))
	examples := filepath.Join(harness.Root, "deploy/prune-rules")
	args := []string{
		"--rules-file", examples + "/trivy.yaml", "--rules-file", examples + "/telegraf.yaml",
		"--rules-file", w.file("\ufeffkeep:\r\n  - {namespaces: [$NS], selector: team=security}\r\n"),
	}
	w.judges(
		map[string]string{
			"telegraf-config-gone": "orphan mark: rule telegraf-sidecar-config: Pod $NS/gone is gone, and older than 1d",
		},
		append(args, "--orphan-grace=1h")...)
	w.prunes(deleted("scan-vulnerabilityreport-1-regcred", "telegraf-config-gone"), args...)
}

func TestARuleWithoutItsEvidenceDeletesNothing(t *testing.T) {
	w := parallelWorld(t)
	w.secret("config", day, "metadata: {annotations: {owner: gone, note: Not a name}}")
	run := func(ownerGone string) harness.Result {
		return w.run("--yes", "--rules-file",
			w.file("rules:\n- name: mine\n  names: [config]\n  ownerGone: "+ownerGone))
	}
	w.expect(nil, func() {
		run("{resource: podz, nameAnnotation: owner}").Exits(1, "podz is not exactly one resource")
		run("{resource: nodepools, nameAnnotation: owner}").Exits(1, "RESOURCE.GROUP")
		run("{resource: pods, nameAnnotation: note}").Exits(1, "not the name of a Pod")
		run("{resource: pods, label: owner}").Exits(2, `line 4: unknown field "label"`)
	})
	w.expect(deleted("config"), func() { run("{resource: deploy, nameAnnotation: owner}").Exits(0) })
}
